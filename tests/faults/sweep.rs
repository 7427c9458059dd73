//! One workload, with a fault at each place in turn.

use crate::common::stride;
use crate::fixtures::{affine, affine_on_cpu};
use crate::watch::watched;
use lapilli::{Device, Error, Fault, Result};

const LEN: usize = 300;

/// Transfers of each kind, kernels, a graph, a future and a profile, on two streams. It checks each result.
fn workload(device: &Device) -> Result<()> {
    let streams: Vec<_> = device.streams().collect();
    let after = |steps| (0..LEN as u32).map(move |word| (0..steps).fold(word, |word, _| affine_on_cpu(word, 5)));
    let source = streams[0].upload(&after(0).collect::<Vec<_>>())?;
    let mut result = streams[1].zeros::<u32>(LEN)?;
    affine(&streams[1], source.view(), 5, None, result.view_mut())?;
    assert!(streams[0].to_vec(&result)?.into_iter().eq(after(1)));

    let graph = streams[0].record(|recording| {
        let mut temporary = recording.zeros::<u32>(LEN)?;
        affine(recording, result.view(), 5, None, temporary.view_mut())?;
        recording.copy(&temporary, &mut result)
    })?;
    streams[0].replay(&graph)?;
    assert!(smol::block_on(streams[1].read(&result)?.into_future())?.iter().copied().eq(after(2)));

    #[cfg(feature = "profile")]
    let profiler = device.profile()?;
    let mut pinned = device.pinned::<u32>(LEN)?;
    streams[0].read_pinned(&result, &mut pinned, 0)?;
    assert!(pinned.as_slice()?.iter().copied().eq(after(2)));
    #[cfg(feature = "profile")]
    profiler.finish()?;

    drop((source, result, graph, pinned));
    device.trim()
}

/// Raises N until the fault no longer comes, and returns the errors.
fn sweep(fault: Fault) -> Vec<Error> {
    let (mut errors, mut clean_runs) = (Vec::new(), 0);
    // Threads race, so the count of calls varies a little, and closing makes a few more.
    for at in (1..).step_by(stride()) {
        let run = move |device: &Device| {
            let (result, injected) = (workload(device), device.faults_injected());
            // An error that is not fatal promises that the device still works. Memory stays full, though.
            let is_lasting = matches!(fault, Fault::OutOfDeviceMemory | Fault::OutOfHostMemory);
            match &result {
                Err(error) if error.is_fatal() => assert_eq!(device.stream().finish().as_ref(), Err(error)),
                Err(error) if !is_lasting => assert_eq!(workload(device), Ok(()), "after {error} at {at}"),
                _ => {}
            }
            (result, injected)
        };
        let outcome = watched(|builder| builder.streams(2).ring_size(4 << 10).fault(fault, at), run);
        let (result, injected) = outcome.unwrap_or_else(|error| (Err(error), 1));
        assert!(injected > 0 || result.is_ok(), "{result:?} with no fault");
        errors.extend(result.err());
        clean_runs = if injected == 0 { clean_runs + 1 } else { 0 };
        if clean_runs == if fault == Fault::FailedCall { 4usize.div_ceil(stride()) } else { 1 } {
            break;
        }
    }
    errors
}

#[track_caller]
fn assert_all(errors: &[Error], at_least: usize, is_right: impl Fn(&Error) -> bool) {
    assert!(errors.len() >= (at_least / stride()).max(1) && errors.iter().all(is_right), "{errors:#?}");
}

#[test]
fn any_vulkan_call_may_fail() {
    let is_right = |error: &Error| match error {
        Error::DeviceLost { details, .. } => details.as_ref().is_some_and(|text| text.contains("out of host memory")),
        error => matches!(error, Error::OutOfMemory { on_device: false, .. }),
    };
    assert_all(&sweep(Fault::FailedCall), 80, is_right);
}

#[test]
fn the_device_may_be_lost_at_any_submission() {
    assert_all(&sweep(Fault::DeviceLost), 4, |error| matches!(error, Error::DeviceLost { work: Some(_), .. }));
}

#[test]
fn the_driver_may_hide_a_loss_at_any_submission() {
    assert_all(&sweep(Fault::HiddenLoss), 4, |error| matches!(error, Error::DeviceLost { work: Some(_), .. }));
}

#[test]
fn any_submission_may_be_dropped() {
    assert_all(&sweep(Fault::DroppedWork), 4, |error| matches!(error, Error::WorkDropped { .. }));
}

#[test]
fn any_pipeline_may_fail() {
    assert_all(&sweep(Fault::FailedPipeline), 2, |error| error.to_string().contains("for the kernel `"));
}

#[test]
fn memory_may_run_out_at_any_allocation() {
    // On a card, one chunk holds all the memory that the host maps.
    for (fault, expected, at_least) in [(Fault::OutOfDeviceMemory, true, 2), (Fault::OutOfHostMemory, false, 1)] {
        let is_right = |error: &Error| matches!(error, Error::OutOfMemory { on_device, asked: Some(1..), .. } if *on_device == expected);
        assert_all(&sweep(fault), at_least, is_right);
    }
}
