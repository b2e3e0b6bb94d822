//! What a detector has found.

use serde_json::{Value, json};

use super::candidate::{Candidate, clip};
use crate::image::{Quad, Size};
use crate::pipeline::{Output, shortest};
use crate::scores::label;

pub(in crate::tasks) struct Objects(pub Vec<Object>);

#[derive(Debug, Clone)]
pub(in crate::tasks) struct Object {
    pub id: usize,
    pub label: String,
    pub score: f32,
    /// Left, top, right and bottom, in pixels, within the image.
    pub bounds: [f32; 4],
    /// Its place in the reading order, counted from 0, if the model gives one.
    pub order: Option<usize>,
}

impl Object {
    /// The candidates that have some area within the image, in reading order if they have one.
    pub(super) fn list(mut found: Vec<Candidate>, labels: &[String], image: Size) -> Vec<Self> {
        found.retain_mut(|candidate| {
            candidate.bounds = clip(candidate.bounds, image);
            let [left, top, right, bottom] = candidate.bounds;
            left < right && top < bottom
        });
        found.sort_by(|one, other| {
            let [one, other] = [one, other].map(|it| it.order_key.unwrap_or_default());
            one[0].total_cmp(&other[0]).then(one[1].total_cmp(&other[1]))
        });
        let object = |(place, Candidate { id, score, bounds, order_key })| Self {
            id,
            label: label(labels, id),
            score,
            bounds,
            order: order_key.map(|_| place),
        };
        found.into_iter().enumerate().map(object).collect()
    }
}

impl Output for Objects {
    fn to_json(&self) -> Value {
        let describe = |Object { id, label, score, bounds, .. }: &Object| {
            let (bbox, score) = (bounds.map(shortest), shortest(*score));
            json!({"bbox": bbox, "categoryId": id, "categoryName": label, "score": score})
        };
        json!({"detectedObjects": Value::from_iter(self.0.iter().map(describe))})
    }

    fn to_lines(&self) -> Vec<String> {
        let describe = |Object { score, bounds, label, .. }: &Object| {
            format!("{score:.4}  {bounds:.0?}  {label}")
        };
        self.0.iter().map(describe).collect()
    }

    fn outlines(&self) -> Vec<(Quad, usize)> {
        let outline = |object: &Object| {
            let [left, top, right, bottom] = object.bounds.map(|at| at.round() as i32);
            ([[left, top], [right, top], [right, bottom], [left, bottom]], object.id)
        };
        self.0.iter().map(outline).collect()
    }
}
