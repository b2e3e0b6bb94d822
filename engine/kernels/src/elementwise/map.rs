//! A formula over broadcast tensors: cuts the output into chunks, and runs the interpreter on each.

use super::Formula;
use super::interpreter::{Bytecode, CHUNK, ChunkPointer, Register};
use crate::matrix::{Block, Split, TASK_ELEMENTS, TaskGrid, TaskOrder};
use crate::simd::{Isa, MAX_LANES, Simd, Vectorized};
use crate::slab::Operand;
use crate::strided::{self, Axis, collapse};
use crate::thread_pool::ParallelContext;

/// The shortest row that is worth a pass of the interpreter to itself.
const MIN_LONE_ROW: usize = 48;

/// A formula, bound to the shapes of its inputs and output.
#[derive(Debug)]
pub struct Map {
    isa: Isa,
    code: Bytecode,
    /// The innermost axis, whose strides are 0 or 1.
    columns: Axis,
    /// The other axes, the innermost first. There is at least one, and a chunk's steps along it do
    /// not overflow.
    rows: Vec<Axis>,
}

impl Map {
    /// Binds `formula` to an output of `shape`. Each input is row-major, and has `strides` once it
    /// is broadcast.
    pub fn new(isa: Isa, formula: &Formula, shape: &[usize], strides: &[Vec<usize>]) -> Self {
        let mut rows = collapse(shape, strides);
        let columns = if rows.is_empty() { Axis::unit(strides.len()) } else { rows.remove(0) };
        Self::of_matrix(isa, formula, rows, columns)
    }

    /// Binds `formula` as [`Map::new`] does, but keeps the output's last axis as the columns, so
    /// that the map can be applied to a kernel's blocks.
    pub fn by_last_axis(
        isa: Isa,
        formula: &Formula,
        shape: &[usize],
        strides: &[Vec<usize>],
    ) -> Self {
        let last = shape.len() - 1;
        let columns =
            Axis { size: shape[last], strides: strides.iter().map(|s| s[last]).collect() };
        Self::of_matrix(isa, formula, collapse(&shape[..last], strides), columns)
    }

    fn of_matrix(isa: Isa, formula: &Formula, mut rows: Vec<Axis>, columns: Axis) -> Self {
        assert!(columns.strides.iter().all(|&step| step <= 1), "inputs are row-major");
        if rows.is_empty() {
            rows.push(Axis::unit(columns.strides.len()));
        }
        let longest = rows[0].strides.iter().copied().fold(0, usize::max);
        assert!(longest.saturating_mul(CHUNK) < isize::MAX as usize, "a size overflows");
        Self { isa, code: Bytecode::new(formula), columns, rows }
    }

    /// Computes all of `out`.
    pub fn run(&self, inputs: &[&[f32]], out: &mut [f32], parallel: &mut ParallelContext) {
        let width = self.columns.size;
        let grid = TaskGrid {
            rows: Split::even(out.len() / width, TASK_ELEMENTS.div_ceil(width)),
            columns: Split::even(width, TASK_ELEMENTS),
            order: TaskOrder::Across,
        };
        parallel.for_blocks(out, grid, |mut block, scratch| {
            let [workspace] = scratch.split([self.workspace_len()]);
            self.fill(inputs, &mut block, workspace);
        });
    }

    pub(crate) fn fill<'a>(
        &self,
        inputs: &[impl Operand<'a>],
        block: &mut Block,
        workspace: &mut [f32],
    ) {
        let workspace = &mut workspace[..self.workspace_len()];
        self.isa.run(Apply { map: self, inputs, in_place: false, block, workspace });
    }

    /// Computes `block`, whose present contents are the first input. `others` are the rest.
    pub(crate) fn update<'a>(
        &self,
        others: &[impl Operand<'a>],
        block: &mut Block,
        workspace: &mut [f32],
    ) {
        let workspace = &mut workspace[..self.workspace_len()];
        self.isa.run(Apply { map: self, inputs: others, in_place: true, block, workspace });
    }

    /// The bytes that the map holds on the heap.
    pub fn heap_bytes(&self) -> usize {
        self.code.heap_bytes()
            + strided::heap_bytes(&self.rows)
            + size_of_val(&self.columns.strides[..])
    }

    /// The floats of workspace that the map needs.
    pub(crate) fn workspace_len(&self) -> usize {
        self.code.registers.len() * CHUNK
    }
}

struct Apply<'a, 'b, Input> {
    map: &'a Map,
    inputs: &'a [Input],
    in_place: bool,
    block: &'a mut Block<'b>,
    /// The workspace, with a chunk for each register.
    workspace: &'a mut [f32],
}

/// A chunk's elements, where they lie in an input or the output.
#[derive(Clone, Copy, PartialEq)]
struct Patch {
    first: *mut f32,
    rows: usize,
    columns: usize,
    row_stride: usize,
    column_stride: usize,
}

