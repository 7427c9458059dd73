//! The fragments, which use variables that they do not declare. Each is wrapped in a function that is only type-checked.

#![allow(dead_code, reason = "the fragments are compiled and never run")]
#![allow(clippy::too_many_arguments, clippy::needless_borrow, reason = "the fragments are fixed")]

use lapilli::ml::{self, Activation, Attention, Input, Matmul, Norm, Projection, Reduction, Rope, Tensor, TensorMut};
use lapilli::raw::{self, ExistingDevice, TimelinePoint, ash, ash::vk};
use lapilli::{Arg, Buffer, Device, Feature, Kernel, Stream};
use std::fs::File;
use std::sync::{Arc, Mutex};

type Result<T, E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

fn configuration() -> Result<Device> {
    let device = Device::builder().read_environment(false).read_config_file(false).build()?;
    Ok(device)
}

fn errors(device: Device, run: fn(&Device) -> lapilli::Result<()>) -> lapilli::Result<()> {
    match run(&device) {
        Err(error) if error.is_fatal() => run(&Device::builder().build()?),
        result => result,
    }
}

fn ml_token(
    stream: Stream,
    [mut hidden, mut normed, mut logits, norm_weight, embedding]: [Buffer<f32>; 5],
    mut token: Buffer<u32>,
    [vocabulary, width]: [usize; 2],
) -> Result<()> {
    ml::rms_norm(&stream, &hidden, &mut normed, Norm::new(1e-5).weight(&norm_weight))?;
    ml::matmul(&stream, &normed, Tensor::new(&embedding, &[vocabulary, width])?, &mut logits, Matmul::linear())?;
    ml::reduce(&stream, &logits, &mut token, Reduction::ArgMax, 0)?;
    ml::gather(&stream, Tensor::new(&embedding, &[vocabulary, width])?, &token, &mut hidden)?; // the next token starts with no wait
    Ok(())
}

fn ml_matmul(stream: Stream, [a, b, x, weight, bias]: [Tensor; 5], out: TensorMut) -> Result<()> {
    ml::matmul(&stream, a, b, out, Matmul::new())?; // [.., M, K] × [.., K, N]
    ml::matmul(&stream, x, weight, out, Matmul::linear().bias(bias).activation(Activation::Gelu))?; // weight: [.., N, K]
    Ok(())
}

fn ml_layer(
    stream: Stream,
    [attention_norm, mlp_norm]: [Buffer<f32>; 2],
    rope: Rope,
    [wq, wk, wv, wo, gate, up, down]: [Tensor; 7],
    [positions, length, key_heads, value_heads]: [Tensor; 4],
    [hidden, query, query_heads, keys, values, gated]: [TensorMut; 6],
) -> Result<()> {
    let normed = Input::new(hidden).rms_norm(&attention_norm, 1e-5);
    let turned = Projection::new().rope(&rope, positions);
    ml::project(&stream, normed, wq, query, turned)?; // these three need no barrier between them
    ml::project(&stream, normed, wk, keys, turned.scatter(positions))?;
    ml::project(&stream, normed, wv, values, Projection::new().scatter(positions))?;
    ml::attention(
        &stream,
        query_heads,
        key_heads,
        value_heads,
        query_heads,
        Attention::new().causal(true).length(length),
    )?;
    ml::matmul(&stream, query, wo, hidden, Matmul::linear().residual(hidden))?;
    ml::project_gated(&stream, Input::new(hidden).rms_norm(&mlp_norm, 1e-5), gate, up, gated, Activation::Silu)?;
    ml::matmul(&stream, gated, down, hidden, Matmul::linear().residual(hidden))?;
    Ok(())
}

fn ml_attention(
    stream: Stream,
    [keys, values]: [Buffer<ml::f16>; 2],
    length: Buffer<u32>,
    query: Tensor,
    out: TensorMut,
    [capacity, kv_heads, size]: [usize; 3],
) -> Result<()> {
    // A cache of [capacity, kv_heads, size], of which the device knows how much is in use.
    let cache = |buffer| Tensor::new(buffer, &[capacity, kv_heads, size])?.transpose(0, 1);
    ml::attention(&stream, query, cache(&keys)?, cache(&values)?, out, Attention::new().causal(true).length(&length))?;
    Ok(())
}

