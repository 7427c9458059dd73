//! An error names the operation that was called, not the kernel in which it arose.

use crate::common;
use lapilli::Error;
use lapilli::ml::{self, Activation, Attention, Conv2d, Matmul, Norm, Pool2d, Projection, Reduction, Rope, Sampling};
use lapilli::ml::{Softmax, Tensor, TensorMut};

#[test]
fn a_tensor_of_another_device_is_refused_in_the_name_of_the_call() {
    let (device, other) = (common::device(), common::device());
    let stream = &device.stream();
    let foreign = other.stream().zeros::<f32>(16).unwrap();
    let mut own = stream.zeros::<f32>(16).unwrap();
    let indices = stream.zeros::<u32>(4).unwrap();
    let mut token = stream.zeros::<u32>(1).unwrap();
    let rope = Rope::builder(4).build(stream).unwrap();

    let x = Tensor::new(&foreign, &[1, 1, 4, 4]).unwrap();
    let out = TensorMut::new(&mut own, &[1, 1, 4, 4]).unwrap();
    let corner = out.slice(2, 0..1).and_then(|row| row.slice(3, 0..1)).unwrap();
    let first_index = indices.slice(..1).unwrap();
    for (name, result) in [
        ("add", ml::add(stream, x, x, out)),
        ("attention", ml::attention(stream, x, x, x, out, Attention::new())),
        ("conv2d", ml::conv2d(stream, x, x, corner, Conv2d::new())),
        ("copy", ml::copy(stream, x, out)),
        ("gated", ml::gated(stream, x, x, out, Activation::Silu)),
        ("gather", ml::gather(stream, x, &indices, out)),
        ("layer_norm", ml::layer_norm(stream, x, out, Norm::new(1e-5))),
        ("matmul", ml::matmul(stream, x, x, out, Matmul::new())),
        ("pool2d", ml::pool2d(stream, x, corner, Pool2d::max([4, 4]))),
        ("project", ml::project(stream, x, x, out, Projection::new())),
        ("project_gated", ml::project_gated(stream, x, x, x, out, Activation::Silu)),
        ("reduce", ml::reduce(stream, &foreign, corner.reshape(&[1]).unwrap(), Reduction::Sum, 0)),
        ("rms_norm", ml::rms_norm(stream, x, out, Norm::new(1e-5))),
        ("rope", ml::rope(stream, x, first_index, out, &rope)),
        ("sample", ml::sample(stream, &foreign, first_index, &mut token, Sampling::new(1.0))),
        ("scatter", ml::scatter(stream, x, &indices, out)),
        ("softmax", ml::softmax(stream, x, out, Softmax::new())),
        ("unary", ml::unary(stream, x, out, Activation::Relu)),
    ] {
        let expected = Error::invalid_argument(&format!("ml::{name}"), "a buffer belongs to another device");
        assert_eq!(result, Err(expected));
    }
}
