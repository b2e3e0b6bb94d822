//! The pages that are wanted of a document, as a print dialog takes them.

use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::error::{Error, Result, bail};

/// Pages and ranges of them, counted from 1, such as `1-3,7,12-`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PageRange(Vec<RangeInclusive<usize>>);

impl PageRange {
    /// The indices of the wanted pages among `count`, each once and in the document's order. A
    /// range may run past the last page, but one of them must begin on a page.
    pub(crate) fn select(&self, count: usize) -> Result<Vec<usize>> {
        let is_wanted = |index: &usize| self.0.iter().any(|range| range.contains(&(index + 1)));
        let selection = Vec::from_iter((0..count).filter(is_wanted));
        if selection.is_empty() {
            let first = self.0.iter().map(RangeInclusive::start).min().unwrap_or(&1);
            bail!(InvalidOption, "the pages begin at {first}, but the last page is {count}");
        }
        Ok(selection)
    }
}

impl FromStr for PageRange {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let range = |part: &str| {
            let (first, last) = part.split_once(['-', '–']).unwrap_or((part, part));
            let last =
                if last.trim().is_empty() { usize::MAX } else { last.trim().parse().ok()? };
            Some(first.trim().parse().ok()?..=last).filter(|it| *it.start() > 0 && !it.is_empty())
        };
        match text.split([',', '，']).map(range).collect() {
            Some(ranges) => Ok(Self(ranges)),
            None => bail!(
                InvalidOption,
                "pages must be counted from 1 and written as in 1-3,7,12-, not {text:.64}"
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn select(text: &str) -> Result<Vec<usize>> {
        text.parse::<PageRange>()?.select(8)
    }

    #[test]
    fn pages_come_once_each_and_in_order() {
        assert_eq!(select("7-, 2 – 3,3").unwrap(), [1, 2, 6, 7]);
        assert_eq!(select("8-20").unwrap(), [7]);
        for wrong in ["", "0", "3-2", "-2", "1,,2", "1.5", "one", "9-"] {
            assert!(matches!(select(wrong), Err(Error::InvalidOption(_))), "{wrong}");
        }
    }
}
