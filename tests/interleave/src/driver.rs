//! A Vulkan device made of one thread, which runs its queues in any order and panics when a rule is broken.

use crate::queue::threading::{Monitor, Mutex, thread};
use ash::prelude::VkResult;
use ash::vk::{self, Handle};
use shuttle::rand::{Rng, thread_rng};
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

/// Two that compute, and one that only copies.
const QUEUES: usize = 3;

/// The fields of lapilli's that the scheduler uses.
pub struct Gpu {
    pub raw: Driver,
    pub(crate) queues: Vec<Arc<Mutex<vk::Queue>>>,
    pub(crate) copy_engine: Option<CopyEngine>,
    pub(crate) has_canaries: bool,
    caps: Caps,
    pub(crate) instance: Instance,
}

pub(crate) struct Instance;

impl Instance {
    pub fn validates(&self) -> bool {
        false
    }
}

pub(crate) struct CopyEngine {
    pub family: u32,
    pub queues: Vec<Arc<Mutex<vk::Queue>>>,
}

/// It also stands in for its entry in the device table.
pub(crate) struct Caps {
    pub polling: Duration,
}

impl Caps {
    pub fn entry(&self) -> &Self {
        self
    }
}

impl Gpu {
    /// Its queues, and whether waits poll, are chosen at random. It is lost at the submission with this number.
    pub fn new(lost_at: Option<usize>) -> Self {
        let mut rng = thread_rng();
        let queue = |index| Arc::new(Mutex::new(vk::Queue::from_raw(index)));
        let polling = Duration::from_millis(if rng.r#gen() { 5 } else { 0 });
        Self {
            raw: Driver(Monitor::new(State { lost_at, ..State::default() })),
            queues: (0..rng.gen_range(1..=2)).map(queue).collect(),
            copy_engine: rng.r#gen::<bool>().then(|| CopyEngine { family: 1, queues: vec![queue(2)] }),
            has_canaries: true,
            instance: Instance,
            caps: Caps { polling },
        }
    }

    pub(crate) fn caps(&self) -> &Caps {
        &self.caps
    }

    /// No pipeline is made here.
    pub(crate) fn between_pipelines(&self) -> Option<()> {
        None
    }

    pub(crate) unsafe fn fault_details(&self) -> Option<String> {
        None
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Step {
    Job(u64),
    Set(vk::Event),
}

/// Handles are indices.
struct Submission {
    waits: Vec<(usize, u64)>,
    commands: Vec<usize>,
    signal: (usize, u64),
}

#[derive(Default)]
struct State {
    semaphores: Vec<u64>,
    commands: Vec<Vec<Step>>,
    events: BTreeSet<vk::Event>,
    queues: [VecDeque<Submission>; QUEUES],
    submissions: usize,
    lost_at: Option<usize>,
    is_off: bool,
    /// Nothing runs, and yet every wait reports success.
    is_stuck: bool,
    jobs: Vec<u64>,
}

impl State {
    fn check(&self) -> VkResult<()> {
        if self.lost_at.is_some_and(|at| at <= self.submissions) { Err(vk::Result::ERROR_DEVICE_LOST) } else { Ok(()) }
    }

    fn pending(&self) -> impl Iterator<Item = &Submission> {
        self.queues.iter().flatten().filter(|_| self.check().is_ok())
    }

    fn ready_queues(&self) -> impl Iterator<Item = usize> {
        let is_ready = |next: &Submission| next.waits.iter().all(|&(index, value)| self.semaphores[index] >= value);
        let runs = self.check().is_ok() && !self.is_stuck;
        (0..QUEUES).filter(move |&queue| runs && self.queues[queue].front().is_some_and(is_ready))
    }

    fn run_one(&mut self) {
        let Some(queue) = self.ready_queues().min_by_key(|_| thread_rng().r#gen::<u8>()) else { return };
        let Submission { commands, signal: (semaphore, value), .. } = self.queues[queue].pop_front().unwrap();
        for &step in commands.iter().flat_map(|&index| &self.commands[index]) {
            match step {
                Step::Job(job) => self.jobs.push(job),
                Step::Set(event) => assert!(self.events.insert(event), "a canary was not reset"),
            }
        }
        assert_eq!(self.semaphores[semaphore] + 1, value, "frames ended out of order");
        self.semaphores[semaphore] = value;
    }
}

pub struct Driver(Monitor<State>);

/// For tests.
impl Driver {
    /// The GPU's thread. It returns after `switch_off`.
    pub fn run(&self) {
        while self.0.wait(|state| (state.is_off || state.ready_queues().next().is_some()).then_some(!state.is_off)) {
            self.0.change(State::run_one);
        }
    }

    pub fn switch_off(&self) {
        self.0.change(|state| state.is_off = true);
    }

    pub fn set_stuck(&self, is_stuck: bool) {
        self.0.change(|state| state.is_stuck = is_stuck);
    }

    /// Those that have run, in order.
    pub fn jobs(&self) -> Vec<u64> {
        self.0.read(|state| state.jobs.clone())
    }

    /// Unlike a wait in lapilli, this submits nothing.
    pub fn wait_for_job(&self, job: u64) {
        self.0.wait(|state| state.jobs.contains(&job).then_some(()));
    }

    pub fn submissions(&self) -> usize {
        self.0.read(|state| state.submissions)
    }

    pub fn is_idle(&self) -> bool {
        self.0.read(|state| state.pending().next().is_none())
    }
}

fn index(handle: impl Handle) -> usize {
    handle.as_raw() as usize
}

/// For the scheduler. The unsafe ones have the signatures of ash's.
impl Driver {
    pub(crate) fn command_buffer(&self, steps: Vec<Step>) -> vk::CommandBuffer {
        self.0.change(|state| {
            state.commands.push(steps);
            Handle::from_raw(state.commands.len() as u64 - 1)
        })
    }

    pub(crate) fn record(&self, commands: vk::CommandBuffer, steps: Vec<Step>) {
        self.0.change(|state| {
            let is_pending = state.pending().any(|pending| pending.commands.contains(&index(commands)));
            assert!(!is_pending, "a command buffer was recorded while it was pending");
            state.commands[index(commands)] = steps;
        });
    }

    pub(crate) fn take_event(&self, event: vk::Event) -> bool {
        self.0.change(|state| state.events.remove(&event))
    }

    pub(crate) unsafe fn create_semaphore(
        &self,
        _: &vk::SemaphoreCreateInfo,
        _: Option<()>,
    ) -> VkResult<vk::Semaphore> {
        self.0.change(|state| {
            state.semaphores.push(0);
            Ok(Handle::from_raw(state.semaphores.len() as u64 - 1))
        })
    }

    pub(crate) unsafe fn destroy_semaphore(&self, _: vk::Semaphore, _: Option<()>) {}

    pub(crate) unsafe fn get_semaphore_counter_value(&self, semaphore: vk::Semaphore) -> VkResult<u64> {
        thread::sleep(Duration::from_micros(50));
        self.0.read(|state| state.check().map(|()| state.semaphores[index(semaphore)]))
    }

    /// A wait of over a minute blocks. Any other times out, unless its value has come after one turn.
    pub(crate) unsafe fn wait_semaphores(&self, info: &vk::SemaphoreWaitInfo, nanoseconds: u64) -> VkResult<()> {
        // SAFETY: the scheduler waits for one semaphore.
        let (semaphore, value) = unsafe { (index(*info.p_semaphores), *info.p_values) };
        let outcome = |state: &State| {
            (state.check().is_err() || state.is_stuck || state.semaphores[semaphore] >= value).then(|| state.check())
        };
        let timeout = Duration::from_nanos(nanoseconds);
        if timeout.as_secs() > 60 {
            return self.0.wait(|state| outcome(state));
        }
        self.0.read(outcome).unwrap_or_else(|| {
            thread::sleep(timeout);
            self.0.read(outcome).unwrap_or(Err(vk::Result::TIMEOUT))
        })
    }

    pub(crate) unsafe fn queue_submit(&self, queue: vk::Queue, infos: &[vk::SubmitInfo], _: vk::Fence) -> VkResult<()> {
        let [info] = infos else { panic!("a frame is one submission") };
        // The watchdog's question.
        if info.signal_semaphore_count == 0 {
            return self.0.read(State::check);
        }
        // SAFETY: the scheduler chains the timeline's values alone, signals one semaphore, and gives true counts.
        let submission = unsafe {
            let values = &*info.p_next.cast::<vk::TimelineSemaphoreSubmitInfo>();
            let wait = |i| (index(*info.p_wait_semaphores.add(i)), *values.p_wait_semaphore_values.add(i));
            Submission {
                waits: (0..info.wait_semaphore_count as usize).map(wait).collect(),
                commands: (0..info.command_buffer_count as usize)
                    .map(|i| index(*info.p_command_buffers.add(i)))
                    .collect(),
                signal: (index(*info.p_signal_semaphores), *values.p_signal_semaphore_values),
            }
        };
        self.0.change(|state| {
            state.submissions += 1;
            state.check()?;
            for &(semaphore, value) in &submission.waits {
                let is_given = state.pending().any(|pending| pending.signal == (semaphore, value));
                assert!(is_given || state.semaphores[semaphore] >= value, "a wait came before its frame");
            }
            state.queues[index(queue)].push_back(submission);
            Ok(())
        })
    }
}
