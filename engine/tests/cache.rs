//! The primitive cache's promise, on a detection-style model whose image size keeps changing.

use std::num::NonZeroUsize;
use std::thread;

use sampan_engine::{Engine, EngineOptions, LoadOptions, Model, Tensor};

const SHAPES: [[usize; 4]; 4] = [[1, 3, 32, 32], [1, 3, 48, 64], [2, 3, 40, 24], [1, 3, 96, 128]];

fn engine(threads: usize, cache_bytes: usize) -> Engine {
    let mut options = EngineOptions::default();
    (options.threads, options.cache_bytes) = (NonZeroUsize::new(threads), cache_bytes);
    Engine::new(&options).unwrap()
}

fn detector(engine: &Engine, capacity: usize) -> Model {
    let mut options = LoadOptions::default();
    options.cache_capacity = capacity;
    engine.load("tests/fixtures/detector", &options).unwrap()
}

fn detect(model: &Model, shape: [usize; 4]) -> Vec<Tensor> {
    let pixels = (0..shape.iter().product()).map(|index: usize| (index as f32 * 0.37).sin());
    model.run(&[("x", Tensor::new(shape, pixels.collect()).unwrap())]).unwrap()
}

#[test]
fn primitives_stop_growing_at_the_second_shape() {
    let model = detector(&engine(2, usize::MAX), 2);
    let counts = SHAPES.map(|shape| {
        detect(&model, shape);
        model.cache_stats().primitives
    });
    let one = counts[0];
    assert!(one > 5);
    assert_eq!(counts, [one, 2 * one, 2 * one, 2 * one]);
    let stats = model.cache_stats();
    assert_eq!((stats.plans, stats.hits, stats.misses, stats.evictions), (2, 0, 4, 2));
}

#[test]
fn capacity_zero_keeps_every_shape() {
    let model = detector(&engine(2, usize::MAX), 0);
    (1..=70).for_each(|width| _ = detect(&model, [1, 3, 8, 8 * width]));
    assert_eq!((model.cache_stats().plans, model.cache_stats().evictions), (70, 0));
}

#[test]
fn a_hot_shape_among_cold_ones_stays() {
    let model = detector(&engine(2, usize::MAX), 2);
    detect(&model, SHAPES[0]);
    for cold in SHAPES[1..].repeat(3) {
        detect(&model, cold);
        let before = model.cache_stats();
        detect(&model, SHAPES[0]);
        assert_eq!(
            (model.cache_stats().hits, model.cache_stats().misses),
            (before.hits + 1, before.misses)
        );
    }
    assert_eq!(model.cache_stats().misses, 10);
}

#[test]
fn outputs_are_bit_identical_before_and_after_eviction() {
    let model = detector(&engine(2, usize::MAX), 2);
    let [before, after] = [(); 2].map(|()| SHAPES.map(|shape| detect(&model, shape)));
    assert_eq!(model.cache_stats().misses, 8);
    assert_eq!(before, after);
}

#[test]
fn dropping_a_model_returns_the_counts_to_what_they_were() {
    let engine = engine(2, usize::MAX);
    let other = detector(&engine, 2);
    detect(&other, SHAPES[0]);
    let before = engine.cache_stats();

    let model = detector(&engine, 2);
    SHAPES.into_iter().for_each(|shape| _ = detect(&model, shape));
    assert_eq!(engine.cache_stats().primitives, 3 * before.primitives);
    drop(model);
    assert_eq!(engine.cache_stats(), before);
}

#[test]
fn the_byte_limit_holds_over_all_models() {
    let probe = detector(&engine(1, usize::MAX), 0);
    detect(&probe, SHAPES[3]);
    let limit = probe.cache_stats().bytes * 5 / 2;

    let engine = engine(2, limit);
    let models = [detector(&engine, 0), detector(&engine, 0)];
    for (shape, model) in
        SHAPES.into_iter().flat_map(|shape| models.iter().map(move |model| (shape, model)))
    {
        detect(model, shape);
        assert!((1..=limit).contains(&engine.cache_stats().bytes));
    }
    assert!(engine.cache_stats().evictions >= 4);
}

#[test]
fn concurrent_runs_each_get_their_solo_answer() {
    let solo = detector(&engine(1, usize::MAX), 0);
    let expected = SHAPES.map(|shape| detect(&solo, shape));
    let model = detector(&engine(3, usize::MAX), 2);
    thread::scope(|scope| {
        for client in 0..8 {
            let (model, expected) = (&model, &expected);
            scope.spawn(move || {
                for which in (client..client + 20).map(|round| round % SHAPES.len()) {
                    assert_eq!(detect(model, SHAPES[which]), expected[which]);
                }
            });
        }
    });
    let stats = model.cache_stats();
    assert_eq!((stats.plans, stats.hits + stats.misses), (2, 160));
}
