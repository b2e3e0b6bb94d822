//! The inputs beside the image, which tell a detector of its size.

use sampan_engine::{DType, Tensor, TensorSpec};

use crate::error::{Result, bail};
use crate::host::Inputs;
use crate::image::Size;

pub(super) struct SizeInputs(Vec<(String, SizeInput)>);

/// An input that holds a height and then a width.
#[derive(Clone, Copy, PartialEq)]
enum SizeInput {
    /// The size of the resized image, before any padding.
    Resized,
    /// The size of the resized image over that of the original.
    Scale,
    /// The size of the original, in whole numbers.
    Original,
}

impl SizeInputs {
    /// The image's input, and the others.
    pub fn beside_image(inputs: &[TensorSpec]) -> Result<(&TensorSpec, Self)> {
        let (mut image, mut sizes) = (None, Vec::new());
        for spec in inputs {
            let name = spec.name.clone();
            match (name.as_str(), spec.dtype) {
                ("im_shape", DType::F32) => sizes.push((name, SizeInput::Resized)),
                ("scale_factor", DType::F32) => sizes.push((name, SizeInput::Scale)),
                ("im_size", DType::I32) => sizes.push((name, SizeInput::Original)),
                _ if image.is_none() && spec.shape.len() == 4 => image = Some(spec),
                _ => bail!(
                    InvalidSetup,
                    "the input {name} is {spec}, but a detector is given one image, and float32 \
                     im_shape and scale_factor or int32 im_size"
                ),
            }
        }
        let Some(image) = image else { bail!(InvalidSetup, "the model has no image input") };
        Ok((image, Self(sizes)))
    }

    /// Whether one is `scale_factor`, as in PaddleDetection's exports.
    pub fn has_scale(&self) -> bool {
        self.0.iter().any(|(_, kind)| *kind == SizeInput::Scale)
    }

    pub fn tell_of_resizing(&self) -> bool {
        self.0.iter().any(|(_, kind)| *kind != SizeInput::Resized)
    }

    pub fn tensors(&self, original: Size, resized: Size) -> Inputs {
        self.0.iter().map(|(name, kind)| (name.clone(), kind.tensor(original, resized))).collect()
    }
}

impl SizeInput {
    fn tensor(self, original: Size, resized: Size) -> Tensor {
        let [original, resized] = [original, resized].map(|size| [size.height, size.width]);
        let scale = |axis: usize| (resized[axis] as f64 / original[axis] as f64) as f32;
        match self {
            Self::Resized => Tensor::new([1, 2], resized.map(|side| side as f32).to_vec()),
            Self::Scale => Tensor::new([1, 2], vec![scale(0), scale(1)]),
            Self::Original => Tensor::new([1, 2], original.map(|side| side as i32).to_vec()),
        }
        .expect("two values fill the shape")
    }
}
