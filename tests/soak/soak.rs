//! Sixteen threads on four streams, in phases between which nothing may have piled up.

use crate::census::{Census, have_malloc_return_large_blocks};
use crate::common::{device_with, setting};
use crate::worker::{Tally, Worker};
use crate::{alone, report};
use fastrand::Rng;
use lapilli::{Device, Result};
use std::thread;
use std::time::{Duration, Instant};

const THREADS: u64 = 16;
const PHASES: u64 = 10;
/// The phases in which pipelines compile and lists find their size.
const WARM_UP: u64 = 3;

/// Takes the staging rings, which would otherwise come whenever each is first needed.
fn open_rings(device: &Device) -> Result<()> {
    device.streams().try_for_each(|stream| {
        let mut buffer = stream.zeros::<u32>(1)?;
        stream.write_with(&mut buffer, |_, _| Result::<()>::Ok(()))?;
        stream.read(&buffer)?.wait().map(drop)
    })
}

/// Runs about this many operations, and frees all that they made.
fn run_phase(device: &Device, rng: &mut Rng, operations: u64) -> Result<Tally> {
    // Waits are batched in a long run, and frequent in a short one.
    let round = (operations / THREADS / 4).clamp(100, 2000);
    let counter = device.stream().zeros::<u32>(1)?;
    let tally = thread::scope(|scope| {
        let start = |_| {
            let (rng, counter) = (rng.fork(), counter.share());
            scope.spawn(move || Worker::new(device, rng, counter, round)?.run(operations.div_ceil(THREADS)))
        };
        let threads: Vec<_> = (0..THREADS).map(start).collect();
        threads
            .into_iter()
            .try_fold(Tally::default(), |sum, thread| Ok::<_, lapilli::Error>(sum.plus(&thread.join().unwrap()?)))
    })?;
    let steps = (0..tally.of("shared dispatch")).fold(0, |word, _| crate::fixtures::affine_on_cpu(word, 1));
    assert_eq!(device.stream().to_vec(&counter)?, [steps], "an update of the buffer that all threads share was lost");
    Ok(tally)
}

/// A queue lets go of its last frames, and a thread leaves `/proc`, a moment after its end.
fn census_at_rest(device: &Device, baseline: Option<&Census>) -> Result<Census> {
    device.streams().try_for_each(|stream| stream.finish())?;
    assert_eq!(device.memory().in_use, 0);
    device.trim()?;
    let start = Instant::now();
    loop {
        thread::sleep(Duration::from_millis(20));
        let census = Census::take(device);
        if baseline.is_none_or(|baseline| census.growth_since(baseline).is_empty()) || start.elapsed().as_secs() >= 1 {
            return Ok(census);
        }
    }
}

#[test]
fn sixteen_threads_of_mixed_operations_get_right_results_and_leak_nothing() -> Result<()> {
    let _alone = alone();
    have_malloc_return_large_blocks();
    let (operations, seed) =
        (setting("LAPILLI_TEST_SOAK").unwrap_or(30_000), setting("LAPILLI_TEST_SEED").unwrap_or(1));
    // Small rings wrap and fill often.
    let device = device_with(|builder| builder.streams(4).ring_size(256 << 10));
    open_rings(&device)?;

    let (start, mut rng, mut tally) = (Instant::now(), Rng::with_seed(seed), Tally::default());
    let (mut baseline, mut grown) = (None, Vec::new());
    for phase in 1..=PHASES {
        tally = tally.plus(&run_phase(&device, &mut rng, operations.div_ceil(PHASES))?);
        let census = census_at_rest(&device, baseline.as_ref())?;
        report(format_args!("soak: {} operations right after {:.1?}; {census}", tally.total(), start.elapsed()));
        match &baseline {
            Some(baseline) => grown = census.growth_since(baseline),
            None => baseline = (phase == WARM_UP).then_some(census),
        }
    }
    let (total, adapter, time) = (tally.total(), device.adapter().name(), start.elapsed());
    report(format_args!("soak: {total} operations on {adapter} in {time:.1?}, seed {seed}, grown {grown:?}: {tally}"));
    assert!(grown.is_empty(), "{grown:?} did not stay flat");
    assert!(total >= operations && tally.has_every_kind(), "{tally}");
    Ok(())
}
