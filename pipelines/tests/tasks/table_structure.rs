//! Table models: their dictionaries, their input, and the scale of their boxes.

use std::collections::BTreeMap;
use std::path::Path;

use image::GrayImage;
use sampan_engine::Tensor;
use sampan_pipelines::{
    Input, Inputs, Instance, Loaded, LocalHost, Model, ModelInfo, Outputs, Result, Task, Wanted,
};
use serde_json::{Value, json};

use crate::support::*;

/// A model that gives these boxes, and then whatever the stand-in does.
struct WithBoxes(Tensor, StandIn);

impl Model for WithBoxes {
    fn infer(&self, inputs: &Inputs, wanted: Wanted) -> Result<Outputs> {
        let scores = self.1.infer(inputs, wanted)?;
        Ok(Box::new([self.0.clone(), (*scores).as_ref()[0].clone()]))
    }
}

fn load(folders: &[&Path], toml: &str, tokens: Option<&str>, classes: usize) -> Result<Loaded> {
    let (inputs, outputs) =
        ([planes()], [spec("boxes", &[ANY; 3]), spec("y", &[ANY, ANY, classes])]);
    let metadata = &BTreeMap::from_iter(tokens.map(|it| ("character".into(), it.into())));
    let model = ModelInfo { inputs: &inputs, outputs: &outputs, metadata };
    let loaded = Loaded::for_model(folders, (!toml.is_empty()).then(|| table(toml)), model)?;
    loaded.map_or_else(|| Task::named("table-structure").unwrap().load_default(model), Ok)
}

/// Runs a model that writes `steps`, each with `bounds`, on a white image of 200 by 100 that has
/// ink down to `ink_end`. Gives the result, and the model's input.
fn predict(
    pipeline: Loaded,
    (steps, classes): (&[usize], usize),
    bounds: &[f32],
    ink_end: u32,
) -> Result<(Value, Tensor)> {
    let scores = steps.iter().flat_map(|&best| (0..classes).map(move |it| f32::from(it == best)));
    let tokens = StandIn::giving(floats(&[1, steps.len(), classes], &Vec::from_iter(scores)));
    let boxes = floats(&[1, steps.len(), bounds.len()], &bounds.repeat(steps.len()));
    let mut host = LocalHost::new(1);
    let instance = Instance::of_model(pipeline, host.add(WithBoxes(boxes, tokens.clone())));
    let shade = |x, y| [if x < 190 && y < ink_end { 0 } else { 255 }].into();
    let input = Input::from_file(png(GrayImage::from_fn(200, 100, shade)))?;
    let result = host.run(&instance.prepare(parameters(""))?, &input)?.to_json();
    Ok((result, tokens.given().remove(0)))
}

fn html(result: &Value) -> String {
    let tokens = field::<Vec<String>>(result, "structure");
    tokens[3..tokens.len() - 3].concat()
}

#[test]
fn a_bare_model_has_the_usual_dictionary_and_size() {
    let steps = [0, 5, 48, 7, 10, 47, 8, 9, 6, 49, 48];
    let quad = [0.0, 0.0, 0.5, 0.0, 0.5, 0.25, 0.0, 0.25];
    let (result, input) =
        predict(load(&[], "", None, 50).unwrap(), (&steps, 50), &quad, 50).unwrap();
    assert_eq!(html(&result), r#"<tr><td></td><td colspan="2" rowspan="20"></td></tr>"#);
    assert_eq!(result["bbox"], json!([[0, 0, 100, 0, 100, 50, 0, 50]; 2].to_vec()));
    assert_eq!(input.shape(), [1, 3, 488, 488]);
}

#[test]
fn the_entry_for_a_whole_cell_is_merged_in_once() {
    let listed = "task = 'table-structure'\ndictionary = ['<td>', '<tr>', '</tr>']";
    for pipeline in [
        load(&[Path::new("tests/models/table")], "", None, 5),
        load(&[], "", Some("<tr>\n</tr>\n<td></td>"), ANY),
        load(&[], listed, Some("<thead>"), 5),
    ] {
        let (result, _) = predict(pipeline.unwrap(), (&[1, 3, 2], 5), &[0.5; 4], 50).unwrap();
        assert_eq!(html(&result), "<tr><td></td></tr>");
    }
}

#[test]
fn the_yamls_padding_follows_its_normalising() {
    let pipeline = load(&[Path::new("tests/models/table")], "", None, 5).unwrap();
    let (_, input) = predict(pipeline, (&[4], 5), &[0.0; 8], 50).unwrap();
    assert_eq!(input.shape(), [1, 3, 64, 64]);
    let first_column = [0, 31, 32].map(|y| input.as_slice::<f32>().unwrap()[64 * y]);
    assert_eq!(first_column, [-1.0, 1.0, 0.0]);
}

#[test]
fn boxes_are_of_the_image_or_of_the_canvas_whichever_ends_with_the_ink() {
    let bottom = |toml: &str, fraction: f32, ink_end: u32| {
        let pipeline = load(&[], toml, None, 50).unwrap();
        let (result, _) =
            predict(pipeline, (&[48], 50), &[0.0, 0.0, 1.0, fraction], ink_end).unwrap();
        result["bbox"][0][5].as_i64().unwrap()
    };
    assert_eq!([bottom("", 1.0, 98), bottom("", 0.5, 98)], [100, 100]);
    assert_eq!([bottom("", 0.5, 50), bottom("", 0.25, 50)], [50, 50]);
    assert_eq!(bottom("task = 'table-structure'\nboxes = 'image'", 0.5, 98), 50);
}

#[test]
fn a_model_or_a_dictionary_that_does_not_fit_is_refused() {
    assert_refused(load(&[], "", None, 30), "has 48 tokens, but the model has 30 classes");
    assert_refused(load(&[], "", Some("<tr>\ncat"), ANY), "\"cat\", which is no token");
    assert_refused(
        from_table("task = 'table-structure'", planes(), &[ANY, 6]),
        "needs two outputs",
    );
    let run =
        |classes, bounds| predict(load(&[], "", None, ANY).unwrap(), (&[1], classes), bounds, 50);
    assert_refused(run(30, &[0.0; 8]), "the model has 30 classes");
    assert_refused(run(50, &[0.0; 5]), "boxes of [1, 1, 5]");
}
