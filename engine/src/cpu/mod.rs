//! The CPU back end. At load each node gets a [`Kernel`], which holds its packed weights. For each
//! plan a kernel is bound to its step's sizes, which gives a [`Primitive`]. A node with no kernel,
//! or whose kernel declines the sizes, runs its reference loop.

mod arena;
mod memory;

use std::io;
use std::time::Duration;

use sampan_kernels::{Isa, Pool, Team};

use crate::cache::Weight;
use crate::error::{Error, Fault, Result};
use crate::graph::{Graph, Node};
use crate::plan::{Plan, Step};
use crate::reference;
use crate::tensor::{Tensor, View, ViewMut};
use arena::Arenas;
use memory::Memory;

/// How long an arena outlives the last run that needed it.
const ARENA_PATIENCE: Duration = Duration::from_secs(10);

/// What all models share: the instruction set, the compute threads and the arenas.
pub(crate) struct Cpu {
    pub isa: Isa,
    pub pool: Pool,
    arenas: Arenas,
}

impl Cpu {
    pub fn new(isa: Isa, threads: usize) -> io::Result<Self> {
        Ok(Self { isa, pool: Pool::new(threads)?, arenas: Arenas::new(ARENA_PATIENCE)? })
    }
}

/// A node, made ready for any size.
trait Kernel: Send + Sync {
    /// Cheap: it packs and measures nothing. The step's outputs are not empty.
    fn bind(&self, node: &Node, step: &Step) -> Option<Box<dyn Primitive>>;
}

/// A kernel bound to one problem. It is immutable, and owns neither weights nor scratch memory.
trait Primitive: Send + Sync {
    fn run(&self, inputs: &[View], outputs: &mut [ViewMut], team: &mut Team) -> Result<(), Fault>;

    /// The memory that it holds beyond its own size.
    fn heap_bytes(&self) -> usize;
}

/// A graph and its kernels.
pub(crate) struct Program {
    graph: Graph,
    kernels: Vec<Option<Box<dyn Kernel>>>,
}

/// A plan and its primitives.
pub(crate) struct Executable {
    pub plan: Plan,
    primitives: Vec<Option<Box<dyn Primitive>>>,
}

impl Program {
    /// Runs every node on its reference loop.
    pub fn reference(graph: Graph) -> Self {
        Self { kernels: graph.nodes().iter().map(|_| None).collect(), graph }
    }

    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    pub fn bind(&self, mut plan: Plan) -> Executable {
        plan.steps.retain(|step| step.outputs[0].count() > 0);
        let bind = |step: &Step| {
            self.kernels[step.node].as_ref()?.bind(&self.graph.nodes()[step.node], step)
        };
        Executable { primitives: plan.steps.iter().map(bind).collect(), plan }
    }

    pub fn weigh(&self, executable: &Executable) -> Weight {
        let Executable { plan, primitives } = executable;
        let each = primitives.iter().flatten().map(|p| size_of_val(&**p) + p.heap_bytes());
        let bytes = plan.heap_bytes() + size_of_val(&primitives[..]) + each.sum::<usize>();
        Weight { primitives: self.graph.nodes().len(), bytes }
    }

    /// Gives the plan's results.
    pub fn run(
        &self,
        executable: &Executable,
        inputs: &[Tensor],
        cpu: &Cpu,
        team: &mut Team,
    ) -> Result<Vec<Tensor>> {
        let Executable { plan, primitives } = executable;
        let exhausted = |fault: Fault| Error::ResourceExhausted(fault.0);
        let run = |arena: &mut [u8]| {
            // Tests fill the arena with NaN, to expose any read of what no step wrote.
            if cfg!(test) {
                arena.fill(0xff);
            }
            let mut memory = Memory::new(plan, inputs, arena).map_err(exhausted)?;
            for (step, primitive) in plan.steps.iter().zip(primitives) {
                let node = &self.graph.nodes()[step.node];
                let (inputs, mut outputs) = memory.operands(step);
                match primitive {
                    Some(primitive) => primitive.run(&inputs, &mut outputs, team),
                    None => reference::run(&node.op, &inputs, &mut outputs),
                }
                .map_err(|fault| Error::InvalidInput(fault.at(&node.origin).0))?;
            }
            plan.results.iter().map(|result| memory.result(result).map_err(exhausted)).collect()
        };
        cpu.arenas.lend(plan.arena_bytes, run).map_err(|cause| {
            let bytes = plan.arena_bytes;
            Error::ResourceExhausted(format!("these inputs need {bytes} bytes of memory: {cause}"))
        })?
    }
}
