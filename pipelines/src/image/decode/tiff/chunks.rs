//! Where a TIFF page's strips or tiles lie, in the file and in the image.

use std::borrow::Cow;
use std::ops::Range;

use tiff::tags::Tag;

use super::Directory;
use crate::error::Result;
use crate::file_bytes::FileView;
use crate::image::Size;
use crate::image::decode::{checked_size, unreadable};

/// A tile may have this side, however small the image.
const USUAL_TILE: usize = 2048;

pub(super) struct Chunks<'a> {
    /// The size of each. Those at the right and at the bottom may reach past the image.
    pub size: Size,
    /// How many cover the image.
    pub count: usize,
    file: FileView<'a>,
    /// Where the compressed bytes of each chunk are, for one plane after another.
    extents: Vec<Range<u64>>,
}

impl<'a> Chunks<'a> {
    pub fn read(
        tags: &mut Directory,
        file: FileView<'a>,
        image: Size,
        planes: usize,
    ) -> Result<Self> {
        let (size, offsets, lengths) = match tags.get(Tag::TileWidth)? {
            Some(width) => {
                let size = checked_size(width, tags.require(Tag::TileLength)?)?;
                (size, Tag::TileOffsets, Tag::TileByteCounts)
            }
            None => {
                let rows = tags.get(Tag::RowsPerStrip)?.unwrap_or(image.height);
                let size = Size { height: rows.clamp(1, image.height), ..image };
                (size, Tag::StripOffsets, Tag::StripByteCounts)
            }
        };
        let extents = tags.list::<u64>(offsets)?.into_iter().zip(tags.list(lengths)?);
        let extents = Vec::from_iter(
            extents.map(|(offset, length)| file.clip(offset..offset.saturating_add(length))),
        );
        let count = image.width.div_ceil(size.width) * image.height.div_ceil(size.height);
        // Huge tiles, or chunks that overlap, would cost time out of proportion to the image.
        let most = image.map(|side| USUAL_TILE.max(2 * side));
        let total: u64 = extents.iter().map(|extent| extent.end - extent.start).sum();
        if extents.len() != count * planes || size.union(most) != most || total > 2 * file.len() {
            return Err(unreadable("its strips or tiles do not fit it"));
        }
        Ok(Self { size, count, file, extents })
    }

    /// A chunk's corner, and how much of it lies within the image.
    pub fn place(&self, index: usize, image: Size) -> ([usize; 2], Size) {
        let (Size { width, height }, across) = (self.size, image.width.div_ceil(self.size.width));
        let [left, top] = [index % across * width, index / across * height];
        let (width, height) = (width.min(image.width - left), height.min(image.height - top));
        ([left, top], Size { width, height })
    }

    /// A chunk's compressed bytes in each plane.
    pub fn planes(&self, index: usize) -> impl Iterator<Item = Result<Cow<'a, [u8]>>> {
        let extents = self.extents[index..].iter().step_by(self.count);
        extents.map(|extent| self.file.read(extent.clone()).map_err(unreadable))
    }

    /// The most compressed bytes that a chunk has in one plane.
    pub fn longest(&self) -> usize {
        self.extents.iter().map(|extent| extent.end - extent.start).max().unwrap_or(0) as usize
    }

    /// The memory that a chunk's compressed bytes take in one plane, beside the file's own.
    pub fn reading_bytes(&self) -> usize {
        self.file.reading_bytes(self.longest())
    }

    pub fn table_bytes(&self) -> usize {
        size_of_val(&self.extents[..])
    }
}
