//! Copies within the device, by a kernel and by the copy command, in GPU time.

use crate::{
    commands::Recorder,
    gpu::Gpu,
    memory::{DEVICE, DOWNLOAD},
};
use ash::vk;
use lapilli_peers::common::{self, MIB, Outcome};

/// The rates count the bytes read and the bytes written.
pub fn within_device(gpu: &Gpu, bytes: usize) -> Outcome {
    let (from, to, staging) = (gpu.buffer(bytes, DEVICE)?, gpu.buffer(bytes, DEVICE)?, gpu.buffer(bytes, DOWNLOAD)?);
    let (pipeline, set) = (gpu.pipeline(c"copy")?, gpu.set([&to, &from], bytes)?);
    let info = vk::QueryPoolCreateInfo::default().query_type(vk::QueryType::TIMESTAMP).query_count(2);
    // SAFETY: a pool of timestamps needs no feature.
    let queries = unsafe { gpu.device.create_query_pool(&info, None)? };

    let by_kernel = |c: &Recorder| {
        c.pipeline(pipeline);
        c.bind(set, 0);
        c.dispatch(256, bytes / MIB); // 256 workgroups move 1 MiB.
    };
    let by_command = |c: &Recorder| c.copy(&from, &to, bytes);
    for (case, seed, copy) in [("copy_kernel", 1, &by_kernel as &dyn Fn(&Recorder)), ("copy_command", 2, &by_command)] {
        let sent = common::pattern(bytes, seed);
        staging.host.copy_from_slice(&sent);
        gpu.run(|c| c.copy(&staging, &from, bytes))?;
        let commands = gpu.commands()?.record(|c| c.timed(queries, copy))?;
        let nanoseconds = common::median(51, || {
            gpu.queue.run(commands)?;
            let mut ticks = [0u64; 2];
            let flags = vk::QueryResultFlags::TYPE_64 | vk::QueryResultFlags::WAIT;
            // SAFETY: the run has written both queries, and `ticks` has 64 bits for each.
            unsafe { gpu.device.get_query_pool_results(queries, 0, &mut ticks, flags)? };
            Ok((ticks[1] - ticks[0]) as f64 * f64::from(gpu.properties.limits.timestamp_period))
        })?;
        staging.host.fill(0);
        gpu.run(|c| c.copy(&to, &staging, bytes))?;
        common::check(case, *staging.host == sent)?;
        common::report(case, 2.0 * bytes as f64 / nanoseconds, "GB/s");
    }
    Ok(())
}