fn profiling(device: Device, stream: Stream, [x, weights]: [Tensor; 2], query: TensorMut) -> Result<()> {
    let profiler = device.profile()?;
    ml::matmul(&stream.scope("layer 0").scope("query"), x, weights, query, Matmul::linear())?;
    let profile = profiler.finish()?;
    println!("{profile}");
    profile.write_trace(File::create("trace.json")?)?;
    Ok(())
}

fn declared_work(stream: Stream, kernel: Kernel, args: [Arg; 2], [bytes, flops]: [u64; 2], grid: u32) -> Result<()> {
    // SAFETY: this function is never called.
    unsafe {
        stream.launch(&kernel).args(&args).work(bytes, flops).dispatch(grid)?;
    }
    Ok(())
}

fn addresses(stream: Stream, kernel: Kernel, [nodes, mut sum]: [Buffer<u32>; 2]) -> Result<()> {
    // SAFETY: this function is never called.
    unsafe {
        let push = [raw::address(&nodes)?, raw::address(&sum)?];
        stream.launch(&kernel).push(&push).reaches(&[Arg::read(&nodes), Arg::write(&mut sum)]).dispatch(1)?;
    }
    Ok(())
}

fn own_submission(
    stream: Stream,
    vulkan: ash::Device,
    info: vk::SubmitInfo,
    fence: vk::Fence,
    [x, mut y]: [Buffer<u32>; 2],
) -> Result<Vec<u32>> {
    // SAFETY: this function is never called.
    unsafe {
        raw::with_queue(&stream, &[Arg::read(&x), Arg::write(&mut y)], |queue| {
            vulkan.queue_submit(queue, &[info], fence)
        })??;
        let values = stream.to_vec(&y)?;
        Ok(values)
    }
}

fn own_semaphore(stream: Stream, done: TimelinePoint, mut y: Buffer<u32>) -> Result<TimelinePoint> {
    // SAFETY: this function is never called.
    unsafe {
        let ready = raw::timeline_point(&stream.flush()?)?;
        // Submit commands that wait for `ready`, write `y`, and signal `done`.
        raw::wait_for(&stream, done, &[Arg::write(&mut y)])?;
        Ok(ready)
    }
}

fn existing_device(
    entry: ash::Entry,
    instance: ash::Instance,
    physical: vk::PhysicalDevice,
    device: ash::Device,
    family: u32,
    queue: Arc<Mutex<vk::Queue>>,
    renderer: Arc<()>,
) -> Result<Device> {
    let existing = ExistingDevice::new(&entry, &instance, physical, &device, family)
        .queue(queue.clone()) // Arc<Mutex<vk::Queue>>
        .features(&[Feature::Storage16, Feature::PushDescriptors])
        .owner(renderer.clone());
    // SAFETY: this function is never called.
    let device = unsafe { existing.open(Device::builder())? };
    Ok(device)
}

fn tuning(stream: Stream, [m, n, k]: [usize; 3], [a, b, mut c]: [Buffer<f32>; 3]) -> Result<()> {
    const MATMUL_REVISION: u32 = 1;
    fn matmul(_: &Stream, _: &Tile, _: &Buffer<f32>, _: &Buffer<f32>, _: &mut Buffer<f32>) -> lapilli::Result<()> {
        Ok(())
    }

    #[derive(Debug, Hash)]
    struct Tile {
        rows: u32,
        columns: u32,
    }

    const TILES: [Tile; 3] =
        [Tile { rows: 64, columns: 64 }, Tile { rows: 128, columns: 64 }, Tile { rows: 32, columns: 32 }];

    let choice = stream
        .tune("my_crate::matmul")
        .shape(&[m, n, k])
        .key(("f16", MATMUL_REVISION))
        .choose(&TILES, |trial, tile| matmul(trial, tile, &a, &b, &mut c))?;
    matmul(&stream, choice.candidate, &a, &b, &mut c)?;
    Ok(())
}
