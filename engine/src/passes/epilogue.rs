//! Joins a convolution or a product with the elementwise node that alone reads its result.

use crate::dtype::DType;
use crate::error::Fault;
use crate::graph::{Expr, Fused, Graph, Op, Term, ValueId};

pub(super) fn run(graph: &mut Graph) -> Result<(), Fault> {
    let readers = graph.readers();
    for position in 0..graph.nodes().len() {
        let node = &graph.nodes()[position];
        let Op::Elementwise(expr) = &node.op else { continue };
        let (&[output], true) = (&node.outputs[..], expr.is_all_f32()) else { continue };
        let anchor_of = |&input: &ValueId| {
            let producer = graph.producer(input)?;
            let fits = graph.nodes()[producer].op.takes_epilogue()
                && readers[input.index()] == [position]
                && graph.fact(input).dims == graph.fact(output).dims;
            fits.then_some(producer)
        };
        let Some(anchor) = node.inputs.iter().filter_map(anchor_of).max() else { continue };
        let anchor = &graph.nodes()[anchor];

        let mut operands = node.inputs.clone();
        operands.sort_by_key(|&operand| operand != anchor.outputs[0]);
        let mut epilogue = Expr::default();
        for index in 0..operands.len() {
            epilogue.push(Term::Input(index), DType::F32);
        }
        let terms = node.inputs.iter().filter_map(|input| operands.iter().position(|o| o == input));
        let outputs = epilogue.inline(expr, &terms.collect::<Vec<_>>());

        let fused = Fused {
            anchor: anchor.op.clone(),
            arity: anchor.inputs.len(),
            epilogue: epilogue.returning(outputs),
        };
        let (inputs, origin) = ([&anchor.inputs, &operands[1..]].concat(), anchor.origin.clone());
        graph.set_origin(origin);
        graph.redefine(position, Op::Fused(Box::new(fused)), inputs)?;
    }
    graph.prune();
    Ok(())
}
