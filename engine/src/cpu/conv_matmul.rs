//! Convolutions and matmuls, with their epilogues.

use std::io;
use std::sync::Arc;

use sampan_kernels::{
    BatchMatMul, Epilogue, Filter, Formula, Geometry, Isa, Map, PackedMatrix, ParallelContext,
    dense,
};

use super::elementwise::{formula, strides};
use super::primitive::Primitive;
use super::weights::{PackedWeights, Packer};
use crate::graph::{Conv, ConvTranspose, Fact, Graph, Node, Op, infer};
use crate::plan::Step;
use crate::schedule::{LayerKey, Packing, TuningTable};
use crate::tensor::permuted;

/// The number of operands of a convolution or a matmul. Those of its epilogue follow.
pub(super) const ARITY: usize = 2;

#[derive(Clone)]
pub(super) struct ConvOrMatMul {
    isa: Isa,
    anchor: Op,
    formula: Option<Formula>,
    /// The constant weights, if any, in each packing that a plan may ask for.
    weights: Vec<(Packing, PackedWeights)>,
}

/// A convolution or a matmul without its epilogue, bound to one step's sizes.
pub(super) enum BoundOp {
    Dense(Arc<PackedMatrix>),
    Conv(Filter, Geometry),
    BatchMatMul(BatchMatMul),
}

impl ConvOrMatMul {
    /// Prepares a `float32` convolution or matmul, which may have an epilogue, and packs its
    /// weights.
    pub fn new(
        isa: Isa,
        node: Node,
        graph: &mut Graph,
        packer: &mut Packer,
        table: &TuningTable,
    ) -> io::Result<Option<Self>> {
        let (anchor, formula) = match node.op {
            Op::Fused(fused) => match formula(&fused.epilogue) {
                Some(formula) => (fused.anchor, Some(formula)),
                None => return Ok(None),
            },
            op => (op, None),
        };
        let layer_key =
            graph.fact(node.inputs[1]).shape().and_then(|shape| LayerKey::of(&anchor, &shape));
        let packings = layer_key.map(|layer_key| table.packings(&layer_key)).unwrap_or_default();
        let forms = packer.pack(graph, &anchor, node.inputs[1], &packings)?;
        Ok(Some(Self { isa, anchor, formula, weights: packings.into_iter().zip(forms).collect() }))
    }

    pub fn primitive(&self, step: &Step, packing: Packing) -> Option<Primitive> {
        let Some(bound_op) = self.bound_op(step, packing) else {
            return self.in_two_passes(step, packing);
        };
        let epilogue = self.epilogue(step);
        let heap_bytes = bound_op.heap_bytes() + epilogue.heap_bytes();
        Some(Primitive::of_floats(heap_bytes, move |inputs, out, parallel| {
            bound_op.run(inputs, &epilogue, out, parallel);
        }))
    }

    /// Binds the op to `step`, unless the epilogue broadcasts its result.
    pub fn bound_op(&self, step: &Step, packing: Packing) -> Option<BoundOp> {
        let (bound_op, shape) = self.bind(step, packing)?;
        (shape == step.outputs[0].shape).then_some(bound_op)
    }

    /// The epilogue that goes with the step's [`ConvOrMatMul::bound_op`].
    pub fn epilogue(&self, step: &Step) -> Epilogue {
        let Some(formula) = &self.formula else { return Epilogue::default() };
        let shape = &step.outputs[0].shape;
        Epilogue::new(
            self.isa,
            formula,
            shape,
            &epilogue_strides(step, shape),
            self.takes_residual(),
        )
    }

    /// The epilogue for a result that is laid out as a matrix, if it has no other inputs.
    pub fn epilogue_alone(&self, shape @ [_, width]: [usize; 2]) -> Epilogue {
        let new = |formula| Epilogue::new(self.isa, formula, &shape, &[vec![width, 1]], false);
        self.formula.as_ref().map(new).unwrap_or_default()
    }

    /// Whether the kernel adds a residual in registers, which no packing changes.
    fn takes_residual(&self) -> bool {
        match self.weights.first() {
            Some((_, PackedWeights::Filter(filter))) => filter.takes_residual(),
            _ => true,
        }
    }

