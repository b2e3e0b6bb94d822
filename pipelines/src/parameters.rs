//! A request's parameters, by name, from which a pipeline reads its options.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error::{Error, Result, bail};

/// Room for a threshold for each of thousands of classes.
const MAX_VALUE_BYTES: usize = 64 << 10;

/// The characters of a request that an error repeats, and so may bring into a log.
const QUOTED: usize = 64;

/// The parameters that are yet to be read. Each is JSON, or bare text as in a query.
#[derive(Debug, Default)]
pub struct Parameters<'a> {
    unread: Vec<Parameter<'a>>,
}

#[derive(Debug)]
struct Parameter<'a> {
    name: &'a str,
    value: &'a str,
}

impl<'a> Parameters<'a> {
    /// Adds a parameter. One that nothing reads is ignored, as in PaddleX.
    pub fn push(&mut self, name: &'a str, value: &'a str) {
        self.unread.push(Parameter { name, value });
    }

    /// Takes a parameter's text as it was sent.
    pub fn take_text(&mut self, name: &str) -> Result<Option<&'a str>> {
        let mut found = self.unread.extract_if(.., |parameter| parameter.name == name);
        let first = found.next().map(|parameter| parameter.value);
        if found.any(|other| Some(other.value) != first) {
            bail!(InvalidOption, "{name} is given twice, with different values");
        }
        Ok(first)
    }

    /// Takes a parameter's value. `expected` completes the sentence "NAME must be".
    pub fn take<T: DeserializeOwned>(&mut self, name: &str, expected: &str) -> Result<Option<T>> {
        let Some(text) = self.take_text(name)? else { return Ok(None) };
        if text.len() > MAX_VALUE_BYTES {
            bail!(InvalidOption, "{name} takes at most {MAX_VALUE_BYTES} bytes");
        }
        // A query's strings have no quotes.
        let sent = serde_json::from_str(text).unwrap_or_else(|_| Value::from(text));
        let readings = [Some(sent.clone()), as_bool(&sent), as_number(&sent), Some(text.into())];
        let value = readings.into_iter().flatten().find_map(|it| T::deserialize(it).ok());
        value.map(Some).ok_or_else(|| {
            Error::InvalidOption(format!("{name} must be {expected}, not {text:.QUOTED$}"))
        })
    }

    /// Takes a parameter that is true or false.
    pub fn flag(&mut self, name: &str) -> Result<Option<bool>> {
        self.take(name, "true or false")
    }

    pub(crate) fn number(&mut self, name: &str) -> Result<Option<f32>> {
        self.take(name, "a number")
    }
}

/// What pydantic, which reads PaddleX's requests, takes for a boolean.
fn as_bool(value: &Value) -> Option<Value> {
    let word = match value {
        Value::String(word) => word.to_ascii_lowercase(),
        _ => value.as_f64()?.to_string(),
    };
    match &*word {
        "1" | "true" | "t" | "yes" | "y" | "on" => Some(true.into()),
        "0" | "false" | "f" | "no" | "n" | "off" => Some(false.into()),
        _ => None,
    }
}

/// What pydantic takes for a number, or for a list or an object of them. One with no fraction is
/// an integer.
fn as_number(value: &Value) -> Option<Value> {
    let number: f64 = match value {
        Value::Object(members) => {
            let member = |(key, value): (&String, _)| Some((key.clone(), as_number(value)?));
            return members.iter().map(member).collect();
        }
        Value::Array(items) => return items.iter().map(as_number).collect(),
        Value::String(text) => text.trim().replace('_', "").parse().ok()?,
        Value::Bool(flag) => u8::from(*flag).into(),
        _ => value.as_f64()?,
    };
    let whole = number as i64;
    number.is_finite().then(|| if whole as f64 == number { whole.into() } else { number.into() })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn read<T: DeserializeOwned>(text: &str) -> Option<T> {
        let mut parameters = Parameters::default();
        parameters.push("key", text);
        let outcome = parameters.take("key", "right");
        outcome.inspect_err(|error| assert!(error.to_string().starts_with("key must"))).ok()?
    }

    #[test]
    fn values_are_coerced_as_in_pydantic() {
        for text in ["true", "True", "1", "1.0", r#""1""#, r#""YES""#, "on", "t"] {
            assert_eq!(read(text), Some(true), "{text}");
        }
        for text in ["false", "False", "0", "0.0", r#""0""#, r#""no""#, "Off"] {
            assert_eq!(read(text), Some(false), "{text}");
        }
        for text in ["960", "960.0", r#""960""#, r#"" 960.0 ""#, "+960", "0960", "9_60"] {
            assert_eq!(read(text), Some(960_usize), "{text}");
        }
        for text in ["0.3", r#""0.3""#, ".3", r#""3e-1""#] {
            assert_eq!(read(text), Some(0.3_f32), "{text}");
        }
        assert_eq!(read("true"), Some(1.0_f32));
        let by_class = BTreeMap::from([(0_usize, 0.5_f32), (2, 1.0)]);
        assert_eq!(read(r#"{"0": "0.5", "2": 1}"#), Some(by_class));
        for (text, expected) in [(r#""a b""#, "a b"), ("a b", "a b"), ("1.50", "1.50")] {
            assert_eq!(read::<String>(text).as_deref(), Some(expected));
        }
    }

    #[test]
    fn a_value_that_would_have_to_be_guessed_is_refused() {
        for text in ["2", "0.5", "maybe", r#""""#, "[true]", "null"] {
            assert_eq!(read::<bool>(text), None, "{text}");
        }
        for text in ["960.5", r#""960.5""#, "-1", "1e30", "yes", "960px", ""] {
            assert_eq!(read::<usize>(text), None, "{text}");
        }
        for text in ["nan", r#""inf""#, "0,3", "[0.3]"] {
            assert_eq!(read::<f32>(text), None, "{text}");
        }
    }
}
