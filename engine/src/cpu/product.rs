//! Convolutions and matrix products, with their epilogues.

use std::io;
use std::sync::Arc;

use sampan_kernels::{BatchMatMul, Epilogue, Formula, Geometry, Isa, Map, Team, dense};

use super::elementwise::{formula, strides};
use super::primitive::{Kernel, Primitive, kernel};
use super::weights::{Packer, Weights};
use crate::graph::{Conv, ConvTranspose, Fact, Graph, Node, Op, infer};
use crate::plan::Step;
use crate::tensor::permuted;

/// Both a convolution and a product have two operands of their own.
const ARITY: usize = 2;

/// The kernel for a product of `float32`, which may be fused.
pub(super) fn prepare(
    isa: Isa,
    node: Node,
    graph: &mut Graph,
    packer: &mut Packer,
) -> io::Result<Option<Kernel>> {
    let (anchor, formula) = match node.op {
        Op::Fused(fused) => match formula(&fused.epilogue) {
            Some(formula) => (fused.anchor, Some(formula)),
            None => return Ok(None),
        },
        op => (op, None),
    };
    let weights = packer.pack(graph, &anchor, node.inputs[1])?;
    let product = Product { isa, anchor, formula, weights };
    Ok(kernel(move |step| product.bind(step)))
}

struct Product {
    isa: Isa,
    anchor: Op,
    formula: Option<Formula>,
    weights: Option<Arc<Weights>>,
}

/// A [`Product`]'s anchor, bound to its sizes.
enum Problem {
    Packed(Arc<Weights>, Option<Geometry>),
    Batch(BatchMatMul),
}

impl Product {
    fn bind(&self, step: &Step) -> Option<Primitive> {
        let (own, others) = step.inputs.split_at(ARITY);
        let [a, b] = [0, 1].map(|index| Fact::of_shape(own[index].dtype, &own[index].shape));
        let shape = infer(&self.anchor, &[&a, &b]).ok()?[0].shape()?;
        let problem = self.problem([&own[0].shape, &own[1].shape], &shape)?;
        let heap_bytes = if let Problem::Batch(batch) = &problem { batch.heap_bytes() } else { 0 };

        let out = &step.outputs[0].shape;
        let strides =
            strides([&shape[..]].into_iter().chain(others.iter().map(|x| &x.shape[..])), out);
        let epilogue = match &self.formula {
            None => Epilogue::default(),
            Some(formula) if shape == *out => {
                Epilogue::new(self.isa, formula, out, &strides, problem.takes_residual())
            }
            // Sizes that were unknown at load turn out to broadcast the result: two steps, then.
            Some(formula) => {
                let (map, count) =
                    (Map::new(self.isa, formula, out, &strides), shape.iter().product());
                return Some(Primitive::of_floats(
                    heap_bytes + map.heap_bytes(),
                    move |inputs, out, team| {
                        let mut result = vec![0.0; count];
                        problem.run(inputs, &Epilogue::default(), &mut result, team);
                        map.run(&[&[&result[..]], &inputs[ARITY..]].concat(), out, team);
                    },
                ));
            }
        };
        Some(Primitive::of_floats(heap_bytes + epilogue.heap_bytes(), move |inputs, out, team| {
            problem.run(inputs, &epilogue, out, team);
        }))
    }

    fn problem(&self, [x, rhs]: [&[usize]; 2], out: &[usize]) -> Option<Problem> {
        match (&self.anchor, self.weights.clone()) {
            (
                Op::Conv(Conv { window, .. }) | Op::ConvTranspose(ConvTranspose { window, .. }),
                weights,
            ) => {
                let geometry = Geometry {
                    batch: x[0],
                    input: [x[1], x[2]],
                    output: [out[1], out[2]],
                    stride: window.stride,
                    dilation: window.dilation,
                    padding: [0, 1].map(|axis| window.pads(axis, x[axis + 1])[0]),
                };
                Some(Problem::Packed(weights?, Some(geometry)))
            }
            (_, Some(weights)) => Some(Problem::Packed(weights, None)),
            (Op::MatMul(orders), None) => {
                let (depth, [lhs, rhs]) =
                    (permuted(&orders.lhs_order, x)[x.len() - 1], orders.strides(x, rhs));
                let whole_rows = depth == 1 || (depth > 1 && lhs.last() == Some(&1));
                whole_rows
                    .then(|| Problem::Batch(BatchMatMul::new(self.isa, out, depth, [&lhs, &rhs])))
            }
            _ => None,
        }
    }
}

impl Problem {
    fn takes_residual(&self) -> bool {
        !matches!(self, Self::Packed(weights, _) if matches!(**weights, Weights::Depthwise(_) | Weights::Transposed(_)))
    }

    fn run(&self, inputs: &[&[f32]], epilogue: &Epilogue, out: &mut [f32], team: &mut Team) {
        let (x, others) = (inputs[0], &inputs[ARITY..]);
        match self {
            Self::Batch(batch) => batch.run([x, inputs[1]], epilogue, others, out, team),
            Self::Packed(weights, geometry) => match (&**weights, geometry) {
                (Weights::Dense(weights), _) => dense(x, weights, epilogue, others, out, team),
                (Weights::Direct(filter), Some(geometry)) => {
                    filter.run(geometry, x, epilogue, others, out, team)
                }
                (Weights::Winograd(filter), Some(geometry)) => {
                    filter.run(geometry, x, epilogue, others, out, team)
                }
                (Weights::Depthwise(filter), Some(geometry)) => {
                    filter.run(geometry, x, epilogue, others, out, team)
                }
                (Weights::Transposed(filter), Some(geometry)) => {
                    filter.run(geometry, x, epilogue, others, out, team)
                }
                (_, None) => unreachable!("a convolution has a geometry"),
            },
        }
    }
}
