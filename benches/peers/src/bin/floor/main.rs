//! What hand-written Vulkan costs for the cases of the runtime benchmark: the floor under any wrapper.
//!
//! The helpers here check nothing at run time, which is the point of measuring them. Their `SAFETY`
//! comments rest on two rules that every case keeps:
//!
//! - **Lifetime.** Only buffers are freed. Every other Vulkan object lives until the process ends.
//! - **Order.** A case waits for a submission before it drops or touches a buffer that the submission
//!   uses, and before it records that command buffer again. Only the main thread records.

mod commands;
mod copies;
mod dispatches;
mod gpu;
mod memory;
mod queue;
mod transfers;

use gpu::Gpu;
use lapilli_peers::common::{self, CHAIN, INDEPENDENT, Message, Options, Outcome};
use queue::Queue;
use std::process::ExitCode;

fn first_trip(message: &mut Message) -> Outcome {
    dispatches::round_trip(&Gpu::open()?, Queue::wait)?(message)
}

fn cases(options: &Options) -> Outcome {
    let (gpu, sizes) = (Gpu::open()?, &options.sizes);
    eprintln!("device: {}", gpu.properties.device_name_as_c_str()?.to_string_lossy());
    for case in [CHAIN, INDEPENDENT] {
        if options.wants(&[&format!("{}_replay", case.0)]) {
            dispatches::launches(&gpu, case, sizes.launches)?;
        }
    }
    if options.wants(&["round_trip_spin"]) {
        common::round_trips("round_trip", sizes.round_trips, dispatches::round_trip(&gpu, Queue::wait)?)?;
        common::round_trips("round_trip_spin", sizes.round_trips, dispatches::round_trip(&gpu, Queue::spin)?)?;
    }
    if options.wants(&["copy_kernel", "copy_command"]) {
        copies::within_device(&gpu, sizes.copy)?;
    }
    if options.wants(&["upload_dma", "download_dma"]) {
        transfers::dma(&gpu, sizes.transfer)?;
    }
    for threads in [1, 4] {
        if options.wants(&[&format!("upload_pageable_{threads}t"), &format!("download_pageable_{threads}t")]) {
            transfers::pageable(&gpu, sizes.transfer, threads)?;
        }
    }
    if options.wants(&["alloc_free"]) {
        // The driver takes a hundred times as long as a library that sub-allocates.
        common::alloc_free("alloc_free", sizes.launches / 40, &&gpu)?;
    }
    Ok(())
}

fn main() -> ExitCode {
    common::main(first_trip, cases)
}
