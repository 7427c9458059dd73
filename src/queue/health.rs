//! What a device's queues share about failure: the first one, and enough of each frame in flight to tell
//! whether it ran and to name it in an error.

use super::backlog::Frame;
use super::canary::{Canaries, Canary};
use super::packet::Packet;
use super::submit::SLOTS;
use super::threading::{Mutex, OnceLock};
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::process::fork;
use crate::sync::lock;
use crate::vulkan::Gpu;
use std::sync::Arc;

/// The bytes kept of a command's label.
const LABEL_SIZE: usize = 128;

pub struct Health {
    /// The first failure on any queue, which every later call returns.
    failure: OnceLock<Error>,
    /// One for each queue. No other lock is taken under this one.
    watches: Mutex<Vec<Watch>>,
    /// One for each slot of each queue.
    canaries: Option<Canaries>,
    gpu: Arc<Gpu>,
}

struct Watch {
    /// The last frame that is known to have run.
    confirmed: u64,
    notes: [Note; SLOTS],
}

/// The last frame that was recorded in a slot.
struct Note {
    frame: u64,
    waits: Clock,
    canary: Option<Canary>,
    commands: usize,
    /// Of the first command and the last.
    labels: [String; 2],
}

impl Health {
    pub fn new(gpu: &Arc<Gpu>, queues: usize) -> Result<Self> {
        let note = |_| {
            let labels = [(); 2].map(|()| String::with_capacity(LABEL_SIZE));
            Note { frame: 0, waits: Clock::default(), canary: None, commands: 0, labels }
        };
        Ok(Self {
            failure: OnceLock::new(),
            watches: Mutex::new(
                (0..queues).map(|_| Watch { confirmed: 0, notes: std::array::from_fn(note) }).collect(),
            ),
            canaries: gpu.has_canaries.then(|| Canaries::new(gpu, queues * SLOTS)).transpose()?,
            gpu: gpu.clone(),
        })
    }

    #[inline]
    pub fn check(&self) -> Result<()> {
        fork::check()?;
        self.failure.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    /// Fails the device for good, and returns its first failure. Whatever the cause, no retry can help
    /// now, so the error is of a kind that says so.
    #[cold]
    pub fn fail(&self, cause: Error) -> Error {
        let lost = |details| Error::DeviceLost { work: self.oldest_work(), details };
        let error = self.failure.get_or_init(|| match cause {
            Error::WorkDropped { .. } => cause,
            // SAFETY: only the driver's own report of a loss comes without details.
            Error::DeviceLost { details: None, .. } => lost(unsafe { self.gpu.fault_details() }),
            Error::DeviceLost { details, .. } => lost(details),
            cause => lost(Some(format!("queued work could not be carried out: {cause}"))),
        });
        error.clone()
    }

    /// Notes a frame that is about to be recorded, and returns the canary that it must set.
    /// The frame that last had its slot is confirmed.
    pub fn note(&self, queue: usize, number: u64, frame: &Frame, can_set_events: bool) -> Option<Canary> {
        let slot = number as usize % SLOTS;
        let canaries = self.canaries.as_ref().filter(|_| can_set_events && frame.has_commands());
        let batches = || std::iter::once(&frame.batch).chain(frame.replay.as_ref().map(|replay| &**replay.batch()));
        let first = batches().find_map(|batch| batch.packets().next());
        let last = batches().rev().find_map(|batch| batch.packets().next_back());

        let note = &mut lock(&self.watches)[queue].notes[slot];
        (note.frame, note.waits) = (number, frame.waits);
        note.canary = canaries.map(|canaries| canaries.all[queue * SLOTS + slot]);
        note.commands = batches().map(|batch| batch.packets().len()).sum();
        note.labels.iter_mut().zip(first.into_iter().chain(last)).for_each(|(label, packet)| relabel(label, packet));
        note.canary
    }

    /// Fails the device unless all frames ran, up to the one that a queue's semaphore shows to have ended.
    pub fn confirm(&self, queue: usize, last: u64) -> Result<()> {
        let result = self.confirm_in(&mut lock(&self.watches), queue, last);
        result.map_err(|error| self.fail(error))
    }

    fn confirm_in(&self, watches: &mut [Watch], queue: usize, last: u64) -> Result<()> {
        for frame in (watches[queue].confirmed..last).map(|before| before + 1) {
            let slot = frame as usize % SLOTS;
            let Note { frame: noted, waits, canary, .. } = watches[queue].notes[slot];
            // Some drivers signal every value when they lose the device.
            if noted != frame {
                return Err(Error::lost("the driver reported the end of work that it was never given"));
            }
            // A frame that ran on what a dropped one should have written is no better.
            waits.frames().try_for_each(|(other, frame)| self.confirm_in(watches, other, frame))?;
            // SAFETY: the frame has ended, and its slot is not reused until this lock's holder has confirmed it.
            if !canary.map_or(Ok(true), |canary| unsafe { canary.take(&self.gpu) })? {
                return Err(Error::WorkDropped { work: watches[queue].notes[slot].describe(queue) });
            }
            watches[queue].confirmed = frame;
        }
        Ok(())
    }

    /// For each queue, the oldest frame that was recorded and is not known to have run.
    #[cold]
    pub fn oldest_work(&self) -> Option<String> {
        let oldest = |(queue, watch): (usize, &Watch)| {
            let note = &watch.notes[(watch.confirmed + 1) as usize % SLOTS];
            (note.frame > watch.confirmed).then(|| note.describe(queue))
        };
        lock(&self.watches).iter().enumerate().filter_map(oldest).reduce(|all, next| format!("{all} and {next}"))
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

/// Writes `scope/name`, as far as it fits with no allocation.
fn relabel(label: &mut String, packet: Packet) {
    label.clear();
    for part in packet.tag.scope().into_iter().flat_map(|scope| [scope, "/"]).chain([packet.name()]) {
        let room = part.len().min(LABEL_SIZE - label.len());
        label.push_str((0..=room).rev().find_map(|end| part.get(..end)).unwrap_or_default());
    }
}
