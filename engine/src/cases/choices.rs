//! Every value of every parameter, on problems of each kind.

use std::collections::BTreeSet;

use sampan_kernels::guard::{self, Side};

use super::{CPUS, Case, TOLERANCE, assert_close, model};
use crate::cpu::CpuCompiledGraph;
use crate::graph::{ConvTranspose, MatMul, Op, Padding, ValueId, Window};
use crate::run::RunOptions;
use crate::schedule::{Choice, TuningParameter, TuningTable};
use crate::{backend, passes};

impl Case {
    /// Checks each parameter alone and some mixtures, and that the first problem has these `ops`.
    #[track_caller]
    fn check_choices(mut self, y: ValueId, ops: &[&str]) {
        self.graph.output("y", y);
        let expected = &self.run(CpuCompiledGraph::reference(self.graph.clone()), &CPUS[0][0])[0];
        let graph = passes::optimize(self.graph.clone()).unwrap();
        for [_, cpu] in &*CPUS {
            let run = |table: &TuningTable| {
                let compiled = CpuCompiledGraph::new(graph.clone(), cpu.isa, table).unwrap();
                let (bytes, options) =
                    (compiled.weight_bytes, RunOptions { profile: true, ..RunOptions::default() });
                let model = model(graph.clone(), backend::CompiledGraph::Cpu(compiled), cpu);
                (model.run_with(&self.feeds, &options).unwrap(), bytes)
            };
            let (manual, manual_bytes) = run(&TuningTable::default());
            let problem = &manual.steps[0].problem;
            assert_eq!(problem.ops, ops);

            let parameters = cpu.hardware().parameters(problem);
            let alone = parameters.iter().flat_map(|(parameter, values)| {
                values.iter().map(|&value| Choice::default().with(*parameter, Some(value)))
            });
            let mut rng = self.rng.clone();
            let mixture = |_| {
                let set = |choice: Choice, (parameter, values): &(TuningParameter, Vec<u16>)| {
                    choice.with(*parameter, rng.choice(values).copied())
                };
                parameters.iter().fold(Choice::default(), set)
            };
            let mut by_algorithm = BTreeSet::new();
            for choice in alone.chain((0..6).map(mixture)) {
                let mut table = TuningTable::default();
                table.set(problem.clone(), choice);
                let ((tuned, bytes), context) = (
                    guard::on(Some(Side::After), || run(&table)),
                    format!("{problem}: {choice} on {}", cpu.isa.name()),
                );
                assert_close(&tuned.outputs[0], expected, TOLERANCE, &context);
                assert_eq!(
                    bytes > manual_bytes,
                    choice.packing() != Default::default(),
                    "{context}"
                );
                match choice.get(TuningParameter::Winograd) {
                    None => {
                        assert!(tuned.outputs == manual.outputs, "the bits change for {context}")
                    }
                    Some(_) => _ = by_algorithm.insert(tuned.outputs[0].as_bytes().to_vec()),
                }
            }
            let others = usize::from(problem.may_avoid_winograd());
            assert_eq!(by_algorithm.len(), if problem.suits_winograd() { 3 } else { others });
        }
    }
}

fn window(size: usize, stride: usize) -> Window {
    Window { stride: [stride; 2], padding: Padding::Same, ..Window::of_size([size; 2]) }
}

#[test]
fn convolutions() {
    for (image, window, filter, op) in [
        ([2, 15, 14, 9], window(3, 1), [35, 9, 1], "conv"),
        ([1, 9, 7, 3], window(3, 1), [2, 3, 1], "conv"),
        ([1, 13, 21, 35], window(3, 2), [70, 35, 1], "conv"),
        ([1, 5, 6, 40], Window { dilation: [2, 2], ..window(3, 1) }, [16, 40, 1], "conv"),
        ([1, 21, 23, 70], window(1, 1), [17, 70, 1], "conv"),
        ([1, 6, 9, 20], window(3, 1), [19, 10, 2], "conv"),
        ([2, 9, 31, 21], window(5, 1), [1, 1, 21], "depthwise"),
    ] {
        let mut case = Case::new(0);
        let x = case.input(&image);
        let y = case.conv(x, window, filter);
        let y = case.with_epilogue(y);
        case.check_choices(y, &[op]);
    }
}

#[test]
fn transposed_convolution() {
    let mut case = Case::new(0);
    let operands = [case.input(&[1, 5, 9, 12]), case.weights(&[12, 19, 2, 2])];
    let window = Window { stride: [2, 2], ..Window::of_size([2, 2]) };
    let op = ConvTranspose { window, groups: 1, output_padding: [0, 0], output_size: None };
    let y = case.graph.add(Op::ConvTranspose(op), &operands).unwrap();
    case.check_choices(y, &["conv_transpose"]);
}

#[test]
fn products() {
    for op in ["dense", "matmul"] {
        let mut case = Case::new(0);
        let x = case.input(&[2, 29, 270]);
        let rhs = if op == "dense" { case.weights(&[270, 83]) } else { case.input(&[2, 270, 83]) };
        let y = case.graph.add(Op::MatMul(MatMul::default()), &[x, rhs]).unwrap();
        let y = case.with_epilogue(y);
        case.check_choices(y, &[op]);
    }
}

#[test]
fn joined_steps() {
    for first in ["depthwise", "map"] {
        let mut case = Case::new(0);
        let x = case.input(&[1, 23, 41, 36]);
        let y = match first {
            "map" => case.graph.map([x], |[x]| x * x).unwrap(),
            _ => case.conv(x, window(3, 1), [1, 1, 36]),
        };
        let y = case.conv(y, window(1, 1), [20, 36, 1]);
        case.check_choices(y, &[first, "conv"]);
    }

    let mut case = Case::new(0);
    let [queries, keys, values] =
        [[2, 50, 8], [2, 8, 37], [2, 37, 20]].map(|shape| case.input(&shape));
    let scores = case.graph.add(Op::MatMul(MatMul::default()), &[queries, keys]).unwrap();
    let shares = case.graph.add(Op::Softmax { axis: 2 }, &[scores]).unwrap();
    let y = case.graph.add(Op::MatMul(MatMul::default()), &[shares, values]).unwrap();
    case.check_choices(y, &["matmul", "softmax", "matmul"]);
}

#[test]
fn a_step_that_only_streams() {
    let mut case = Case::new(0);
    let x = case.input(&[40, 1000]);
    let y = case.graph.add(Op::Softmax { axis: 1 }, &[x]).unwrap();
    case.check_choices(y, &["softmax"]);
}
