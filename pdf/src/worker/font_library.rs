//! Stand-ins for the fonts that a PDF does not embed.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::sync::{Arc, Mutex, OnceLock};

use fontdb::{Database, FaceInfo, ID, Source, Style};
use hayro::hayro_interpret::hayro_cmap::CidFamily;
use hayro_font::{FallbackFontQuery, FontData, FontQuery, StandardFont};
use skrifa::{FontRef, MetadataProvider};

use super::memory::Mapping;

/// A font file, and the index of a face in it.
type Face = (FontData, u32);

/// The fonts in some folders and then the system's, which are listed only when one is needed.
pub struct FontLibrary {
    folders: Vec<OsString>,
    database: OnceLock<Database>,
    mapped: Mutex<HashMap<ID, Face>>,
}

impl FontLibrary {
    pub fn new(folders: Vec<OsString>) -> Self {
        Self { folders, database: OnceLock::new(), mapped: Mutex::default() }
    }

    /// The best font for a query. A built-in one is the last resort, since hayro gives a device
    /// no text at all in a font that has no stand-in.
    pub fn resolve(&self, query: &FontQuery) -> Face {
        match query {
            FontQuery::Standard(font) => {
                self.standard(*font).unwrap_or_else(|| font.get_font_data())
            }
            FontQuery::Fallback(query) => {
                [&query.post_script_name, &query.font_name, &query.font_family]
                    .into_iter()
                    .flatten()
                    .find_map(|name| self.by_name(name))
                    .or_else(|| self.by_script(query))
                    .unwrap_or_else(|| query.pick_standard_font().get_font_data())
            }
        }
    }

    /// The face with this PostScript name, or else the plainest of the family with this name.
    pub fn by_name(&self, name: &str) -> Option<Face> {
        let name = comparable(name);
        let faces = || self.database().faces();
        let is_in_family =
            |face: &&FaceInfo| face.families.iter().any(|(family, _)| comparable(family) == name);
        let face = faces()
            .find(|face| comparable(&face.post_script_name) == name)
            .or_else(|| faces().filter(is_in_family).min_by_key(|face| distance(face, false)))?;
        self.load(face)
    }

    /// hayro asks for a standard font in place of Arial, Times New Roman and Courier New. Those are
    /// looked for only if folders were given, so that a plain page is drawn alike on every machine.
    fn standard(&self, font: StandardFont) -> Option<Face> {
        if self.folders.is_empty() {
            return None;
        }
        let name = font.postscript_name().replace("-Roman", "").replace("Oblique", "Italic");
        let (family, style) = name.split_once('-').unwrap_or((&name, ""));
        let family = match family {
            "Helvetica" => "Arial",
            "Times" => "TimesNewRomanPS",
            "Courier" => "CourierNewPS",
            _ => return None,
        };
        self.by_name(&format!("{family}{style}MT"))
    }

    /// A face that has the script of the font's character collection. Chinese serves when that is
    /// unknown, since its fonts have kana, Latin, Greek and Cyrillic letters too.
    fn by_script(&self, query: &FallbackFontQuery) -> Option<Face> {
        let (sample, region) = match query.character_collection.as_ref().map(|c| &c.family) {
            Some(CidFamily::AdobeJapan1) => ('の', "JP"),
            Some(CidFamily::AdobeKorea1) => ('한', "KR"),
            Some(CidFamily::AdobeCNS1) => ('們', "TC"),
            _ => ('们', "SC"),
        };
        let database = self.database();
        let mut faces: Vec<_> = database.faces().collect();
        faces.sort_by_key(|face| {
            let is_regional = face.families.iter().any(|(family, _)| family.ends_with(region));
            let is_serif = face.post_script_name.contains("Serif");
            let name = &face.post_script_name;
            (!is_regional, distance(face, query.is_bold), is_serif != query.is_serif, name)
        });
        let has_sample = |data: &[u8], index| has_character(data, index, sample).unwrap_or(false);
        self.load(
            faces.iter().find(|face| database.with_face_data(face.id, has_sample) == Some(true))?,
        )
    }

    fn database(&self) -> &Database {
        self.database.get_or_init(|| {
            let mut database = Database::new();
            self.folders.iter().for_each(|folder| database.load_fonts_dir(folder));
            database.load_system_fonts();
            database
        })
    }

    fn load(&self, face: &FaceInfo) -> Option<Face> {
        let mut mapped = self.mapped.lock().ok()?;
        if let Some(face) = mapped.get(&face.id) {
            return Some(face.clone());
        }
        let Source::File(path) = &face.source else { return None };
        let data: FontData = Arc::new(Mapping::new(&File::open(path).ok()?).ok()?);
        Some(mapped.entry(face.id).or_insert((data, face.index)).clone())
    }
}

/// Whether a face has a character, or `None` if it is not an OpenType face.
pub fn has_character(data: &[u8], index: u32, character: char) -> Option<bool> {
    Some(FontRef::from_index(data, index).ok()?.charmap().map(character).is_some())
}

/// A name without the case, spaces and punctuation in which writers differ.
fn comparable(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// How far a face is from an upright one of regular or bold weight.
fn distance(face: &FaceInfo, is_bold: bool) -> (bool, u16) {
    (face.style != Style::Normal, face.weight.0.abs_diff(if is_bold { 700 } else { 400 }))
}
