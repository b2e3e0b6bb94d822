//! A step's workspace: what it allocates while it runs. It counts toward the plan's peak memory.

use super::primitive::Primitive;
use crate::graph::Op;
use crate::graph::detection::Detection;
use crate::graph::sequence::Sequence;
use crate::plan::Step;

/// The bytes of an index, or of an element that a reference loop has widened.
const WORD: usize = 8;

/// An upper bound on the workspace of `step`, which runs its reference loop if it has no
/// `primitive`.
pub(super) fn bytes(op: &Op, step: &Step, primitive: Option<&Primitive>) -> usize {
    let count = |input: usize| step.inputs[input].count();
    match (op, primitive) {
        (Op::Gather { .. } | Op::GatherAlong { .. }, _) => WORD * count(1),
        (_, Some(primitive)) => primitive.workspace_bytes,
        // The anchor's result, which the epilogue may broadcast but never shrinks.
        (Op::Fused(_), None) => step.outputs[0].count() * step.inputs[0].dtype.size(),
        // A key and a position for each element of one line.
        (&Op::Sort { axis, .. }, None) => 2 * WORD * step.inputs[0].shape[axis],
        // A score, a class and a row for each candidate of one image, at worst all, by class and
        // again in the queue. Each class also has lists of its own.
        (Op::Detection(Detection::Nms(_)), None) => {
            let images = count(2).saturating_sub(1).max(1);
            let classes = step.inputs[1].shape.last().map_or(0, |&classes| classes.min(count(1)));
            WORD * (2 * 3 * count(1).div_ceil(images) + 24 * classes)
        }
        (Op::Sequence(Sequence::Viterbi), None) => WORD * (count(0) + count(1) + count(2)),
        (Op::Sequence(Sequence::Recurrence { .. }), None) => WORD * (count(1) + count(3)),
        (Op::Sequence(Sequence::Sum | Sequence::Max), None) => WORD * count(1),
        _ => 0,
    }
}
