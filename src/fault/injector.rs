//! Counts a device's Vulkan calls, and decides which of them fail.

#![forbid(unsafe_code)]

use super::Fault;
use crate::sync::lock;
use ash::vk::{self, MemoryPropertyFlags as Flags};
use std::collections::HashMap;
use std::sync::Mutex;

pub struct Injector {
    /// The driver's own functions.
    pub(super) driver: ash::Device,
    /// Held during each submission, so its holder has exclusive use of every queue.
    pub(super) submitting: Mutex<()>,
    memory: vk::PhysicalDeviceMemoryProperties,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The faults that have not occurred yet, each with the number of events until it does.
    pending: Vec<(Fault, u64)>,
    injected: Vec<Fault>,
    is_lost: bool,
    was_polling: bool,
    allocations: HashMap<vk::DeviceMemory, (Flags, u64)>,
    /// For each kind of memory that has run out: the bytes that were allocated at that time, and the error for
    /// exceeding them.
    capacities: Vec<(Flags, u64, vk::Result)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Call {
    Plain,
    /// A call that can report a lost device.
    ReportsLoss,
    /// A call that can report a lost device and is made in a loop. Consecutive polls count as one call.
    Poll,
}

pub(super) enum Submission {
    Run,
    Lose,
    Stall,
    Drop,
}

impl Injector {
    pub fn new(driver: ash::Device, memory: vk::PhysicalDeviceMemoryProperties, plan: &[(Fault, u64)]) -> Self {
        let state = Mutex::new(State { pending: plan.to_vec(), ..State::default() });
        Self { driver, submitting: Mutex::new(()), memory, state }
    }

    pub fn injected(&self) -> usize {
        lock(&self.state).injected.len()
    }

    /// Fails if a fault applies to this call. Otherwise the call goes on to the driver.
    pub(super) fn admit(&self, call: Call) -> Result<(), vk::Result> {
        let state = &mut *lock(&self.state);
        let repeats = std::mem::replace(&mut state.was_polling, call == Call::Poll) && call == Call::Poll;
        if state.is_lost && call != Call::Plain {
            Err(vk::Result::ERROR_DEVICE_LOST)
        } else if !repeats && state.is_due(Fault::FailedCall) {
            Err(vk::Result::ERROR_OUT_OF_HOST_MEMORY)
        } else {
            Ok(())
        }
    }

    pub(super) fn admit_pipeline(&self) -> Result<(), vk::Result> {
        self.admit(Call::Plain)?;
        if lock(&self.state).is_due(Fault::FailedPipeline) { Err(vk::Result::ERROR_UNKNOWN) } else { Ok(()) }
    }

    pub(super) fn admit_dispatch(&self) -> bool {
        !lock(&self.state).is_due(Fault::SkippedDispatch)
    }

    /// Decides what happens to a submission. An empty one is not counted, because it is a watchdog's probe and depends
    /// on timing.
    pub(super) fn admit_submission(&self, is_empty: bool) -> Result<Submission, vk::Result> {
        if !is_empty {
            self.admit(Call::ReportsLoss)?;
        }
        let state = &mut *lock(&self.state);
        if state.is_lost || state.injected.contains(&Fault::HiddenLoss) {
            return Ok(Submission::Lose);
        }
        let faults = [Fault::DeviceLost, Fault::HiddenLoss, Fault::StalledQueue, Fault::DroppedWork];
        Ok(match faults.map(|fault| !is_empty && state.is_due(fault)) {
            [true, ..] => Submission::Lose,
            [_, true, ..] => Submission::Stall,
            _ if state.injected.contains(&Fault::StalledQueue) => Submission::Stall,
            [.., true] => Submission::Drop,
            _ => Submission::Run,
        })
    }

    pub(super) fn lose(&self) {
        lock(&self.state).is_lost = true;
    }

    /// Calls `allocate`, unless an injected shortage of memory applies.
    pub(super) fn allocate(
        &self,
        info: &vk::MemoryAllocateInfo,
        allocate: impl FnOnce() -> Result<vk::DeviceMemory, vk::Result>,
    ) -> Result<vk::DeviceMemory, vk::Result> {
        self.admit(Call::Plain)?;
        let (flags, size) =
            (self.memory.memory_types[info.memory_type_index as usize].property_flags, info.allocation_size);
        let state = &mut *lock(&self.state);
        for (fault, kind, code) in [
            (Fault::OutOfDeviceMemory, Flags::DEVICE_LOCAL, vk::Result::ERROR_OUT_OF_DEVICE_MEMORY),
            (Fault::OutOfHostMemory, Flags::HOST_VISIBLE, vk::Result::ERROR_OUT_OF_HOST_MEMORY),
        ] {
            if flags.contains(kind) && state.is_due(fault) {
                state.capacities.push((kind, state.held(kind), code));
            }
        }
        for &(kind, capacity, code) in &state.capacities {
            if flags.contains(kind) && state.held(kind) + size > capacity {
                return Err(code);
            }
        }
        allocate().inspect(|&memory| _ = state.allocations.insert(memory, (flags, size)))
    }

    pub(super) fn free(&self, memory: vk::DeviceMemory) {
        lock(&self.state).allocations.remove(&memory);
    }
}

impl State {
    /// Counts one event of this fault's kind, and returns whether the fault occurs at it.
    fn is_due(&mut self, fault: Fault) -> bool {
        let before = self.injected.len();
        let due = self.pending.extract_if(.., |(pending, left)| {
            *left -= u64::from(*pending == fault);
            *left == 0
        });
        self.injected.extend(due.map(|(fault, _)| fault));
        self.injected.len() > before
    }

    fn held(&self, kind: Flags) -> u64 {
        self.allocations.values().filter(|(flags, _)| flags.contains(kind)).map(|(_, size)| size).sum()
    }
}