    /// Runs the op and its epilogue separately, for when sizes that were unknown at load turn out
    /// to broadcast the result.
    fn in_two_passes(&self, step: &Step, packing: Packing) -> Option<Primitive> {
        let ((bound_op, shape), out) = (self.bind(step, packing)?, &step.outputs[0].shape);
        let map = Map::new(self.isa, self.formula.as_ref()?, out, &epilogue_strides(step, &shape));
        let (heap_bytes, count) =
            (bound_op.heap_bytes() + map.heap_bytes(), shape.iter().product());
        let primitive = Primitive::of_floats(heap_bytes, move |inputs, out, parallel| {
            let mut result = vec![0.0; count];
            bound_op.run(inputs, &Epilogue::default(), &mut result, parallel);
            map.run(&[&[&result[..]], &inputs[ARITY..]].concat(), out, parallel);
        });
        Some(primitive.with_workspace(count * size_of::<f32>()))
    }

    /// Binds the op to `step`, and gives the shape of its result before the epilogue.
    fn bind(&self, step: &Step, packing: Packing) -> Option<(BoundOp, Vec<usize>)> {
        let own = &step.inputs[..ARITY];
        let [a, b] = [0, 1].map(|index| Fact::of_shape(own[index].dtype, &own[index].shape));
        let shape = infer(&self.anchor, &[&a, &b]).ok()?[0].shape()?;
        Some((self.sized([&own[0].shape, &own[1].shape], &shape, packing)?, shape))
    }

    fn sized(&self, [x, rhs]: [&[usize]; 2], out: &[usize], packing: Packing) -> Option<BoundOp> {
        let weights = self.weights.iter().find(|(form, _)| *form == packing);
        match (&self.anchor, weights.map(|(_, weights)| weights.clone())) {
            (
                Op::Conv(Conv { window, .. }) | Op::ConvTranspose(ConvTranspose { window, .. }),
                Some(PackedWeights::Filter(filter)),
            ) => {
                let geometry = Geometry {
                    batch: x[0],
                    input: [x[1], x[2]],
                    output: [out[1], out[2]],
                    stride: window.stride,
                    dilation: window.dilation,
                    padding: [0, 1].map(|axis| window.pads(axis, x[axis + 1])[0]),
                };
                Some(BoundOp::Conv(filter, geometry))
            }
            (_, Some(PackedWeights::Matrix(matrix))) => Some(BoundOp::Dense(matrix)),
            (Op::MatMul(orders), None) => {
                let (depth, [lhs, rhs]) =
                    (permuted(&orders.lhs_order, x)[x.len() - 1], orders.strides(x, rhs));
                let whole_rows = depth == 1 || (depth > 1 && lhs.last() == Some(&1));
                whole_rows.then(|| {
                    BoundOp::BatchMatMul(BatchMatMul::new(self.isa, out, depth, [&lhs, &rhs]))
                })
            }
            _ => None,
        }
    }
}

/// The broadcast strides of the epilogue's inputs. `result` is the shape of the first.
fn epilogue_strides(step: &Step, result: &[usize]) -> Vec<Vec<usize>> {
    let others = step.inputs[ARITY..].iter().map(|input| &input.shape[..]);
    strides([result].into_iter().chain(others), &step.outputs[0].shape)
}

impl BoundOp {
    fn heap_bytes(&self) -> usize {
        if let Self::BatchMatMul(batch) = self { batch.heap_bytes() } else { 0 }
    }

    fn run(
        &self,
        inputs: &[&[f32]],
        epilogue: &Epilogue,
        out: &mut [f32],
        parallel: &mut ParallelContext,
    ) {
        let (x, others) = (inputs[0], &inputs[ARITY..]);
        match self {
            Self::BatchMatMul(batch) => batch.run([x, inputs[1]], epilogue, others, out, parallel),
            Self::Dense(weights) => dense(x, weights, epilogue, others, out, parallel),
            Self::Conv(filter, sizes) => filter.run(sizes, x, epilogue, others, out, parallel),
        }
    }
}
