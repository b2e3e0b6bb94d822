//! Layout parsing and table recognition, over stand-ins for their models.

use image::RgbImage;
use sampan_engine::Tensor;
use sampan_pipelines::{
    Error, Image, Input, Inputs, Instance, Loaded, Model, ModelInfo, Output, Outputs, Result, Task,
    Wanted,
};
use serde_json::{Value, json};

use crate::bars::*;
use crate::support::*;

const LABELS: &str = "['text', 'Figure', 'table', 'formula']";
const TOKENS: &str = "['<tr>', '</tr>', '<td></td>']";

/// A class, a score and a box for a figure, and for a table around the page's four cells.
const FIGURE: [f32; 6] = [1.0, 0.9, 64.0, 96.0, 264.0, 176.0];
const TABLE: [f32; 6] = [2.0, 0.8, 48.0, 208.0, 272.0, 304.0];

/// A line, room for a figure, two rows of two cells, and a line.
fn document() -> RgbImage {
    let mut page = paper(400, 480);
    for (text, at) in [
        ("rgbrgb", [64, 64]),
        ("rg", [64, 224]),
        ("gb", [208, 224]),
        ("br", [64, 272]),
        ("rb", [208, 272]),
        ("bgrbgr", [64, 368]),
    ] {
        paste(&mut page, &bar(text), at);
    }
    page
}

/// Finds two rows of two cells in any image.
struct Quadrants;

impl Model for Quadrants {
    fn infer(&self, _: &Inputs, _: Wanted) -> Result<Outputs> {
        let (mut boxes, mut scores) = (Vec::new(), Vec::new());
        for top in [0.0, 0.5] {
            for (class, left) in [(1, 0.0), (3, 0.0), (3, 0.5), (2, 0.0)] {
                boxes.extend([left, top, left + 0.5, top + 0.5]);
                scores.extend((0..5).map(|own| f32::from(own == class)));
            }
        }
        Ok(Box::new([floats(&[1, 8, 4], &boxes), floats(&[1, 8, 5], &scores)]))
    }
}

/// Runs `task` with a layout model that finds `regions`, if there are any, and a table model.
fn parse(task: &str, page: RgbImage, regions: &[[f32; 6]], query: &str) -> Result<Box<dyn Output>> {
    let (mut host, text) = Reader::new().assemble()?;
    let layout =
        from_table(&format!("task = 'detection'\nlabels = {LABELS}"), planes(), &[ANY, 6])?;
    let found = StandIn::giving(Tensor::new([regions.len(), 6], regions.concat()).unwrap());
    let layout = Instance::of_model(layout, host.add(found));

    let settings = table(&format!("task = 'table-structure'\ndictionary = {TOKENS}"));
    let (inputs, outputs) =
        ([planes()], [spec("boxes", &[1, ANY, 4]), spec("tokens", &[1, ANY, 5])]);
    let cells = Loaded::for_model(&[], Some(settings), ModelInfo::new(&inputs, &outputs))?;
    let cells = Instance::of_model(cells.unwrap(), host.add(Quadrants));

    let instance = Instance::of_composite(Task::named(task).unwrap(), |role| {
        Ok::<_, Error>(match role.key {
            "ocr" => Some(text.clone()),
            "layout" => Some(layout.clone()).filter(|_| !regions.is_empty()),
            _ => Some(cells.clone()),
        })
    })?;
    host.run(&instance.prepare(parameters(query))?, &Input::from_file(png(page))?)
}

fn markdown(regions: &[[f32; 6]], query: &str) -> Result<String> {
    let page = parse("layout-parsing", document(), regions, query)?;
    Ok(page.to_markdown(Some("imgs")).unwrap().text)
}

const HTML: &str = "<tr><td>rg</td><td>gb</td></tr><tr><td>br</td><td>rb</td></tr>";

#[test]
fn a_page_has_its_text_its_figure_and_its_table_in_order() {
    let page = parse("layout-parsing", document(), &[TABLE, FIGURE], "prettifyMarkdown=0").unwrap();
    let markdown = page.to_markdown(Some("imgs")).unwrap();
    let [(path, file)] = &markdown.images[..] else { panic!("expected one image") };
    assert_eq!(path, "imgs/page_1_image_64_96_264_176.jpg");
    let figure = Image::decode(file).unwrap();
    assert_eq!((figure.width(), figure.height()), (200, 80));
    let parts = Vec::from_iter(markdown.text.split("\n\n"));
    assert_eq!([parts[0], parts[1], parts[3]], ["rgbrgb", &format!("![Image]({path})"), "bgrbgr"]);
    assert!(parts[2].starts_with("<table>") && parts[2].contains(HTML), "{}", parts[2]);

    let result = page.to_json();
    let labels: Vec<String> = column(&result["parsing_res_list"], "block_label");
    assert_eq!(labels, ["text", "image", "table", "text"]);
    assert_eq!(result["layout_det_res"]["boxes"][0]["label"], "Figure");
    assert_eq!(result["table_res_list"][0]["cell_box_list"].as_array().unwrap().len(), 4);
    assert_eq!(page.to_lines(), ["rgbrgb", "", "rg\tgb", "br\trb", "", "bgrbgr"]);
}

#[test]
fn text_that_no_model_has_placed_is_kept() {
    let all = "rgbrgb\n\nrg gb\n\nbr rb\n\nbgrbgr";
    assert_eq!(markdown(&[], "").unwrap(), all);
    assert_eq!(markdown(&[TABLE], "useTableRecognition=false").unwrap(), all);
    assert_eq!(markdown(&[[1.0, 0.9, 10.0, 10.0, 390.0, 400.0]], "").unwrap(), all);
}

#[test]
fn a_turned_page_is_shown_upright_to_the_models_and_keeps_its_own_pixels() {
    let turned = image::imageops::rotate90(&document());
    let page = parse("layout-parsing", turned, &[TABLE, FIGURE], "").unwrap();
    let (result, markdown) = (page.to_json(), page.to_markdown(Some("imgs")).unwrap());
    assert_eq!(result["parsing_res_list"][1]["block_bbox"], json!([480 - 176, 64, 480 - 96, 264]));
    assert_eq!(Image::decode(markdown.images[0].1).unwrap().width(), 200);
    assert!(markdown.text.starts_with("rgbrgb") && markdown.text.contains(HTML));
}

#[test]
fn recognising_a_formula_is_refused_only_where_there_is_one() {
    let formula = [3.0, 0.9, 64.0, 96.0, 264.0, 176.0];
    assert!(markdown(&[formula], "").unwrap().contains(r#"<img src="imgs/page_1_formula_"#));
    assert!(markdown(&[FIGURE], "useFormulaRecognition=true").is_ok());
    assert_refused(markdown(&[formula], "useFormulaRecognition=true"), "useFormulaRecognition");
    assert_refused(markdown(&[], r#"outputFormats=["docx"]"#), "outputFormats");
    assert!(!markdown(&[FIGURE], r#"markdownIgnoreLabels=["image"]"#).unwrap().contains("img"));
}

#[test]
fn a_table_is_found_on_its_page_or_is_the_whole_image() {
    let cut_out = image::imageops::crop_imm(&document(), 48, 208, 224, 96).to_image();
    for (page, regions) in [(document(), &[TABLE][..]), (cut_out, &[])] {
        let result = parse("table-recognition", page, regions, "").unwrap().to_json();
        let tables: Vec<Value> = column(&result["table_res_list"], "pred_html");
        assert!(tables.len() == 1 && tables[0].as_str().unwrap().contains(HTML), "{tables:?}");
    }
}
