//! Matrix products: by constant weights, and of two computed operands.

use crate::elementwise::Epilogue;
use crate::gemm::{self, Layout, Packed, Panels, Rows};
use crate::pool::Team;
use crate::simd::Isa;
use crate::strided::{self, Axis, collapse};

/// The rows of `x` times packed weights. `others` are the epilogue's inputs after the first.
pub fn dense(
    x: &[f32],
    weights: &Packed,
    epilogue: &Epilogue,
    others: &[&[f32]],
    out: &mut [f32],
    team: &mut Team,
) {
    let depth = weights.layout.depth;
    let grid = gemm::grid(weights.layout, 1, x.len() / depth, 1, team.threads());
    team.for_blocks(out, grid, |mut block, scratch| {
        let lhs = Rows::strided(&x[block.rows().start * depth..], block.rows().len(), depth, depth);
        gemm::multiply(
            &lhs,
            weights.matrix(0),
            block.columns().start,
            epilogue.finish(others),
            &mut block,
        );
        epilogue.complete(others, &mut block, scratch);
    });
}

/// A batch of products whose operands have any strides, but for the left one's rows being whole.
/// Each task packs the part of the right operand that it needs.
#[derive(Debug)]
pub struct BatchMatMul {
    layout: Layout,
    batch: Vec<Axis>,
    rows: usize,
    lhs_row_stride: usize,
    /// Along the depth, and along the columns.
    rhs_strides: [usize; 2],
}

impl BatchMatMul {
    /// For an output of `shape`; both operands' `strides` have its rank.
    pub fn new(isa: Isa, shape: &[usize], depth: usize, [lhs, rhs]: [&[usize]; 2]) -> Self {
        let at = shape.len() - 2;
        assert!(depth == 1 || lhs[at + 1] == 1, "the left operand's rows are whole");
        Self {
            layout: Layout::new(isa, depth, shape[at + 1]),
            batch: collapse(&shape[..at], &[lhs, rhs]),
            rows: shape[at],
            lhs_row_stride: lhs[at],
            rhs_strides: [rhs[at], rhs[at + 1]],
        }
    }

    /// `others` are the epilogue's inputs after the first.
    pub fn run(
        &self,
        [lhs, rhs]: [&[f32]; 2],
        epilogue: &Epilogue,
        others: &[&[f32]],
        out: &mut [f32],
        team: &mut Team,
    ) {
        let [depth_stride, column_stride] = self.rhs_strides;
        let Layout { isa, depth, columns, .. } = self.layout;
        let grid =
            gemm::grid(self.layout, out.len() / columns / self.rows, self.rows, 1, team.threads());
        team.for_blocks(out, grid, |mut block, scratch| {
            let (batch, row) = (block.rows().start / self.rows, block.rows().start % self.rows);
            let lhs = &lhs[strided::offset(&self.batch, 0, batch) + row * self.lhs_row_stride..];
            let rhs = &rhs
                [strided::offset(&self.batch, 1, batch) + block.columns().start * column_stride..];

            let layout = Layout::new(isa, depth, block.columns().len());
            let [packed] = scratch.split([layout.size()]);
            layout.fill(packed, |depth, first, row| {
                let from = &rhs[depth * depth_stride + first * column_stride..]
                    [..=(row.len() - 1) * column_stride];
                match column_stride {
                    0 | 1 if from.len() == row.len() => row.copy_from_slice(from),
                    _ => row
                        .iter_mut()
                        .enumerate()
                        .for_each(|(column, x)| *x = from[column * column_stride]),
                }
            });
            let lhs = Rows::strided(lhs, block.rows().len(), self.lhs_row_stride, depth);
            gemm::multiply(
                &lhs,
                Panels { layout, data: packed, in_turn: false },
                0,
                epilogue.finish(others),
                &mut block,
            );
            epilogue.complete(others, &mut block, scratch);
        });
    }

    /// The memory that it holds beyond its own size.
    pub fn heap_bytes(&self) -> usize {
        strided::heap_bytes(&self.batch)
    }
}
