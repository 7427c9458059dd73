//! Letting go of the pipelines and replays of frames that have ended.
//!
//! A busy queue does that as it reuses each slot. The worker does it here for one that has gone quiet.

use super::Queue;
use super::submit::Slot;
use crate::error::Result;
use crate::sync::lock;

impl Queue<'_> {
    /// Empties the slots whose frames have ended. The result is whether all up to `last` have.
    pub(super) fn retire(self, last: u64) -> Result<bool> {
        let completed = self.poll()?;
        for slot in &self.lane().submitter.slots {
            let Slot { number, frame, timer, .. } = &mut *lock(slot);
            if *number <= completed {
                // SAFETY: the slot's frame has ended.
                unsafe { timer.collect(&frame.batch, &self.scheduler.profiling)? };
                frame.clear();
            }
        }
        Ok(last <= completed)
    }
}

#[cfg(test)]
mod tests {
    use crate::{Arg, Device, Module, Result, Stream};
    use std::sync::Arc;
    use std::time::{Duration, Instant};

    #[test]
    fn a_kernel_dropped_in_flight_is_released_when_its_work_ends() {
        let builder = Device::builder().allow_software(true).read_config_file(false).cache(false);
        let stream = builder.build().unwrap().stream();
        let spirv = include_bytes!(concat!(env!("OUT_DIR"), "/test/churn.spv"));
        let mut state = stream.upload(&[1u32]).unwrap();
        for as_graph in [false, true] {
            // SAFETY: it is shaderc's output.
            let kernel = unsafe { Module::new(stream.device(), "churn", spirv) }.unwrap().kernel("main", &[]).unwrap();
            let pipeline = Arc::downgrade(&kernel.pipeline);
            let args = [Arg::write(&mut state)];
            let work = |stream: &Stream| -> Result<()> {
                // SAFETY: the kernel touches one word.
                (0..100).try_for_each(|_| unsafe { stream.launch(&kernel).args(&args).dispatch(1) })
            };
            let ticket = match as_graph {
                false => work(&stream).and_then(|()| stream.flush()),
                true => stream.replay(&stream.record(work).unwrap()),
            };
            drop(kernel);

            // Nothing waits for the work or queues more, so only the worker can release it.
            let start = Instant::now();
            while pipeline.strong_count() > 0 {
                assert!(start.elapsed() < Duration::from_secs(60), "the pipeline was never released");
                std::thread::sleep(Duration::from_millis(1));
            }
            assert!(ticket.unwrap().is_done().unwrap(), "the pipeline was released before its work ended");
        }
    }
}
