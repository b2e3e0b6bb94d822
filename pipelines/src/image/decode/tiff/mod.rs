//! TIFF and BigTIFF, which are decoded a row at a time.
//!
//! The `tiff` crate reads the tags. Its own decoder knows neither Group 3 fax coding, the reversed
//! bit order of fax machines, nor palettes, and it holds a whole strip, which may be the image.

mod chunks;
mod codecs;
mod compression;
mod directory;
mod pages;
mod photometric;
mod samples;

use ::tiff::tags::{IfdPointer, Tag};
use image::metadata::Orientation;

use self::chunks::Chunks;
use self::compression::Compression;
use self::directory::{Directories, Directory};
pub(crate) use self::pages::TiffPages;
use self::photometric::Photometric;
use self::samples::Samples;
use super::resolution::{self, Dpi};
use super::{Decoder, Header, Raster, checked_size, unreadable};
use crate::error::{Result, bail};
use crate::file_bytes::FileView;
use crate::image::Size;

/// One page, whose tags have been read.
pub(super) struct Tiff<'a> {
    size: Size,
    orientation: Orientation,
    dpi: Option<Dpi>,
    samples: Samples,
    photometric: Photometric,
    compression: Compression,
    chunks: Chunks<'a>,
}

impl<'a> Tiff<'a> {
    pub fn only_page(file: &'a [u8]) -> Result<Self> {
        let file = FileView::Memory(file);
        let mut chain = Directories::open(file)?;
        let page = chain.next_page()?.ok_or_else(|| unreadable("it has no page"))?;
        if chain.next_page()?.is_some() {
            bail!(InvalidImage, "the TIFF file has several pages: send them one at a time");
        }
        Self::read(&mut chain, page, file)
    }

    fn read(chain: &mut Directories, page: IfdPointer, file: FileView<'a>) -> Result<Self> {
        let tags = &mut chain.read(page)?;
        let size = checked_size(tags.require(Tag::ImageWidth)?, tags.require(Tag::ImageLength)?)?;
        // Viewers show an image whose metadata is damaged as it is stored.
        let orientation = tags.get(Tag::Orientation).ok().flatten();
        let orientation = orientation.and_then(Orientation::from_exif);
        let samples = Samples::read(tags)?;
        Ok(Self {
            size,
            orientation: orientation.unwrap_or(Orientation::NoTransforms),
            dpi: read_dpi(tags),
            photometric: Photometric::read(tags, &samples)?,
            compression: Compression::read(tags, &samples)?,
            chunks: Chunks::read(tags, file, size, samples.planes)?,
            samples,
        })
    }

    fn decode_chunk(&self, index: usize, raster: &mut Raster) -> Result<()> {
        let ([left, top], visible) = self.chunks.place(index, self.size);
        let (samples, Size { width, height }) = (&self.samples, self.chunks.size);
        let open = |data| self.compression.open(data, Size { width, ..visible }, height, samples);
        let mut planes =
            self.chunks.planes(index).map(|stored| open(stored?)).collect::<Result<Vec<_>>>()?;

        let mut packed = vec![0; samples.row_bytes(width)];
        let mut unpacked = vec![0; visible.width * samples.per_pixel];
        let mut pixels = Vec::new();
        for y in top..top + visible.height {
            for (plane, reader) in planes.iter_mut().enumerate() {
                reader.read_exact(&mut packed).map_err(unreadable)?;
                samples.unpack(&mut packed, plane, &mut unpacked);
            }
            self.photometric.convert(&unpacked, &mut pixels);
            raster.paste([left, y], visible.width, &pixels);
        }
        Ok(())
    }
}

impl Decoder for Tiff<'_> {
    fn header(&self) -> Header {
        let Self { size, samples, chunks, .. } = self;
        let plane = self.compression.working_bytes(chunks.longest(), chunks.size, samples);
        let peak = Raster::bytes_for(*size, self.photometric.channels())
            + samples.planes * (plane + chunks.reading_bytes())
            + chunks.table_bytes();
        Header::new(*size, self.orientation, self.dpi, peak)
    }

    fn decode(self: Box<Self>) -> Result<Raster> {
        let mut raster = Raster::new(self.size, self.orientation, self.photometric.channels());
        (0..self.chunks.count).try_for_each(|index| self.decode_chunk(index, &mut raster))?;
        Ok(raster)
    }
}

fn read_dpi(tags: &mut Directory) -> Option<Dpi> {
    let dots = [tags.rational(Tag::XResolution)?, tags.rational(Tag::YResolution)?];
    resolution::from_tags(dots, tags.get(Tag::ResolutionUnit).ok()?)
}
