//! CTC decoding: the best class at each position, without repeats and blanks.
//!
//! A model often spreads its belief in a space over the width of a gap, so that the blank wins at
//! each position and two words run together. So a gap is judged as a whole.

use super::windows::Emission;
use crate::layout::script::is_unspaced;

/// The class that stands for no character.
const BLANK: usize = 0;

/// The probability of a space anywhere in a gap from which it is one. It is under a half because
/// the models leave out far more spaces than they invent.
const SPACE: f32 = 0.25;

/// A position's best class, its score, and the last class's score.
pub(super) type Position = [f32; 3];

/// Decodes `positions` that lie `step` pixels apart from `left` on. `space` is the last class, if
/// that is the space. Every class must be one of the `characters`.
pub(super) fn decode(
    positions: &[Position],
    [left, step]: [f32; 2],
    characters: &[String],
    space: Option<usize>,
) -> Vec<Emission> {
    let takes_space =
        |class: usize| !characters[class].chars().any(|it| it.is_whitespace() || is_unspaced(it));
    let (mut emissions, mut gap, mut at) = (Vec::<Emission>::new(), None, 0.0);
    for run in positions.chunk_by(|one, other| one[0] == other[0]) {
        let (class, length) = (run[0][0] as usize, run.len() as f32);
        let x = left + (at + length / 2.0) * step;
        at += length;
        if class == BLANK {
            let score = 1.0 - run.iter().map(|[.., space]| 1.0 - space).product::<f32>();
            gap = space.filter(|_| score >= SPACE).map(|class| Emission { class, x, score: None });
            continue;
        }
        let is_between_words =
            takes_space(class) && emissions.last().is_some_and(|last| takes_space(last.class));
        emissions.extend(gap.take().filter(|_| is_between_words));
        emissions.push(Emission { class, x, score: Some(run[0][1]) });
    }
    emissions
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads two classes with a gap between them, in which the space has these scores.
    fn read([first, second]: [usize; 2], gap: &[f32], space: Option<usize>) -> String {
        let characters = ["", "a", "中", " "].map(String::from);
        let [first, second] = [first, second].map(|class| [class as f32, 1.0, 0.0]);
        let gap = gap.iter().map(|&space| [0.0, 1.0 - space, space]);
        let positions = Vec::from_iter([first; 2].into_iter().chain(gap).chain([second]));
        decode(&positions, [0.0, 8.0], &characters, space)
            .iter()
            .map(|each| &*characters[each.class])
            .collect()
    }

    #[test]
    fn a_gap_between_words_is_judged_as_a_whole() {
        assert_eq!(read([1, 1], &[], Some(3)), "a");
        assert_eq!(read([1, 1], &[0.15], Some(3)), "aa");
        assert_eq!(read([1, 1], &[0.15; 2], Some(3)), "a a");
        assert_eq!(read([1, 1], &[0.4; 2], None), "aa");
        assert_eq!(read([1, 3], &[0.4; 2], Some(3)), "a ");
        assert_eq!(read([2, 1], &[0.4; 2], Some(3)), "中a");
    }
}
