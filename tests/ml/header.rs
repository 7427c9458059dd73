//! The kernel of the guide to `<tensor.glsl>`.

use crate::array::{Form::*, *};
use crate::blocks::{QUANTIZED, random_weights};
use crate::harness::*;
use fastrand::Rng;
use lapilli::glsl::Compiler;
use lapilli::ml::{self, DType::*, Tensor};
use lapilli::{Arg, Constant, Module, Stream};

fn module(stream: &Stream) -> Module {
    let guide = include_str!("../../docs/kernels.md").split_once("## Tensors").unwrap().1;
    let source = guide.split_once("```glsl").unwrap().1.split_once("```").unwrap().0.trim_start();
    // SAFETY: the source is plain GLSL, which every value of its constants leaves valid.
    unsafe { Compiler::new().include("tensor.glsl", ml::TENSOR_GLSL).module(stream.device(), "scale", source) }.unwrap()
}

/// Multiplies quantized weights by a row of floats.
fn check(stream: &Stream, module: &Module, dtype: ml::DType, kinds: [Kind; 2]) {
    let (rng, shape) = (&mut Rng::with_seed(1), [3, 512]);
    let ((bytes, weights), factors) =
        (random_weights(rng, dtype, 3 * 512), Array::random(stream, rng, kinds[0], &[512], 2.0));
    let (bytes, mut out) = (stream.upload(&bytes).unwrap(), Array::dirty(stream, kinds[1], &shape));
    let (w, x, y) = (
        Tensor::from_bytes(&bytes, dtype, &shape).unwrap(),
        factors.tensor().broadcast_to(&shape).unwrap(),
        out.tensor_mut(),
    );

    let layouts = [w, x, y.view()].map(|tensor| tensor.glsl_layout().unwrap());
    let constants: Vec<_> =
        ["W", "X", "Y"].into_iter().zip(layouts).map(|(name, layout)| Constant::new(name, layout.element)).collect();
    let push = [layouts[2].shape, layouts[0].strides, layouts[1].strides, layouts[2].strides];
    let (kernel, args) = (
        module.kernel("main", &constants).unwrap(),
        [Arg::read(w.bytes()), Arg::read(x.bytes()), Arg::write(y.bytes())],
    );
    // SAFETY: the header touches only the elements of each tensor. The last workgroup has no vec4.
    unsafe { stream.launch(&kernel).args(&args).push(&push).dispatch(7) }.unwrap();

    let expected: Vec<_> =
        weights.iter().zip(factors.broadcast(&shape)).map(|(&weight, factor)| f64::from(weight) * factor).collect();
    out.assert_close(&expected, 1e-6, 0.0, (dtype, kinds));
}

#[test]
fn a_kernel_of_ones_own_takes_any_strides_and_types() {
    on_the_device(|stream| {
        let module = module(stream);
        for kinds in [[(F16, Shifted), (Bf16, Transposed)], [(Bf16, Packed), (F16, Sparse)]] {
            check(stream, &module, Q8_0, kinds);
        }
        sampled(stream, QUANTIZED, 7).for_each(|dtype| check(stream, &module, dtype, [PLAIN; 2]));
    });
}

#[test]
fn a_tensor_that_the_header_cannot_take_has_no_layout() {
    on_the_device(|stream| {
        let (floats, integers) = (stream.zeros::<f32>(1).unwrap(), stream.zeros::<u32>(1).unwrap());
        let one = Tensor::from(&floats);
        for tensor in [Tensor::from(&integers), one.reshape(&[1; 5]).unwrap(), one.broadcast_to(&[1 << 16; 2]).unwrap()]
        {
            assert_invalid(tensor.glsl_layout(), "up to four axes");
        }
    });
}
