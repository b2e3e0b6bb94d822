//! Models whose rows divide into sequences, by LoD offsets.

use std::fs;

use sampan_proto::model_infer_request::InferInputTensor;
use sampan_proto::{InferTensorContents, ModelInferRequest};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

const INFER: &str = "/v2/models/tagger/infer";
const WORDS: [i64; 5] = [3, 1, 4, 1, 5];

/// A repository that holds `tagger`, which gives a tag for each of its `words`.
fn tagger(config: &str) -> TempDir {
    let root = TempDir::new().unwrap();
    fs::write(copy_fixture("tagger", root.path()).join("config.toml"), config).unwrap();
    root
}

fn request(name: &str, words: &[i64], offsets: Option<&[i64]>) -> Value {
    let mut inputs = vec![json_input(name, "INT64", &[words.len(), 1], json!(words))];
    let name = format!("{name}.lod");
    inputs.extend(offsets.map(|all| json_input(&name, "INT64", &[all.len()], json!(all))));
    json!({"inputs": inputs})
}

#[test]
fn offsets_divide_the_rows_and_may_be_left_out() {
    let server = Server::of(tagger(""), &[]);
    let ask = |words: &[i64], offsets| {
        let reply = server.post(INFER, &request("words", words, offsets)).json();
        let name = reply["outputs"][0]["name"].as_str().unwrap();
        assert_eq!(reply["outputs"][1]["name"], format!("{name}.lod"));
        [0, 1]
            .map(|at| serde_json::from_value::<Vec<i64>>(reply["outputs"][at]["data"].clone()))
            .map(Result::unwrap)
    };
    let [whole, offsets] = ask(&WORDS, None);
    assert_eq!(ask(&WORDS, Some(&[0, 5])), [whole.clone(), offsets]);
    let apart = [&WORDS[..2], &WORDS[2..]].map(|part| ask(part, None)[0].clone()).concat();
    assert_eq!(ask(&WORDS, Some(&[0, 2, 2, 5])), [apart, vec![0, 2, 2, 5]]);

    let instances = json!({"instances": WORDS.map(|word| [word])});
    let reply = server.post("/v1/models/tagger:predict", &instances).json();
    assert_eq!(reply["predictions"], json!(Vec::from_iter(whole.iter().map(|tag| [tag]))));

    let config = server.get("/v2/models/tagger/config").json();
    assert_eq!([0, 1].map(|at| config["input"][at]["optional"] == true), [false, true]);
}

#[tokio::test]
async fn grpc_takes_offsets_or_none() {
    let server = Server::of(tagger(""), &[]);
    let mut client = server.grpc_client().await;
    let input = |name: &str, shape: Vec<i64>, elements: &[i64]| {
        let contents =
            InferTensorContents { int64_contents: elements.into(), ..Default::default() };
        let (name, datatype, contents) = (name.into(), "INT64".into(), Some(contents));
        InferInputTensor { name, datatype, shape, contents, ..Default::default() }
    };
    let inputs = [input("words", vec![5, 1], &WORDS), input("words.lod", vec![3], &[0, 2, 5])];
    for (given, expected) in [(2, &[0_i64, 2, 5][..]), (1, &[0, 5])] {
        let (model_name, inputs) = ("tagger".into(), inputs[..given].to_vec());
        let request = ModelInferRequest { model_name, inputs, ..Default::default() };
        let reply = client.model_infer(request).await.unwrap().into_inner();
        let expected = Vec::from_iter(expected.iter().flat_map(|offset| offset.to_le_bytes()));
        assert_eq!(reply.raw_output_contents[1], expected);
    }
}

#[test]
fn offsets_follow_a_renamed_tensor() {
    let config = "names = { words = 'text' }\nwarmup = [{ text = [6, 1], 'text.lod' = [4] }]";
    let server = Server::of(tagger(config), &[]);
    server.post(INFER, &request("text", &WORDS, Some(&[0, 2, 5]))).json();
    let error = server.post(INFER, &request("text", &WORDS, Some(&[0, 2, 4]))).error(400);
    assert_mentions(&error, &["\"text.lod\"", "must end at 5, the number of rows, but end at 4"]);
}

#[test]
fn batching_is_refused_for_offsets_in_or_out() {
    for (fixture, name) in
        [("tagger", "words"), ("image-windows", "save_infer_model/scale_0.tmp_0")]
    {
        let root = TempDir::new().unwrap();
        let folder = copy_fixture(fixture, root.path());
        fs::write(folder.join("config.toml"), "batching = { max-rows = 8, max-delay = '1ms' }")
            .unwrap();
        let error = failure_to_serve(&[folder.to_str().unwrap()]);
        assert_mentions(&error, &["[batching]", &format!("\"{name}.lod\" holds LoD offsets")]);
    }
}

#[test]
fn the_commands_need_no_offsets() {
    let desk = TempDir::new().unwrap();
    let succeeds = |command: &str, flags: &str| {
        let mut sampan = sampan();
        sampan.current_dir(&desk).arg(command).arg(fixture("tagger"));
        let done = sampan.args(flags.split_whitespace()).output().unwrap();
        assert!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr));
        String::from_utf8(done.stdout).unwrap()
    };
    npz::write(&desk.path().join("in.npz"), "words", &[5, 1], WORDS.to_vec());
    for (name, text) in [("w", "3 1 4 1 5"), ("w-shape", "5 1"), ("o", "0 2 5"), ("o-shape", "3")] {
        fs::write(desk.path().join(name), text).unwrap();
    }
    assert_mentions(&succeeds("inspect", ""), &["words.lod", "int64 [?], optional"]);
    assert_mentions(&succeeds("run", "--inputs in.npz"), &["[0, 5]"]);
    assert_mentions(&succeeds("run", "--data w --shapes w-shape"), &["[0, 5]"]);
    let both = "--data w --shapes w-shape --data o --shapes o-shape";
    assert_mentions(&succeeds("run", both), &["[0, 2, 5]"]);
    succeeds("bench", "--repeats 1");
    succeeds("bench", "--repeats 1 --shape words=9x1 --shape words.lod=4");
}
