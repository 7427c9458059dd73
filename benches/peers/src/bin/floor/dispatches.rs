//! The cases that run `increment`.

use crate::{
    commands::Recorder,
    gpu::Gpu,
    memory::{DEVICE, DOWNLOAD, UPLOAD},
    queue::Queue,
};
use ash::vk::PipelineStageFlags as Stage;
use lapilli_peers::{
    MESSAGE_BYTES, RANGE_BYTES,
    common::{self, Message, Outcome},
};

/// Times `case`, which records and runs, and `<case>_replay`, which only runs.
pub fn launches(gpu: &Gpu, (case, ranges): (&str, usize), launches: usize) -> Outcome {
    let bytes = ranges * RANGE_BYTES;
    let (counters, result) = (gpu.buffer(bytes, DEVICE)?, gpu.buffer(bytes, DOWNLOAD)?);
    let (increment, set) = (gpu.pipeline(c"increment")?, gpu.set([&counters; 2], RANGE_BYTES)?);
    // One barrier for each round over the ranges. With one range, each dispatch depends on the last.
    let body = |c: &Recorder| {
        c.pipeline(increment);
        for (i, range) in (0..ranges).cycle().take(launches).enumerate() {
            if i > 0 && range == 0 {
                c.barrier(Stage::COMPUTE_SHADER, Stage::COMPUTE_SHADER);
            }
            if i == 0 || ranges > 1 {
                c.bind(set, range * RANGE_BYTES);
            }
            c.dispatch(1, 1);
        }
    };
    let measure = |case: &str, run: &dyn Fn() -> Outcome| {
        gpu.run(|c| c.fill(&counters, 0..bytes, 0))?;
        let time = common::time_launches(launches, run)?;
        gpu.run(|c| c.copy(&counters, &result, bytes))?;
        common::report_launches(case, time, launches, bytemuck::cast_slice(result.host))
    };
    let commands = gpu.commands()?;
    measure(case, &|| gpu.queue.run(commands.record(body)?))?;
    measure(&format!("{case}_replay"), &|| gpu.queue.run(commands))
}

/// Makes what a round trip needs, and returns the trip.
pub fn round_trip(gpu: &Gpu, wait: fn(&Queue, u64) -> Outcome) -> Outcome<impl FnMut(&mut Message) -> Outcome> {
    let [up, buffer, down] = [UPLOAD, DEVICE, DOWNLOAD].map(|flags| gpu.buffer(MESSAGE_BYTES, flags));
    let (up, buffer, down) = (up?, buffer?, down?);
    let (increment, set) = (gpu.pipeline(c"increment")?, gpu.set([&buffer; 2], MESSAGE_BYTES)?);
    let commands = gpu.commands()?;
    Ok(move |message: &mut Message| {
        let message = bytemuck::cast_slice_mut(message);
        up.host.copy_from_slice(message);
        commands.record(|c| {
            c.copy(&up, &buffer, MESSAGE_BYTES);
            c.barrier(Stage::TRANSFER, Stage::COMPUTE_SHADER);
            c.pipeline(increment);
            c.bind(set, 0);
            c.dispatch(MESSAGE_BYTES / RANGE_BYTES, 1);
            c.barrier(Stage::COMPUTE_SHADER, Stage::TRANSFER);
            c.copy(&buffer, &down, MESSAGE_BYTES);
        })?;
        wait(&gpu.queue, gpu.queue.submit(commands)?)?;
        message.copy_from_slice(down.host);
        Ok(())
    })
}
