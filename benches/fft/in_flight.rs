//! Times batches that are uploaded, transformed and downloaded, first one at a time and then overlapped.

use crate::case::{Arrays, C32, Case};
use crate::kernel::{Bench, Outcome, report_bytes};
use lapilli::fft::{Plan, Planner};
use lapilli::{Buffer, Device, PinnedBuffer, Stream};
use std::time::Instant;

const BATCHES: usize = 24;
/// Enough batches for an upload, a transform and a download to overlap.
const IN_FLIGHT: usize = 3;

/// The stream and the buffers of one batch in flight.
struct Slot {
    stream: Stream,
    signals: PinnedBuffer<C32>,
    on_device: Buffer<C32>,
    spectra: PinnedBuffer<C32>,
}

impl Slot {
    fn new(stream: Stream, values: &[C32]) -> Outcome<Self> {
        let (mut signals, spectra) = (stream.device().pinned(values.len())?, stream.device().pinned(values.len())?);
        signals.as_mut_slice()?.copy_from_slice(values);
        Ok(Self { on_device: stream.zeros(values.len())?, stream, signals, spectra })
    }

    /// Waits for this slot's previous batch, and starts the next.
    fn start(&mut self, plan: &Plan<C32>) -> lapilli::Result<()> {
        let data = self.on_device.view_mut();
        self.stream.finish()?;
        self.stream.write_pinned(&self.signals, 0, data)?;
        plan.forward(&self.stream, data, data)?;
        self.stream.read_pinned(data, &mut self.spectra, 0).map(drop)
    }
}

/// The reported rate counts the signals' bytes once, although they cross the bus in both directions.
pub fn run(bench: &Bench, arrays: &Arrays) -> Outcome {
    let name = |count: usize| format!("fft_host_to_host_{count}_in_flight");
    if !bench.arguments.wants(&[&name(1), &name(IN_FLIGHT)]) {
        return Ok(());
    }
    let device = Device::builder().allow_software(true).streams(IN_FLIGHT).build()?;
    let case = if bench.is_quick { Case::signals(256, 64) } else { Case::signals(4096, 512) };
    let (plan, values) = (Planner::new(&device).plan(&case.shape)?, &arrays.values[..case.points()]);
    let mut slots = device.streams().map(|stream| Slot::new(stream, values)).collect::<Outcome<Vec<_>>>()?;
    let expected = case.expected(arrays);

    for count in [1, IN_FLIGHT] {
        let slots = &mut slots[..count];
        for slot in slots.iter_mut() {
            slot.start(&plan)?;
            slot.spectra.as_mut_slice()?.fill(f32::NAN.into());
        }
        let start = Instant::now();
        (0..BATCHES).try_for_each(|batch| slots[batch % count].start(&plan))?;
        slots.iter().try_for_each(|slot| slot.stream.finish())?;
        let microseconds = 1e6 * start.elapsed().as_secs_f64();
        for slot in slots {
            expected.check(&name(count), slot.spectra.as_slice()?)?;
        }
        report_bytes(&name(count), BATCHES * size_of_val(values), microseconds);
    }
    Ok(())
}
