//! Lays buffers out in one arena, so that those alive at the same step never overlap.

use std::cmp::Reverse;

use crate::error::Fault;

/// A buffer that is needed from step `first` to step `last`, both included.
#[derive(Debug, Clone, Copy)]
pub(super) struct Lifetime {
    pub bytes: usize,
    pub first: usize,
    pub last: usize,
}

/// Each buffer's offset, and the arena's size. The largest goes first, each into the lowest gap
/// that fits it; an empty one is at 0.
pub(super) fn assign(buffers: &[Lifetime], alignment: usize) -> Result<(Vec<usize>, usize), Fault> {
    let mut by_size: Vec<_> =
        (0..buffers.len()).filter(|&index| buffers[index].bytes > 0).collect();
    by_size.sort_by_key(|&index| Reverse(buffers[index].bytes));

    let (mut offsets, mut arena_bytes) = (vec![0; buffers.len()], 0);
    let mut placed: Vec<(usize, Lifetime)> = Vec::with_capacity(by_size.len());
    for index in by_size {
        let bytes = buffers[index].bytes.next_multiple_of(alignment);
        let buffer = Lifetime { bytes, ..buffers[index] };
        let mut offset = 0;
        for &(start, other) in &placed {
            if other.first <= buffer.last && buffer.first <= other.last {
                if start.saturating_sub(offset) >= bytes {
                    break;
                }
                offset = offset.max(start + other.bytes);
            }
        }
        let end = offset.checked_add(bytes).filter(|&end| end <= isize::MAX as usize / 2);
        arena_bytes =
            end.ok_or_else(|| Fault("the tensors are too large".into()))?.max(arena_bytes);
        placed.insert(placed.partition_point(|&(start, _)| start <= offset), (offset, buffer));
        offsets[index] = offset;
    }
    Ok((offsets, arena_bytes))
}
