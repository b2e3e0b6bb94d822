//! The fonts of a page, and which of them a glyph is in.
//!
//! A device sees only a glyph's font program. That identifies an embedded font. Stand-ins are
//! shared and Type 3 fonts have no program, so their glyphs are noted one by one.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use hayro::hayro_interpret::InterpreterSettings;
use hayro::hayro_interpret::hayro_cmap::BfString;
use hayro::hayro_syntax::object::dict::keys::*;
use hayro::hayro_syntax::object::{Array, Dict, Name};
use hayro_font::{CharCode, Font, FontCache, FontGlyph, FontResolverFn, GlyphId, OutlineGlyph};

use super::font_library::{FontLibrary, has_character};
use crate::protocol::Refusal;

const FIXED_PITCH_FLAG: u32 = 1;
const FORCE_BOLD_FLAG: u32 = 1 << 18;
/// Parts of names, in lower case. The short ones are those of TeX's and URW's fonts.
const BOLD_NAMES: &[&str] =
    &["bold", "black", "heavy", "demi", "l-medi", "cmbx", "cmb10", "cmssbx", "sfbx", "sfsx"];
const MONOSPACED_NAMES: &[&str] =
    &["mono", "courier", "consol", "menlo", "typewriter", "nimbusmon", "cmtt", "cmsltt", "sftt"];
const DINGBAT_NAMES: &[&str] = &["wingdings", "webdings"];

/// An index into a page's fonts. The default stands for any that the survey did not meet.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FontId(usize);

#[derive(Default)]
pub struct FontInfo<'a> {
    pub name: String,
    pub is_bold: bool,
    pub is_monospaced: bool,
    /// Whether the font has pictures at the codes of letters.
    pub is_dingbats: bool,
    is_composite: bool,
    is_type3: bool,
    is_embedded: bool,
    /// `None` if hayro cannot load the font.
    font: Option<Font<'a>>,
    noted: HashSet<CharCode>,
    /// The sum of the advances of the noted glyphs.
    total_advance: f32,
}

impl FontInfo<'_> {
    /// The size of the letters, as a multiple of the size that the font is set in. The units of a
    /// Type 3 font are arbitrary, so an absurd width is taken to be about half an em.
    pub fn scale(&self) -> f64 {
        let mean = f64::from(self.total_advance) / self.noted.len() as f64 / 1000.0;
        if self.is_type3 && mean > 0.0 && !(0.15..1.6).contains(&mean) { mean / 0.55 } else { 1.0 }
    }
}

/// What a device can see of a glyph, which all but always tells its font.
#[derive(PartialEq, Eq, Hash)]
pub struct GlyphKey {
    program: Option<u128>,
    code: u32,
    advance: u32,
    character: Option<char>,
}

impl GlyphKey {
    pub fn new(program: Option<u128>, code: u32, advance: f32, text: Option<&BfString>) -> Self {
        Self { program, code, advance: advance.to_bits(), character: text.and_then(first_char) }
    }
}

#[derive(Clone, Copy)]
pub struct GlyphInfo {
    pub font: FontId,
    /// How much hayro widens a stand-in's glyph to fill its advance.
    pub stretch: f64,
    /// Whether a rendering shows the right glyph.
    pub is_drawn: bool,
}

/// Loads fonts as hayro's interpreter does, and keeps them for the whole document.
#[derive(Clone)]
pub struct FontLoader<'a> {
    embedded: FontCache<'a>,
    with_stand_ins: FontCache<'a>,
    library: Arc<FontLibrary>,
    settings: InterpreterSettings,
}

impl<'a> FontLoader<'a> {
    pub fn new(library: Arc<FontLibrary>, settings: InterpreterSettings) -> Self {
        Self { embedded: FontCache::new(), with_stand_ins: FontCache::new(), library, settings }
    }

    /// The font, if the file has its glyphs and they are not damaged.
    fn embedded(&self, dict: &Dict<'a>) -> Option<Font<'a>> {
        let no_stand_ins: FontResolverFn = Arc::new(|_| None);
        self.embedded.font(dict, &no_stand_ins, &self.settings.cmap_resolver)
    }

    fn with_stand_in(&self, dict: &Dict<'a>) -> Option<Font<'a>> {
        self.with_stand_ins.font(dict, &self.settings.font_resolver, &self.settings.cmap_resolver)
    }
}

pub struct FontTable<'a> {
    loader: FontLoader<'a>,
    fonts: Vec<FontInfo<'a>>,
    by_dict: HashMap<&'a [u8], FontId>,
    by_program: HashMap<u128, FontId>,
    by_glyph: HashMap<GlyphKey, GlyphInfo>,
}

impl<'a> FontTable<'a> {
    pub fn new(loader: FontLoader<'a>) -> Self {
        let (by_dict, by_program, by_glyph) = Default::default();
        Self { loader, fonts: vec![FontInfo::default()], by_dict, by_program, by_glyph }
    }

    pub fn font(&self, id: FontId) -> &FontInfo<'a> {
        &self.fonts[id.0]
    }

    pub fn glyph(&self, key: &GlyphKey) -> GlyphInfo {
        let embedded = key.program.and_then(|program| self.by_program.get(&program).copied());
        let noted = if embedded.is_none() { self.by_glyph.get(key).copied() } else { None };
        noted.unwrap_or(GlyphInfo {
            font: embedded.unwrap_or_default(),
            stretch: 1.0,
            is_drawn: true,
        })
    }

