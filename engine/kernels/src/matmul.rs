//! Matmul kernels: by packed constant weights, and of two computed operands.

use std::ops::Range;

use crate::blocking::Blocking;
use crate::elementwise::{Epilogue, PostOps};
use crate::gemm::{self, IndirectRows, PackedMatrix, PanelLayout, Panels};
use crate::matrix::{Split, TASK_ELEMENTS, TaskGrid, TaskOrder};
use crate::simd::{Isa, Simd, Vectorized};
use crate::slab::Slab;
use crate::strided::{self, Axis, collapse};
use crate::thread_pool::ParallelContext;

/// The least and greatest width of a GEMV task, whose sums stay in the L1 cache.
const MIN_ROW_PIECE: usize = 256;
const MAX_ROW_PIECE: usize = 4096;

/// Multiplies the rows of `x` by packed weights. `others` are the epilogue's inputs after the
/// first.
pub fn dense(
    x: &[f32],
    weights: &PackedMatrix,
    epilogue: &Epilogue,
    others: &[&[f32]],
    out: &mut [f32],
    parallel: &mut ParallelContext,
) {
    let (depth, weights) = (weights.layout.depth, weights.matrix(0, parallel.blocking));
    let grid = gemm::grid(weights.layout, x.len() / depth, 1, parallel);
    parallel.for_blocks(out, grid, |mut block, scratch| {
        let rows = block.rows();
        let lhs = IndirectRows::strided(&x[rows.start * depth..], rows.len(), depth, depth)
            .followed_by(Some(Slab::from(x).halves(rows.end * depth, rows.len() * depth)));
        gemm::multiply(&lhs, weights, block.columns().start, epilogue.post_ops(others), &mut block);
        epilogue.apply_rest(others, &mut block, scratch);
    });
}

/// A batched matmul. Its operands may have any strides, except that the left one's rows are
/// contiguous. Each task packs the part of the right operand that it needs.
#[derive(Debug)]
pub struct BatchMatMul {
    pub(crate) layout: PanelLayout,
    batch: Vec<Axis>,
    pub(crate) rows: usize,
    lhs_row_stride: usize,
    /// The right operand's strides along the depth and along the columns.
    rhs_strides: [usize; 2],
}

impl BatchMatMul {
    /// Plans the matmul for an output of `shape`. Both operands' strides have that rank.
    pub fn new(isa: Isa, shape: &[usize], depth: usize, [lhs, rhs]: [&[usize]; 2]) -> Self {
        let at = shape.len() - 2;
        assert!(depth == 1 || lhs[at + 1] == 1, "the left operand's rows are whole");
        Self {
            layout: PanelLayout::new(isa, depth, shape[at + 1], None),
            batch: collapse(&shape[..at], &[lhs, rhs]),
            rows: shape[at],
            lhs_row_stride: lhs[at],
            rhs_strides: [rhs[at], rhs[at + 1]],
        }
    }

    /// Computes all of `out`. `others` are the epilogue's inputs after the first.
    pub fn run(
        &self,
        [lhs, rhs]: [&[f32]; 2],
        epilogue: &Epilogue,
        others: &[&[f32]],
        out: &mut [f32],
        parallel: &mut ParallelContext,
    ) {
        let batches = out.len() / self.layout.columns / self.rows;
        if self.rows == 1 && self.rhs_strides[1] == 1 {
            return self.run_single_rows([lhs, rhs], epilogue, others, out, parallel);
        }
        let (grid, blocking) =
            (gemm::packing_grid(self.layout, batches, self.rows, parallel), parallel.blocking);
        parallel.for_blocks(out, grid, |mut block, scratch| {
            let (batch, row) = (block.rows().start / self.rows, block.rows().start % self.rows);
            let [packed, workspace] = scratch
                .split([self.workspace_len(block.columns().len()), epilogue.workspace_len()]);
            let rhs = self.pack(rhs, batch, block.columns(), blocking, packed);
            let count = block.rows().len();
            let step = count.div_ceil(count.div_ceil(gemm::block_rows(self.layout, blocking)));
            for done in (0..count).step_by(step) {
                let mut part = block.part(done..count.min(done + step));
                let lhs = self.lhs(lhs, batch, row + done..row + done + part.rows().len());
                gemm::multiply(&lhs, rhs, 0, epilogue.post_ops(others), &mut part);
                epilogue.apply_rest_in(others, &mut part, workspace);
            }
        });
    }

