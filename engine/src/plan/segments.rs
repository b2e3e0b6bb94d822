//! Whether a graph's plans can end early, told at load, before any shape is known.

use crate::graph::{Graph, Op};

/// Whether some size in the graph depends on its inputs' elements, and not only on their shapes.
pub(crate) fn sizes_depend_on_data(graph: &Graph) -> bool {
    let mut from_data = vec![false; graph.value_count()];
    graph.inputs().iter().for_each(|port| from_data[port.value.index()] = true);
    for node in graph.nodes() {
        let Some(last) = node.inputs.iter().rposition(|input| from_data[input.index()]) else {
            continue;
        };
        if first_size_operand(&node.op).is_some_and(|first| last >= first) {
            return true;
        }
        node.outputs.iter().for_each(|output| from_data[output.index()] = node.op != Op::Shape);
    }
    false
}

/// From which operand on the elements decide the size of the output.
fn first_size_operand(op: &Op) -> Option<usize> {
    match op {
        Op::Reshape | Op::Slice { .. } | Op::Expand | Op::Resize(_) => Some(1),
        Op::Elementwise(_)
        | Op::MatMul(_)
        | Op::Conv(_)
        | Op::ConvTranspose(_)
        | Op::Fused(_)
        | Op::Pool(_)
        | Op::AdaptivePool { .. }
        | Op::Reduce { .. }
        | Op::ArgMax { .. }
        | Op::Softmax { .. }
        | Op::LayerNorm { .. }
        | Op::CumSum { .. }
        | Op::Gather { .. }
        | Op::Transpose { .. }
        | Op::Regroup { .. }
        | Op::Concat { .. }
        | Op::Shape => None,
    }
}
