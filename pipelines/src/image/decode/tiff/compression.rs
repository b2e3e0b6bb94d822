//! From a TIFF strip or tile as it is stored to its rows of packed samples.

use std::borrow::Cow;
use std::io::{Cursor, Read};

use flate2::bufread::ZlibDecoder;
use hayro_ccitt::EncodingMode;
use tiff::tags::{CompressionMethod, PhotometricInterpretation, Tag};

use super::codecs::{self, Lzw, PackBits};
use super::{Directory, Samples};
use crate::error::Result;
use crate::image::Size;
use crate::image::decode::{unreadable, unsupported};

const T4_OPTIONS: Tag = Tag::Unknown(292);

pub(super) struct Compression {
    codec: Codec,
    /// Whether each byte has its bits in reverse, as a fax modem sends them.
    is_lsb_first: bool,
    /// The block of pixels that share their chroma, if YCbCr is subsampled other than by JPEG.
    subsampling: Option<Size>,
}

enum Codec {
    None,
    PackBits,
    Lzw,
    Deflate,
    Fax { mode: EncodingMode, is_byte_aligned: bool },
    Jpeg { tables: Vec<u8> },
}

impl Compression {
    pub fn read(tags: &mut Directory, samples: &Samples) -> Result<Self> {
        use CompressionMethod as Method;
        let fax = |mode, is_byte_aligned| Codec::Fax { mode, is_byte_aligned };
        let is_bilevel = samples.bits * samples.per_pixel == 1;
        let codec = match Method::from_u16_exhaustive(tags.get(Tag::Compression)?.unwrap_or(1)) {
            Method::None => Codec::None,
            Method::PackBits => Codec::PackBits,
            Method::LZW => Codec::Lzw,
            Method::Deflate | Method::OldDeflate => Codec::Deflate,
            Method::Huffman if is_bilevel => fax(EncodingMode::Group3_1D, true),
            Method::Fax3 if is_bilevel => match tags.get::<u32>(T4_OPTIONS)?.unwrap_or(0) & 1 {
                0 => fax(EncodingMode::Group3_1D, false),
                _ => fax(EncodingMode::Group3_2D, false),
            },
            Method::Fax4 if is_bilevel => fax(EncodingMode::Group4, false),
            Method::ModernJPEG if samples.bits == 8 => {
                Codec::Jpeg { tables: tags.list(Tag::JPEGTables)? }
            }
            other => {
                let code = other.to_u16();
                return Err(unsupported(format_args!("TIFF compression {code} is not supported")));
            }
        };
        let is_jpeg = matches!(codec, Codec::Jpeg { .. });
        Ok(Self {
            codec,
            is_lsb_first: !is_jpeg && tags.get(Tag::FillOrder)? == Some(2_u16),
            subsampling: if is_jpeg { None } else { read_subsampling(tags, samples)? },
        })
    }

    /// The memory of what [`Self::open`] gives for a chunk of this length and size.
    pub fn working_bytes(&self, length: usize, size: Size, samples: &Samples) -> usize {
        let unpacked = samples.row_bytes(size.width) * size.height;
        let reversed = if self.is_lsb_first { length } else { 0 };
        match self.codec {
            Codec::Jpeg { .. } => length + unpacked,
            Codec::Fax { .. } => reversed + unpacked,
            _ if self.subsampling.is_some() => reversed + unpacked,
            _ => reversed,
        }
    }

    /// A reader of the rows that make up `size`, from a chunk that may have `most_rows`.
    pub fn open<'a>(
        &self,
        mut data: Cow<'a, [u8]>,
        size: Size,
        most_rows: usize,
        samples: &Samples,
    ) -> Result<Box<dyn Read + 'a>> {
        if self.is_lsb_first {
            data.to_mut().iter_mut().for_each(|byte| *byte = byte.reverse_bits());
        }
        let rows: Box<dyn Read> = match self.codec {
            Codec::None => Box::new(Cursor::new(data)),
            Codec::PackBits => Box::new(PackBits::new(Cursor::new(data))),
            Codec::Lzw => Box::new(Lzw::new(Cursor::new(data))),
            Codec::Deflate => Box::new(ZlibDecoder::new(Cursor::new(data))),
            Codec::Fax { mode, is_byte_aligned } => {
                Box::new(Cursor::new(codecs::fax(&data, size, mode, is_byte_aligned)?))
            }
            Codec::Jpeg { ref tables } => {
                let most = Size { height: most_rows, ..size };
                Box::new(Cursor::new(codecs::jpeg(tables, &data, most, samples.per_plane())?))
            }
        };
        Ok(match self.subsampling {
            Some(block) => Box::new(Cursor::new(upsample(rows, size, block)?)),
            None => rows,
        })
    }
}

fn read_subsampling(tags: &mut Directory, samples: &Samples) -> Result<Option<Size>> {
    if tags.get(Tag::PhotometricInterpretation)? != Some(PhotometricInterpretation::YCbCr.to_u16())
    {
        return Ok(None);
    }
    let is_plain = (samples.per_plane(), samples.bits, samples.is_differenced) == (3, 8, false);
    match tags.list(Tag::ChromaSubsampling)?[..] {
        [1, 1] => Ok(None),
        [] if is_plain => Ok(Some(Size { width: 2, height: 2 })),
        [width @ 1..=4, height @ 1..=4] if is_plain => Ok(Some(Size { width, height })),
        _ => Err(unsupported("this subsampling of a TIFF's YCbCr is not supported")),
    }
}

/// Gives each pixel its own chroma. A block is stored as its pixels' lumas, then Cb, then Cr.
fn upsample(mut blocks: impl Read, size: Size, block: Size) -> Result<Vec<u8>> {
    let (mut pixels, mut unit) = (vec![[0; 3]; size.area()], vec![0; block.area() + 2]);
    for band in pixels.chunks_mut(size.width * block.height) {
        for left in (0..size.width).step_by(block.width) {
            blocks.read_exact(&mut unit).map_err(unreadable)?;
            let (lumas, chroma) = unit.split_at(block.area());
            for (row, lumas) in band.chunks_mut(size.width).zip(lumas.chunks(block.width)) {
                for (pixel, &luma) in row[left..].iter_mut().zip(lumas) {
                    *pixel = [luma, chroma[0], chroma[1]];
                }
            }
        }
    }
    Ok(pixels.into_flattened())
}
