//! A script for stand-in models. A line is a bar of red, green and blue cells, which read as r, g
//! and b, and has a black foot that shows which way is up.

use image::{Rgb, RgbImage};
use sampan_engine::Tensor;
use sampan_pipelines::{Error, Input, Instance, Loaded, LocalHost, Result, Task};
use serde_json::Value;

use crate::support::*;

/// The side of a letter's cell, and the distance from one line to the next.
pub const CELL: u32 = 16;
pub const PITCH: u32 = 4 * CELL;

pub fn paper(width: u32, height: u32) -> RgbImage {
    RgbImage::from_pixel(width, height, Rgb([255; 3]))
}

/// A line of text, in which no letter may follow itself. A dash is a black cell, read as a space.
pub fn bar(text: &str) -> RgbImage {
    RgbImage::from_fn(CELL * text.len() as u32, CELL, |x, y| {
        let letter = text.as_bytes()[(x / CELL) as usize];
        Rgb(b"rgb".map(|own| if own == letter && y < CELL * 3 / 4 { 200 } else { 0 }))
    })
}

pub fn paste(page: &mut RgbImage, part: &RgbImage, [x, y]: [u32; 2]) {
    image::imageops::replace(page, part, x.into(), y.into());
}

/// A page whose line `n` begins at `(PITCH, PITCH * (n + 1))`.
pub fn page(lines: &[&str]) -> RgbImage {
    let longest = lines.iter().map(|line| line.len() as u32).max().unwrap_or(0);
    let mut page = paper(CELL * longest + 2 * PITCH, PITCH * (lines.len() as u32 + 2));
    (1..).zip(lines).for_each(|(row, line)| paste(&mut page, &bar(line), [PITCH, PITCH * row]));
    page
}

/// A text of this length with no pattern.
pub fn letters(length: usize, seed: usize) -> String {
    let next = |&(letter, state): &(usize, usize)| {
        Some(((letter + 1 + (state >> 9) % 2) % 3, (state * 75 + 74) % 65537))
    };
    let all = std::iter::successors(Some((seed % 3, seed + 1)), next);
    all.take(length).map(|(letter, _)| ['r', 'g', 'b'][letter]).collect()
}

/// The width and the pixels of an input, with each channel as whether it is bright.
fn brightness(input: &Tensor) -> (usize, Vec<[bool; 3]>) {
    let (values, area) = (input.as_slice::<f32>().unwrap(), input.len() / 3);
    let pixel = |at: usize| [2, 1, 0].map(|plane| values[plane * area + at] > 0.0);
    (input.shape()[3], (0..area).map(pixel).collect())
}

/// Scores whatever is not white as text.
pub fn detect(input: &Tensor) -> Result<Tensor> {
    let scores = brightness(input).1.into_iter().map(|pixel| f32::from(pixel != [true; 3]));
    Ok(floats(&[1, 1, input.shape()[2], input.shape()[3]], &Vec::from_iter(scores)))
}

/// Whether a line is not the right way up, in which its black lies well below its colours.
pub fn is_upside_down(input: &Tensor) -> bool {
    let (width, pixels) = brightness(input);
    let mean_row = |bright: usize| {
        let count = |pixel: &[bool; 3]| pixel.iter().filter(|&&is_bright| is_bright).count();
        let places = Vec::from_iter((0..pixels.len()).filter(|&at| count(&pixels[at]) == bright));
        places.iter().sum::<usize>() / places.len().max(1) / width
    };
    mean_row(0) < mean_row(1) + 4
}

/// Gives the best class of every fourth column, and is unsure of a line that is upside down.
pub fn recognise(input: &Tensor) -> Result<Tensor> {
    let ((width, pixels), score) =
        (brightness(input), if is_upside_down(input) { 0.5 } else { 1.0 });
    let middle = &pixels[input.shape()[2] / 2 * width..][..width];
    let class = |pixel: &[bool; 3]| match pixel {
        [true, false, false] => 1.0,
        [false, true, false] => 2.0,
        [false, false, true] => 3.0,
        _ => 0.0,
    };
    let is_black = |four: &[[bool; 3]]| four.iter().all(|pixel| *pixel == [false; 3]);
    let triples = middle
        .chunks(4)
        .flat_map(|four| [if is_black(four) { 4.0 } else { class(&four[0]) }, score, 0.0]);
    Ok(floats(&[1, width.div_ceil(4), 3], &Vec::from_iter(triples)))
}

pub fn detector(settings: &str) -> Loaded {
    let toml = format!("task = 'text-detection'\n{settings}");
    from_table(&toml, planes(), &[ANY, 1, ANY, ANY]).unwrap()
}

pub fn recogniser(dictionary: &str) -> Loaded {
    let toml = format!("task = 'text-recognition'\ndictionary = {dictionary}");
    from_table(&toml, planes(), &[ANY, ANY, 5]).unwrap()
}

/// The OCR pipeline, with a model for each role that is filled.
pub struct Reader {
    roles: Vec<(&'static str, Loaded, StandIn)>,
    pub threads: usize,
}

impl Reader {
    pub fn new() -> Self {
        Self { roles: Vec::new(), threads: 1 }.with("det", detector(""), StandIn::new(detect)).with(
            "rec",
            recogniser("['r', 'g', 'b']"),
            StandIn::new(recognise),
        )
    }

    pub fn with(mut self, role: &'static str, pipeline: Loaded, model: StandIn) -> Self {
        self.roles.insert(0, (role, pipeline, model));
        self
    }

    /// The inputs that a role's model has had since this was last asked.
    pub fn given(&self, role: &str) -> Vec<Tensor> {
        self.roles.iter().find(|each| each.0 == role).unwrap().2.given()
    }

    pub fn assemble(&self) -> Result<(LocalHost, Instance)> {
        let mut host = LocalHost::new(self.threads);
        let instance = Instance::of_composite(Task::named("ocr").unwrap(), |role| {
            let member = self.roles.iter().find(|each| each.0 == role.key);
            let add = |(_, pipeline, model): &(_, Loaded, StandIn)| {
                Instance::of_model(pipeline.clone(), host.add(model.clone()))
            };
            Ok::<_, Error>(member.map(add))
        })?;
        Ok((host, instance))
    }

    pub fn read(&self, page: &RgbImage, query: &str) -> Result<Value> {
        let ((host, instance), page) = (self.assemble()?, Input::from_file(png(page.clone()))?);
        Ok(host.run(&instance.prepare(parameters(query))?, &page)?.to_json())
    }

    pub fn texts(&self, page: &RgbImage) -> Vec<String> {
        field(&self.read(page, "").unwrap(), "rec_texts")
    }
}
