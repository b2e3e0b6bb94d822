//! The tokens that a table model's classes stand for.

use serde::Deserialize;

use crate::error::{Result, bail};
use crate::files::read_dictionary;
use crate::settings::Names;
use crate::setup::Setup;
use crate::table::Token;
use crate::yaml::{Arguments, Yaml};

/// PaddleOCR's usual dictionary has these tags, and then the spans of columns and of rows.
const USUAL_TAGS: [&str; 10] =
    ["<thead>", "</thead>", "<tbody>", "</tbody>", "<tr>", "</tr>", "<td>", "<td", ">", "</td>"];
const USUAL_MAX_SPAN: usize = 20;

/// The classes of a model are a start, these entries, and an end.
pub(super) struct Dictionary {
    pub entries: Vec<String>,
    tokens: Vec<Token>,
}

#[derive(Default, Deserialize)]
struct PostProcess {
    character_dict: Option<Vec<String>>,
    merge_no_span_structure: Option<bool>,
    #[serde(flatten)]
    unread: Arguments,
}

impl Dictionary {
    /// The one that is `named`, or else the YAML's, the metadata's or the usual one.
    pub fn load(setup: &Setup, named: Option<Names>) -> Result<Self> {
        let exported = setup.yaml.as_ref().map(PostProcess::read).transpose()?.unwrap_or_default();
        let mut entries = match named {
            Some(Names::File(name)) => read_dictionary(&setup.folders.require(&name)?)?,
            Some(Names::List(entries)) => entries,
            None => exported.character_dict.or(setup.model.class_names()).unwrap_or_else(usual),
        };
        // Training replaces `<td>` by a last entry for a whole cell. Some exports list the result.
        if exported.merge_no_span_structure != Some(false) {
            entries.retain(|entry| entry != "<td>");
            if !entries.iter().any(|entry| entry == "<td></td>") {
                entries.push("<td></td>".into());
            }
        }
        let mut tokens = Vec::new();
        for entry in &mut entries {
            let Some(token) = Token::parse(entry) else {
                bail!(InvalidSetup, "the dictionary has {entry:?}, which is no token of a table");
            };
            // An attribute follows `<td` after a space, which reading a file has trimmed.
            if matches!(token, Token::ColumnSpan(_) | Token::RowSpan(_)) {
                *entry = format!(" {}", entry.trim());
            }
            tokens.push(token);
        }
        Ok(Self { entries, tokens })
    }

    /// The entry and the token of a class that is neither the start nor the end.
    pub fn get(&self, class: usize) -> Option<(&str, Token)> {
        let index = class.checked_sub(1)?;
        Some((self.entries.get(index)?, self.tokens[index]))
    }

    pub fn end(&self) -> usize {
        self.entries.len() + 1
    }

    pub fn check_classes(&self, classes: usize) -> Result<(), String> {
        if classes == self.end() + 1 {
            return Ok(());
        }
        Err(format!(
            "the `dictionary` has {} tokens, but the model has {classes} classes: one for each \
             token, a start and an end",
            self.entries.len()
        ))
    }
}

impl PostProcess {
    fn read(yaml: &Yaml) -> Result<Self> {
        let section: Self = yaml.parse_postprocess()?;
        yaml.refuse_unread(&section.unread, &[]).map(|()| section)
    }
}

fn usual() -> Vec<String> {
    let spans = |name| (2..=USUAL_MAX_SPAN).map(move |count| format!(" {name}=\"{count}\""));
    let tags = USUAL_TAGS.into_iter().map(String::from);
    tags.chain(spans("colspan")).chain(spans("rowspan")).collect()
}
