//! Markdown, in which a document's text stays text.

use std::fmt::Write;

use crate::layout::{Block, Form, Label, Marker, Vocabulary};

/// The characters of HTML's longest entity.
const MAX_ENTITY: usize = 33;

/// The Markdown of one page.
pub struct Markdown<'a> {
    /// The text, with no line break at its end.
    pub text: String,
    /// The JPEG file of each picture, by the path that the text gives it.
    pub images: Vec<(String, &'a [u8])>,
    /// Whether the page begins with a new paragraph.
    pub is_start: bool,
    /// Whether the page's last paragraph ends on it.
    pub is_end: bool,
}

/// A block, with what stands for its text.
pub(crate) enum Content<'a> {
    Text,
    /// The file's name, and its contents if they are wanted.
    Picture(String, Option<&'a [u8]>),
    /// A table's HTML.
    Table(String),
}

/// How Markdown is written.
#[derive(Clone, Copy)]
pub(crate) struct Style<'a> {
    /// Whether pictures, tables and captions are centred by HTML, as PaddleX does by default.
    pub is_pretty: bool,
    /// The folder that pictures' paths begin with. With none, a picture gives way to its text.
    pub folder: Option<&'a str>,
    pub page_width: f64,
}

impl<'a> Markdown<'a> {
    /// The folder in which PaddleX's Markdown looks for its pictures.
    pub const FOLDER: &'static str = "imgs";

