//! Non-maximum suppression (NMS). Overlaps are measured in `f32`, as a wider type decides close
//! calls otherwise than Paddle does.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use super::{for_each_real, rows_by_image};
use crate::error::{Fault, ensure};
use crate::graph::Number::{Integer, Real};
use crate::graph::detection::{Iou, Nms, NmsMethod, NmsOrder};
use crate::reference::sort::ordinal;
use crate::tensor::{View, ViewMut};

/// The pairs of boxes that one step may compare: some seconds' worth, and no deadline can stop it.
const MAX_PAIRS: usize = 1 << 30;

type Sides = [f32; 4];

/// A score, a class and a row, which sort as candidates are considered: the greatest first.
type Candidate = (i64, Reverse<(usize, usize)>);

struct KeptBox {
    class: usize,
    row: usize,
    score: f64,
}

/// The progress of NMS in one class of one image.
#[derive(Clone, Default)]
struct ClassState {
    /// The boxes that the next is compared with.
    earlier: Vec<Sides>,
    /// Each earlier box's largest IoU with one before it, for [`NmsMethod::Matrix`].
    max_ious: Vec<f32>,
    /// The IoU threshold of [`NmsMethod::Greedy`], once a kept box has lowered it.
    limit: Option<f32>,
}

struct Boxes<'a> {
    sides: View<'a>,
    scores: View<'a>,
    classes: usize,
    /// How many pairs of them have been compared.
    pairs: usize,
}

pub(super) fn nms(spec: &Nms, inputs: &[View], outputs: &mut [ViewMut]) -> Result<(), Fault> {
    let [offsets, rows, sources] = outputs else { unreachable!("the shape rule gives three") };
    let (&classes, scored) = inputs[1].shape.split_last().expect("scores have classes");
    let mut boxes = Boxes { sides: inputs[0], scores: inputs[1], classes, pairs: 0 };
    let mut count = 0;
    offsets.set(0, Integer(0));
    for (image, own) in rows_by_image(inputs[2], scored.iter().product())?.into_iter().enumerate() {
        for KeptBox { class, row, score } in boxes.select(spec, own)? {
            let [left, top, right, bottom] = boxes.sides(row, class);
            let entries = [class as f64, score, left, top, right, bottom];
            (0..6).for_each(|column| rows.set(count * 6 + column, Real(entries[column])));
            sources.set(count, Integer((row * classes + class) as i64));
            count += 1;
        }
        offsets.set(image + 1, Integer(count as i64));
    }
    for padding in count..sources.shape[0] {
        (0..6).for_each(|column| rows.set(padding * 6 + column, Real(-1.0)));
        sources.set(padding, Integer(-1));
    }
    Ok(())
}

