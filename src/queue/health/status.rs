//! The failure state that a device's queues share. It holds the first failure, and a note on each frame in flight that
//! is enough to confirm that the frame ran and to describe it in an error.

use super::canary::{Canaries, Canary};
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::process::fork;
use crate::queue::encoding::{Batch, Command};
use crate::queue::threading::{Mutex, OnceLock};
use crate::sync::lock;
use crate::vulkan::Gpu;
use std::sync::Arc;

/// The most bytes of a command's label that a note keeps.
const LABEL_SIZE: usize = 128;

pub struct Health {
    /// The first failure on any queue, which every later call returns.
    failure: OnceLock<Error>,
    /// One for each queue. No other lock is taken while this one is held.
    queues: Mutex<Vec<QueueStatus>>,
    /// One for each slot of each queue.
    canaries: Option<Canaries>,
    /// The number of frames that a queue can have in flight.
    slots: usize,
    gpu: Arc<Gpu>,
}

struct QueueStatus {
    /// The last frame that is known to have run.
    confirmed: u64,
    notes: Vec<Note>,
}

/// Describes the last frame that was encoded in a slot.
struct Note {
    frame: u64,
    waits: Clock,
    canary: Option<Canary>,
    commands: usize,
    /// The labels of the first and the last command.
    labels: [String; 2],
}

impl Health {
    pub fn new(gpu: &Arc<Gpu>, queue_count: usize, slots: usize) -> Result<Self> {
        let note = |_| {
            let labels = [(); 2].map(|()| String::with_capacity(LABEL_SIZE));
            Note { frame: 0, waits: Clock::default(), canary: None, commands: 0, labels }
        };
        Ok(Self {
            failure: OnceLock::new(),
            queues: Mutex::new(
                (0..queue_count).map(|_| QueueStatus { confirmed: 0, notes: (0..slots).map(note).collect() }).collect(),
            ),
            canaries: gpu.has_canaries.then(|| Canaries::new(gpu, queue_count * slots)).transpose()?,
            slots,
            gpu: gpu.clone(),
        })
    }

    #[inline]
    pub fn check(&self) -> Result<()> {
        fork::check()?;
        self.failure.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    /// Marks the device as permanently failed, and returns its first failure. No retry can help now, so every cause is
    /// converted to a fatal error.
    #[cold]
    pub fn fail(&self, cause: Error) -> Error {
        let lost = |details| Error::DeviceLost { work: self.oldest_work(), details };
        let error = self.failure.get_or_init(|| match cause {
            Error::WorkDropped { .. } => cause,
            // SAFETY: the device is lost, because only the driver's own report of a loss has no details.
            Error::DeviceLost { details: None, .. } => lost(unsafe { self.gpu.fault_details() }),
            Error::DeviceLost { details, .. } => lost(details),
            cause => lost(Some(format!("queued work could not be carried out: {cause}"))),
        });
        error.clone()
    }

    /// Notes a frame that is about to be encoded, and returns the canary that the frame must set. The slot's previous
    /// frame must have been confirmed.
    pub fn note<'a>(
        &self,
        (queue, number): (usize, u64),
        waits: Clock,
        batches: impl DoubleEndedIterator<Item = &'a Batch> + Clone,
        can_set_events: bool,
    ) -> Option<Canary> {
        let slot = number as usize % self.slots;
        let first = batches.clone().find_map(|batch| batch.commands().next());
        let last = batches.clone().rev().find_map(|batch| batch.commands().next_back());
        let canaries = self.canaries.as_ref().filter(|_| can_set_events && first.is_some());

        let note = &mut lock(&self.queues)[queue].notes[slot];
        (note.frame, note.waits) = (number, waits);
        note.canary = canaries.map(|canaries| canaries.all[queue * self.slots + slot]);
        note.commands = batches.map(|batch| batch.commands().len()).sum();
        note.labels.iter_mut().zip(first.into_iter().chain(last)).for_each(|(label, command)| relabel(label, command));
        note.canary
    }

    /// Confirms that a queue's frames up to `last`, the value of its semaphore, really ran. Fails the device otherwise.
    pub fn confirm(&self, queue: usize, last: u64) -> Result<()> {
        let result = self.confirm_in(&mut lock(&self.queues), queue, last);
        result.map_err(|error| self.fail(error))
    }

    fn confirm_in(&self, queues: &mut [QueueStatus], queue: usize, last: u64) -> Result<()> {
        for frame in (queues[queue].confirmed..last).map(|before| before + 1) {
            let slot = frame as usize % self.slots;
            let Note { frame: noted, waits, canary, .. } = queues[queue].notes[slot];
            // Some drivers signal every value when they lose the device.
            if noted != frame {
                return Err(Error::lost("the driver reported the completion of work that was never submitted"));
            }
            // A frame's results are invalid too if a frame that it waited for was dropped.
            waits.frames().try_for_each(|(other, frame)| self.confirm_in(queues, other, frame))?;
            // SAFETY: the frame has completed. Its slot is not reused until it is confirmed, which happens under this
            // lock.
            if !self.canaries.as_ref().zip(canary).map_or(Ok(true), |(all, canary)| unsafe { all.take(canary) })? {
                return Err(Error::WorkDropped { work: queues[queue].notes[slot].describe(queue) });
            }
            queues[queue].confirmed = frame;
        }
        Ok(())
    }

    /// Describes each queue's oldest frame that was encoded and is not known to have run.
    #[cold]
    pub fn oldest_work(&self) -> Option<String> {
        let oldest = |(queue, status): (usize, &QueueStatus)| {
            let note = &status.notes[(status.confirmed + 1) as usize % self.slots];
            (note.frame > status.confirmed).then(|| note.describe(queue))
        };
        lock(&self.queues).iter().enumerate().filter_map(oldest).reduce(|all, next| format!("{all} and {next}"))
    }
}

impl Note {
    fn describe(&self, queue: usize) -> String {
        let [first, last] = &self.labels;
        let contents = match self.commands {
            0 => "a wait for another stream".to_owned(),
            1 => format!("`{first}`"),
            count => format!("{count} commands, from `{first}` to `{last}`"),
        };
        format!("submission {} of stream {queue} ({contents})", self.frame)
    }
}

/// Writes `scope/name` into `label`, truncated so that the string does not reallocate.
fn relabel(label: &mut String, command: Command) {
    label.clear();
    for part in command.tag.scope().into_iter().flat_map(|scope| [scope, "/"]).chain([command.name()]) {
        let room = part.len().min(LABEL_SIZE - label.len());
        label.push_str((0..=room).rev().find_map(|end| part.get(..end)).unwrap_or_default());
    }
}
