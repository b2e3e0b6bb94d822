//! An open file in the child, with the caches that its pages share.

use std::ffi::OsString;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use hayro::hayro_interpret::{
    Context, InterpreterCache, InterpreterSettings, InterpreterWarning, TransformExt,
};
use hayro::hayro_syntax::page::Page;
use hayro::hayro_syntax::{DecryptionError, LoadPdfError, Pdf};
use hayro::kurbo::{Affine, Rect};
use hayro::vello_cpu::color::palette::css::WHITE;
use hayro::vello_cpu::{Pixmap, RasterizerSettings, RenderContext, Resources, TargetInit};
use hayro::{RenderCache, RenderSettings};

use super::font_library::FontLibrary;
use super::font_table::FontLoader;
use super::memory::Mapping;
use super::{page_tree, streams, survey};
use crate::file::find_signature;
use crate::protocol::Refusal;
use crate::{Contents, extract};

/// Looking up one object may map megabytes around it, so a walk of the page tree would map the
/// whole file sooner than a timer could trim it.
const LOOKUPS_PER_TRIM: usize = 4;

/// A file from its signature on, which is where its offsets count from.
struct Body {
    file: Arc<Mapping>,
    start: usize,
    lookups: AtomicUsize,
}

impl AsRef<[u8]> for Body {
    fn as_ref(&self) -> &[u8] {
        // hayro asks for the bytes anew for each object.
        if self.lookups.fetch_add(1, Ordering::Relaxed).is_multiple_of(LOOKUPS_PER_TRIM) {
            self.file.trim();
        }
        &(*self.file).as_ref()[self.start..]
    }
}

pub fn parse(file: &Arc<Mapping>, password: Option<&str>) -> Result<Pdf, Refusal> {
    let start = find_signature((**file).as_ref())
        .ok_or_else(|| Refusal::invalid("it does not start with %PDF-, so it is not a PDF"))?;
    let body = Arc::new(Body { file: file.clone(), start, lookups: AtomicUsize::new(1) });
    let password = password.unwrap_or_default();
    let mut parsed = Pdf::new_with_password(body.clone(), password);
    if parsed.is_err() && !password.is_empty() {
        // One password may be given for many files, of which some need none.
        parsed = Pdf::new(body).or(parsed);
    }
    parsed.map_err(|error| {
        Refusal::invalid(match error {
            LoadPdfError::Decryption(DecryptionError::PasswordProtected) if password.is_empty() => {
                "it is encrypted, and needs a password"
            }
            LoadPdfError::Decryption(DecryptionError::PasswordProtected) => "the password is wrong",
            LoadPdfError::Decryption(_) => "its encryption is damaged, or of an unsupported kind",
            LoadPdfError::Invalid => "it is cut short or damaged",
        })
    })
}

pub struct Document<'a> {
    pages: Vec<&'a Page<'a>>,
    settings: InterpreterSettings,
    fonts: FontLoader<'a>,
    text_cache: InterpreterCache<'a>,
    render_cache: RenderCache<'a>,
    /// Set by hayro's warning that an image did not decode.
    image_failed: Arc<AtomicBool>,
    /// The page that was last found fit to render, since its areas are asked for one by one.
    checked_page: Option<usize>,
}

impl<'a> Document<'a> {
    pub fn new(pdf: &'a Pdf, font_folders: Vec<OsString>) -> Result<Self, Refusal> {
        let pages = page_tree::pages(pdf)?;
        if let Some(page) = pages.iter().position(|page| !size(page).iter().all(|s| s.is_normal()))
        {
            return Err(Refusal::invalid(format!("page {} has an impossible size", page + 1)));
        }
        let library = Arc::new(FontLibrary::new(font_folders));
        let image_failed = Arc::new(AtomicBool::new(false));
        let (resolver, failed) = (library.clone(), image_failed.clone());
        let settings = InterpreterSettings {
            font_resolver: Arc::new(move |query| Some(resolver.resolve(query))),
            warning_sink: Arc::new(move |warning| {
                if matches!(warning, InterpreterWarning::ImageDecodeFailure) {
                    failed.store(true, Ordering::Relaxed);
                }
            }),
            ..InterpreterSettings::default()
        };
        Ok(Self {
            pages,
            fonts: FontLoader::new(library, settings.clone()),
            settings,
            text_cache: InterpreterCache::new(),
            render_cache: RenderCache::new(),
            image_failed,
            checked_page: None,
        })
    }

    pub fn page_sizes(&self) -> Vec<[f32; 2]> {
        self.pages.iter().map(|page| size(page)).collect()
    }

    pub fn page(&self, index: usize) -> &Page<'a> {
        self.pages[index]
    }

    pub fn contents(&self, index: usize) -> Result<Contents, Refusal> {
        let page = self.pages[index];
        let survey = survey::survey(page, &self.fonts)?;
        let [width, height] = size(page);
        let bounds = Rect::new(0.0, 0.0, width.into(), height.into());
        let transform = to_points(page);
        let context =
            Context::new(transform, bounds, &self.text_cache, page.xref(), self.settings.clone());
        extract::contents(page, context, transform, bounds, survey.fonts)
    }

    pub fn render(
        &mut self,
        index: usize,
        area: [f32; 4],
        [width, height]: [u32; 2],
    ) -> Result<Vec<u8>, Refusal> {
        let page = self.pages[index];
        if self.checked_page != Some(index) {
            survey::survey(page, &self.fonts)?.images.iter().try_for_each(streams::check_image)?;
            self.checked_page = Some(index);
        }
        let [left, top, right, bottom] = area.map(f64::from);
        let transform =
            to_points(page).then_translate((-left, -top).into()).then_scale_non_uniform(
                f64::from(width) / (right - left),
                f64::from(height) / (bottom - top),
            );
        let mut context = RenderContext::new(width as u16, height as u16);
        // Hinting bends the letters' shapes to suit a screen.
        let options = RenderSettings { hinting: false, ..RenderSettings::default() };
        hayro::render_into(
            page,
            &self.render_cache,
            &self.settings,
            &options,
            &mut context,
            transform,
        );
        if self.image_failed.swap(false, Ordering::Relaxed) {
            return Err(streams::damaged_image());
        }
        context.flush();
        let mut pixmap = Pixmap::new(context.width(), context.height());
        let on_white =
            RasterizerSettings { target_init: TargetInit::Clear(WHITE), ..Default::default() };
        context.render_with(&mut pixmap, &mut Resources::default(), on_white);
        drop(context);

        let (rgba, _) = pixmap.data_as_u8_slice().as_chunks::<4>();
        let rgb: Vec<[u8; 3]> =
            rgba.iter().map(|&[red, green, blue, _]| [red, green, blue]).collect();
        Ok(rgb.into_flattened())
    }
}

/// The points in a unit of the page's coordinates.
fn user_unit(page: &Page) -> f32 {
    page.raw().get::<f32>(b"UserUnit").filter(|unit| *unit > 0.0).unwrap_or(1.0)
}

fn size(page: &Page) -> [f32; 2] {
    <[f32; 2]>::from(page.render_dimensions()).map(|side| side * user_unit(page))
}

/// From a page's coordinates to points from its top left corner, as it is shown.
fn to_points(page: &Page) -> Affine {
    page.initial_transform(true).to_kurbo().then_scale(user_unit(page).into())
}