    /// The GEMV path. Each element of the right operand is used once, so it is not packed.
    fn run_single_rows(
        &self,
        [lhs, rhs]: [&[f32]; 2],
        epilogue: &Epilogue,
        others: &[&[f32]],
        out: &mut [f32],
        parallel: &mut ParallelContext,
    ) {
        let PanelLayout { isa, depth, columns, .. } = self.layout;
        let piece =
            columns.div_ceil(columns.div_ceil(MAX_ROW_PIECE).next_multiple_of(parallel.threads()));
        let grid = TaskGrid {
            rows: Split::even(out.len() / columns, TASK_ELEMENTS.div_ceil(depth * columns)),
            columns: Split::even(columns, piece.next_multiple_of(MIN_ROW_PIECE)),
            order: TaskOrder::Across,
        };
        parallel.for_blocks(out, grid, |mut block, scratch| {
            for (index, batch) in block.rows().enumerate() {
                let [left, right] =
                    [0, 1].map(|operand| strided::offset(&self.batch, operand, batch));
                let mut row = block.part(index..index + 1);
                isa.run(Gemv {
                    factors: &lhs[left..][..depth],
                    matrix: &rhs[right + row.columns().start..],
                    stride: self.rhs_strides[0],
                    post_ops: epilogue.post_ops(others).within(&row),
                    sums: row.first_row(),
                });
            }
            epilogue.apply_rest(others, &mut block, scratch);
        });
    }

    /// Selects `rows` of one left matrix of the batch.
    pub(crate) fn lhs<'a>(
        &self,
        lhs: &'a [f32],
        batch: usize,
        rows: Range<usize>,
    ) -> IndirectRows<'a> {
        let first = strided::offset(&self.batch, 0, batch) + rows.start * self.lhs_row_stride;
        IndirectRows::strided(&lhs[first..], rows.len(), self.lhs_row_stride, self.layout.depth)
    }

    /// The floats that `columns` columns take once they are packed.
    pub(crate) fn workspace_len(&self, columns: usize) -> usize {
        PanelLayout::new(self.layout.isa, self.layout.depth, columns, None).size()
    }

    /// Packs `columns` of one right matrix of the batch.
    pub(crate) fn pack<'a>(
        &self,
        rhs: &[f32],
        batch: usize,
        columns: Range<usize>,
        blocking: Blocking,
        workspace: &'a mut [f32],
    ) -> Panels<'a> {
        let first = strided::offset(&self.batch, 1, batch) + columns.start * self.rhs_strides[1];
        let layout = PanelLayout::new(self.layout.isa, self.layout.depth, columns.len(), None);
        layout.pack(&rhs[first..], self.rhs_strides, workspace);
        Panels::new(layout, workspace, blocking)
    }

    /// The bytes that the matmul holds on the heap.
    pub fn heap_bytes(&self) -> usize {
        strided::heap_bytes(&self.batch)
    }
}

/// A vector times a matrix, summed in the same order as the GEMM, so that the bits are the same.
struct Gemv<'a> {
    factors: &'a [f32],
    matrix: &'a [f32],
    stride: usize,
    post_ops: PostOps<'a>,
    sums: &'a mut [f32],
}

impl Vectorized for Gemv<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        /// The rows that are added between a load and a store of the sums.
        const TOGETHER: usize = 8;

        let Self { factors, matrix, stride, post_ops, sums } = self;
        match post_ops.bias {
            Some(bias) => sums.copy_from_slice(bias),
            None => sums.fill(0.0),
        }
        for (group, factors) in factors.chunks(TOGETHER).enumerate() {
            let rows = &matrix[group * TOGETHER * stride..];
            for at in (0..sums.len()).step_by(S::LANES) {
                // Lanes past the end of `sums` hold other elements, and are not written.
                let mut sum = s.read(&sums[at..]);
                for (row, &factor) in factors.iter().enumerate() {
                    sum = s.mul_add(s.splat(factor), s.read(&rows[row * stride + at..]), sum);
                }
                s.write(&mut sums[at..], sum);
            }
        }
        for at in (0..sums.len()).step_by(S::LANES) {
            let mut sum = [s.read(&sums[at..])];
            if let Some(residual) = post_ops.residual {
                sum[0] = s.add(sum[0], s.read(residual.at(at)));
            }
            post_ops.activation.apply(s, &mut sum);
            s.write(&mut sums[at..], sum[0]);
        }
    }
}
