use std::fs;
use std::path::Path;

use serde_json::json;
use tempfile::tempdir;

use crate::support::*;

fn serve(path: &Path) -> Server {
    Server::start(&[path.to_str().unwrap()])
}

#[track_caller]
fn assert_serves(server: &Server, name: &str, version: &str) {
    let reply = server.post(&format!("/v2/models/{name}/infer"), &demo_request()).json();
    assert_eq!(reply["model_version"], version);
    assert_eq!(reply["outputs"][0]["data"], json!([7]));
}

fn truncate_parameters(model: &Path) {
    let file = fs::File::options().write(true).open(model.join("inference.pdiparams")).unwrap();
    file.set_len(100).unwrap();
}

#[test]
fn one_model_is_named_after_its_folder_or_file() {
    let root = tempdir().unwrap();
    let reader = copy_demo(root.path().join("reader.v2"));
    assert_serves(&serve(&reader), "reader.v2", "1");
    assert_serves(&serve(&reader.join("inference.pdmodel")), "inference", "1");

    let version = copy_demo(root.path().join("versioned/3"));
    assert_serves(&serve(&version.join("..")), "versioned", "3");
}

#[test]
fn a_folder_serves_the_highest_sound_version_of_each_sound_model() {
    let root = tempdir().unwrap();
    for folder in ["flat", "numbered/9", "numbered/10", "numbered/draft", "rollback/1", ".hidden"] {
        copy_demo(root.path().join(folder));
    }
    truncate_parameters(&copy_demo(root.path().join("rollback/2")));
    truncate_parameters(&copy_demo(root.path().join("broken\nINFO forged")));
    fs::create_dir(root.path().join("empty")).unwrap();
    for stray in ["README.md", "labels.json", "numbered/config.pbtxt"] {
        fs::write(root.path().join(stray), "{}").unwrap();
    }

    let server = serve(root.path());
    assert_serves(&server, "flat", "1");
    assert_serves(&server, "numbered", "10");
    assert_serves(&server, "rollback", "1");
    let unknown = server.get("/v2/models/empty").error(404);
    assert!(unknown.ends_with(r#"["flat", "numbered", "rollback"]"#), "{unknown}");

    let errors = Vec::from_iter(server.log.lines().filter(|line| line.contains("ERROR")));
    assert_eq!(errors.len(), 3, "{}", server.log);
    assert_mentions(errors[0], &["broken\\nINFO forged", "inference.pdiparams"]);
    assert_mentions(errors[1], &["empty"]);
    assert_mentions(errors[2], &["rollback", "version=2"]);
}

#[test]
fn nothing_to_serve_is_an_error() {
    let root = tempdir().unwrap();
    let broken = copy_demo(root.path().join("models/broken"));
    truncate_parameters(&broken);
    fs::create_dir(root.path().join("empty")).unwrap();

    for (path, expected) in [
        ("missing", "cannot read"),
        ("empty", "nothing in"),
        ("models", "nothing in"),
        ("models/broken", "inference.pdiparams"),
    ] {
        let done = sampan().arg("serve").arg(root.path().join(path)).args(FREE_PORTS).output();
        let done = done.unwrap();
        assert_eq!(done.status.code(), Some(1));
        assert_mentions(&String::from_utf8_lossy(&done.stderr), &[path, expected]);
    }
}
