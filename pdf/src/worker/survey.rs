//! A pass over a page's operators before hayro interprets them.
//!
//! hayro skips what it cannot find or decode, and does not tell a device which font a glyph is in.
//! This pass makes an error of the first, and notes the second.

use std::collections::{HashMap, HashSet};

use hayro::hayro_syntax::content::TypedIter;
use hayro::hayro_syntax::content::ops::TypedInstruction;
use hayro::hayro_syntax::object::dict::keys::{
    ANNOTS, AP, AS, CONTENTS, F, FONT, FORM, IMAGE, N, RESOURCES, SUBTYPE, XOBJECT,
};
use hayro::hayro_syntax::object::{Array, Dict, Name, Object, ObjectIdentifier, Stream};
use hayro::hayro_syntax::page::{Page, Resources};
use hayro::hayro_syntax::xref::XRef;

use super::font_table::{FontId, FontLoader, FontTable};
use super::streams::{damaged_content, decode_content};
use crate::protocol::Refusal;

/// The depth below which hayro draws no forms.
const MAX_DEPTH: usize = 50;
/// An operator that is put after the content, and that is reached only if all of that parses.
const END_MARK: &[u8] = b"\n/EndOfContent MP";
/// The flags of an annotation that is hidden, or is only for print.
const UNSEEN_ANNOTATION: u32 = 1 << 1 | 1 << 5;

pub struct Survey<'a> {
    pub fonts: FontTable<'a>,
    pub images: Vec<Stream<'a>>,
    xref: &'a XRef,
    /// Each form and the depth at which it was met, and each image.
    visited: HashSet<(ObjectIdentifier, usize)>,
}

#[derive(Clone, Copy, Default)]
struct TextState {
    /// `None` if the resources do not have the font.
    font: Option<FontId>,
    is_invisible: bool,
}

pub fn survey<'a>(page: &Page<'a>, loader: &FontLoader<'a>) -> Result<Survey<'a>, Refusal> {
    let fonts = FontTable::new(loader.clone());
    let mut survey =
        Survey { fonts, images: Vec::new(), xref: page.xref(), visited: HashSet::new() };
    check_resources(page.raw(), page.xref())?;
    survey.walk(page_content(page.raw())?, page.resources(), TextState::default(), 0)?;
    for annotation in page.raw().get::<Array>(ANNOTS).iter().flat_map(Array::filter_iter::<Dict>) {
        if let Some(form) = appearance(&annotation) {
            survey.form(&form, page.resources(), TextState::default(), 1)?;
        }
    }
    Ok(survey)
}

impl<'a> Survey<'a> {
    fn walk(
        &mut self,
        mut content: Vec<u8>,
        resources: &Resources<'a>,
        mut state: TextState,
        depth: usize,
    ) -> Result<(), Refusal> {
        content.extend(END_MARK);
        let mut operators = TypedIter::new(&content);
        let mut saved = Vec::new();
        let mut fonts = HashMap::new();
        let mut is_at_mark = false;
        while let Some(operator) = operators.next() {
            is_at_mark = matches!(operator, TypedInstruction::MarkedContentPoint(_));
            match operator {
                TypedInstruction::SaveState(_) => saved.push(state),
                TypedInstruction::RestoreState(_) => state = saved.pop().unwrap_or(state),
                TypedInstruction::TextRenderingMode(mode) => {
                    state.is_invisible = mode.0.as_i64() == 3
                }
                TypedInstruction::TextFont(font) => {
                    let name: &[u8] = font.0;
                    if !fonts.contains_key(name) {
                        let dict = look_up(&resources.fonts, name)?.and_then(Object::into_dict);
                        fonts.insert(name.to_vec(), dict.map(|dict| self.fonts.add(&dict)));
                    }
                    state.font = fonts[name];
                }
                TypedInstruction::ShowText(text) => self.show(text.0.as_bytes(), state)?,
                TypedInstruction::NextLineAndShowText(text) => {
                    self.show(text.0.as_bytes(), state)?
                }
                TypedInstruction::ShowTextWithParameters(text) => {
                    self.show(text.2.as_bytes(), state)?
                }
                TypedInstruction::ShowTexts(parts) => {
                    for text in parts.0.iter::<Object>().filter_map(Object::into_string) {
                        self.show(text.as_bytes(), state)?;
                    }
                }
                TypedInstruction::XObject(name) => {
                    let object = match look_up(&resources.x_objects, name.0)? {
                        Some(object) => object,
                        None if resources.x_objects.is_empty() => return Err(damaged_content()),
                        // An editor that deletes an object may leave the operator that drew it.
                        None => continue,
                    };
                    let stream = object.into_stream().ok_or_else(damaged_content)?;
                    match stream.dict().get::<Name>(SUBTYPE).as_deref() {
                        Some(FORM) => self.form(&stream, resources, state, depth + 1)?,
                        Some(IMAGE) if self.visited.insert((stream.obj_id(), 0)) => {
                            self.images.push(stream);
                        }
                        _ => {}
                    }
                }
                _ => {}
            }
        }
        if is_at_mark { Ok(()) } else { Err(damaged_content()) }
    }