    pub fn add(&mut self, dict: &Dict<'a>) -> FontId {
        if let Some(&id) = self.by_dict.get(dict.data()) {
            return id;
        }
        let id = FontId(self.fonts.len());
        let embedded = self.loader.embedded(dict);
        let descendant =
            dict.get::<Array>(DESCENDANT_FONTS).and_then(|all| all.iter::<Dict>().next());
        let descriptor: Dict =
            descendant.as_ref().unwrap_or(dict).get(FONT_DESC).unwrap_or_default();
        let mut info = describe(dict, &descriptor);
        match embedded.as_ref().map(|font| font.glyph(GlyphId::NOTDEF, CharCode::default())) {
            Some(FontGlyph::Outline(glyph)) => {
                info.is_embedded = true;
                info.is_bold |= glyph.font_data().and_then(|data| data.weight) >= Some(600);
                self.by_program.entry(glyph.identifier().font_key()).or_insert(id);
            }
            Some(FontGlyph::Type3(_)) => info.is_type3 = true,
            None => {}
        }
        let font = embedded.or_else(|| self.loader.with_stand_in(dict));
        self.fonts.push(FontInfo { font, ..info });
        self.by_dict.insert(dict.data(), id);
        id
    }

    /// Notes the glyphs of a string that the page shows.
    pub fn note_text(&mut self, id: FontId, text: &[u8]) -> Result<(), Refusal> {
        let info = &mut self.fonts[id.0];
        let Some(font) = &info.font else {
            // hayro falls back on Helvetica, which is right only for ASCII in a simple font.
            if text.is_empty() || text.is_ascii() && !info.is_composite {
                return Ok(());
            }
            return Err(Refusal::invalid(format!("its font {} is damaged", info.name)));
        };
        let mut offset = 0;
        while !info.is_embedded && offset < text.len() {
            let code = font.read_code(text, offset);
            offset += usize::from(code.len);
            if !info.noted.insert(code) {
                continue;
            }
            let glyph_id = font.map_code(code);
            let (program, advance, unicode, is_drawn) = match font.glyph(glyph_id, code) {
                FontGlyph::Type3(glyph) => (None, glyph.advance_width(), glyph.as_unicode(), true),
                FontGlyph::Outline(glyph) => (
                    Some(glyph.identifier().font_key()),
                    glyph.advance_width().unwrap_or(0.0),
                    glyph.as_unicode(),
                    is_drawn(&glyph, info, &self.loader.library),
                ),
            };
            info.total_advance += advance;
            let stretch = font.glyph_stretch(glyph_id, code);
            self.by_glyph.insert(
                GlyphKey::new(program, code.value, advance, unicode.as_ref()),
                GlyphInfo { font: id, stretch, is_drawn },
            );
        }
        Ok(())
    }
}

fn describe<'a>(dict: &Dict, descriptor: &Dict) -> FontInfo<'a> {
    let name = dict.get::<Name>(BASE_FONT).or_else(|| descriptor.get(FONT_NAME));
    let name = name.as_deref().map_or("with no name".into(), String::from_utf8_lossy);
    // A subset's name starts with six letters and a plus.
    let name = name.split_once('+').map_or(&*name, |(_, rest)| rest);
    let lower = name.to_lowercase().replace("monotype", "");
    let is_named = |parts: &[&str]| parts.iter().any(|part| lower.contains(part));
    let flags = descriptor.get::<u32>(FLAGS).unwrap_or(0);
    FontInfo {
        name: name.to_owned(),
        is_bold: is_named(BOLD_NAMES)
            || flags & FORCE_BOLD_FLAG != 0
            || descriptor.get::<u32>(FONT_WEIGHT) >= Some(600),
        is_monospaced: is_named(MONOSPACED_NAMES) || flags & FIXED_PITCH_FLAG != 0,
        is_dingbats: is_named(DINGBAT_NAMES),
        is_composite: dict.contains_key(DESCENDANT_FONTS),
        ..FontInfo::default()
    }
}

/// Whether a stand-in has the glyph that the font means.
fn is_drawn(glyph: &OutlineGlyph, font: &FontInfo, library: &FontLibrary) -> bool {
    let character = glyph.as_unicode().as_ref().and_then(first_char);
    let is_found = glyph.glyph_id() != GlyphId::NOTDEF;
    if !font.is_composite {
        // A code with no glyph is a blank, as a tab is.
        return is_found || character.is_none();
    }
    let Some(stand_in) = glyph.font_data() else { return false };
    match character {
        // Where the stand-in lacks a character, hayro draws whatever glyph has the CID's number.
        Some(character) => {
            // The built-in fonts, which are not OpenType, have Latin letters and punctuation.
            let is_built_in = matches!(character, ' '..='ſ' | '–'..='€');
            is_found
                && has_character((*stand_in.data).as_ref(), 0, character).unwrap_or(is_built_in)
        }
        // Without a character, that number is right only in the very font that is named.
        None => {
            library.by_name(&font.name).is_some_and(|(data, _)| Arc::ptr_eq(&data, &stand_in.data))
        }
    }
}

fn first_char(text: &BfString) -> Option<char> {
    match text {
        BfString::Char(character) => Some(*character),
        BfString::String(text) => text.chars().next(),
    }
}
