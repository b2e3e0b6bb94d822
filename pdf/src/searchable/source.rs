//! What must be known of a PDF before it is rewritten, and `hayro-syntax` does not tell.

use std::collections::HashSet;

use hayro_syntax::Pdf;
use hayro_syntax::object::dict::keys::{ACRO_FORM, ENCRYPT, FIELDS, KIDS, PAGES, PERMS, ROOT, V};
use hayro_syntax::object::{Array, Dict, FromBytes};

use crate::{Error, Result};

/// Refuses a file that would lose its protection, or its pages, by being rewritten.
pub(super) fn check_rewritable(pdf: &Pdf, trailer: &Dict) -> Result<()> {
    if trailer.contains_key(ENCRYPT) {
        return Err(encrypted());
    }
    let catalog = pdf.xref().get::<Dict>(pdf.xref().root_id()).unwrap_or_default();
    // The reader finds pages without a tree, by looking at every object. Viewers do not.
    if catalog.get::<Dict>(PAGES).and_then(|tree| tree.get::<Array>(KIDS)).is_none() {
        return Err(damaged_page_tree());
    }
    if is_signed(&catalog) {
        return Err(refusal("it is digitally signed, and the signature would no longer hold"));
    }
    Ok(())
}

pub(super) fn encrypted() -> Error {
    refusal("it is encrypted, and the copy would not be; decrypt it first")
}

pub(super) fn damaged_page_tree() -> Error {
    refusal("its page tree is damaged")
}

fn refusal(cause: &str) -> Error {
    Error::Invalid(format!("text cannot be added to the PDF: {cause}"))
}

/// The dictionary of the trailer or cross-reference stream that names the catalog, or an empty one.
/// Its references do not resolve.
///
/// The search starts where `startxref` points, and then goes back through the file, so that it
/// does not depend on that offset being right.
pub(super) fn trailer(pdf: &Pdf) -> Dict<'_> {
    let bytes = pdf.data().as_ref();
    let start = startxref(bytes).unwrap_or(usize::MAX).min(bytes.len());
    let trailer_at = |at: usize| {
        let rest =
            bytes[at..].strip_prefix(b"trailer").or_else(|| bytes[at..].strip_prefix(b"obj"))?;
        let dict = Dict::from_bytes(rest.trim_ascii_start())?;
        (dict.get_ref(ROOT)? == pdf.xref().root_id().into()).then_some(dict)
    };
    (start..bytes.len()).chain((0..start).rev()).find_map(trailer_at).unwrap_or_default()
}

fn startxref(bytes: &[u8]) -> Option<usize> {
    let keyword = b"startxref";
    let at = bytes.windows(keyword.len()).rposition(|window| window == keyword)?;
    usize::from_bytes(bytes[at + keyword.len()..].trim_ascii_start())
}

/// Whether a form field, or the catalog's permissions, hold a signature of the file's bytes.
fn is_signed(catalog: &Dict) -> bool {
    let is_signature =
        |value: Option<Dict>| value.is_some_and(|value| value.contains_key("ByteRange"));
    let permissions = catalog.get::<Dict>(PERMS).unwrap_or_default();
    if permissions.keys().any(|key| is_signature(permissions.get(key))) {
        return true;
    }
    let fields = catalog.get::<Dict>(ACRO_FORM).and_then(|form| form.get::<Array>(FIELDS));
    let (mut pending, mut seen) = (Vec::from_iter(fields), HashSet::new());
    while let Some(fields) = pending.pop() {
        for field in fields.filter_iter::<Dict>().filter(|field| seen.insert(field.data().as_ptr()))
        {
            if is_signature(field.get(V)) {
                return true;
            }
            pending.extend(field.get::<Array>(KIDS));
        }
    }
    false
}
