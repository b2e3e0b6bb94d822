//! Moves transposes toward the outputs until they cancel.
//!
//! An importer wraps each NCHW convolution in transposes to and from NHWC. An op that can work on
//! a transpose's input just as well is made to, and its result is transposed instead. When the
//! next convolution transposes that back, the two vanish, and the whole network is NHWC.

use std::collections::HashMap;
use std::ops::Range;

use crate::error::Fault;
use crate::graph::{Graph, MatMul, Node, Op, ValueId};
use crate::tensor::permuted;

/// NCHW from NHWC. Undoing it is worth a transpose of another operand, as a convolution follows.
const FROM_CHANNELS_LAST: [usize; 4] = [0, 3, 1, 2];

pub(super) fn run(graph: &mut Graph) -> Result<(), Fault> {
    let mut made = HashMap::new();
    graph.rewrite(|graph, _, node| {
        let mut layout = Layout { graph, made: &mut made };
        match layout.sink(&node)? {
            Some(outputs) => Ok(outputs),
            None => graph.keep(node),
        }
    })
}

struct Layout<'a> {
    graph: &'a mut Graph,
    /// The transposes in the new graph, so that none is made twice.
    made: &'a mut HashMap<(ValueId, Vec<usize>), ValueId>,
}

impl Layout<'_> {
    /// What replaces the outputs of `node`, if it can do without some transpose.
    fn sink(&mut self, node: &Node) -> Result<Option<Vec<ValueId>>, Fault> {
        let first = node.inputs[0];
        let output = match &node.op {
            Op::Transpose { order } => self.transpose(first, order)?,
            Op::MatMul(orders) if *orders == MatMul::default() => {
                self.matmul(first, node.inputs[1])?
            }
            Op::Elementwise(_) | Op::Concat { .. } => return self.sink_all_operands(node),
            _ => return self.sink_first_operand(node),
        };
        Ok(Some(vec![output]))
    }

    fn sink_first_operand(&mut self, node: &Node) -> Result<Option<Vec<ValueId>>, Fault> {
        let Some((source, order)) = self.source(node.inputs[0]) else { return Ok(None) };
        let is_last = |axis: usize| order[axis] + 1 == order.len();
        let (op, order) = match node.op {
            Op::Shape => {
                let shape = self.graph.add(Op::Shape, &[source])?;
                let order =
                    self.graph.integers(Vec::from_iter(order.iter().map(|&axis| axis as i64)));
                return self.graph.add_many(Op::Gather { axis: 0 }, &[shape, order]).map(Some);
            }
            Op::Reduce { kind, ref axes } => {
                let axes =
                    (0..order.len()).filter(|&to| axes.iter().any(|&from| order[from] == to));
                (Op::Reduce { kind, axes: axes.collect() }, order)
            }
            Op::Slice { ref axes, ref steps } => {
                let axes = axes.iter().map(|&axis| order[axis]).collect();
                (Op::Slice { axes, steps: steps.clone() }, order)
            }
            Op::Softmax { axis } if is_last(axis) => (Op::Softmax { axis: order[axis] }, order),
            Op::ArgMax { axis } if is_last(axis) => (Op::ArgMax { axis: order[axis] }, order),
            Op::Regroup { ref groups } => match regroup_source(groups, &order) {
                Some((groups, order)) => (Op::Regroup { groups }, order),
                None => return Ok(None),
            },
            _ => return Ok(None),
        };
        self.add_then_transpose(op, &[&[source], &node.inputs[1..]].concat(), &order)
    }

    fn sink_all_operands(&mut self, node: &Node) -> Result<Option<Vec<ValueId>>, Fault> {
        let rank =
            node.inputs.iter().map(|&input| self.graph.fact(input).rank()).max().unwrap_or(0);
        let mut orders = node.inputs.iter().filter_map(|&input| Some(self.source(input)?.1));
        let Some(order) = orders.find(|order| order.len() == rank) else { return Ok(None) };
        let undo = inverse(&order);

        let comes_free = |&input: &ValueId| {
            let fact = self.graph.fact(input);
            let padded = [vec![Some(1); rank - fact.rank()], fact.dims.clone()].concat();
            fact.constant().is_some()
                || self.source(input).is_some_and(|(_, own)| own == order)
                || undo.iter().filter(|&&axis| padded[axis] != Some(1)).is_sorted()
        };
        if order != FROM_CHANNELS_LAST && !node.inputs.iter().all(comes_free) {
            return Ok(None);
        }
        let mut inputs = Vec::new();
        for &input in &node.inputs {
            let missing: Vec<_> = (0..rank - self.graph.fact(input).rank()).collect();
            let widened = self.graph.unsqueeze(input, &missing)?;
            inputs.push(self.transpose(widened, &undo)?);
        }
        let op = match node.op {
            Op::Concat { axis } => Op::Concat { axis: order[axis] },
            ref other => other.clone(),
        };
        self.add_then_transpose(op, &inputs, &order)
    }

    /// A product of computed operands reads the right with any strides, and the left if its rows
    /// stay whole.
    fn matmul(&mut self, lhs: ValueId, rhs: ValueId) -> Result<ValueId, Fault> {
        let whole_rows = |(_, order): &(_, Vec<usize>)| order.last() == Some(&(order.len() - 1));
        let lhs_source = self
            .source(lhs)
            .filter(whole_rows)
            .filter(|_| self.graph.fact(rhs).constant().is_none());
        let (lhs, lhs_order) = lhs_source.unwrap_or((lhs, Vec::new()));
        let (rhs, rhs_order) = self.source(rhs).unwrap_or((rhs, Vec::new()));
        self.graph.add(Op::MatMul(MatMul { lhs_order, rhs_order }), &[lhs, rhs])
    }

    fn add_then_transpose(
        &mut self,
        op: Op,
        inputs: &[ValueId],
        order: &[usize],
    ) -> Result<Option<Vec<ValueId>>, Fault> {
        let outputs = self.graph.add_many(op, inputs)?;
        outputs
            .into_iter()
            .map(|output| self.transpose(output, order))
            .collect::<Result<_, _>>()
            .map(Some)
    }

    /// Two transposes in a row become one, or none.
    fn transpose(&mut self, x: ValueId, order: &[usize]) -> Result<ValueId, Fault> {
        let key = match self.source(x) {
            Some((source, first)) => (source, permuted(order, &first)),
            None => (x, order.to_vec()),
        };
        if let Some(&known) = self.made.get(&key) {
            return Ok(known);
        }
        let transposed = self.graph.transpose(key.0, &key.1)?;
        self.made.insert(key, transposed);
        Ok(transposed)
    }

    /// If `value` is a transpose, of what and in which order.
    fn source(&self, value: ValueId) -> Option<(ValueId, Vec<usize>)> {
        match &self.graph.nodes()[self.graph.producer(value)?] {
            Node { op: Op::Transpose { order }, inputs, .. } => Some((inputs[0], order.clone())),
            _ => None,
        }
    }
}

/// The same groups on a transpose's input, and the order that the result then needs, if each of
/// them is a run of axes there too.
fn regroup_source(
    groups: &[Range<usize>],
    order: &[usize],
) -> Option<(Vec<Range<usize>>, Vec<usize>)> {
    let run = |group: &Range<usize>| {
        let axes = &order[group.clone()];
        let run = *axes.first()?..axes[0] + axes.len();
        run.clone().eq(axes.iter().copied()).then_some(run)
    };
    let runs = groups.iter().map(run).collect::<Option<Vec<_>>>()?;
    let mut ascending: Vec<_> = (0..runs.len()).collect();
    ascending.sort_by_key(|&group| runs[group].start);
    Some((ascending.iter().map(|&group| runs[group].clone()).collect(), inverse(&ascending)))
}

fn inverse(order: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; order.len()];
    order.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);
    inverse
}
