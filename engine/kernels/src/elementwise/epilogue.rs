//! The epilogue of a convolution or a matmul. Bias, residual and the piecewise activations are
//! applied in registers; the rest runs on each block while that is still in cache.

use super::activation::{self, Activation};
use super::{Binary, Formula, Map, Term};
use crate::buffer::Scratch;
use crate::matrix::Block;
use crate::simd::Isa;
use crate::slab::{Operand, Slab};

/// A formula whose first input is a kernel's result. The default does nothing.
#[derive(Debug, Default)]
pub struct Epilogue {
    /// The positions of the bias and the residual among the inputs after the first.
    bias: Option<usize>,
    residual: Option<usize>,
    activation: Activation,
    rest: Option<Map>,
}

/// The part of an [`Epilogue`] that a kernel applies itself, in this order.
#[derive(Clone, Copy, Default)]
pub(crate) struct PostOps<'a> {
    /// Whether the sums go on from what the output holds, in place of a bias.
    pub accumulates: bool,
    /// The bias, with a value for each column.
    pub bias: Option<&'a [f32]>,
    /// The residual, with a value for each element.
    pub residual: Option<Slab<'a>>,
    pub activation: Activation,
}

impl Epilogue {
    /// Splits `formula` for a result of `shape`. All inputs, the result first, have `strides` once
    /// broadcast to it. `takes_residual` says whether the kernel can add a residual in registers.
    pub fn new(
        isa: Isa,
        formula: &Formula,
        shape: &[usize],
        strides: &[Vec<usize>],
        takes_residual: bool,
    ) -> Self {
        let mut formula = formula.clone();
        let mut add_in_registers = |wanted: &[usize]| {
            let (sum, input) = sole_sum(&formula).filter(|&(_, input)| strides[input] == wanted)?;
            formula.terms[sum] = Term::Input(0);
            Some(input - 1)
        };
        let mut by_column = strides[0].clone();
        by_column[..shape.len() - 1].fill(0);
        let bias = add_in_registers(&by_column);
        let residual = if takes_residual { add_in_registers(&strides[0]) } else { None };
        match activation::recognize(&formula) {
            Some(activation) => Self { bias, residual, activation, rest: None },
            None => {
                let rest = Some(Map::by_last_axis(isa, &formula, shape, strides));
                Self { bias, residual, activation: Activation::None, rest }
            }
        }
    }

    /// The bytes that the epilogue holds on the heap.
    pub fn heap_bytes(&self) -> usize {
        self.rest.as_ref().map_or(0, Map::heap_bytes)
    }

    pub(crate) fn post_ops<'a>(&self, others: &[impl Operand<'a>]) -> PostOps<'a> {
        let [bias, residual] =
            [self.bias, self.residual].map(|input| input.map(|input| others[input].into()));
        let bias = bias.map(|bias| bias.at(0));
        PostOps { accumulates: false, bias, residual, activation: self.activation }
    }

    /// Applies the part of the epilogue that [`Epilogue::post_ops`] does not cover.
    pub(crate) fn apply_rest<'a>(
        &self,
        others: &[impl Operand<'a>],
        block: &mut Block,
        scratch: &mut Scratch,
    ) {
        let [workspace] = scratch.split([self.workspace_len()]);
        self.apply_rest_in(others, block, workspace);
    }

    /// Does what [`Epilogue::apply_rest`] does, in a `workspace` of [`Epilogue::workspace_len`]
    /// floats that the task has set aside.
    pub(crate) fn apply_rest_in<'a>(
        &self,
        others: &[impl Operand<'a>],
        block: &mut Block,
        workspace: &mut [f32],
    ) {
        if let Some(rest) = &self.rest {
            rest.update(others, block, workspace);
        }
    }

    pub(crate) fn workspace_len(&self) -> usize {
        self.rest.as_ref().map_or(0, Map::workspace_len)
    }
}

impl PostOps<'_> {
    /// Narrows a whole matrix's post-ops to `block`, from its first element on.
    pub fn within(self, block: &Block) -> Self {
        let (rows, columns, stride) = (block.rows(), block.columns(), block.stride());
        let (first, length) =
            (rows.start * stride + columns.start, (rows.len() - 1) * stride + columns.len());
        Self {
            bias: self.bias.map(|all| &all[columns]),
            residual: self.residual.map(|all| all.at(first)[..length].into()),
            ..self
        }
    }
}

/// Finds the addition that is the first input's only reader. Returns that term and the input that
/// it adds.
fn sole_sum(formula: &Formula) -> Option<(usize, usize)> {
    let (terms, live) = (&formula.terms, formula.last_readers());
    let reads_it = |&index: &usize| {
        live[index].is_some() && terms[index].operands().any(|x| terms[x] == Term::Input(0))
    };
    let mut readers = (0..terms.len()).filter(reads_it);
    let sum = readers.next().filter(|_| readers.next().is_none())?;
    let Term::Binary(Binary::Add, a, b) = terms[sum] else { return None };
    [a, b].into_iter().find_map(|operand| match terms[operand] {
        Term::Input(input @ 1..) => Some((sum, input)),
        _ => None,
    })
}