impl Boxes<'_> {
    /// Finds the boxes that one image keeps. All classes share one queue, so the search ends once
    /// no box left can be among the best.
    fn select(&mut self, spec: &Nms, rows: Range<usize>) -> Result<Vec<KeptBox>, Fault> {
        let (classes, mut queue, mut kept) =
            (self.classes, self.candidates(spec, rows), Vec::new());
        let mut states = vec![ClassState::default(); if queue.is_empty() { 0 } else { classes }];
        let mut best = BinaryHeap::new();
        while let Some((_, Reverse((class, row)))) = queue.pop() {
            let (state, score) = (&mut states[class], self.scores.real(row * classes + class));
            let best_possible = ordinal(Real(match spec.method {
                NmsMethod::Greedy { .. } => score,
                // It scales scores toward 0, so a negative one may rise.
                NmsMethod::Matrix { .. } => score.max(0.0),
            }));
            if best.len() == spec.keep_top_k
                && best.peek().is_none_or(|&Reverse(worst)| best_possible <= worst)
            {
                break;
            }
            if state.earlier.len() == spec.max_per_class {
                continue;
            }
            self.pairs += state.earlier.len();
            ensure!(self.pairs <= MAX_PAIRS, "over {MAX_PAIRS} pairs of boxes are to be compared");
            let sides = self.sides(row, class).map(|side| side as f32);
            if let Some(score) = state.consider(spec, sides, score) {
                kept.push(KeptBox { class, row, score });
                best.push(Reverse(ordinal(Real(score))));
                if best.len() > spec.keep_top_k {
                    best.pop();
                }
            }
        }
        kept.sort_by_key(|kept| Reverse(ordinal(Real(kept.score))));
        kept.truncate(spec.keep_top_k);
        match spec.order {
            NmsOrder::Score => {}
            NmsOrder::ClassThenScore => kept.sort_by_key(|kept| kept.class),
            NmsOrder::ClassThenRow => kept.sort_by_key(|kept| (kept.class, kept.row)),
        }
        Ok(kept)
    }

    /// Queues the `nms_top_k` best boxes of each class that pass the threshold.
    fn candidates(&self, spec: &Nms, rows: Range<usize>) -> BinaryHeap<Candidate> {
        let (classes, mut by_class) = (self.classes, Vec::<Vec<Candidate>>::new());
        for_each_real(self.scores, rows.start * classes..rows.end * classes, |at, score| {
            if score > spec.score_threshold.into() && Some(at % classes) != spec.background {
                let (class, row) = (at % classes, at / classes);
                if by_class.len() <= class {
                    by_class.resize_with(class + 1, Vec::new);
                }
                by_class[class].push((ordinal(Real(score)), Reverse((class, row))));
            }
        });
        for candidates in by_class.iter_mut().filter(|all| all.len() > spec.nms_top_k) {
            candidates.select_nth_unstable_by(spec.nms_top_k, |one, other| other.cmp(one));
            candidates.truncate(spec.nms_top_k);
        }
        by_class.into_iter().flatten().collect()
    }

    fn sides(&self, row: usize, class: usize) -> [f64; 4] {
        let each = self.sides.shape[self.sides.shape.len() - 2];
        let (first, mut sides) = ((row * each + class % each) * 4, [0.0; 4]);
        for_each_real(self.sides, first..first + 4, |at, side| sides[at - first] = side);
        sides
    }
}

impl ClassState {
    /// Returns the score with which a box is kept, if it is.
    fn consider(&mut self, spec: &Nms, sides: Sides, score: f64) -> Option<f64> {
        let mut overlaps = self.earlier.iter().map(|&other| overlap(spec.overlap, sides, other));
        match spec.method {
            NmsMethod::Greedy { iou_threshold, eta } => {
                let limit = self.limit.unwrap_or(iou_threshold);
                if !overlaps.all(|overlap| overlap <= limit) {
                    return None;
                }
                self.limit = Some(if eta < 1.0 && limit > 0.5 { limit * eta } else { limit });
                self.earlier.push(sides);
                Some(score)
            }
            NmsMethod::Matrix { sigma, post_threshold } => {
                // The Gaussian's factors are compared by their exponents.
                let (mut largest, mut least) = (0.0_f32, sigma.map_or(1.0_f32, |_| 0.0));
                for (overlap, max_iou) in overlaps.zip(&self.max_ious) {
                    largest = largest.max(overlap);
                    least = least.min(match sigma {
                        Some(sigma) => (max_iou * max_iou - overlap * overlap) * sigma,
                        None => (1.0 - overlap) / (1.0 - max_iou),
                    });
                }
                self.earlier.push(sides);
                self.max_ious.push(largest);
                let score = score * f64::from(sigma.map_or(least, |_| least.exp()));
                (score > post_threshold.into()).then_some(score)
            }
        }
    }
}

fn overlap(measure: Iou, a: Sides, b: Sides) -> f32 {
    if b[0] > a[2] || b[2] < a[0] || b[1] > a[3] || b[3] < a[1] {
        return 0.0;
    }
    let extra = if measure == Iou::Pixels { 1.0 } else { 0.0 };
    let area = |[left, top, right, bottom]: Sides| match right < left || bottom < top {
        true => 0.0,
        false => (right - left + extra) * (bottom - top + extra),
    };
    let [width, height] =
        [0, 1].map(|axis| a[axis + 2].min(b[axis + 2]) - a[axis].max(b[axis]) + extra);
    if measure == Iou::Interior && width.min(height) <= 0.0 {
        return 0.0;
    }
    width * height / (area(a) + area(b) - width * height)
}
