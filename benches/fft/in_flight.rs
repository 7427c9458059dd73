//! Batches that go from the host, through a transform, and back to the host: one at a time, and several at once.

use crate::case::{Arrays, C32, Case};
use crate::kernel::{Bench, Outcome, report_bytes};
use lapilli::fft::{Plan, Planner};
use lapilli::{Buffer, Device, PinnedBuffer, Stream};
use std::time::Instant;

const BATCHES: usize = 24;
/// One to upload, one to transform and one to download.
const IN_FLIGHT: usize = 3;

/// What one batch in flight needs.
struct Lane {
    stream: Stream,
    signals: PinnedBuffer<C32>,
    on_device: Buffer<C32>,
    spectra: PinnedBuffer<C32>,
}

impl Lane {
    fn new(stream: Stream, values: &[C32]) -> Outcome<Self> {
        let (mut signals, spectra) = (stream.device().pinned(values.len())?, stream.device().pinned(values.len())?);
        signals.as_mut_slice()?.copy_from_slice(values);
        Ok(Self { on_device: stream.zeros(values.len())?, stream, signals, spectra })
    }

    /// Waits for this lane's last batch, and starts its next.
    fn start(&mut self, plan: &Plan<C32>) -> lapilli::Result<()> {
        let data = self.on_device.view_mut();
        self.stream.finish()?;
        self.stream.write_pinned(&self.signals, 0, data)?;
        plan.forward(&self.stream, data, data)?;
        self.stream.read_pinned(data, &mut self.spectra, 0).map(drop)
    }
}

/// The rate is that of the signals, which cross the bus once in each direction.
pub fn run(bench: &Bench, arrays: &Arrays) -> Outcome {
    let name = |count: usize| format!("fft_host_to_host_{count}_in_flight");
    if !bench.arguments.wants(&[&name(1), &name(IN_FLIGHT)]) {
        return Ok(());
    }
    let device = Device::builder().allow_software(true).streams(IN_FLIGHT).build()?;
    let case = if bench.is_quick { Case::signals(256, 64) } else { Case::signals(4096, 512) };
    let (plan, values) = (Planner::new(&device).plan(&case.shape)?, &arrays.values[..case.points()]);
    let mut lanes = device.streams().map(|stream| Lane::new(stream, values)).collect::<Outcome<Vec<_>>>()?;
    let expected = case.expected(arrays);

    for count in [1, IN_FLIGHT] {
        let lanes = &mut lanes[..count];
        for lane in lanes.iter_mut() {
            lane.start(&plan)?;
            lane.spectra.as_mut_slice()?.fill(f32::NAN.into());
        }
        let start = Instant::now();
        (0..BATCHES).try_for_each(|batch| lanes[batch % count].start(&plan))?;
        lanes.iter().try_for_each(|lane| lane.stream.finish())?;
        let microseconds = 1e6 * start.elapsed().as_secs_f64();
        for lane in lanes {
            expected.check(&name(count), lane.spectra.as_slice()?)?;
        }
        report_bytes(&name(count), BATCHES * size_of_val(values), microseconds);
    }
    Ok(())
}
