//! Tensors that a model cannot take get an error that says why, and harm no later run.

use std::cell::Cell;
use std::time::Instant;

use sampan_engine::{DType, Engine, EngineOptions, Error, LoadOptions, Model, RunOptions, Tensor};

fn load(fixture: &str) -> Model {
    let engine = Engine::new(&EngineOptions::default()).unwrap();
    engine.load(format!("tests/fixtures/{fixture}"), &LoadOptions::default()).unwrap()
}

fn image(shape: &[usize]) -> Tensor {
    Tensor::new(shape, vec![0.5_f32; shape.iter().product()]).unwrap()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, Error>, expected: &str) {
    match outcome {
        Err(Error::InvalidInput(message)) => assert!(message.contains(expected), "{message}"),
        other => panic!("expected a refusal with {expected:?}, not {other:?}"),
    }
}

#[test]
fn names_types_and_declared_dimensions_are_checked() {
    let (model, good) = (load("detector"), image(&[1, 3, 8, 8]));
    let must_be = r#"input "x" must be float32 [?, 3, ?, ?], but is"#;
    assert_refused(model.run(&[("y", good.clone())]), r#"no input "y"; its inputs are ["x"]"#);
    assert_refused(model.run::<&str>(&[]), r#"input "x" is missing"#);
    assert_refused(model.run(&[("x", good.clone()), ("x", good)]), "given twice");
    assert_refused(model.run(&[("x", image(&[3, 8, 8]))]), &format!("{must_be} float32 [3, 8, 8]"));
    assert_refused(model.run(&[("x", image(&[1, 4, 8, 8]))]), must_be);
    let doubles = Tensor::new([1, 3, 8, 8], vec![0.0_f64; 192]).unwrap();
    assert_refused(model.run(&[("x", doubles)]), &format!("{must_be} float64"));
}

#[test]
fn every_small_size_is_answered_or_refused() {
    let model = load("detector");
    assert_refused(
        model.run(&[("x", image(&[1, 3, 12, 8]))]),
        r#"cannot take "x" of shape [1, 3, 12, 8]"#,
    );
    assert_eq!(model.cache_stats().plans, 0);
    for (batch, size) in (0..3).flat_map(|batch| (0..20).map(move |size| (batch, size))) {
        match model.run(&[("x", image(&[batch, 3, size, 8]))]) {
            Ok(outputs) => assert_eq!(outputs[0].shape()[0], batch),
            refusal => assert_refused(refusal, "cannot take"),
        }
    }
    // No elements, so it costs the caller nothing; nor may it cost the engine anything.
    assert!(model.run(&[("x", image(&[0, 3, 1 << 20, 1 << 20]))]).unwrap()[0].is_empty());
}

#[test]
fn an_embedding_id_out_of_range_is_named() {
    let model = load("encoder");
    let run = |id: i64| model.run(&[("ids", Tensor::new([1, 3], vec![1, id, 2]).unwrap())]);
    let before = run(49).unwrap();
    for id in [50, -1, i64::MIN] {
        assert_refused(run(id), &format!("index {id} is out of range: expected 0 to 49"));
    }
    assert_eq!(run(49).unwrap(), before);
}

#[test]
fn offsets_must_divide_the_rows() {
    let model = load("tagger");
    let run = |rows: usize, offsets: &[i64]| {
        let words = Tensor::new([rows, 1], vec![1_i64; rows]).unwrap();
        let offsets = Tensor::new([offsets.len()], offsets.to_vec()).unwrap();
        model.run(&[("words.lod", offsets), ("words", words)])
    };
    assert_refused(run(5, &[]), r#"input "words.lod": the offsets must start at 0"#);
    assert_refused(run(5, &[2, 5]), "must start at 0, but start at 2");
    assert_refused(run(5, &[0, 3, 2, 5]), "must not descend, but 2 follows 3");
    assert_refused(run(5, &[0, i64::MAX, i64::MIN, 5]), "must not descend");
    assert_refused(run(5, &[0, 2, 6]), "must end at 5, the number of rows, but end at 6");
    assert_refused(run(0, &[0, 1]), "must end at 0");
    for offsets in [&[0][..], &[0, 0, 0]] {
        assert_eq!(run(0, offsets).unwrap()[0].shape(), [0, 1]);
    }
    let plans = model.cache_stats().plans;
    [[0, 1, 5], [0, 4, 5]].iter().for_each(|offsets| drop(run(5, offsets).unwrap()));
    assert_eq!(model.cache_stats().plans, plans + 1);
}

#[test]
fn lengths_and_states_must_suit_their_sequences() {
    let model = load("recurrent");
    let run = |lengths: &[i32], states: usize| {
        let lengths = Tensor::new([lengths.len()], lengths.to_vec()).unwrap();
        let (x, state) = (image(&[2, 3, 4]), image(&[4, states, 3]));
        model.run(&[("x", x), ("steps", lengths), ("h", state.clone()), ("c", state)])
    };
    run(&[0, 3], 2).unwrap();
    for lengths in [[1, 4], [-1, 3]] {
        assert_refused(run(&lengths, 2), "a length is negative, or above the number of steps");
    }
    for count in [0, 1, 3] {
        assert_refused(run(&vec![1; count], 2), "each sequence must have one length");
        assert_refused(run(&[1, 1], count), "each sequence must have one initial state");
    }
}

/// Whatever the sizes, an op on sequences answers or refuses, and never panics.
#[test]
fn every_small_batch_of_sequences_is_answered_or_refused() {
    let packed = ["packed-recurrent", "sequence-layout", "sequence-pooling", "sequence-windows"];
    for fixture in packed.into_iter().chain(["image-windows", "labelling", "offsets", "recurrent"])
    {
        let (model, mut rng) = (load(fixture), fastrand::Rng::with_seed(0));
        for round in 0..60 {
            let usual = round % 3;
            let required = model.inputs().iter().filter(|spec| spec.offsets_of.is_none());
            let inputs = Vec::from_iter(required.map(|spec| {
                let mut open = || if rng.u8(..8) == 0 { rng.usize(..4) } else { usual };
                let shape =
                    Vec::from_iter(spec.shape.iter().map(|size| size.unwrap_or_else(&mut open)));
                let zeros = vec![0; shape.iter().product::<usize>() * spec.dtype.size()];
                (&spec.name, Tensor::from_bytes(spec.dtype, shape, &zeros).unwrap())
            }));
            if let refusal @ Err(_) = model.run(&inputs) {
                assert_refused(refusal, "cannot take");
            }
        }
    }
}

#[test]
fn a_tensor_must_fill_its_shape() {
    assert_refused(Tensor::new([2, 3], vec![0_i32; 5]), "needs 6 elements, but 5 were given");
    assert_refused(Tensor::from_bytes(DType::F32, [2], &[0; 7]), "needs 8 bytes, but 7 were given");
    assert_refused(Tensor::from_bytes(DType::F32, [(1 << 62) + 1, 4], &[0; 16]), "too large");
    let flags = Tensor::from_bytes(DType::Bool, [3], &[0, 1, 255]).unwrap();
    assert_eq!(flags.as_slice::<bool>(), Some(&[false, true, true][..]));
}

#[test]
fn what_cannot_fit_the_memory_limit_is_refused_with_both_numbers() {
    let limited = |bytes| {
        let mut options = EngineOptions::default();
        options.memory_limit = Some(bytes);
        let engine = Engine::new(&options).unwrap();
        (engine.load("tests/fixtures/detector", &LoadOptions::default()), engine)
    };
    assert!(matches!(limited(100).0, Err(Error::OverMemoryLimit { available: 100, .. })));

    let (model, engine) = limited(1 << 20);
    let (model, room) = (model.unwrap(), (1 << 20) - engine.memory_stats().weight_bytes);
    let refusal = model.run(&[("x", image(&[1, 3, 1024, 1024]))]).unwrap_err();
    let Error::OverMemoryLimit { needed, available, .. } = refusal else { panic!("{refusal}") };
    assert!(needed > 4 << 20 && available == room);
    assert_eq!((model.cache_stats().plans, engine.memory_stats().idle_bytes), (0, 0));
    model.run(&[("x", image(&[1, 3, 32, 32]))]).unwrap();
    drop(model);
    assert_eq!(engine.memory_stats().weight_bytes, 0);
}

#[test]
fn a_run_stops_between_steps_and_at_its_deadline() {
    let (model, inputs) = (load("detector"), [("x", image(&[1, 3, 32, 32]))]);
    let looks = Cell::new(0);
    let after_three_looks = || looks.replace(looks.get() + 1) == 3;
    let mut options = RunOptions::default();
    options.is_cancelled = Some(&after_three_looks);
    assert!(matches!(model.run_with(&inputs, &options), Err(Error::Cancelled)));
    assert_eq!(looks.get(), 4);
    assert_eq!(model.run_with(&inputs, &options).unwrap().outputs, model.run(&inputs).unwrap());
    options.deadline = Some(Instant::now());
    assert!(matches!(model.run_with(&inputs, &options), Err(Error::DeadlineExceeded)));
}
