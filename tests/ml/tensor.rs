//! What a tensor accepts, and which bytes it stands for.

use crate::common;
use lapilli::ml::{DType, OwnedTensor, Tensor, TensorMut};

#[test]
fn a_tensor_spans_just_its_elements() {
    let mut buffer = common::device().stream().zeros::<f32>(24).unwrap();
    let part = TensorMut::new(&mut buffer, &[4, 6]).unwrap().slice(0, 1..3).unwrap().slice(1, 2..5).unwrap();
    assert_eq!((part.bytes().byte_offset(), part.bytes().len()), (4 * 8, 4 * 9));
    assert_eq!(part.bytes().view(), part.transpose(0, 1).unwrap().view().bytes());
    assert!(part.slice(0, 2..2).unwrap().bytes().is_empty());
}

#[test]
fn a_slice_takes_any_kind_of_range() {
    let mut buffer = common::device().stream().zeros::<f32>(6).unwrap();
    let all = Tensor::from(&mut buffer).reshape(&[2, 3]).unwrap();
    assert_eq!(all.slice(1, ..).unwrap(), all);
    assert_eq!(all.slice(1, 1..).unwrap(), all.slice(1, 1..=2).unwrap());
    assert_eq!(all.slice(1, ..2).unwrap().shape(), [2, 2]);
    let endless = all.slice(0, ..1).unwrap().slice(1, ..1).unwrap().broadcast_to(&[1, usize::MAX]).unwrap();
    for refused in [all.slice(1, 4..), all.slice(2, ..), all.slice(1, ..=3), endless.slice(1, ..=usize::MAX)] {
        assert!(refused.is_err(), "{refused:?}");
    }
}

#[test]
fn a_quantized_tensor_keeps_its_blocks_whole() {
    let buffer = common::device().stream().zeros::<u8>(3 * 2 * 34).unwrap();
    let weight = Tensor::from_bytes(&buffer, DType::Q8_0, &[3, 64]).unwrap();
    let right = weight.slice(1, 32..64).unwrap().bytes();
    assert_eq!((right.byte_offset(), right.len()), (34, 5 * 34));
    for refused in [weight.transpose(0, 1), weight.slice(1, 16..48), weight.slice(1, 0..16), weight.reshape(&[12, 16])]
    {
        assert!(refused.unwrap_err().to_string().contains("block"));
    }
}

#[test]
fn a_tensor_that_does_not_fit_its_view_is_refused_with_the_cause() {
    let mut buffer = common::device().stream().zeros::<u8>(64).unwrap();
    let bytes = buffer.view_mut();
    let refusals = [
        (Tensor::from_bytes(bytes, DType::F32, &[15]), "takes 60 bytes in F32, and the view has 64"),
        (Tensor::strided(bytes, DType::F16, &[2, 2], &[31, 1]), "takes 66 bytes"),
        (Tensor::strided(bytes, DType::F32, &[2], &[usize::MAX / 2]), "the view has 64"),
        (Tensor::strided(bytes.slice(2..).unwrap(), DType::F32, &[1], &[1]), "a multiple of 4 bytes, not at 2"),
        (TensorMut::strided(bytes, DType::F32, &[2, 3], &[2, 1]).map(Tensor::from), "overlap itself"),
    ];
    for (result, cause) in refusals {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn an_owned_tensor_checks_its_shape_and_its_type() {
    let device = common::device();
    let stream = device.stream();
    let tensor = OwnedTensor::upload(&stream, &[1i64, 2, 3, 4, 5, 6], &[3, 2]).unwrap();
    assert_eq!((tensor.dtype(), tensor.shape(), tensor.view().strides()), (DType::I64, &[3, 2][..], &[2, 1][..]));
    assert_eq!(tensor.to_vec::<i64>(&stream).unwrap(), [1, 2, 3, 4, 5, 6]);
    assert!(OwnedTensor::zeros(&stream, DType::F16, &[3, 0]).unwrap().view().is_empty());
    common::assert_invalid(tensor.to_vec::<f32>(&stream).map(drop), "is I64");
    for (refused, cause) in [
        (OwnedTensor::upload(&stream, &[1.0f32; 5], &[3, 2]), "takes 24 bytes"),
        (OwnedTensor::zeros(&stream, DType::I64, &[usize::MAX / 4]), "too large"),
        (OwnedTensor::zeros(&stream, DType::U8, &[1; 9]), "at most 8 axes"),
        (OwnedTensor::zeros(&stream, DType::Q8_0, &[2, 48]), "whole blocks"),
    ] {
        common::assert_invalid(refused.map(drop), cause);
    }
}
