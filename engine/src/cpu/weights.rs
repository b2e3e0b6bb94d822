//! Chooses the algorithm for each constant filter or matrix, and packs it for that.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use sampan_kernels::{
    DepthwiseFilter, DirectFilter, Isa, Packed, TransposedFilter, WinogradFilter,
};

use crate::graph::{Conv, ConvTranspose, Graph, MatMul, Op, ValueId, Window};
use crate::tensor::Tensor;

pub(super) enum Weights {
    Dense(Packed),
    Direct(DirectFilter),
    Winograd(WinogradFilter),
    Depthwise(DepthwiseFilter),
    Transposed(TransposedFilter),
}

impl Weights {
    fn bytes(&self) -> usize {
        match self {
            Self::Dense(matrix) => matrix.bytes(),
            Self::Direct(filter) => filter.bytes(),
            Self::Winograd(filter) => filter.bytes(),
            Self::Depthwise(filter) => filter.bytes(),
            Self::Transposed(filter) => filter.bytes(),
        }
    }
}

/// Packs a model's weights, once for all the nodes that use them in the same way.
pub(super) struct Packer {
    isa: Isa,
    packed: HashMap<ValueId, Vec<(Op, Arc<Weights>)>>,
    /// By value, the operands and outputs that still need it as it is.
    plain_reads: Vec<usize>,
}

impl Packer {
    pub fn new(graph: &Graph, isa: Isa) -> Self {
        let plain_reads = graph.readers().iter().map(Vec::len).collect();
        Self { isa, packed: HashMap::new(), plain_reads }
    }

    /// `value` as the right operand of `op`, if it is a constant that a kernel can take. Its
    /// source is freed as soon as nothing else needs it.
    pub fn pack(
        &mut self,
        graph: &mut Graph,
        op: &Op,
        value: ValueId,
    ) -> io::Result<Option<Arc<Weights>>> {
        let forms = self.packed.entry(value).or_default();
        let weights = match forms.iter().find(|(other, _)| other == op) {
            Some((_, weights)) => weights.clone(),
            None => {
                let Some(weights) = pack(self.isa, op, graph.fact(value).constant())? else {
                    return Ok(None);
                };
                let weights = Arc::new(weights);
                forms.push((op.clone(), weights.clone()));
                weights
            }
        };
        self.plain_reads[value.index()] -= 1;
        if self.plain_reads[value.index()] == 0 {
            graph.take_constant(value);
        }
        Ok(Some(weights))
    }

    /// The memory that all it has packed takes.
    pub fn bytes(&self) -> usize {
        self.packed.values().flatten().map(|(_, weights)| weights.bytes()).sum()
    }
}

fn pack(isa: Isa, op: &Op, weights: Option<&Tensor>) -> io::Result<Option<Weights>> {
    let Some((elements @ [_, ..], shape)) =
        weights.and_then(|w| Some((w.as_slice::<f32>()?, w.shape())))
    else {
        return Ok(None);
    };
    Ok(Some(match (op, shape) {
        (Op::MatMul(orders), &[_, columns]) if *orders == MatMul::default() => {
            Weights::Dense(Packed::of_matrix(isa, elements, columns)?)
        }
        (&Op::Conv(Conv { groups, .. }), &[outputs, 1, height, width]) if groups == outputs => {
            Weights::Depthwise(DepthwiseFilter::new(isa, elements, [height, width])?)
        }
        // With fewer channels, its transforms cost more than it saves.
        (Op::Conv(Conv { window, groups: 1 }), &[outputs @ (8..), inputs @ (8..), 3, 3])
            if [window.stride, window.dilation] == [[1, 1]; 2] =>
        {
            Weights::Winograd(WinogradFilter::new(isa, elements, [outputs, inputs])?)
        }
        (Op::Conv(conv), &[a, b, c, d]) => {
            Weights::Direct(DirectFilter::new(isa, elements, [a, b, c, d], conv.groups)?)
        }
        (Op::ConvTranspose(conv), &[a, b, c, d]) if packs_densely(conv) => {
            let Window { stride, dilation, .. } = conv.window;
            Weights::Transposed(TransposedFilter::new(
                isa,
                elements,
                [a, b, c, d],
                stride,
                dilation,
            )?)
        }
        _ => return Ok(None),
    }))
}

/// A transposed filter is packed with zeros for the cells that its stride and dilation skip.
fn packs_densely(&ConvTranspose { window, groups, .. }: &ConvTranspose) -> bool {
    let cells = |axis| window.span(axis).next_multiple_of(window.stride[axis]);
    groups == 1 && (0..2).all(|axis| cells(axis) <= 4 * window.size[axis])
}
