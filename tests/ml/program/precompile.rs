//! Pipelines that are compiled in the background, for batches that have not come yet.

use crate::common;
use lapilli::ml::{Activation, Attention, DType, Op, OwnedTensor, Precompiler, Program};
use lapilli::{Result, Stream};
use std::fs;
use std::path::Path;

const WIDTH: usize = 64;

/// Attention, and then a gated MLP with its norm and its residual.
fn layer(stream: &Stream, tokens: usize) -> Result<Program> {
    let p = Program::builder(stream.device());
    let weight = |dtype, shape: &[usize]| p.constant(&OwnedTensor::zeros(stream, dtype, shape)?);
    let linear = |x| p.linear(x, weight(DType::F16, &[WIDTH, WIDTH])?);
    let cache = || p.input(DType::F16, &[1, 1, 256, WIDTH]);
    let x =
        p.apply(Op::Attention(Attention::new()), [p.input(DType::F32, &[1, 1, tokens, WIDTH])?, cache()?, cache()?])?;
    let normed = p.apply(Op::RmsNorm { epsilon: 1e-5 }, [x, weight(DType::F32, &[WIDTH])?])?;
    let y = p.add(linear(p.mul(p.unary(linear(normed)?, Activation::Silu)?, linear(normed)?)?)?, x)?;
    // For many tokens the first norm is a step too, and has the pipeline of this one.
    let y = p.apply(Op::RmsNorm { epsilon: 1e-5 }, [y, weight(DType::F32, &[WIDTH])?])?;
    p.compile(stream, &[y])
}

/// Each pipeline is a file in the cache.
fn count_files(path: &Path) -> usize {
    fs::read_dir(path).map_or(1, |entries| entries.map(|entry| count_files(&entry.unwrap().path())).sum())
}

#[test]
fn other_batches_need_no_new_pipeline() {
    let folder = tempfile::tempdir().unwrap();
    let device = common::device_with(|builder| builder.cache(true).cache_dir(folder.path()));
    let stream = device.stream();
    let count_pipelines = || {
        stream.device().flush_cache();
        count_files(folder.path())
    };
    let first = layer(&stream, 2).unwrap();
    let before = count_pipelines();

    let precompiler = Precompiler::new(&stream, 33);
    precompiler.add(&first);
    precompiler.wait();
    let after = count_pipelines();
    assert!(after > before);
    for tokens in [1, 3, 8, 12, 17, 33] {
        let program = layer(&stream, tokens).unwrap();
        assert_eq!(count_pipelines(), after, "{program}");
    }
}

#[test]
fn dropping_a_precompiler_ends_its_work() {
    let device = common::device_with(|builder| builder);
    let precompiler = Precompiler::new(&device.stream(), usize::MAX);
    precompiler.add(&layer(&device.stream(), 1).unwrap());
}
