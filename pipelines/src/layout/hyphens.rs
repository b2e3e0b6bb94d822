//! Joining the lines of a paragraph, whose hyphens may or may not belong to their words.

use std::collections::HashSet;

use super::script::separator;

const HYPHENS: [char; 3] = ['-', '\u{2010}', '\u{ad}'];

/// The words of a page in lower case, which tell "well-known" from "exam-ple".
#[derive(Default)]
pub(crate) struct Vocabulary(HashSet<String>);

impl Vocabulary {
    pub fn new<'a>(lines: impl IntoIterator<Item = &'a str>) -> Self {
        let (mut words, mut starts_broken) = (HashSet::new(), false);
        for line in lines {
            let own = line.split(|character| !is_in_word(character));
            let whole =
                own.skip(usize::from(starts_broken)).filter(|word| !word.ends_with(HYPHENS));
            words.extend(whole.map(str::to_lowercase));
            starts_broken = line.ends_with(HYPHENS);
        }
        Self(words)
    }

    /// Adds the next line to a paragraph.
    pub fn append(&self, paragraph: &mut String, line: &str) {
        let attached = |rest: &&str| rest.ends_with(|last: char| !last.is_whitespace());
        match paragraph.strip_suffix(HYPHENS).filter(attached) {
            Some(rest) if self.is_one_word(rest, line) => paragraph.truncate(rest.len()),
            Some(_) => {}
            None if paragraph.strip_suffix(['–', '—']).filter(attached).is_some() => {}
            None => paragraph.push_str(separator(paragraph, line)),
        }
        paragraph.push_str(line);
    }

    /// Whether the hyphen between `before` and `after` is there only to break a word.
    fn is_one_word(&self, before: &str, after: &str) -> bool {
        let head = before.rsplit(|character| !is_in_word(character)).next().unwrap_or("");
        let tail = after.split(|character| !is_in_word(character)).next().unwrap_or("");
        let token = [before.rsplit(' ').next(), after.split(' ').next()];
        if token
            .into_iter()
            .flatten()
            .any(|part| ["@", "://", "www."].iter().any(|mark| part.contains(mark)))
        {
            return false;
        }
        let knows = |word: &str| self.0.contains(&word.to_lowercase());
        if knows(&format!("{head}{tail}")) {
            return true;
        }
        let is_compound = knows(&format!("{head}-{tail}"))
            || [head, tail].iter().any(|part| part.contains(HYPHENS))
            || [head, tail].iter().all(|part| part.len() > 3 && knows(part));
        let has_case = |has: fn(char) -> bool| head.ends_with(has) && tail.starts_with(has);
        !is_compound && has_case(char::is_lowercase)
    }
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || HYPHENS.contains(&character)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hyphen_stays_only_where_it_is_part_of_the_text() {
        let vocabulary = Vocabulary::new(["a well-known COMPANY with long range"]);
        for (before, after, expected) in [
            ("an exam-", "ple of", "an example of"),
            ("is well-", "known", "is well-known"),
            ("state-of-", "the-art", "state-of-the-art"),
            ("long-", "range", "long-range"),
            ("Anglo-", "Saxon", "Anglo-Saxon"),
            ("COM-", "PANY", "COMPANY"),
            ("in 1990-", "1995", "in 1990-1995"),
            ("to mary-", "jones@example.com", "to mary-jones@example.com"),
            ("https://a.org/sign-", "up", "https://a.org/sign-up"),
            ("so -", "then", "so - then"),
            ("so—", "then", "so—then"),
            ("中文", "排版", "中文排版"),
            ("two", "words", "two words"),
        ] {
            let mut paragraph = before.to_owned();
            vocabulary.append(&mut paragraph, after);
            assert_eq!(paragraph, expected);
        }
    }
}
