//! Lets a device run several steps as one, and takes what is between them out of the arena.

use super::{Planner, ValueSource};
use crate::graph::Node;
use crate::plan::offsets::Lifetime;
use crate::plan::{Location, Step, closed_lengths};

/// The most steps that a device is offered to run as one.
const MAX_FUSED: usize = 16;

impl Planner<'_> {
    /// Offers `fuse` the steps in order. Fused steps read and write at once, so all of their
    /// buffers live from the first step to the last.
    pub(super) fn fuse_steps(
        &mut self,
        steps: &mut [Step],
        locations: &mut [Location],
        fuse: impl Fn(&[Step]) -> usize,
    ) {
        let results = self.private_results();
        for (at, (step, result)) in steps.iter_mut().zip(&results).enumerate() {
            step.last_read = result.map(|buffer| self.buffers[buffer].last - at);
        }
        let mut start = 0;
        while start < steps.len() {
            let offered = &steps[start..steps.len().min(start + MAX_FUSED)];
            let count = fuse(offered);
            assert!(
                closed_lengths(offered).any(|length| length == count),
                "a needed result is fused away"
            );
            let end = start + count - 1;
            for (at, step) in (start..).zip(&mut steps[start..=end]).filter(|_| start < end) {
                let Node { inputs, outputs, .. } = &self.graph.nodes()[step.node];
                for &value in inputs.iter().chain(outputs) {
                    if let ValueSource::Buffer(buffer) = self.slot(value).source {
                        let Lifetime { first, last, .. } = &mut self.buffers[buffer];
                        (*first, *last) = (start.min(*first), end.max(*last));
                    }
                }
                step.fused = at < end;
                if let Some(buffer) = results[at].filter(|_| step.fused) {
                    locations[buffer] = Location::FusedTemporary;
                }
            }
            start = end + 1;
        }
    }

    /// The buffer of each step's result, if it has a [`Step::last_read`].
    fn private_results(&self) -> Vec<Option<usize>> {
        let nodes = self.steps.iter().map(|&node| &self.graph.nodes()[node]);
        // The one value that each buffer is read as, until it is read as another too.
        let mut names = vec![None; self.buffers.len()];
        let mut results = Vec::with_capacity(self.steps.len());
        for (at, node) in nodes.enumerate() {
            for &input in &node.inputs {
                if let ValueSource::Buffer(buffer) = self.slot(input).source {
                    names[buffer].take_if(|name| *name != input);
                }
            }
            let is_private = |&buffer: &usize| {
                let Lifetime { bytes, first, last } = self.buffers[buffer];
                node.outputs.len() == 1
                    && bytes > 0
                    && first == at
                    && (at + 1..self.steps.len()).contains(&last)
            };
            let result = self.whole_buffer(node.outputs[0]).filter(is_private);
            result.into_iter().for_each(|buffer| names[buffer] = Some(node.outputs[0]));
            results.push(result);
        }
        results.into_iter().map(|result| result.filter(|&buffer| names[buffer].is_some())).collect()
    }
}
