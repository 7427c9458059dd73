//! The quantized formats, against what the `gguf` Python package decodes. `make_blocks.py` wrote the samples.

use crate::{blocks::*, harness::*};
use fastrand::Rng;
use lapilli::{Arg, Constant, Module, ml::DType};

/// Some blocks, and their weights.
fn sample(dtype: DType) -> (Vec<u8>, Vec<f32>) {
    let samples: serde_json::Value = serde_json::from_str(include_str!("blocks.json")).unwrap();
    let bytes = |field: &str| -> Vec<u8> {
        let hex = samples[format!("{dtype:?}")][field].as_str().unwrap();
        (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
    };
    (bytes("blocks"), bytemuck::pod_collect_to_vec(&bytes("weights")))
}

#[test]
fn the_hosts_decoder_gives_exactly_the_weights_of_gguf() {
    for dtype in QUANTIZED {
        let (blocks, weights) = sample(dtype);
        assert_eq!(dequantize(dtype, &blocks), weights, "{dtype:?}");
    }
}

#[test]
fn the_shaders_decoders_give_exactly_the_weights_of_gguf() {
    on_the_device(|stream| {
        let spirv = include_bytes!(concat!(env!("OUT_DIR"), "/test/dequantize.spv"));
        // SAFETY: it is shaderc's output, and valid for every format.
        let module = unsafe { Module::new(stream.device(), "dequantize", spirv) }.unwrap();
        for dtype in QUANTIZED {
            let (mut blocks, mut weights) = sample(dtype);
            let more = random_blocks(&mut Rng::with_seed(1), dtype, 8 * dtype.block_len());
            weights.extend(dequantize(dtype, &more));
            blocks.extend(more);

            let kernel = module.kernel("main", &[Constant::new("FORMAT", dtype as u32)]).unwrap();
            let (blocks, mut out) = (stream.upload(&blocks).unwrap(), stream.zeros::<f32>(weights.len()).unwrap());
            let args = [Arg::read(&blocks), Arg::write(&mut out)];
            // SAFETY: each workgroup decodes 16 of the blocks' weights, and `out` has room for them all.
            unsafe { stream.launch(&kernel).args(&args).dispatch(weights.len() as u32 / 16) }.unwrap();
            assert_eq!(stream.to_vec(&out).unwrap(), weights, "{dtype:?}");
        }
    });
}
