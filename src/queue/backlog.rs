//! A queue's frames that no thread has claimed yet.

#![forbid(unsafe_code)]

use super::packet::{Batch, Command, LONG_COPY, Packet};
use super::replay::Replay;
use crate::clock::Clock;
use std::collections::VecDeque;
use std::sync::Arc;

/// The frames that may be sealed and waiting for a slot.
const MAX_SEALED: usize = 2;
/// More than the frames that can be open, sealed and in flight at once.
const HISTORY: usize = 8;
/// What a command costs however little it does, in bytes moved: about a barrier's time.
const COMMAND_COST: u64 = 1 << 20;

/// One submission: it waits for other queues, runs its packets, and then runs its replay.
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

    /// Whether it is worth giving to a queue that can only copy.
    pub fn suits_copy_engine(&self) -> bool {
        self.batch.uses.long_copies && !self.batch.uses.kernels && self.replay.is_none()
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
pub enum Work<'a> {
    Packet(&'a Packet<'a>),
    /// Nothing can follow it in its frame.
    Replay(&'a Arc<Replay>),
}

pub struct Backlog {
    open: Frame,
    open_number: u64,
    sealed: VecDeque<Frame>,
    spare: Vec<Frame>,
    /// The frames of other queues that this one has been made to wait for.
    waited: Clock,
    /// The cost of all work ever appended, as it stood at the end of each recent frame.
    costs: [u64; HISTORY],
    cost: u64,
    /// Whether long copies and kernels go in different frames.
    has_copy_engine: bool,
    /// Whether the worker has parked with no timeout, so that new work must wake it.
    pub worker_asleep: bool,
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
            worker_asleep: false,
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

    /// The last frame that has any work.
    pub fn last_frame(&self) -> u64 {
        self.open_number - u64::from(self.open.is_empty())
    }

    /// The frame that is claimed next, which may be the open one.
    pub fn oldest(&self) -> u64 {
        self.open_number - self.sealed.len() as u64
    }

    /// Whether the oldest frame is complete, so that waiting would add nothing to it.
    pub fn is_ripe(&self) -> bool {
        !self.sealed.is_empty() || self.open.replay.is_some()
    }

    #[inline]
    pub fn has_room_for(&self, work: Work) -> bool {
        let (fits, mixes) = match work {
            Work::Packet(packet @ Packet { command: Command::Copy { to, .. }, .. }) => {
                (self.open.batch.has_room_for(packet), to.size >= LONG_COPY && self.open.batch.uses.kernels)
            }
            Work::Packet(packet) => (self.open.batch.has_room_for(packet), self.open.batch.uses.long_copies),
            Work::Replay(_) => (true, self.open.batch.uses.long_copies),
        };
        fits && self.open.replay.is_none() && !(mixes && self.has_copy_engine)
    }

    #[inline]
    pub fn push(&mut self, work: Work) {
        let (commands, cost) = match work {
            Work::Packet(packet) => {
                self.open.batch.push(packet);
                (1, packet.cost)
            }
            Work::Replay(replay) => {
                self.open.replay = Some(replay.clone());
                (replay.batch().packets().len() as u64, replay.batch().cost())
            }
        };
        self.charge(cost.saturating_add(commands * COMMAND_COST).min(1 << 48));
    }

    #[inline]
    pub fn has_waited_for(&self, queue: usize, frame: u64) -> bool {
        frame <= self.waited.0[queue]
    }

    /// Makes the open frame, and with it all later ones, wait for another queue's frame.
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

    /// The cost of the frames after one that is no older than those in flight.
    pub fn cost_after(&self, frame: u64) -> u64 {
        self.cost.wrapping_sub(self.costs[frame as usize % HISTORY])
    }

    /// Ends the open frame, which has work. The result is false if too many are sealed already.
    pub fn try_seal(&mut self) -> bool {
        let Some(spare) = self.spare.pop() else { return false };
        self.sealed.push_back(std::mem::replace(&mut self.open, spare));
        self.open_number += 1;
        true
    }

    /// Swaps an empty frame for the oldest, which has work.
    pub fn claim(&mut self, frame: &mut Frame) {
        if let Some(oldest) = self.sealed.pop_front() {
            self.spare.push(std::mem::replace(frame, oldest));
        } else {
            std::mem::swap(frame, &mut self.open);
            self.open_number += 1;
        }
    }
}
