//! The binary, the models that it is tested on, and their inputs.

pub mod npz;
mod server;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

pub use self::server::Server;

pub const DEMO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/demo/digits.pdmodel");
pub const DEMO_INFER: &str = "/v2/models/digits/infer";
pub const FREE_PORTS: [&str; 4] = ["--http", "127.0.0.1:0", "--grpc", "127.0.0.1:0"];

pub fn sampan() -> Command {
    Command::new(env!("CARGO_BIN_EXE_sampan"))
}

/// One of the small models that the engine's tests use.
pub fn fixture(name: &str) -> String {
    format!("{}/../engine/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// Makes `folder` hold the demo model.
pub fn copy_demo(folder: PathBuf) -> PathBuf {
    fs::create_dir_all(&folder).unwrap();
    for extension in ["pdmodel", "pdiparams"] {
        let copy = folder.join("inference").with_extension(extension);
        fs::copy(Path::new(DEMO).with_extension(extension), copy).unwrap();
    }
    folder
}

/// The README's request, which holds an 8x8 seven.
pub fn demo_request() -> Value {
    serde_json::from_str(include_str!("../../../demo/request.json")).unwrap()
}

pub fn seven() -> Vec<f32> {
    serde_json::from_value(demo_request()["inputs"][0]["data"].take()).unwrap()
}

pub fn le_bytes(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

pub fn json_input(name: &str, datatype: &str, shape: &[usize], data: Value) -> Value {
    json!({"name": name, "datatype": datatype, "shape": shape, "data": data})
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "expected {part:?} in: {text}");
    }
}
