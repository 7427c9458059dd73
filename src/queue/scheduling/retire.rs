//! Collects the timestamps of completed frames, and releases their pipelines and replays.
//!
//! A busy queue does both whenever it reuses a slot. For an idle queue, the queue thread calls [`Queue::retire`].

use super::scheduler::{Queue, Scheduler};
use super::slots::Slot;
use crate::error::Result;
use crate::sync::lock;

impl Queue<'_> {
    /// Empties the slots whose frames have completed. Returns whether every frame up to `last` has completed.
    pub(super) fn retire(self, last: u64) -> Result<bool> {
        let completed = self.poll()?;
        for slot in &self.state().submitter.slots {
            let Slot { number, frame, timer, .. } = &mut *lock(slot);
            if *number <= completed {
                // SAFETY: the slot's frame has completed.
                unsafe { timer.collect(&frame.batch, &self.scheduler.profiling)? };
                frame.clear();
            }
        }
        Ok(last <= completed)
    }
}

impl Scheduler {
    /// Adds the frames that are known to have completed to the captures, without waiting for their slots to be reused.
    /// The caller must hold no slot's lock.
    pub fn collect(&self) -> Result<()> {
        for queue in self.queues() {
            for slot in &queue.state().submitter.slots {
                let Slot { number, frame, timer, .. } = &mut *lock(slot);
                if *number <= queue.completed() {
                    // SAFETY: the slot's frame has completed.
                    unsafe { timer.collect(&frame.batch, &self.profiling)? };
                }
            }
        }
        Ok(())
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

            // Nothing waits for the work or queues more, so only the queue thread can release the pipeline.
            let start = Instant::now();
            while pipeline.strong_count() > 0 {
                assert!(start.elapsed() < Duration::from_secs(60), "the pipeline was never released");
                std::thread::sleep(Duration::from_millis(1));
            }
            assert!(ticket.unwrap().is_done().unwrap(), "the pipeline was released before its work ended");
        }
    }
}
