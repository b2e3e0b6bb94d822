//! Fused attention: `softmax(q k) v` for a block of queries at a time, so that the scores never
//! leave the cache.

use crate::elementwise::Epilogue;
use crate::gemm::{self, IndirectRows};
use crate::matmul::BatchMatMul;
use crate::matrix::{Block, Split, TaskGrid, TaskOrder};
use crate::normalize::softmax_in_place;
use crate::thread_pool::ParallelContext;

/// The most bytes of scores that a task holds at once.
const SCORE_BYTES: usize = 24 << 10;
const MIN_QUERIES: usize = 24;

/// Two batched matmuls, the second of which takes the softmax of each row of the first.
#[derive(Debug)]
pub struct Attention {
    /// The matmul of the queries and the keys.
    pub scores: BatchMatMul,
    /// The matmul of the softmax and the values.
    pub weighted_sum: BatchMatMul,
    /// The epilogue of that matmul, which has no other inputs, for the output as a whole.
    pub sum_epilogue: Epilogue,
    /// The number of heads, whose results are interleaved row by row in the output.
    pub heads: usize,
}

impl Attention {
    /// Computes all of `out`. `epilogue` applies to the scores, and `others` are its inputs after
    /// the first.
    pub fn run(
        &self,
        [queries, keys, values]: [&[f32]; 3],
        epilogue: &Epilogue,
        others: &[&[f32]],
        out: &mut [f32],
        parallel: &mut ParallelContext,
    ) {
        let Self { scores, weighted_sum, sum_epilogue, heads } = self;
        let (rows, length, width) =
            (scores.rows, scores.layout.columns, weighted_sum.layout.columns);
        let matrices = out.len() / rows / width;
        let (blocking, none): (_, &[&[f32]]) = (parallel.blocking, &[]);
        let block_queries = blocking.rows_or((SCORE_BYTES / 4 / length).max(MIN_QUERIES));
        // A task packs its own keys and values, so a matrix is divided only if threads would idle.
        let parts = (2 * parallel.threads()).div_ceil(matrices).min(rows.div_ceil(block_queries));
        let grid = TaskGrid {
            rows: Split { groups: matrices / heads, group: rows, piece: rows.div_ceil(parts) },
            columns: Split { groups: *heads, group: width, piece: width },
            order: TaskOrder::Across,
        };
        parallel.for_blocks(out, grid, |mut block, scratch| {
            let (first, count) = (block.rows().start % rows, block.rows().len());
            let matrix = block.rows().start / rows * heads + block.columns().start / width;
            let step = count
                .div_ceil(count.div_ceil(block_queries))
                .next_multiple_of(scores.layout.tile_rows());
            let [for_keys, for_values, score_block, workspace] = scratch.split([
                scores.workspace_len(length),
                weighted_sum.workspace_len(width),
                step * length,
                epilogue.workspace_len().max(sum_epilogue.workspace_len()),
            ]);
            let keys = scores.pack(keys, matrix, 0..length, blocking, for_keys);
            let values = weighted_sum.pack(values, matrix, 0..width, blocking, for_values);
            for done in (0..count).step_by(step) {
                let (top, count) = (first + done, step.min(count - done));
                let score_block = &mut score_block[..count * length];
                let mut weights = Block::of_rows(score_block, length, matrix * rows + top);
                let lhs = scores.lhs(queries, matrix, top..top + count);
                gemm::multiply(&lhs, keys, 0, epilogue.post_ops(others), &mut weights);
                epilogue.apply_rest_in(others, &mut weights, workspace);
                softmax_in_place(scores.layout.isa, score_block, length);
                let lhs = IndirectRows::strided(score_block, count, length, length);
                let mut sums = block.part(done..done + count);
                gemm::multiply(&lhs, values, 0, sum_epilogue.post_ops(none), &mut sums);
                sum_epilogue.apply_rest_in(none, &mut sums, workspace);
            }
        });
    }
}
