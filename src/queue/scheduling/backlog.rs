//! A queue's unclaimed frames: the open one and the sealed ones.

#![forbid(unsafe_code)]

use super::replay::Replay;
use crate::clock::Clock;
use crate::queue::encoding::{Action, Batch, Command, LONG_COPY};
use std::collections::VecDeque;
use std::sync::Arc;

/// The most sealed frames that may wait for a slot.
const MAX_SEALED: usize = 2;
/// The length of the cost history. It exceeds the number of frames that can be open, sealed and in flight at once.
const HISTORY: usize = 8;
/// The fixed cost of any command, in bytes moved. It is about the duration of a barrier.
const COMMAND_COST: u64 = 1 << 20;

/// One submission. It waits for other queues' frames, runs its batch, and then runs its replay.
pub struct Frame {
    pub waits: Clock,
    pub batch: Batch,
    pub replay: Option<Arc<Replay>>,
}

impl Frame {
    pub fn new() -> Self {
        Self { waits: Clock::default(), batch: Batch::for_frames(), replay: None }
    }

    pub fn has_commands(&self) -> bool {
        !self.batch.is_empty() || self.replay.is_some()
    }

    /// The frame's own batch, and then its replay's.
    pub fn batches(&self) -> impl DoubleEndedIterator<Item = &Batch> + Clone {
        std::iter::once(&self.batch).chain(self.replay.as_ref().map(|replay| &**replay.batch()))
    }

    /// Whether the frame should go to a transfer-only queue: it has a long copy, and nothing but copies.
    pub fn suits_copy_engine(&self) -> bool {
        self.batch.kinds.long_copies && !self.batch.kinds.kernels && self.replay.is_none()
    }

    pub fn is_empty(&self) -> bool {
        !self.has_commands() && self.waits == Clock::default()
    }

    pub fn clear(&mut self) {
        self.batch.clear();
        (self.waits, self.replay) = Default::default();
    }
}

/// What a caller appends to the open frame.
#[derive(Clone, Copy)]
pub enum Entry<'a> {
    Command(&'a Command<'a>),
    /// A replay is always the last entry of its frame.
    Replay(&'a Arc<Replay>),
}

pub struct Backlog {
    open: Frame,
    open_number: u64,
    sealed: VecDeque<Frame>,
    /// Empty frames, which replace the open one when it is sealed.
    spare: Vec<Frame>,
    /// The latest frame of each other queue that this queue already waits for.
    waited: Clock,
    /// The running total of `cost` at the end of each recent frame, indexed by frame number modulo `HISTORY`.
    costs: [u64; HISTORY],
    /// The wrapping total cost of everything that was ever appended.
    cost: u64,
    /// Whether the device has a transfer-only queue, in which case long copies and dispatches go into separate frames.
    has_copy_engine: bool,
    /// Whether the queue thread has parked with no timeout, so that new work must wake it.
    pub thread_is_parked: bool,
}

impl Backlog {
    pub fn new(has_copy_engine: bool) -> Self {
        Self {
            open: Frame::new(),
            open_number: 1,
            sealed: VecDeque::with_capacity(MAX_SEALED),
            spare: (0..MAX_SEALED).map(|_| Frame::new()).collect(),
            waited: Clock::default(),
            costs: [0; HISTORY],
            cost: 0,
            has_copy_engine,
            thread_is_parked: false,
        }
    }

    #[inline]
    pub fn open(&self) -> &Frame {
        &self.open
    }

    #[inline]
    pub fn open_number(&self) -> u64 {
        self.open_number
    }

    /// The number of the last frame that is not empty.
    pub fn last_frame(&self) -> u64 {
        self.open_number - u64::from(self.open.is_empty())
    }

    /// The number of the next frame to be claimed, which may be the open one.
    pub fn oldest(&self) -> u64 {
        self.open_number - self.sealed.len() as u64
    }

    /// Whether the oldest frame can take no more commands, so that there is no reason to delay it.
    pub fn has_final_frame(&self) -> bool {
        !self.sealed.is_empty() || self.open.replay.is_some()
    }

    #[inline]
    pub fn has_room_for(&self, entry: Entry) -> bool {
        let (fits, mixes) = match entry {
            Entry::Command(command @ Command { action: Action::Copy { to, .. }, .. }) => {
                (self.open.batch.has_room_for(command), to.size >= LONG_COPY && self.open.batch.kinds.kernels)
            }
            Entry::Command(command) => (self.open.batch.has_room_for(command), self.open.batch.kinds.long_copies),
            Entry::Replay(_) => (true, self.open.batch.kinds.long_copies),
        };
        fits && self.open.replay.is_none() && !(mixes && self.has_copy_engine)
    }

    #[inline]
    pub fn push(&mut self, entry: Entry) {
        let (commands, cost) = match entry {
            Entry::Command(command) => {
                self.open.batch.push(command);
                (1, command.cost)
            }
            Entry::Replay(replay) => {
                self.open.replay = Some(replay.clone());
                (replay.batch().commands().len() as u64, replay.batch().cost())
            }
        };
        self.charge(cost.saturating_add(commands * COMMAND_COST).min(1 << 48));
    }

    #[inline]
    pub fn has_waited_for(&self, queue: usize, frame: u64) -> bool {
        frame <= self.waited.0[queue]
    }

    /// Makes the open frame, and therefore all later ones, wait for a frame of another queue.
    pub fn wait_for(&mut self, queue: usize, frame: u64) {
        self.open.waits = self.open.waits.join(Clock::at(queue, frame));
        self.waited = self.waited.join(self.open.waits);
        self.charge(0);
    }

    #[inline]
    fn charge(&mut self, cost: u64) {
        self.cost = self.cost.wrapping_add(cost);
        self.costs[self.open_number as usize % HISTORY] = self.cost;
    }

    /// The total cost of the frames after `frame`, which must be the last completed frame or a later one.
    pub fn cost_after(&self, frame: u64) -> u64 {
        self.cost.wrapping_sub(self.costs[frame as usize % HISTORY])
    }

    /// Seals the open frame, which must not be empty. Returns false if `MAX_SEALED` frames are already waiting.
    pub fn try_seal(&mut self) -> bool {
        let Some(spare) = self.spare.pop() else { return false };
        self.sealed.push_back(std::mem::replace(&mut self.open, spare));
        self.open_number += 1;
        true
    }

    /// Swaps `frame`, which is empty, with the oldest frame, which must not be.
    pub fn claim(&mut self, frame: &mut Frame) {
        if let Some(oldest) = self.sealed.pop_front() {
            self.spare.push(std::mem::replace(frame, oldest));
        } else {
            std::mem::swap(frame, &mut self.open);
            self.open_number += 1;
        }
    }
}
