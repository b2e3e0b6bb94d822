//! Sizes that wrap around to something small, and so would pass for sound in a release build. Each
//! must be refused by name, and not by the overflow checks that only a debug build has.

use sampan_kernels::{
    BatchMatMul, DepthwiseFilter, Epilogue, Filter, Formula, Geometry, Isa, Map, ParallelContext,
    StridedCopy, Term, ThreadPool, Tiling, WinogradFilter, softmax,
};

/// A size that wraps to 0 when it is doubled.
const HALF: usize = 1 << (usize::BITS - 1);

/// A convolution whose input and output are one row of 8 pixels.
const ROW: Geometry = Geometry {
    batch: 1,
    input: [1, 8],
    output: [1, 8],
    stride: [1, 1],
    dilation: [1, 1],
    padding: [0, 0],
};

fn in_a_pool(work: impl FnOnce(Isa, &mut ParallelContext)) {
    work(Isa::available()[0], &mut ThreadPool::new(1).unwrap().enter());
}

/// Runs a depthwise filter of 64 weights: 16 channels, if `size` is 4 taps.
fn depthwise(size: [usize; 2], geometry: Geometry, x: &[f32]) {
    in_a_pool(|isa, parallel| {
        let filter = Filter::Depthwise(DepthwiseFilter::new(isa, &[1.0; 64], size).unwrap().into());
        let mut out = vec![0.0; geometry.output[0] * geometry.output[1] * 16];
        filter.run(&geometry, x, &Epilogue::default(), &[], &mut out, parallel);
    });
}

#[test]
#[should_panic = "a size overflows"]
fn a_depthwise_image_whose_size_wraps() {
    depthwise([1, 4], Geometry { input: [HALF >> 20, 1 << 20], ..ROW }, &[]);
}

#[test]
#[should_panic = "a size overflows"]
fn a_depthwise_window_that_wraps_back_into_the_image() {
    let geometry = Geometry { dilation: [1, usize::MAX / 3 + 1], ..ROW };
    depthwise([1, 4], geometry, &[0.0; 128]);
}

#[test]
#[should_panic = "a size overflows"]
fn a_depthwise_filter_whose_taps_wrap() {
    depthwise([usize::MAX; 2], ROW, &[0.0; 128]);
}

#[test]
#[should_panic = "the input is empty"]
fn a_depthwise_image_without_pixels() {
    depthwise([1, 4], Geometry { input: [1, 0], ..ROW }, &[]);
}

#[test]
#[should_panic = "a size overflows"]
fn a_winograd_image_whose_size_wraps() {
    in_a_pool(|isa, parallel| {
        let filter = WinogradFilter::new(isa, &[1.0; 9], [1, 1], Tiling::of_3x3(4), None).unwrap();
        let filter = Filter::Winograd(filter.into());
        let geometry = Geometry { input: [1 << 20, HALF >> 19], ..ROW };
        filter.run(&geometry, &[], &Epilogue::default(), &[], &mut [0.0; 8], parallel);
    });
}

#[test]
#[should_panic = "a size overflows"]
fn a_right_operand_whose_last_row_wraps() {
    in_a_pool(|isa, parallel| {
        let product = BatchMatMul::new(isa, &[2, 2], 3, [&[3, 1], &[HALF, 2]]);
        product.run([&[0.0; 6]; 2], &Epilogue::default(), &[], &mut [0.0; 4], parallel);
    });
}

#[test]
#[should_panic = "a size overflows"]
fn an_expressions_input_whose_last_row_wraps() {
    in_a_pool(|isa, parallel| {
        let copy = Formula { terms: vec![Term::Input(0)], output: 0 };
        let map = Map::new(isa, &copy, &[9, 2], &[vec![HALF / 4, 1]]);
        map.run(&[&[0.0; 18]], &mut [0.0; 18], parallel);
    });
}

#[test]
#[should_panic = "a size overflows"]
fn a_copy_whose_last_element_wraps() {
    in_a_pool(|_, parallel| {
        StridedCopy::new(&[9], &[HALF / 4]).run(&[0_u8; 9], &mut [0; 9], parallel)
    });
}

#[test]
#[should_panic = "a size overflows"]
fn a_softmax_whose_rows_wrap_to_less_than_one_run() {
    let sizes = [usize::MAX / 3 + 1, 3, 2];
    in_a_pool(|isa, parallel| softmax(isa, &[0.0; 6], sizes, &mut [0.0; 4], parallel));
}
