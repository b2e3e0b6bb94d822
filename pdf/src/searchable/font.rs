//! The font of the text layer, which has a blank glyph for any character.

use std::collections::BTreeMap;
use std::io::Write;

use pdf_writer::types::{CidFontType, FontFlags, SystemInfo, UnicodeCmap};
use pdf_writer::{Name, Rect, Ref, Str};

use super::file::FileWriter;
use super::truetype::{self, ADVANCE, ASCENT, DESCENT, GLYPH};
use crate::{Error, Result};

pub(super) const FONT_NAME: &str = "SampanGlyphless";
const NAME: Name = Name(FONT_NAME.as_bytes());

/// A composite font with two-byte codes. Unicode has more characters than there are codes, so each
/// gets its code when it is first used, and the font is written last.
pub(super) struct Font {
    pub id: Ref,
    codes: BTreeMap<char, u16>,
}

impl Font {
    pub fn new(id: Ref) -> Self {
        Self { id, codes: BTreeMap::new() }
    }

    /// The string that shows `text`.
    pub fn encode(&mut self, text: &[char]) -> Result<Vec<u8>> {
        let mut string = Vec::with_capacity(2 * text.len());
        for &character in text {
            let code = match self.codes.get(&character) {
                Some(&code) => code,
                // Code 0 is `.notdef`.
                None => u16::try_from(self.codes.len() + 1).map_err(|_| {
                    Error::TooLarge("the text has more than 65,535 different characters".into())
                })?,
            };
            self.codes.insert(character, code);
            string.extend(code.to_be_bytes());
        }
        Ok(string)
    }

    pub fn write(self, file: &mut FileWriter, out: &mut dyn Write) -> Result<()> {
        let mut cmap = UnicodeCmap::new(Name(b"Adobe-Identity-UCS"), collection(b"UCS"));
        for (&character, &code) in &self.codes {
            cmap.pair(code, character);
        }
        let to_unicode = file.stream(&cmap.finish(), out)?;
        let glyphs = file.stream(&GLYPH.to_be_bytes().repeat(self.codes.len() + 1), out)?;
        let (descriptor, descendant) = (write_descriptor(file, out)?, file.reserve());
        file.object(descendant, out, |chunk| {
            chunk
                .cid_font(descendant)
                .subtype(CidFontType::Type2)
                .base_font(NAME)
                .system_info(collection(b"Identity"))
                .font_descriptor(descriptor)
                .default_width(ADVANCE.into())
                .cid_to_gid_map_stream(glyphs);
        })?;
        file.object(self.id, out, |chunk| {
            chunk
                .type0_font(self.id)
                .base_font(NAME)
                .encoding_predefined(Name(b"Identity-H"))
                .descendant_font(descendant)
                .to_unicode(to_unicode);
        })
    }
}

fn write_descriptor(file: &mut FileWriter, out: &mut dyn Write) -> Result<Ref> {
    let (program, program_id, id) = (truetype::program(), file.reserve(), file.reserve());
    file.object(program_id, out, |chunk| {
        chunk.stream(program_id, &program).pair(Name(b"Length1"), program.len() as i32);
    })?;
    file.object(id, out, |chunk| {
        chunk
            .font_descriptor(id)
            .name(NAME)
            .flags(FontFlags::FIXED_PITCH | FontFlags::SYMBOLIC)
            .bbox(Rect::new(0.0, DESCENT.into(), ADVANCE.into(), ASCENT.into()))
            .italic_angle(0.0)
            .ascent(ASCENT.into())
            .descent(DESCENT.into())
            .cap_height(ASCENT.into())
            .stem_v(0.0)
            .font_file2(program_id);
    })?;
    Ok(id)
}

fn collection(ordering: &[u8]) -> SystemInfo<'_> {
    SystemInfo { registry: Str(b"Adobe"), ordering: Str(ordering), supplement: 0 }
}
