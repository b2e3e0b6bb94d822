//! JPEG 2000, as a JP2 file or as a bare codestream.

use hayro_jpeg2000::{DecodeSettings, DecoderContext};
use image::metadata::Orientation;

use super::{Decoder, Header, Raster, checked_size, unreadable, unsupported};
use crate::error::Result;
use crate::image::Size;

/// The decoder keeps up to two planes of `f32` for each channel, and two for the wavelets.
const BYTES_PER_SAMPLE: usize = 2 * size_of::<f32>();

pub(super) struct Jpeg2000<'a> {
    image: hayro_jpeg2000::Image<'a>,
    size: Size,
    channels: usize,
}

impl<'a> Jpeg2000<'a> {
    pub fn open(file: &'a [u8]) -> Result<Self> {
        // Otherwise a file that is cut short is decoded as far as it goes.
        let settings = DecodeSettings { strict: true, ..DecodeSettings::default() };
        let image = hayro_jpeg2000::Image::new(file, &settings).map_err(unreadable)?;
        let size = checked_size(image.width(), image.height())?;
        let colours @ (1 | 3) = usize::from(image.color_space().num_channels()) else {
            return Err(unsupported("the JPEG 2000 file is neither grey nor RGB"));
        };
        Ok(Self { size, channels: colours + usize::from(image.has_alpha()), image })
    }
}

impl Decoder for Jpeg2000<'_> {
    fn header(&self) -> Header {
        let samples = BYTES_PER_SAMPLE * (self.channels + 1) * self.size.area();
        let peak = samples + Raster::bytes_for(self.size, self.channels);
        Header::new(self.size, Orientation::NoTransforms, None, peak)
    }

    fn decode(self: Box<Self>) -> Result<Raster> {
        let (size, channels, mut context) = (self.size, self.channels, DecoderContext::default());
        let decoded = self.image.decode(&mut context).map_err(unreadable)?;
        let planes = decoded.components();
        if planes.len() != channels || planes.iter().any(|it| it.samples().len() != size.area()) {
            return Err(unsupported("the JPEG 2000 file's components differ from its header"));
        }
        let mut bytes = vec![0; Raster::bytes_for(size, channels)];
        decoded.store_u8_into(&mut bytes[..size.area() * channels]).map_err(unreadable)?;
        Ok(Raster::from_samples(size, Orientation::NoTransforms, channels, bytes))
    }
}