    fn form(
        &mut self,
        form: &Stream<'a>,
        inherited: &Resources<'a>,
        state: TextState,
        depth: usize,
    ) -> Result<(), Refusal> {
        if depth > MAX_DEPTH {
            return Err(Refusal::invalid(format!(
                "its forms are nested more than {MAX_DEPTH} deep, or in a loop"
            )));
        }
        if !self.visited.insert((form.obj_id(), depth)) {
            return Ok(());
        }
        check_resources(form.dict(), self.xref)?;
        let own = form.dict().get(RESOURCES).map(Resources::new);
        self.walk(
            decode_content(form)?.into_owned(),
            own.as_ref().unwrap_or(inherited),
            state,
            depth,
        )
    }

    fn show(&mut self, text: &[u8], state: TextState) -> Result<(), Refusal> {
        match state.font {
            _ if state.is_invisible => Ok(()),
            Some(font) => self.fonts.note_text(font, text),
            // Like other viewers, hayro draws such text in Helvetica, but only if it is ASCII.
            None if text.is_ascii() => Ok(()),
            None => Err(Refusal::invalid("it has text in a font that the file does not describe")),
        }
    }
}

/// An entry of a dictionary. One that refers to an object which is not there is an error.
fn look_up<'a>(dict: &Dict<'a>, key: &[u8]) -> Result<Option<Object<'a>>, Refusal> {
    match dict.get::<Object>(key) {
        None if dict.get_ref(key).is_some() => Err(damaged_content()),
        None | Some(Object::Null(_)) => Ok(None),
        object => Ok(object),
    }
}

/// Checks that the file has the resources of a page or a form. hayro does not resolve a reference
/// to a dictionary that it came through, as in a form that shares its page's, so this asks `xref`.
fn check_resources(owner: &Dict, xref: &XRef) -> Result<(), Refusal> {
    let is_lost = |dict: &Dict, key| {
        dict.get_ref(key).is_some_and(|target| xref.get::<Object>(target.into()).is_none())
    };
    let resources: Dict = owner.get(RESOURCES).unwrap_or_default();
    if is_lost(owner, RESOURCES) || is_lost(&resources, FONT) || is_lost(&resources, XOBJECT) {
        return Err(damaged_content());
    }
    Ok(())
}

fn page_content(page: &Dict) -> Result<Vec<u8>, Refusal> {
    match look_up(page, CONTENTS)? {
        None => Ok(Vec::new()),
        Some(Object::Stream(stream)) => Ok(decode_content(&stream)?.into_owned()),
        Some(Object::Array(parts)) => {
            let streams: Vec<Stream> = parts.filter_iter().collect();
            if streams.len() < parts.raw_iter().count() {
                return Err(damaged_content());
            }
            let decoded = streams.iter().map(decode_content).collect::<Result<Vec<_>, _>>()?;
            Ok(decoded.join(&b'\n'))
        }
        Some(_) => Err(damaged_content()),
    }
}

pub fn is_hidden(annotation: &Dict) -> bool {
    annotation.get::<u32>(F).unwrap_or(0) & UNSEEN_ANNOTATION != 0
}

/// The form that shows an annotation.
pub fn appearance<'a>(annotation: &Dict<'a>) -> Option<Stream<'a>> {
    if is_hidden(annotation) {
        return None;
    }
    match annotation.get::<Dict>(AP)?.get::<Object>(N)? {
        Object::Dict(states) => states.get(annotation.get::<Name>(AS)?),
        normal => normal.into_stream(),
    }
}
