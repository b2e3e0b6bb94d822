//! LoD: the offsets at which a tensor's rows divide into sequences.

use std::collections::HashMap;

use crate::dtype::DType;
use crate::graph::{Fact, Graph, ValueId};
use crate::paddle::lower::Lowered;
use crate::paddle::program::{Operation, Port, Program};

/// For each value that has offsets, the `int64` vector that holds them.
#[derive(Default)]
pub struct Lod(HashMap<ValueId, ValueId>);

impl Lod {
    pub fn get(&self, value: ValueId) -> Option<ValueId> {
        self.0.get(&value).copied()
    }

    pub fn set(&mut self, value: ValueId, offsets: ValueId) {
        self.0.insert(value, offsets);
    }

    /// Follows the declaration of each of the program's inputs.
    pub(in crate::paddle::lower) fn declare_input(
        &mut self,
        graph: &mut Graph,
        program: &Program,
        port: &Port,
        value: ValueId,
    ) -> Lowered<()> {
        if program[port.variable].lod_level > 0 {
            self.set(
                value,
                graph.input(format!("{}.lod", port.name), Fact::new(DType::I64, [None])),
            );
        }
        Ok(())
    }

    /// Follows the lowering of each op. `operands` go by the names that its lowering knows.
    pub(in crate::paddle::lower) fn pass_on(
        &mut self,
        graph: &mut Graph,
        _operation: &Operation,
        operands: &[(&str, Vec<ValueId>)],
        results: &[ValueId],
    ) -> Lowered<()> {
        let mut all = operands.iter().flat_map(|(_, values)| values);
        let Some(offsets) = all.find_map(|&value| self.get(value)) else { return Ok(()) };
        for &result in results.iter().filter(|&&result| graph.fact(result).rank() > 0) {
            self.0.entry(result).or_insert(offsets);
        }
        Ok(())
    }

    /// Follows the declaration of the program's outputs.
    pub(in crate::paddle::lower) fn declare_outputs(&self, graph: &mut Graph) -> Lowered<()> {
        for port in graph.outputs().to_vec() {
            if let Some(offsets) = self.get(port.value) {
                graph.output(format!("{}.lod", port.name), offsets);
            }
        }
        Ok(())
    }
}
