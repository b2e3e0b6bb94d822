//! A searchable copy of a PDF.
//!
//! The copy has every object that the file's catalog and information dictionary lead to. An
//! incremental update would need the file's cross-reference to be sound, and this does not.

use std::collections::HashMap;
use std::io::Write;

use hayro_syntax::object::dict::keys::{
    COLORSPACE, CONTENTS, EXT_G_STATE, FONT, ID, INFO, PATTERN, PROPERTIES, RESOURCES, ROOT,
    SHADING, USER_UNIT, XOBJECT,
};
use hayro_syntax::object::{Array, Dict, MaybeRef, Object, ObjectIdentifier, Stream};
use hayro_syntax::page::Page;
use hayro_syntax::{Pdf, PdfVersion};
use pdf_writer::Ref;

use super::copier::{Copier, Syntax};
use super::file::{FileWriter, write_failure};
use super::font::{FONT_NAME, Font};
use super::invisible::without_invisible_text;
use super::layer::{bounded, has_text, text_layer};
use super::source::{check_rewritable, damaged_page_tree, trailer};
use crate::{Error, Line, Result};

/// Writes a copy of a PDF, with invisible text added to some of its pages.
///
/// The copy is what all the calls write, in order. If no page gets text it is the file itself, byte
/// for byte. Otherwise an encrypted or signed file is refused, at the first page that does.
pub struct Overlay<'a> {
    pdf: &'a Pdf,
    rewrite: Option<Rewrite<'a>>,
}

impl<'a> Overlay<'a> {
    /// Starts a copy of `pdf`.
    pub fn new(pdf: &'a Pdf) -> Self {
        Self { pdf, rewrite: None }
    }

    /// Gives `lines` to the page at `index`, from 0, in place of any invisible text that it has.
    /// Pages may come in any order, once each. One that gets no text stays as it is.
    pub fn add_page(&mut self, index: usize, lines: &[Line], out: &mut impl Write) -> Result<()> {
        let page = self.pdf.pages().get(index);
        let page = page.ok_or_else(|| {
            Error::Invalid(format!("the PDF has no page {}", index.saturating_add(1)))
        })?;
        if !has_text(lines) {
            return Ok(());
        }
        let rewrite = match &mut self.rewrite {
            Some(rewrite) => rewrite,
            None => self.rewrite.insert(Rewrite::start(self.pdf, out)?),
        };
        rewrite.add_page(index, page, lines, out)
    }

    /// Writes the rest of the copy, which is most of it, an object at a time.
    pub fn finish(self, out: &mut impl Write) -> Result<()> {
        match self.rewrite {
            Some(rewrite) => rewrite.finish(out),
            None => out
                .write_all(self.pdf.data().as_ref())
                .and_then(|()| out.flush())
                .map_err(write_failure),
        }
    }
}

struct Rewrite<'a> {
    copier: Copier<'a>,
    font: Font,
    /// The entries of the new trailer.
    trailer: Syntax,
    /// The copies of resource dictionaries, by category and by their address in the source. All the
    /// pages of a file may share one that lists all their pictures.
    resources: HashMap<(&'static [u8], usize), Ref>,
}

impl<'a> Rewrite<'a> {
    fn start(pdf: &'a Pdf, out: &mut dyn Write) -> Result<Self> {
        let old_trailer = trailer(pdf);
        check_rewritable(pdf, &old_trailer)?;
        let mut copier = Copier::new(pdf.xref(), FileWriter::start(version(pdf), out)?);
        let mut trailer = Syntax::default();
        trailer.name(ROOT).reference(copier.new_id(pdf.xref().root_id()));
        for key in [INFO, ID] {
            if let Some(value) = old_trailer.get_raw(key) {
                copier.value(value, trailer.name(key));
            }
        }
        Ok(Self {
            font: Font::new(copier.file.reserve()),
            copier,
            trailer,
            resources: HashMap::new(),
        })
    }

    fn add_page(
        &mut self,
        index: usize,
        page: &Page,
        lines: &[Line],
        out: &mut dyn Write,
    ) -> Result<()> {
        let id = self.copier.new_id(page_id(page).ok_or_else(damaged_page_tree)?);
        if self.copier.file.is_written(id) {
            return Err(Error::Invalid(format!("page {} was given text twice", index + 1)));
        }
        let mut font_name = FONT_NAME.to_owned();
        while page.resources().fonts.contains_key(&font_name) {
            font_name.push('_');
        }
        let layer = text_layer(lines, to_user_space(page), &mut self.font, &font_name)?;
        let mut body = Syntax::default();
        self.copier.entries(page.raw(), &[CONTENTS, RESOURCES], body.token("<<"));
        self.write_contents(page, &layer, body.name(CONTENTS), out)?;
        self.write_resources(page, &font_name, body.name(RESOURCES), out)?;
        self.copier.file.raw_object(id, &[&body.token(">>").0], out)
    }

