//! PDFs and TIFF files of several pages, over HTTP.

use std::fs;
use std::io::{BufRead, BufReader};

use image::RgbImage;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::pdf::{Page, pdf};
use crate::support::pictures::*;
use crate::support::*;

const TIFF: &[u8] = include_bytes!("../../../pipelines/tests/recorded/pages.tiff");

fn bars(lines: &[&str]) -> RgbImage {
    image::load_from_memory(&page(lines)).unwrap().into()
}

fn typed(text: &str) -> Page {
    Page::text(&[([72.0, 200.0], 12.0, text)])
}

/// Each page's lines.
fn texts(reply: &Value) -> Value {
    let pages = reply["result"]["ocrResults"].as_array().unwrap();
    pages.iter().map(|page| page["prunedResult"]["rec_texts"].clone()).collect()
}

fn lines_of(reply: &Reply) -> Vec<Value> {
    assert_eq!(reply.status, 200, "{}", reply.text());
    assert_eq!(reply.headers["content-type"], "application/x-ndjson");
    reply.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Models with which no picture can be read, as its detection waits for a batch that never fills.
fn holding_scans() -> TempDir {
    let root = copy_colours();
    let config = "batching = { max-rows = 64, max-delay = '1h' }";
    fs::write(root.path().join("det/config.toml"), config).unwrap();
    root
}

#[test]
fn a_pdfs_own_text_is_taken_and_the_rest_is_recognised() {
    let server = Server::of(COLOURS, &[]);
    let mixed = typed("Above a picture").with_picture(&bars(&["rbg"]), [72.0, 300.0]);
    let file =
        pdf(&[typed("Two words"), Page::scan(&bars(&["rgb", "rbgb"])), mixed, Page::text(&[])]);
    let request = json!({"file": base64(&file), "fileType": 0, "returnWordBox": true});
    let reply = server.post("/ocr", &request).json();
    assert_eq!(
        texts(&reply),
        json!([["Two words"], ["rgb", "rbgb"], ["Above a picture", "rbg"], []])
    );

    let info = &reply["result"]["dataInfo"];
    assert_eq!([&info["type"], &info["numPages"]], [&json!("pdf"), &json!(4)]);
    assert_eq!(info["pages"][0], json!({"width": 1224, "height": 1584}));
    let pages = &reply["result"]["ocrResults"];
    assert_eq!(picture_in(&pages[1]["inputImage"]).dimensions(), (320, 192));
    assert_eq!(pages[0]["prunedResult"]["text_word"], json!([["Two", "words"]]));
    assert_eq!(pages[0]["prunedResult"]["rec_boxes"][0][0], 144);
    // The bar begins at (40, 30) of a picture that is at (144, 600).
    let bar: [i32; 4] =
        serde_json::from_value(pages[2]["prunedResult"]["rec_boxes"][1].clone()).unwrap();
    assert!((164..184).contains(&bar[0]) && (610..630).contains(&bar[1]), "{bar:?}");

    let forced = server.post_image("/ocr?forceOcr=true&pages=1", &file).json();
    assert!(!texts(&forced).to_string().contains("Two"), "{forced}");
}

#[test]
fn a_watermark_hides_nothing_of_the_scan_under_it() {
    let server = Server::of(COLOURS, &[]);
    let stamp = "BT /Text 20 Tf 0.7 0.7 -0.7 0.7 20 5 Tm 1 g (WATERMARK) Tj ET";
    let file = pdf(&[Page::scan(&bars(&["rgb", "gbr", "brg"])).with_content(stamp)]);
    let found = texts(&server.post_image("/ocr", &file).json())[0].take();
    assert!(
        found.as_array().unwrap().len() >= 4 && found.to_string().contains("WATERMARK"),
        "{found}"
    );
}

#[test]
fn pages_are_picked_from_a_tiff_or_a_pdf() {
    let server = Server::of(COLOURS, &[]);
    let info = server.post_image("/ocr", TIFF).json()["result"]["dataInfo"].take();
    assert!(info["type"] == "tiff" && info["numPages"].as_u64() > Some(1), "{info}");

    let file = pdf(&["one", "two", "three", "four"].map(typed));
    let reply = server.post_image("/ocr?pages=4,2", &file).json();
    assert_eq!(texts(&reply), json!([["two"], ["four"]]));
    let second = &reply["result"]["ocrResults"][0];
    assert_eq!([&second["pageNumber"], &second["pageCount"]], [2, 4]);
    let numbered = json!({"file": base64(&file), "pages": 3, "visualize": false});
    assert_eq!(texts(&server.post("/ocr", &numbered).json()), json!([["three"]]));
    assert_mentions(&server.post_image("/ocr?pages=5-", &file).error_msg(422), &["last page is 4"]);
    assert_mentions(&server.post_image("/object-detection", &file).error_msg(422), &["PDF"]);
}

#[test]
fn a_layout_is_parsed_with_no_layout_model() {
    let [det, rec] = ["det", "rec"].map(|name| format!("{COLOURS}/{name}"));
    let server = Server::start(&["--ocr-det", &det, "--ocr-rec", &rec]);
    let column = |x: f32, word: &str| {
        [0.0, 12.0, 24.0]
            .map(|y| ([x, 200.0 + y], 10.0, format!("{word} words that fill a column of text")))
    };
    let body = [column(72.0, "left"), column(320.0, "right")].concat();
    let mut lines = vec![([72.0, 160.0], 20.0, "<b>Title</b>"), ([300.0, 760.0], 10.0, "7")];
    lines.extend(body.iter().rev().map(|(at, size, text)| (*at, *size, &**text)));
    let file = pdf(&[Page::text(&lines)
        .with_picture(&RgbImage::from_pixel(200, 100, [255; 3].into()), [72.0, 400.0])]);

    let mut reply = server.post_image("/layout-parsing", &file).json();
    let page = reply["result"]["layoutParsingResults"][0].take();
    let text = page["markdown"]["text"].as_str().unwrap();
    assert!(text.starts_with("# &lt;b>Title&lt;/b>\n\nleft words"), "{text}");
    assert!(text.rfind("left") < text.find("right") && !text.contains("\n7"), "{text}");
    let (path, image) = page["markdown"]["images"].as_object().unwrap().iter().next().unwrap();
    assert!(text.contains(&format!("src=\"{path}\"")), "{text}");
    assert_eq!(picture_in(image).dimensions(), (200, 100));
    let last = page["prunedResult"]["parsing_res_list"].as_array().unwrap().last().unwrap();
    assert_eq!([&last["block_label"], &last["block_content"]], ["number", "7"]);

    let tables = server.post_image("/layout-parsing?useTableRecognition=true", &file);
    assert_mentions(&tables.error_msg(422), &["--table"]);
    assert_mentions(&server.post_image("/table-recognition", &file).error_msg(404), &["--table"]);
}

#[test]
fn a_stream_has_a_whole_reply_for_each_page() {
    let server = Server::of(COLOURS, &[]);
    let words = Vec::from_iter((0..40).map(|page| format!("page{page}")));
    let file = pdf(&Vec::from_iter(words.iter().map(|word| typed(word))));
    let lines = lines_of(&server.post_image("/ocr?stream=true&logId=mine", &file));
    assert!(lines.iter().map(texts).eq(words.iter().map(|word| json!([[word]]))));
    assert!(lines.iter().all(|line| line["logId"] == "mine" && line["errorCode"] == 0));
    let lone = lines_of(&server.post_image("/ocr?stream=true", &page(&["rgb"])));
    assert_eq!(Vec::from_iter(lone.iter().map(texts)), [json!([["rgb"]])]);
    assert_eq!(server.metric("sampan_requests_total", &["\"ocr\"", "http", "success"]), 2.0);

    let element = json!({"file": base64(&file), "stream": true}).to_string();
    let input = json!({"name": "input", "datatype": "BYTES", "shape": [1, 1], "data": [element]});
    let reply = server.post("/v2/models/ocr/infer", &json!({"inputs": [input]}));
    assert_mentions(&reply.error(400), &["stream", "/ocr"]);
}

#[test]
fn a_page_that_fails_is_named_and_ends_its_stream() {
    let root = holding_scans();
    let server = Server::of(root.path(), &["--request-timeout", "3s"]);
    let file = pdf(&[typed("first"), Page::scan(&bars(&["rgb"])), typed("third")]);
    let [whole, streamed] = std::thread::scope(|scope| {
        let (server, file) = (&server, &file);
        let post = |path| scope.spawn(move || server.post_image(path, file));
        [post("/ocr"), post("/ocr?stream=true")].map(|reply| reply.join().unwrap())
    });
    assert_mentions(&whole.error_msg(504), &["page 2", "deadline", "`stream`"]);
    let [first, last] = &lines_of(&streamed)[..] else { panic!("{}", streamed.text()) };
    assert_eq!([texts(first), last["errorCode"].clone()], [json!([["first"]]), json!(504)]);
    assert_mentions(last["errorMsg"].as_str().unwrap(), &["page 2"]);
}

#[test]
fn a_document_that_is_under_way_holds_up_nobody_and_ends_with_its_client() {
    let root = holding_scans();
    let server = Server::of(root.path(), &["--threads", "2"]);
    let mut pages = vec![Page::scan(&bars(&["rgb"])); 50];
    pages[0] = typed("first");
    let request = json!({"file": base64(&pdf(&pages)), "stream": true, "visualize": false});
    let stuck = server.send("/ocr", &request);
    assert!(BufReader::new(&stuck.0).lines().any(|line| line.unwrap().contains("first")));

    assert_eq!(
        texts(&server.post_image("/ocr", &pdf(&[typed("other")])).json()),
        json!([["other"]])
    );
    drop(stuck);
    server.await_metric("sampan_requests_total", &["\"ocr\"", "http", "cancelled"], 1.0);
}

#[test]
fn a_bad_pdf_fails_its_own_request_alone() {
    let server = Server::of(COLOURS, &["--max-image-pixels", "3000000"]);
    let sound = pdf(&[typed("sound"), typed("also sound")]);
    let poster = pdf(&[typed("small"), typed("large").with_entries("/UserUnit 9")]);
    for (file, status, expected) in
        [(&sound[..sound.len() / 3], 422, "PDF"), (&poster[..], 413, "page 2")]
    {
        assert_mentions(&server.post_image("/ocr", file).error_msg(status), &[expected]);
    }
    let after_junk = [b"\xef\xbb\xbf\r\n", &sound[..]].concat();
    assert_eq!(
        texts(&server.post_image("/ocr", &after_junk).json()),
        json!([["sound"], ["also sound"]])
    );
}