impl<'x, Input: Operand<'x>> Vectorized for Apply<'_, '_, Input> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { map, inputs, in_place, block, workspace } = self;
        let registers = &map.code.registers;
        assert_eq!(workspace.len(), registers.len() * CHUNK);
        let workspace = workspace.as_mut_ptr();
        let own = |register: usize| ChunkPointer {
            first: workspace.wrapping_add(register * CHUNK),
            step: 1,
        };
        let mut pointers: Vec<_> = (0..registers.len()).map(own).collect();
        // What each register's own chunk was last filled from: often the next chunk needs the same.
        let mut gathered = vec![None; registers.len()];
        for (pointer, register) in pointers.iter_mut().zip(registers) {
            if let &Register::Constant(value) = register {
                // SAFETY: a chunk is longer than any vector.
                unsafe { pointer.first.cast::<[f32; MAX_LANES]>().write([value; MAX_LANES]) };
                pointer.step = 0;
            }
        }

        let (all_rows, all_columns, run) = (block.rows(), block.columns(), map.rows[0].size);
        let has_others = registers.iter().any(|register| matches!(register, Register::Input(1..)));
        if in_place
            && !has_others
            && (MIN_LONE_ROW..block.stride().min(CHUNK + 1)).contains(&all_columns.len())
        {
            // An activation of part of each row, such as a GEMM task's, needs nothing gathered.
            let input = registers.iter().position(|&register| register == Register::Input(0));
            for row in 0..all_rows.len() {
                let first = block.as_mut_ptr().wrapping_add(row * block.stride());
                for register in input.into_iter().chain([registers.len() - 1]) {
                    pointers[register].first = first;
                }
                // SAFETY: the row lies in the block, and is no longer than the other registers'
                // chunks.
                unsafe { map.code.evaluate(simd, &pointers, all_columns.len()) };
            }
            return;
        }

        let mut row = all_rows.start;
        while row < all_rows.end {
            let rows =
                (CHUNK / all_columns.len()).clamp(1, all_rows.end - row).min(run - row % run);
            for column in all_columns.clone().step_by(CHUNK) {
                let columns = CHUNK.min(all_columns.end - column);
                let skipped = (row - all_rows.start) * block.stride() + column - all_columns.start;
                let first = block.as_mut_ptr().wrapping_add(skipped);
                let out =
                    Patch { first, rows, columns, row_stride: block.stride(), column_stride: 1 };

                for (index, &register) in registers.iter().enumerate() {
                    let patch = match register {
                        Register::Constant(_) | Register::Temporary => continue,
                        Register::Result => out,
                        Register::Input(0) if in_place => out,
                        Register::Input(input) => {
                            let (row_stride, column_stride) =
                                (map.rows[0].strides[input], map.columns.strides[input]);
                            let start =
                                strided::offset(&map.rows, input, row) + column * column_stride;
                            let last = (rows - 1) * row_stride + (columns - 1) * column_stride;
                            let elements =
                                &inputs[input - usize::from(in_place)].into().at(start)[..=last];
                            Patch {
                                first: elements.as_ptr().cast_mut(),
                                row_stride,
                                column_stride,
                                ..out
                            }
                        }
                    };
                    pointers[index] = if patch.is_dense() {
                        ChunkPointer { first: patch.first, step: 1 }
                    } else {
                        own(index)
                    };
                    if !patch.is_dense()
                        && register != Register::Result
                        && gathered[index].replace(patch) != Some(patch)
                    {
                        // SAFETY: the patch was just checked against its input or lies in the
                        // block, and has no more elements than a chunk.
                        unsafe { patch.copy_to(simd, own(index).first, columns) };
                    }
                }
                // SAFETY: each pointer is to a dense patch or the register's own chunk, and only
                // the result's patch, which lies in the block, is written.
                unsafe {
                    map.code.evaluate(simd, &pointers, rows * columns);
                    if !out.is_dense() {
                        let result = Patch {
                            first: own(registers.len() - 1).first,
                            row_stride: columns,
                            ..out
                        };
                        result.copy_to(simd, out.first, out.row_stride);
                    }
                }
            }
            row += rows;
        }
    }
}

impl Patch {
    #[inline(always)]
    fn is_dense(&self) -> bool {
        (self.columns == 1 || self.column_stride == 1)
            && (self.rows == 1 || self.row_stride == self.columns)
    }

    /// # Safety
    /// The patch must be valid for reading, and `to` for writing its rows `stride` apart.
    #[inline(always)]
    unsafe fn copy_to<S: Simd>(&self, simd: S, to: *mut f32, stride: usize) {
        for row in 0..self.rows {
            for column in (0..self.columns).step_by(S::LANES) {
                let count = S::LANES.min(self.columns - column);
                // SAFETY: these `count` elements are within the patch, and within `to`'s row.
                unsafe {
                    let from = self.first.add(row * self.row_stride + column * self.column_stride);
                    let v = if self.column_stride == 0 {
                        simd.splat(*from)
                    } else {
                        simd.load_first(from, count)
                    };
                    simd.store_first(to.add(row * stride + column), count, v);
                }
            }
        }
    }
}
