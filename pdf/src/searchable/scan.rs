//! A searchable PDF from the pictures of its pages.

use std::io::Write;

use pdf_writer::{Content, Name, Rect, Ref};

use super::file::FileWriter;
use super::font::{FONT_NAME, Font};
use super::layer::{has_text, text_layer};
use super::picture::Picture;
use crate::{Error, Line, Result};

const PICTURE_NAME: Name = Name(b"Scan");
/// The longest side of a page in its own units, past which Acrobat crops it.
const MAX_SIDE: f32 = 14_400.0;
/// The most points in one of a page's units that Acrobat takes.
const MAX_USER_UNIT: f32 = 75_000.0;

/// Writes a PDF in which each page is a picture with invisible text.
///
/// The output is a PDF only after [`finish`](Self::finish). Give it a buffer: writes can be small.
pub struct ScanWriter<W> {
    out: W,
    file: FileWriter,
    font: Font,
    page_tree: Ref,
    pages: Vec<Ref>,
}

impl<W: Write> ScanWriter<W> {
    /// Starts a file.
    pub fn new(mut out: W) -> Result<Self> {
        let mut file = FileWriter::start("1.7", &mut out)?;
        let (page_tree, font) = (file.reserve(), Font::new(file.reserve()));
        Ok(Self { out, file, font, page_tree, pages: Vec::new() })
    }

    /// Writes the next page. `size` is its width and height in points, and like `lines` it is of
    /// the upright page, which `picture` fills.
    pub fn add_page(&mut self, picture: &Picture, size: [f32; 2], lines: &[Line]) -> Result<()> {
        if !size.iter().all(|&side| side > 0.0 && side <= MAX_SIDE * MAX_USER_UNIT) {
            let [width, height] = size;
            return Err(Error::Invalid(format!("a page cannot be {width} x {height} points")));
        }
        let unit = (size[0].max(size[1]) / MAX_SIDE).ceil().max(1.0);
        let [width, height] = size.map(|side| side / unit);
        let mut drawing = Content::new();
        drawing.save_state().transform(picture.matrix([width, height]));
        drawing.x_object(PICTURE_NAME).restore_state();
        let mut content = drawing.finish().into_vec();
        if has_text(lines) {
            let to_user_space = [1.0 / unit, 0.0, 0.0, -1.0 / unit, 0.0, height];
            content.push(b'\n');
            content.extend(text_layer(lines, to_user_space, &mut self.font, FONT_NAME)?);
        }
        let image = picture.write(&mut self.file, &mut self.out)?;
        let (contents, id) = (self.file.stream(&content, &mut self.out)?, self.file.reserve());
        self.file.object(id, &mut self.out, |chunk| {
            let mut page = chunk.page(id);
            page.parent(self.page_tree)
                .media_box(Rect::new(0.0, 0.0, width, height))
                .contents(contents);
            if unit > 1.0 {
                page.user_unit(unit);
            }
            let mut resources = page.resources();
            resources.x_objects().pair(PICTURE_NAME, image);
            resources.fonts().pair(Name(FONT_NAME.as_bytes()), self.font.id);
        })?;
        self.pages.push(id);
        Ok(())
    }

    /// Ends the file, which must have a page, and returns the flushed output.
    pub fn finish(self) -> Result<W> {
        let Self { mut out, mut file, font, page_tree, pages } = self;
        if pages.is_empty() {
            return Err(Error::Invalid("a PDF must have at least one page".into()));
        }
        font.write(&mut file, &mut out)?;
        file.object(page_tree, &mut out, |chunk| {
            chunk.pages(page_tree).count(pages.len() as i32).kids(pages);
        })?;
        let catalog = file.reserve();
        file.object(catalog, &mut out, |chunk| {
            chunk.indirect(catalog).start::<pdf_writer::writers::Catalog>().pages(page_tree);
        })?;
        file.finish(format!("/Root {} 0 R", catalog.get()).as_bytes(), &mut out)?;
        Ok(out)
    }
}
