//! A loaded model, and the way that a run takes through the cache to the device.

use std::fmt;
use std::sync::Arc;

use crate::cache::{CacheStats, Shelf};
use crate::cpu::{Cpu, Executable, Program};
use crate::error::{Error, Fault, Result};
use crate::graph::Fact;
use crate::plan::Plan;
use crate::signature::{self, TensorSpec};
use crate::tensor::Tensor;

/// A model that is ready to run, from any number of threads at once. They share one copy of its
/// weights. Dropping it frees those and its part of the primitive cache.
pub struct Model {
    program: Program,
    inputs: Vec<TensorSpec>,
    outputs: Vec<TensorSpec>,
    plans: Shelf<Executable>,
    cpu: Arc<Cpu>,
}

impl Model {
    pub(crate) fn new(program: Program, plans: Shelf<Executable>, cpu: Arc<Cpu>) -> Self {
        let graph = program.graph();
        let [inputs, outputs] =
            [graph.inputs(), graph.outputs()].map(|ports| TensorSpec::of_ports(graph, ports));
        Self { program, inputs, outputs, plans, cpu }
    }

    /// What [`Model::run`] takes.
    pub fn inputs(&self) -> &[TensorSpec] {
        &self.inputs
    }

    /// What [`Model::run`] gives, in its order.
    pub fn outputs(&self) -> &[TensorSpec] {
        &self.outputs
    }

    /// Computes the outputs for the named `inputs`, which may come in any order.
    ///
    /// The calling thread computes, and the engine's threads help it. When as many runs are under
    /// way as the engine has threads, the call waits for one to end. The outputs' bits depend on
    /// neither that, nor the number of threads, nor what the cache holds.
    pub fn run<N: AsRef<str>>(&self, inputs: &[(N, Tensor)]) -> Result<Vec<Tensor>> {
        let graph = self.program.graph();
        let inputs = signature::arrange(&self.inputs, inputs)
            .map_err(|fault| Error::InvalidInput(fault.0))?;
        let refuse = |fault: Fault| self.refusal(&inputs, &fault.0);

        let mut team = self.cpu.pool.enter();
        let shapes: Vec<_> = inputs.iter().flat_map(Tensor::shape).copied().collect();
        let build = || {
            let given = graph.inputs().iter().zip(&inputs);
            let given = given.map(|(port, x)| (port.value, Fact::of_shape(x.dtype(), x.shape())));
            let executable = self.program.bind(Plan::new(graph, 0, given.collect())?);
            let weight = self.program.weigh(&executable);
            Ok((executable, weight))
        };
        let mut executable = self.plans.get_or_build(&shapes, build).map_err(refuse)?;
        let mut tensors = inputs.clone();
        loop {
            tensors = match self.program.run(&executable, &tensors, &self.cpu, &mut team) {
                Err(Error::InvalidInput(cause)) => return Err(self.refusal(&inputs, &cause)),
                outcome => outcome?,
            };
            let Some(resume) = &executable.plan.resume else { return Ok(tensors) };
            // What follows a size that depends on data is planned for this run alone.
            let given = resume.values.iter().copied().zip(tensors.iter().cloned().map(Fact::from));
            let plan = Plan::new(graph, resume.node, given.collect()).map_err(refuse)?;
            executable = Arc::new(self.program.bind(plan));
        }
    }

    /// This model's part of the primitive cache.
    pub fn cache_stats(&self) -> CacheStats {
        self.plans.stats()
    }

    fn refusal(&self, inputs: &[Tensor], cause: &str) -> Error {
        let describe =
            |(spec, x): (&TensorSpec, &Tensor)| format!("{:?} of shape {:?}", spec.name, x.shape());
        let given: Vec<_> = self.inputs.iter().zip(inputs).map(describe).collect();
        Error::InvalidInput(format!("the model cannot take {}: {cause}", given.join(" and ")))
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model")
            .field("inputs", &self.inputs)
            .field("outputs", &self.outputs)
            .finish_non_exhaustive()
    }
}