    pub(crate) fn new(blocks: &[(&Block, Content<'a>)], style: Style) -> Self {
        let mut page = Self {
            text: String::new(),
            images: Vec::new(),
            is_start: blocks.first().is_none_or(|(block, _)| !block.may_continue),
            is_end: blocks.last().is_none_or(|(block, _)| !block.is_open),
        };
        let (mut before, mut lists) = (None::<&Block>, OpenLists::default());
        for &(block, ref content) in blocks {
            let (is_in_list, item) = (!lists.0.is_empty(), lists.enter(block.form));
            let text = match &item {
                Some(marker) => format!("{marker} {}", escape(block.body())),
                None => page.block(block, content, style),
            };
            match before {
                _ if text.is_empty() => continue,
                None => page.text = text,
                Some(before) if block.continues(before) => {
                    continue_paragraph(&mut page.text, &text)
                }
                Some(_) if is_in_list && item.is_some() => page.text.extend(["\n", &text]),
                Some(_) => page.text.extend(["\n\n", &text]),
            }
            before = Some(block);
        }
        page
    }

    fn block(&mut self, block: &Block, content: &Content<'a>, style: Style) -> String {
        let centred = |html: String| format!(r#"<div style="text-align: center;">{html}</div>"#);
        match (content, style.folder) {
            (Content::Picture(name, file), Some(folder)) => {
                let (path, text) = (format!("{folder}/{name}"), block.text.replace('\n', " "));
                let (source, alt) =
                    (escape_path(&path), if text.is_empty() { "Image" } else { &text });
                self.images.extend(file.map(|file| (path, file)));
                let width = (100.0 * block.bounds.width() / style.page_width).clamp(1.0, 100.0);
                match style.is_pretty {
                    true => centred(format!(
                        r#"<img src="{source}" alt="{}" width="{width:.0}%" />"#,
                        escape_html(alt)
                    )),
                    false => format!("![{}]({source})", escape(alt)),
                }
            }
            (Content::Table(html), _) if style.is_pretty => {
                centred(html.replacen("<table>", r#"<table border="1">"#, 1))
            }
            (Content::Table(html), _) => html.clone(),
            _ if block.label == Label::FigureTitle && style.is_pretty => {
                centred(escape_html(&block.text))
            }
            _ => text(block),
        }
    }
}

/// The last marker of each list that is open, the outermost first.
#[derive(Default)]
struct OpenLists(Vec<Marker>);

impl OpenLists {
    /// The indent and the marker of a block, if Markdown can show it as an item. A renderer counts
    /// on from a list's first number, so an item whose number skips cannot be one.
    fn enter(&mut self, form: Form) -> Option<String> {
        let mut outer = std::mem::take(&mut self.0);
        let Form::ListItem { marker, depth } = form else { return None };
        let text = match (outer.get(depth), marker) {
            (_, Marker::Other) => return None,
            (Some(&Marker::Number(last)), Marker::Number(own)) if own != last + 1 => return None,
            (_, Marker::Number(own)) => format!("{own}."),
            (_, Marker::Bullet) => "-".into(),
        };
        outer.truncate(depth);
        let indent = "    ".repeat(outer.len());
        self.0 = [outer, vec![marker]].concat();
        Some(indent + &text)
    }
}

/// Adds to a document's Markdown the part of its last paragraph that is in the next column or page.
pub fn continue_paragraph(markdown: &mut String, rest: &str) {
    let paragraph = markdown.rsplit('\n').next().unwrap_or_default();
    let vocabulary = Vocabulary::new([paragraph].into_iter().chain(rest.lines()));
    vocabulary.append(markdown, rest);
}

fn text(block: &Block) -> String {
    let body = Vec::from_iter(block.text.lines().map(escape)).join("\n\n");
    match block.form {
        Form::Heading { level } => format!("{} {body}", "#".repeat(level)),
        Form::Code => {
            let ticks = block.text.split(|it| it != '`').map(str::len).max().unwrap_or(0);
            format!("{0}\n{1}\n{0}", "`".repeat(3.max(ticks + 1)), block.text)
        }
        _ => body,
    }
}

/// Escapes one line, so that CommonMark and its usual extensions show it as it is.
fn escape(line: &str) -> String {
    let line = line.trim();
    let digits = line.find(|it: char| !it.is_ascii_digit()).unwrap_or(line.len());
    let mut escaped = String::with_capacity(line.len());
    for (at, character) in line.char_indices() {
        let (before, after) = (&line[..at], &line[at + character.len_utf8()..]);
        let is_in_word =
            before.ends_with(char::is_alphanumeric) && after.starts_with(char::is_alphanumeric);
        let is_markup = match character {
            // A backslash would do for CommonMark, but not for every renderer.
            '<' => {
                escaped.push_str("&lt;");
                continue;
            }
            '\\' | '`' | '*' | '[' | ']' | '#' | '|' | '~' | '$' => true,
            '_' => !is_in_word,
            '&' => {
                after.starts_with(|next: char| next.is_ascii_alphabetic() || next == '#')
                    && after
                        .chars()
                        .take(MAX_ENTITY)
                        .take_while(|&it| it != ' ')
                        .any(|it| it == ';')
            }
            '>' | '-' | '+' | '=' => at == 0,
            '.' | ')' => at == digits && at > 0 && (after.is_empty() || after.starts_with(' ')),
            _ => false,
        };
        escaped.extend(is_markup.then_some('\\'));
        escaped.push(if character.is_control() { ' ' } else { character });
    }
    escaped
}

/// Escapes text for an element or an attribute. It has no line break, which would end HTML in
/// Markdown.
pub(crate) fn escape_html(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '&' => escaped.push_str("&amp;"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '"' => escaped.push_str("&quot;"),
            // Some renderers read Markdown inside HTML.
            '#' | '*' | '[' | '\\' | ']' | '_' | '`' | '|' | '~' => {
                _ = write!(escaped, "&#{};", u32::from(character))
            }
            _ => escaped.push(if character.is_control() { ' ' } else { character }),
        }
    }
    escaped
}

fn escape_path(path: &str) -> String {
    let mut escaped = String::new();
    for byte in path.bytes() {
        match byte.is_ascii_alphanumeric() || b"/._-".contains(&byte) {
            true => escaped.push(byte.into()),
            false => _ = write!(escaped, "%{byte:02X}"),
        }
    }
    escaped
}
