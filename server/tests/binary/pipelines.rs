//! Setting up the OCR pipeline, and its versions, queue and deadline.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::pictures::*;
use crate::support::*;

const OCR: &str = "model=\"ocr\"";

/// Models in which a page's detection waits for a second page's.
fn holding_pages() -> TempDir {
    let root = copy_colours();
    let config = "batching = { max-rows = 2, max-delay = '1h' }";
    fs::write(root.path().join("det/config.toml"), config).unwrap();
    root
}

fn request(lines: &[&str]) -> Value {
    json!({"file": base64(&page(lines)), "visualize": false})
}

#[test]
fn flags_set_it_up_from_folders_that_hold_only_models() {
    let root = copy_colours();
    fs::remove_file(root.path().join("rec/config.toml")).unwrap();
    let [det, rec, cls, letters] = ["det", "rec", "cls", "rec/letters.txt"]
        .map(|name| root.path().join(name).into_os_string().into_string().unwrap());
    let both = ["--ocr-det", &det, "--ocr-rec", &rec];
    let with =
        |more: &[&'_ str]| Server::start(&[&both[..], &["--ocr-dict", &letters], more].concat());

    assert_eq!(with(&["--ocr-cls", &cls]).read_page("/ocr", &["bgr"]), json!(["rgb"]));
    let server = with(&[]);
    assert_eq!(
        server.get("/v1/models").json()["models"],
        json!(["layout-parsing", "ocr", "ocr-det", "ocr-rec"])
    );
    assert_eq!(server.read_page("/ocr", &["bgr"]), json!(["bgr"]));
    let turned = server.post_image("/ocr?useTextlineOrientation=true", SEVEN_PNG);
    assert_mentions(&turned.error_msg(422), &["--ocr-cls"]);
    let boxes = pruned(server.post_image("/ocr?model=ocr-det", &page(&["r", "g"])).json());
    assert_eq!(boxes["dt_polys"].as_array().unwrap().len(), 2);

    for (flags, expected) in [
        (&both[..], "--ocr-dict"),
        (&both[..2], "--ocr-rec"),
        (&["--ocr-det", &rec, "--ocr-rec", &det, "--ocr-dict", &letters], "ocr-det"),
        (&[&both[..], &[COLOURS]].concat(), "the name \"ocr\""),
    ] {
        assert_mentions(&failure_to_serve(flags), &[expected]);
    }
}

#[test]
fn the_example_file_serves_with_the_models_beside_it() {
    let root = TempDir::new().unwrap();
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("../configs/ocr");
    copy_folder(&example, &root.path().join("reader"));
    for (from, to) in [
        ("det", "PP-OCRv5_mobile_det"),
        ("cls", "PP-LCNet_x0_25_textline_ori"),
        ("rec", "PP-OCRv5_mobile_rec"),
    ] {
        copy_folder(&Path::new(COLOURS).join(from), &root.path().join(to));
    }
    let server = Server::of(root.path().join("reader"), &[]);
    assert_eq!(server.read_page("/ocr", &["bgr"]), json!(["rgb"]));
    assert_eq!(server.metric("sampan_queue_capacity", &["reader"]), 16.0);
}

#[test]
fn a_mistake_in_its_setup_is_named() {
    for (file, text, expected) in [
        ("ocr/config.toml", "[ocr]\ndet = 'det'", "`rec`"),
        ("ocr/config.toml", "device = 'cpu'\nocr = { det = 'det', rec = 'rec' }", "`device`"),
        ("ocr/config.toml", "ocr = { det = 'det', rec = 'wreck' }", "no model \"wreck\""),
        ("ocr/config.toml", "ocr = { det = 'corner', rec = 'rec' }", "not for text-detection"),
        ("ocr/config.toml", "ocr = { det = 'ocr', rec = 'rec' }", "is a pipeline"),
        ("det/config.toml", "ocr = { det = 'det', rec = 'rec' }", "a folder of its own"),
        ("det/config.toml", "image.tusk = 'text-detection'", "`tusk`"),
        ("rec/config.toml", "", "dictionary"),
    ] {
        let root = copy_colours();
        fs::write(root.path().join(file), text).unwrap();
        let server = Server::of(&root, &[]);
        let (state, reason) = server.listing("ocr", "1").unwrap();
        assert_eq!(state, "UNAVAILABLE");
        assert_mentions(&reason, &[expected]);
        assert_ne!(server.get("/v2/models/ocr/ready").status, 200);
    }
}

#[test]
fn a_page_keeps_the_versions_that_it_began_with() {
    let root = holding_pages();
    let server = Server::of(&root, &["--model-control", "explicit"]);
    let mut early = server.send("/ocr", &request(&["rgb"]));
    // The pipeline has memory for its pixels once it has begun.
    eventually(|| server.metric("sampan_memory_used_bytes", &["purpose=\"messages\""]) > 100_000.0);

    fs::write(root.path().join("rec/letters.txt"), "R\nG\nB\n").unwrap();
    assert_eq!(server.control("rec", "load").status, 200);
    assert_eq!(server.read_page("/ocr", &["rgb"]), json!(["RGB"]));
    assert_mentions(&early.reply(), &[r#""rec_texts":["rgb"]"#]);

    assert_eq!(server.control("rec", "unload").status, 200);
    assert_mentions(&server.post("/ocr", &request(&["r"])).error_msg(503), &["rec", "unloaded"]);
}

#[test]
fn a_page_is_not_refused_for_its_own_lines() {
    let server = Server::of(COLOURS, &["--queue-capacity", "1", "--threads", "4"]);
    let lines = Vec::from_iter(["rb", "rgb", "rgrb", "rgrgb"].into_iter().cycle().take(25));
    assert_eq!(server.read_page("/ocr", &lines), json!(lines));
    let of = |metric, model: &str| server.metric(metric, &[&format!("model=\"{model}\"")]);
    let runs = ["ocr", "det", "rec"].map(|model| of("sampan_run_duration_seconds_count", model));
    assert_eq!(runs, [1.0, 2.0, 25.0]);
    assert_eq!(server.metric("sampan_requests_total", &[OCR, "http", "success"]), 1.0);
    assert_eq!(server.get("/v2/models/ocr/stats").json()["model_stats"][0]["inference_count"], 1);
}

#[test]
fn its_queue_is_bounded_and_a_client_that_leaves_frees_its_place() {
    let root = copy_colours();
    let never = "batching = { max-rows = 100, max-delay = '1h' }";
    fs::write(root.path().join("det/config.toml"), never).unwrap();
    let server = Server::of(&root, &["--queue-capacity", "1", "--threads", "1"]);
    let used = || server.metric("sampan_memory_used_bytes", &["purpose=\"messages\""]);

    // One thread has two pages under way, and a third waits.
    let mut clients = Vec::new();
    for _ in 0..2 {
        let before = used();
        clients.push(server.send("/ocr", &request(&["rgb"])));
        eventually(|| used() > before + 100_000.0);
    }
    clients.push(server.send("/ocr", &request(&["rgb"])));
    server.await_metric("sampan_queue_depth", &[OCR], 1.0);
    assert_mentions(&server.post("/ocr", &request(&["rgb"])).error_msg(429), &["--queue-capacity"]);
    server.post_image("/object-detection", SEVEN_PNG).json();

    drop(clients);
    server.await_metric("sampan_requests_total", &[OCR, "http", "cancelled"], 3.0);
    eventually(|| used() == 0.0);
}

#[test]
fn one_deadline_covers_the_page() {
    let root = holding_pages();
    let server = Server::of(&root, &["--request-timeout", "300ms", "--slow-request", "1ms"]);
    assert_mentions(&server.post("/ocr", &request(&["rgb"])).error_msg(504), &["deadline"]);
    server.log_until(&["slow request", OCR, "timeout"]);
    server.await_metric("sampan_memory_used_bytes", &["purpose=\"messages\""], 0.0);

    let server = Server::of(&root, &["--request-timeout", "1h"]);
    let input = json_input("input", "BYTES", &[1, 1], json!([request(&["rgb"]).to_string()]));
    let hurried = json!({"inputs": [input], "parameters": {"timeout": 200_000}});
    assert_mentions(&server.post("/v2/models/ocr/infer", &hurried).error(504), &["deadline"]);
}
