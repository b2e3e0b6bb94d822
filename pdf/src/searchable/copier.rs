//! Copies objects from one PDF into another, under new numbers.
//!
//! Streams keep their encoded bytes. The syntax is written here because `pdf-writer` has only
//! 32-bit numbers, which would round such values as a map's coordinates.

use std::borrow::Cow;
use std::collections::{HashMap, VecDeque};
use std::io::Write;

use hayro_syntax::object::dict::keys::LENGTH;
use hayro_syntax::object::{Dict, MaybeRef, Object, ObjectIdentifier};
use hayro_syntax::xref::XRef;
use pdf_writer::Ref;

use super::file::FileWriter;
use super::source::encrypted;
use crate::Result;

/// Writes objects of a source file, and in the end all that they refer to.
pub(super) struct Copier<'a> {
    pub file: FileWriter,
    source: &'a XRef,
    new_ids: HashMap<ObjectIdentifier, Ref>,
    /// The objects that have a new number, and may not be written yet.
    pending: VecDeque<(ObjectIdentifier, Ref)>,
}

impl<'a> Copier<'a> {
    pub fn new(source: &'a XRef, file: FileWriter) -> Self {
        Self { file, source, new_ids: HashMap::new(), pending: VecDeque::new() }
    }

    /// The new number of a source object. Whatever is written under it replaces that object.
    pub fn new_id(&mut self, old: ObjectIdentifier) -> Ref {
        *self.new_ids.entry(old).or_insert_with(|| {
            let id = self.file.reserve();
            self.pending.push_back((old, id));
            id
        })
    }

    /// Copies every object that has been referred to and is not yet written.
    pub fn copy_pending(&mut self, out: &mut dyn Write) -> Result<()> {
        while let Some((old, id)) = self.pending.pop_front() {
            if self.file.is_written(id) {
                continue;
            }
            let mut body = Syntax::default();
            match self.source.get::<Object>(old) {
                Some(Object::Stream(stream)) => {
                    // The reader copies a stream only to decrypt it, whatever trailer was found.
                    let Cow::Borrowed(data) = stream.raw_data() else { return Err(encrypted()) };
                    self.entries(stream.dict(), &[LENGTH], body.token("<<"));
                    body.name(LENGTH).token(&data.len().to_string()).token(">>\nstream\n");
                    self.file.raw_object(id, &[&body.0, data, b"\nendstream"], out)?;
                    continue;
                }
                Some(object) => self.value(MaybeRef::NotRef(object), &mut body),
                // A reference to a missing object means null.
                None => _ = body.token("null"),
            }
            self.file.raw_object(id, &[&body.0], out)?;
        }
        Ok(())
    }

    /// Appends the entries of `dict`, but for those with the keys `except`.
    pub fn entries(&mut self, dict: &Dict, except: &[&[u8]], body: &mut Syntax) {
        for (key, value) in dict.entries().filter(|(key, _)| !except.contains(&key.as_ref())) {
            self.value(value, body.name(&key));
        }
    }

    pub fn value(&mut self, value: MaybeRef<Object>, body: &mut Syntax) {
        match value {
            MaybeRef::Ref(old) => body.reference(self.new_id(old.into())),
            // A stream is never a direct object.
            MaybeRef::NotRef(Object::Null(_) | Object::Stream(_)) => body.token("null"),
            MaybeRef::NotRef(Object::Boolean(value)) => body.token(&value.to_string()),
            MaybeRef::NotRef(Object::Number(number)) => body.number(number.as_f64()),
            MaybeRef::NotRef(Object::String(string)) => body.string(&string),
            MaybeRef::NotRef(Object::Name(name)) => body.name(&name),
            MaybeRef::NotRef(Object::Array(array)) => {
                body.token("[");
                array.raw_iter().for_each(|item| self.value(item, body));
                body.token("]")
            }
            MaybeRef::NotRef(Object::Dict(dict)) => {
                self.entries(&dict, &[], body.token("<<"));
                body.token(">>")
            }
        };
    }
}

/// The body of an object, in PDF syntax.
#[derive(Default)]
pub(super) struct Syntax(pub Vec<u8>);

impl Syntax {
    pub fn token(&mut self, token: &str) -> &mut Self {
        let is_delimited = token.starts_with(['/', '(', '[', ']', '<', '>'])
            || self.0.last().is_none_or(|last| b")[]<>".contains(last));
        self.0.extend((!is_delimited).then_some(b' '));
        self.0.extend(token.bytes());
        self
    }

    pub fn reference(&mut self, id: Ref) -> &mut Self {
        self.token(&format!("{} 0 R", id.get()))
    }

    pub fn name(&mut self, name: &[u8]) -> &mut Self {
        self.token("/");
        for &byte in name {
            if byte.is_ascii_graphic() && !b"#%/()<>[]{}".contains(&byte) {
                self.0.push(byte);
            } else {
                self.0.extend(format!("#{byte:02X}").bytes());
            }
        }
        self
    }

    fn number(&mut self, value: f64) -> &mut Self {
        // Without a point, a huge number would overflow a reader's integers.
        let point = if value.abs() < i64::MAX as f64 { "" } else { ".0" };
        self.token(&format!("{}{point}", value.clamp(f64::MIN, f64::MAX)))
    }

    fn string(&mut self, string: &[u8]) -> &mut Self {
        self.token("(");
        for &byte in string {
            match byte {
                b'(' | b')' | b'\\' => self.0.extend([b'\\', byte]),
                // A bare carriage return would be read as a line feed.
                b'\r' => self.0.extend(br"\r"),
                _ => self.0.push(byte),
            }
        }
        self.0.push(b')');
        self
    }
}