    /// The layer goes first. There it has the initial graphics state, whatever the page's own
    /// content leaves open or closes too often, and that content runs just as it did.
    fn write_contents(
        &mut self,
        page: &Page,
        layer: &[u8],
        body: &mut Syntax,
        out: &mut dyn Write,
    ) -> Result<()> {
        body.token("[").reference(self.copier.file.stream(layer, out)?);
        let streams: Vec<MaybeRef<Object>> = match page.raw().get::<Array>(CONTENTS) {
            Some(array) => array.raw_iter().collect(),
            None => page.raw().get_ref(CONTENTS).map(MaybeRef::Ref).into_iter().collect(),
        };
        let content = decoded_content(page, &streams);
        match content
            .and_then(|content| without_invisible_text(&content, &page.resources().x_objects))
        {
            Some(content) => _ = body.reference(self.copier.file.stream(&content, out)?),
            None => streams.into_iter().for_each(|stream| self.copier.value(stream, body)),
        }
        body.token("]");
        Ok(())
    }

    /// Gives the page the resources that it has or inherits, and the layer's font.
    fn write_resources(
        &mut self,
        page: &Page,
        font_name: &str,
        body: &mut Syntax,
        out: &mut dyn Write,
    ) -> Result<()> {
        let resources = page.resources();
        let categories = [
            (COLORSPACE, &resources.color_spaces),
            (EXT_G_STATE, &resources.ext_g_states),
            (FONT, &resources.fonts),
            (PATTERN, &resources.patterns),
            (PROPERTIES, &resources.properties),
            (SHADING, &resources.shadings),
            (XOBJECT, &resources.x_objects),
        ];
        body.token("<<");
        for (category, dict) in
            categories.into_iter().filter(|(key, dict)| *key == FONT || !dict.is_empty())
        {
            let key = (category, dict.data().as_ptr().addr());
            if !self.resources.contains_key(&key) {
                let (id, mut copy) = (self.copier.file.reserve(), Syntax::default());
                self.copier.entries(dict, &[], copy.token("<<"));
                if category == FONT {
                    copy.name(font_name.as_bytes()).reference(self.font.id);
                }
                self.copier.file.raw_object(id, &[&copy.token(">>").0], out)?;
                self.resources.insert(key, id);
            }
            body.name(category).reference(self.resources[&key]);
        }
        body.token(">>");
        Ok(())
    }

    fn finish(mut self, out: &mut dyn Write) -> Result<()> {
        self.copier.copy_pending(out)?;
        self.font.write(&mut self.copier.file, out)?;
        self.copier.file.finish(&self.trailer.0, out)
    }
}

/// The page's own number. One that is wrongly written inside its parent has none.
fn page_id(page: &Page) -> Option<ObjectIdentifier> {
    page.raw().obj_id().filter(|&id| page.xref().get::<Dict>(id).as_ref() == Some(page.raw()))
}

/// The page's content, if all of it decodes. `Page::page_stream` would skip a damaged part, and
/// would keep the content of every page in memory.
fn decoded_content(page: &Page, streams: &[MaybeRef<Object>]) -> Option<Vec<u8>> {
    let mut content = Vec::new();
    for stream in streams {
        let stream = page.xref().get::<Stream>(stream.as_obj_ref()?.into())?;
        content.extend_from_slice(&stream.decoded_data().ok()?);
        content.push(b'\n');
    }
    Some(content)
}

/// The matrix from points on the page as it is shown to the page's user space.
fn to_user_space(page: &Page) -> [f32; 6] {
    let unit = page.raw().get::<f32>(USER_UNIT).filter(|unit| unit.is_normal() && *unit > 0.0);
    let unit = f64::from(unit.unwrap_or(1.0));
    // The page is shown turned, mirrored and moved but not scaled, so the transpose undoes that.
    let [a, b, c, d, x, y] = page.initial_transform(true).as_coeffs();
    let inverse = [a / unit, c / unit, b / unit, d / unit, -(a * x + b * y), -(c * x + d * y)];
    inverse.map(|value| bounded(value as f32, 1e9))
}

fn version(pdf: &Pdf) -> &'static str {
    match pdf.version() {
        PdfVersion::Pdf20 => "2.0",
        PdfVersion::Pdf17 => "1.7",
        PdfVersion::Pdf16 => "1.6",
        PdfVersion::Pdf15 => "1.5",
        _ => "1.4",
    }
}
