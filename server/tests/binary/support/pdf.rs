//! Small PDFs, whose pages are lines of text or one picture.

use std::io::Write;

use image::RgbImage;

/// The pixels to a point at which a page is drawn, and in which its boxes are given.
const SCALE: f32 = 2.0;

#[derive(Clone)]
pub struct Page {
    size: [f32; 2],
    content: String,
    picture: Option<RgbImage>,
    entries: String,
}

impl Page {
    /// A page of 612 by 792 points in Helvetica. Each line has the start of its baseline, in points
    /// from the top left corner, then its font's size and its text in ASCII.
    pub fn text(lines: &[([f32; 2], f32, &str)]) -> Self {
        let size = [612.0, 792.0];
        let show = |&([x, y], font_size, text): &([f32; 2], f32, &str)| {
            let text = text.replace('\\', r"\\").replace('(', r"\(").replace(')', r"\)");
            format!("BT /Text {font_size} Tf {x} {} Td ({text}) Tj ET\n", size[1] - y)
        };
        let content = lines.iter().map(show).collect();
        Self { size, content, picture: None, entries: String::new() }
    }

    /// A page that `picture` fills, so that its pixels are those of the page as it is drawn.
    pub fn scan(picture: &RgbImage) -> Self {
        let size = [picture.width(), picture.height()].map(|side| side as f32 / SCALE);
        Self { size, ..Self::text(&[]) }.with_picture(picture, [0.0, 0.0])
    }

    /// Gives the page its one picture, with its top left corner at this place in points.
    pub fn with_picture(mut self, picture: &RgbImage, [left, top]: [f32; 2]) -> Self {
        let [width, height] = [picture.width(), picture.height()].map(|side| side as f32 / SCALE);
        let bottom = self.size[1] - top - height;
        self.content += &format!("q {width} 0 0 {height} {left} {bottom} cm /Picture Do Q\n");
        Self { picture: Some(picture.clone()), ..self }
    }

    /// Gives the text a colour, whose parts go from 0 to 1.
    pub fn in_colour(self, [red, green, blue]: [f32; 3]) -> Self {
        Self { content: format!("{red} {green} {blue} rg\n{}", self.content), ..self }
    }

    /// Draws more on top of the page.
    pub fn with_content(self, operators: &str) -> Self {
        Self { content: format!("{}{operators}\n", self.content), ..self }
    }

    /// Adds to the page's dictionary, as in `/Rotate 90`.
    pub fn with_entries(self, entries: &str) -> Self {
        Self { entries: entries.into(), ..self }
    }
}

pub fn pdf(pages: &[Page]) -> Vec<u8> {
    let font = "<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>";
    let mut objects = vec![b"<</Type/Catalog/Pages 2 0 R>>".to_vec(), Vec::new(), font.into()];
    let mut add = |body: Vec<u8>| {
        objects.push(body);
        format!("{} 0 R", objects.len())
    };
    let mut kids = Vec::new();
    for Page { size: [width, height], content, picture, entries } in pages {
        let content = add(stream("", content.as_bytes()));
        let picture = picture.as_ref().map(|picture| format!("/Picture {}", add(image(picture))));
        let picture = picture.unwrap_or_default();
        let page = format!(
            "<</Type/Page/Parent 2 0 R/MediaBox[0 0 {width} {height}]/Contents {content}\
             /Resources<</Font<</Text 3 0 R>>/XObject<<{picture}>>>>{entries}>>"
        );
        kids.push(add(page.into()));
    }
    objects[1] = format!("<</Type/Pages/Count {}/Kids[{}]>>", kids.len(), kids.join(" ")).into();

    let (mut file, mut table) = (b"%PDF-1.7\n".to_vec(), String::from("0000000000 65535 f \n"));
    for (index, body) in objects.iter().enumerate() {
        table += &format!("{:010} 00000 n \n", file.len());
        writeln!(file, "{} 0 obj", index + 1).unwrap();
        file.extend([body, &b"\nendobj\n"[..]].concat());
    }
    let (size, start) = (objects.len() + 1, file.len());
    writeln!(file, "xref\n0 {size}\n{table}trailer\n<</Size {size}/Root 1 0 R>>").unwrap();
    writeln!(file, "startxref\n{start}\n%%EOF").unwrap();
    file
}

fn image(picture: &RgbImage) -> Vec<u8> {
    let (width, height) = picture.dimensions();
    let entries = format!(
        "/Subtype/Image/Width {width}/Height {height}/ColorSpace/DeviceRGB/BitsPerComponent 8"
    );
    stream(&entries, picture.as_raw())
}

fn stream(entries: &str, data: &[u8]) -> Vec<u8> {
    let head = format!("<<{entries}/Length {}>>\nstream\n", data.len());
    [head.as_bytes(), data, b"\nendstream"].concat()
}
