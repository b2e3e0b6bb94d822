//! Removes the invisible text that a page already has, so that its words are not found twice.

use std::ops::Range;

use hayro_syntax::content::{Instruction, UntypedIter};
use hayro_syntax::object::dict::keys::{RESOURCES, SUBTYPE, XOBJECT};
use hayro_syntax::object::{Dict, Name, Object, Stream};

/// The text rendering mode that neither paints nor clips.
const INVISIBLE: i64 = 3;
/// How deep in forms within forms a text layer is looked for.
const MAX_FORM_DEPTH: usize = 3;

/// `content` without its invisible text, or `None` if it has none that can go.
///
/// Only the instructions that show text are cut, since the state that others set lives on. They are
/// cut where nothing visible depends on them: in a text object, or a form, that paints nothing.
pub(super) fn without_invisible_text(content: &[u8], x_objects: &Dict) -> Option<Vec<u8>> {
    let cuts = survey(content, x_objects, false, 0)?.cuts;
    if cuts.is_empty() {
        return None;
    }
    let (mut kept, mut start) = (Vec::new(), 0);
    for cut in cuts {
        kept.extend(&content[start..cut.start]);
        kept.push(b' ');
        start = cut.end;
    }
    kept.extend(&content[start..]);
    Some(kept)
}

#[derive(Default)]
struct Survey {
    /// The instructions that can go, in order.
    cuts: Vec<Range<usize>>,
    /// Whether the other instructions paint or show anything.
    paints: bool,
}

/// Surveys a content stream, which starts with invisible text if `is_invisible`.
fn survey(
    content: &[u8],
    x_objects: &Dict,
    mut is_invisible: bool,
    depth: usize,
) -> Option<Survey> {
    let (mut survey, mut saved_modes) = (Survey::default(), Vec::new());
    // The cuts in the open text object, until something in it has to stay.
    let mut text_cuts: Option<Vec<Range<usize>>> = None;
    // Where the last instruction ended. That is not known of an inline image.
    let mut last_end = Some(0);
    let mut instructions = UntypedIter::new(content);
    while let Some(instruction) = instructions.next() {
        let operator: &[u8] = instruction.operator;
        let end = content.element_offset(operator.first()?)? + operator.len();
        let range = last_end.map(|start| start..end);
        last_end = (operator != b"BI").then_some(end);
        match (operator, range, &mut text_cuts) {
            (b"q", ..) => saved_modes.push(is_invisible),
            (b"Q", ..) => is_invisible = saved_modes.pop().unwrap_or(is_invisible),
            (b"Tr", ..) => {
                let mode = instruction.operands().last();
                is_invisible =
                    matches!(mode, Some(Object::Number(mode)) if mode.as_i64() == INVISIBLE);
            }
            (b"BT", ..) => text_cuts = Some(Vec::new()),
            (b"ET", ..) => survey.cuts.extend(text_cuts.take().unwrap_or_default()),
            (b"Tj" | b"TJ" | b"'", Some(range), Some(cuts)) if is_invisible => cuts.push(range),
            (b"Do", Some(range), None)
                if is_text_layer(&instruction, x_objects, is_invisible, depth) =>
            {
                survey.cuts.push(range);
            }
            (b"Tj" | b"TJ" | b"'" | b"\"" | b"Do" | b"BI" | b"sh", ..)
            | (b"S" | b"s" | b"f" | b"F" | b"f*" | b"B" | b"B*" | b"b" | b"b*", ..) => {
                (survey.paints, text_cuts) = (true, None);
                // A form that paints stays whole, so the rest of it does not matter.
                if depth > 0 {
                    break;
                }
            }
            _ => {}
        }
    }
    Some(survey)
}

/// Whether a `Do` instruction draws a form that has invisible text and nothing else.
fn is_text_layer(
    instruction: &Instruction,
    x_objects: &Dict,
    is_invisible: bool,
    depth: usize,
) -> bool {
    let survey_form = || {
        let Object::Name(name) = instruction.operands().last()? else { return None };
        let form = x_objects.get::<Stream>(name)?;
        if depth == MAX_FORM_DEPTH || form.dict().get::<Name>(SUBTYPE)?.as_str() != "Form" {
            return None;
        }
        let own =
            form.dict().get::<Dict>(RESOURCES).and_then(|resources| resources.get::<Dict>(XOBJECT));
        survey(
            &form.decoded_data().ok()?,
            own.as_ref().unwrap_or(x_objects),
            is_invisible,
            depth + 1,
        )
    };
    survey_form().is_some_and(|survey| !survey.paints && !survey.cuts.is_empty())
}
