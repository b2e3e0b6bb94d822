//! Whether a graph's plans can end early, told at load, before any shape is known.

use crate::graph::{Graph, Op};

/// Whether some size in the graph depends on its inputs' elements, and not only on their shapes.
pub(crate) fn sizes_depend_on_data(graph: &Graph) -> bool {
    let mut from_data = vec![false; graph.value_count()];
    graph.inputs().iter().for_each(|port| from_data[port.value.index()] = true);
    for node in graph.nodes() {
        let mut deciding = node.op.size_operands().filter_map(|at| node.inputs.get(at));
        if deciding.any(|input| from_data[input.index()]) {
            return true;
        }
        let follows = node.op != Op::Shape && node.inputs.iter().any(|x| from_data[x.index()]);
        node.outputs.iter().for_each(|output| from_data[output.index()] = follows);
    }
    false
}
