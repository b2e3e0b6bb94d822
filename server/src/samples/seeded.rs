//! Random inputs that are the same in every run, for timing a model without data.

use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use sampan_engine::{DType, Element, Tensor, TensorSpec, f16};

use super::{Arrays, names};
use crate::element::{Number, element_count, with_element};
use crate::offsets::spread_offsets;

/// The value of `--shape`: `NAME=1x3x224x224`.
#[derive(Debug, Clone, PartialEq)]
pub struct NamedShape {
    name: String,
    shape: Vec<usize>,
}

impl FromStr for NamedShape {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "expected an input's name and its sizes, such as x=1x3x224x224";
        let (name, sizes) = text.rsplit_once('=').ok_or(FORM)?;
        let shape = sizes.split(['x', ',']).map(str::parse).collect::<Result<_, _>>();
        Ok(Self { name: name.into(), shape: shape.or(Err(FORM))? })
    }
}

pub fn generate(specs: &[TensorSpec], shapes: &[NamedShape]) -> Result<Arrays> {
    let inputs = names(specs);
    for (index, NamedShape { name, .. }) in shapes.iter().enumerate() {
        let known = inputs.contains(&name.as_str());
        ensure!(known, "--shape names {name:?}, but the model's inputs are {inputs:?}");
        ensure!(shapes[..index].iter().all(|s| s.name != *name), "--shape names {name:?} twice");
    }

    let mut random = Rng::with_seed(0);
    let (mut arrays, mut flags_needed) = (Arrays::new(), Vec::new());
    for spec in specs {
        let given = shapes.iter().find(|given| given.name == spec.name);
        if given.is_none() && spec.offsets_of.is_some() {
            continue;
        }
        let sizes = sizes_for_one_sample(&spec.shape);
        match given.map(|given| given.shape.clone()).or_else(|| sizes.iter().copied().collect()) {
            Some(shape) => arrays.push((spec.name.clone(), fill(spec.dtype, shape, &mut random)?)),
            None => flags_needed.push(format!("--shape {}={}", spec.name, pattern(&sizes))),
        }
    }
    ensure!(
        flags_needed.is_empty(),
        "the model leaves sizes open: give --inputs, or {} with a size for each ?",
        flags_needed.join(" ")
    );
    spread_offsets(specs, &mut arrays)?;
    Ok(arrays)
}

fn sizes_for_one_sample(declared: &[Option<usize>]) -> Vec<Option<usize>> {
    let mut sizes = declared.to_vec();
    if let Some(batch) = sizes.first_mut() {
        batch.get_or_insert(1);
    }
    sizes
}

fn pattern(sizes: &[Option<usize>]) -> String {
    let sizes = sizes.iter().map(|size| size.map_or("?".into(), |size| size.to_string()));
    Vec::from_iter(sizes).join("x")
}

/// Floats lie between 0 and 1. Integers are 0 or 1, which suits any id, mask or token type.
fn fill(dtype: DType, shape: Vec<usize>, random: &mut Rng) -> Result<Tensor> {
    match dtype {
        DType::F16 => fill_with(shape, || f16::from_f32(random.f32())),
        DType::F32 => fill_with(shape, || random.f32()),
        DType::F64 => fill_with(shape, || random.f64()),
        _ => with_element!(dtype, T => {
            let choices = ["0", "1"].map(|text| T::parse(text).expect("every type holds 0 and 1"));
            fill_with(shape, || choices[random.usize(..2)])
        }),
    }
}

fn fill_with<T: Element>(shape: Vec<usize>, next: impl FnMut() -> T) -> Result<Tensor> {
    let mut elements = Vec::new();
    let count = element_count(&shape)
        .filter(|&count| elements.try_reserve_exact(count).is_ok())
        .with_context(|| format!("shape {shape:?} does not fit in memory"))?;
    elements.resize_with(count, next);
    Ok(Tensor::new(shape, elements)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shapes_are_parsed() {
        let expected = NamedShape { name: "x".into(), shape: vec![1, 3, 48] };
        assert_eq!("x=1x3x48".parse(), Ok(expected.clone()));
        assert_eq!("x=1,3,48".parse(), Ok(expected));
        for text in ["1x3", "x=", "x=1x-1", "x=1x?"] {
            assert!(text.parse::<NamedShape>().is_err(), "{text}");
        }
    }

    #[test]
    fn integers_are_zero_or_one() {
        let tensor = fill(DType::I64, vec![64], &mut Rng::with_seed(0)).unwrap();
        let ids = tensor.as_slice::<i64>().unwrap();
        assert_eq!((ids.iter().min(), ids.iter().max()), (Some(&0), Some(&1)));
    }
}
