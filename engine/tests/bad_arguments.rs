//! An index, count or size that a request brings, and that its op cannot take, gets an error.

use sampan_engine::{Engine, EngineOptions, Error, LoadOptions, Tensor};

const SOUND: [(&str, &[i32]); 11] = [
    ("class", &[1]),
    ("cell", &[0, 1]),
    ("column", &[1]),
    ("row", &[1]),
    ("tiles", &[2]),
    ("repeats", &[1, 2]),
    ("section", &[1]),
    ("step", &[2]),
    ("offsets", &[0, 1]),
    ("mirror", &[1, 1]),
    ("size", &[2, 2]),
];

#[test]
fn the_op_and_the_cause_are_named() {
    let engine = Engine::new(&EngineOptions::default()).unwrap();
    let model = engine.load("tests/fixtures/arguments", &LoadOptions::default()).unwrap();
    let run = |changed: &str, values: &[i32]| {
        let mut inputs = vec![("x", Tensor::new([2, 3], vec![0.5_f32; 6]).unwrap())];
        for (name, sound) in SOUND {
            let values = if name == changed { values } else { sound };
            inputs.push((name, Tensor::new([values.len()], values.to_vec()).unwrap()));
        }
        model.run(&inputs)
    };
    let before = run("", &[]).unwrap();
    let refusals: [(_, &[i32], _, _); 16] = [
        ("class", &[3], "one_hot_v2", "index 3 is out of range"),
        ("class", &[-1], "one_hot_v2", "index -1 is out of range"),
        ("cell", &[0, 3], "gather_nd", "index 3 is out of range"),
        ("cell", &[1, -4], "gather_nd", "index -4 is out of range"),
        ("column", &[3], "slice", "index 3 is out of range"),
        ("row", &[2], "scatter", "index 2 is out of range"),
        ("tiles", &[-1], "tile", "cannot expand"),
        ("repeats", &[3, -1], "repeat_interleave", "is out of range"),
        ("section", &[2], "split", "cannot reshape"),
        ("step", &[0], "strided_slice", "divided by zero"),
        ("offsets", &[0, 2], "crop_tensor", "cannot reshape"),
        ("offsets", &[-1, 0], "crop_tensor", "cannot reshape"),
        ("mirror", &[3, 0], "pad3d", "index 3 is out of range"),
        ("mirror", &[0, 3], "pad3d", "index -1 is out of range"),
        ("size", &[2, 0], "bicubic_interp_v2", "cannot resize"),
        ("size", &[i32::MAX, 2], "bicubic_interp_v2", "over the limit"),
    ];
    for (name, values, op, cause) in refusals {
        let Err(Error::InvalidInput(message)) = run(name, values) else {
            panic!("{name} = {values:?} was not refused")
        };
        assert!(message.contains(op) && message.contains(cause), "{name} = {values:?}: {message}");
    }
    assert_eq!(run("", &[]).unwrap(), before);
}
