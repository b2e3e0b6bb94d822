//! What a model is made of, for people to read.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::error::{Error, Result};
use crate::graph::Fact;
use crate::paddle::Export;
use crate::passes;
use crate::signature::TensorSpec;

/// A description of a model, from [`Engine::inspect`](crate::Engine::inspect).
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Inspection {
    /// The program's format and, where the file tells, its version.
    pub format: String,
    /// The program file.
    pub program: PathBuf,
    /// What the model takes.
    pub inputs: Vec<TensorSpec>,
    /// What the model gives.
    pub outputs: Vec<TensorSpec>,
    /// How many parameter tensors it has.
    pub weight_count: usize,
    /// Their size.
    pub weight_bytes: u64,
    /// How often each of Paddle's ops occurs.
    pub op_counts: BTreeMap<String, usize>,
    /// The ops and attributes that keep it from loading.
    pub unsupported: Vec<String>,
    /// The graph before the passes, if nothing is unsupported. The text's form may change.
    pub imported_graph: Option<String>,
    /// The graph after the passes, likewise.
    pub optimized_graph: Option<String>,
}

impl Inspection {
    pub(crate) fn new(export: &Export) -> Result<Self> {
        let summary = export.summary();
        let declared = |ports: &[(String, Fact)]| {
            ports.iter().map(|(name, fact)| TensorSpec::new(name, fact)).collect()
        };
        let mut inspection = Self {
            inputs: declared(&summary.inputs),
            outputs: declared(&summary.outputs),
            format: summary.format,
            program: summary.program,
            weight_count: summary.weight_count,
            weight_bytes: summary.weight_bytes,
            op_counts: summary.op_counts,
            unsupported: Vec::new(),
            imported_graph: None,
            optimized_graph: None,
        };
        match export.import() {
            Ok(graph) => {
                inspection.imported_graph = Some(graph.to_string());
                let graph = passes::optimize(graph)?;
                inspection.optimized_graph = Some(graph.to_string());
                inspection.inputs = TensorSpec::of_ports(&graph, graph.inputs());
                inspection.outputs = TensorSpec::of_ports(&graph, graph.outputs());
            }
            Err(Error::Unsupported(needs)) => inspection.unsupported = needs,
            Err(error) => return Err(error),
        }
        Ok(inspection)
    }
}
