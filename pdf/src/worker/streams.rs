//! Strict decoding of streams. hayro keeps what it can of a damaged one, and does not say so.

use std::borrow::Cow;

use flate2::{Decompress, FlushDecompress, Status};
use hayro::hayro_syntax::Filter;
use hayro::hayro_syntax::object::dict::keys::{BITS_PER_COMPONENT, COLORSPACE, HEIGHT, WIDTH};
use hayro::hayro_syntax::object::{Name, Stream};

use crate::protocol::Refusal;

/// How a deflate stream ends when its writer flushed it and did not finish it.
const SYNC_MARKER: [u8; 4] = [0, 0, 0xff, 0xff];

pub fn damaged_content() -> Refusal {
    Refusal::invalid("its content is missing or damaged")
}

pub fn damaged_image() -> Refusal {
    Refusal::invalid("an image on it is damaged, or in an unsupported format")
}

/// The operators of a page or a form.
pub fn decode_content<'a>(stream: &Stream<'a>) -> Result<Cow<'a, [u8]>, Refusal> {
    // hayro goes first, since it stops at the memory limit and `inflate` would go on.
    let decoded = stream.decoded_data().map_err(|_| damaged_content())?;
    if stream.filters().first() == Some(&Filter::FlateDecode) {
        let raw = stream.raw_data();
        let is_whole = raw.trim_ascii().is_empty()
            || raw.ends_with(&SYNC_MARKER)
            || inflate(&raw, u64::MAX).is_finished;
        if !is_whole {
            return Err(damaged_content());
        }
    }
    Ok(decoded)
}

/// Checks that an image has samples for its rows. The image codecs report their own failures.
pub fn check_image(image: &Stream) -> Result<(), Refusal> {
    let dict = image.dict();
    let side = |key| dict.get::<u32>(key).map(u64::from).ok_or_else(damaged_image);
    let components = match dict.get::<Name>(COLORSPACE).as_deref() {
        Some(b"DeviceRGB") => 3,
        Some(b"DeviceCMYK") => 4,
        _ => 1,
    };
    let bits = u64::from(dict.get::<u8>(BITS_PER_COMPONENT).unwrap_or(1)) * components;
    // Some writers drop the end of the last row.
    let needed = (side(WIDTH)? * bits / 8).saturating_mul(side(HEIGHT)?.saturating_sub(1));
    let length = match image.filters()[..] {
        [] => image.raw_data().len() as u64,
        [Filter::FlateDecode] => inflate(&image.raw_data(), needed).length,
        _ => return Ok(()),
    };
    if length < needed { Err(damaged_image()) } else { Ok(()) }
}

struct Inflated {
    length: u64,
    is_finished: bool,
}

/// Inflates until there are `enough` bytes, and keeps none. Like viewers, it ignores the checksum.
fn inflate(data: &[u8], enough: u64) -> Inflated {
    let body = match data {
        [method, flags, body @ ..]
            if method & 0xf == 8 && u16::from_be_bytes([*method, *flags]).is_multiple_of(31) =>
        {
            body
        }
        _ => data,
    };
    let mut inflater = Decompress::new(false);
    let mut buffer = vec![0; 64 << 10];
    loop {
        let rest = &body[inflater.total_in() as usize..];
        let status = inflater.decompress(rest, &mut buffer, FlushDecompress::None);
        let length = inflater.total_out();
        if !matches!(status, Ok(Status::Ok)) || length >= enough {
            return Inflated { length, is_finished: matches!(status, Ok(Status::StreamEnd)) };
        }
    }
}
