//! A model's inputs and outputs, and the check of a caller's tensors against them.

use std::fmt;

use crate::dtype::DType;
use crate::error::{Fault, bail, ensure};
use crate::graph::{Dims, Fact, Graph, Port};
use crate::tensor::Tensor;

/// An input or output of a model. It prints as its type, such as `float32 [?, 3, ?, ?]`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TensorSpec {
    /// The name that the model gives it.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// Its dimensions; `None` is one that can change from run to run.
    pub shape: Vec<Option<usize>>,
}

impl TensorSpec {
    pub(crate) fn new(name: &str, fact: &Fact) -> Self {
        Self { name: name.to_owned(), dtype: fact.dtype, shape: fact.dims.clone() }
    }

    /// The inputs and the outputs.
    pub(crate) fn of_graph(graph: &Graph) -> [Vec<Self>; 2] {
        [graph.inputs(), graph.outputs()].map(|ports| Self::of_ports(graph, ports))
    }

    fn of_ports(graph: &Graph, ports: &[Port]) -> Vec<Self> {
        ports.iter().map(|port| Self::new(&port.name, graph.fact(port.value))).collect()
    }

    fn accepts(&self, tensor: &Tensor) -> bool {
        let mut sizes = self.shape.iter().zip(tensor.shape());
        (self.dtype, self.shape.len()) == (tensor.dtype(), tensor.shape().len())
            && sizes.all(|(dim, &size)| dim.is_none_or(|dim| dim == size))
    }
}

impl fmt::Display for TensorSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.dtype, Dims(&self.shape))
    }
}

/// The `given` tensors in the order of `specs`, if there is exactly one that suits each.
pub(crate) fn arrange<N: AsRef<str>>(
    specs: &[TensorSpec],
    given: &[(N, Tensor)],
) -> Result<Vec<Tensor>, Fault> {
    let mut found = vec![None; specs.len()];
    for (name, tensor) in given {
        let name = name.as_ref();
        let Some(index) = specs.iter().position(|spec| spec.name == name) else {
            let names: Vec<_> = specs.iter().map(|spec| &spec.name).collect();
            bail!("the model has no input {name:?}; its inputs are {names:?}");
        };
        let (spec, dtype, shape) = (&specs[index], tensor.dtype(), tensor.shape());
        ensure!(spec.accepts(tensor), "input {name:?} must be {spec}, but is {dtype} {shape:?}");
        ensure!(found[index].replace(tensor.clone()).is_none(), "input {name:?} is given twice");
    }
    let missing =
        |spec: &TensorSpec| Fault(format!("input {:?} is missing; it must be {spec}", spec.name));
    found.into_iter().zip(specs).map(|(tensor, spec)| tensor.ok_or_else(|| missing(spec))).collect()
}
