//! Line buffers: the few rows of each intermediate image that a thread holds at a time.

use std::ops::Range;

use crate::buffer::Buffer;
use crate::matrix::Block;
use crate::slab::Slab;

/// The most bytes of line buffers that a thread keeps between runs, outside any memory budget.
const MAX_IDLE_BYTES: usize = 4 << 20;

/// A thread's line buffers, one for each stage but the last.
#[derive(Default)]
pub(crate) struct LineBuffers {
    /// The run of a chain that their contents belong to.
    run: u64,
    buffers: Vec<LineBuffer>,
}

impl LineBuffers {
    /// Frees the buffers if a large image has grown them.
    pub fn trim(&mut self) {
        let sizes =
            self.buffers.iter().flat_map(|buffer| &buffer.memory).map(|memory| memory.len());
        if sizes.sum::<usize>() > MAX_IDLE_BYTES {
            *self = Self::default();
        }
    }

    /// Returns `count` buffers. They are empty, unless this thread last used them in the same
    /// `run`.
    pub(super) fn of_run(&mut self, run: u64, count: usize) -> &mut [LineBuffer] {
        if std::mem::replace(&mut self.run, run) != run {
            self.buffers.iter_mut().for_each(|buffer| buffer.held = 0..0);
            self.buffers.resize_with(count.max(self.buffers.len()), LineBuffer::default);
        }
        &mut self.buffers[..count]
    }
}

/// Consecutive pixels of one stage's result. They slide toward the front and never wrap around, so
/// a kernel sees an ordinary slice.
#[derive(Default)]
pub(super) struct LineBuffer {
    memory: Option<Buffer>,
    held: Range<usize>,
}

impl LineBuffer {
    /// The part of `wanted` that is yet to be computed.
    pub fn missing(&self, wanted: Range<usize>) -> Range<usize> {
        match self.continues(wanted.start) {
            true => self.held.end..self.held.end.max(wanted.end),
            false => wanted,
        }
    }

    fn continues(&self, pixel: usize) -> bool {
        (self.held.start..=self.held.end).contains(&pixel)
    }

    /// Drops the pixels before `wanted`, and returns the room for its [`LineBuffer::missing`] part.
    pub fn slide(&mut self, wanted: Range<usize>, channels: usize) -> Block<'_> {
        let missing = self.missing(wanted.clone());
        let [kept, length] =
            [missing.start, missing.end].map(|pixel| (pixel - wanted.start) * channels);
        let dropped = if kept > 0 { (wanted.start - self.held.start) * channels } else { 0 };
        self.held = wanted.start..missing.end;
        let floats = self.grown_to(length);
        if dropped > 0 {
            floats.copy_within(dropped..dropped + kept, 0);
        }
        let room = &mut floats[kept..length];
        // Debug builds expose a kernel that leaves some of its block unwritten.
        if cfg!(debug_assertions) {
            room.fill(f32::NAN);
        }
        Block::of_rows(room, channels, missing.start)
    }

    fn grown_to(&mut self, length: usize) -> &mut [f32] {
        let smaller = self.memory.take_if(|memory| memory.floats().len() < length);
        let grow = || {
            let mut memory =
                Buffer::of_floats(length.next_power_of_two()).expect("no memory for scratch");
            let old = smaller.as_ref().map_or(&[][..], Buffer::floats);
            memory.floats_mut()[..old.len()].copy_from_slice(old);
            memory
        };
        self.memory.get_or_insert_with(grow).floats_mut()
    }

    pub fn slab(&self, channels: usize) -> Slab<'_> {
        let floats = self.memory.as_ref().map_or(&[][..], Buffer::floats);
        Slab { elements: &floats[..self.held.len() * channels], start: self.held.start * channels }
    }
}
