//! A lost wake-up shows as a deadlock, or as a run that never ends. shuttle then prints the schedule to replay.

use lapilli_interleave::clock::Clock;
use lapilli_interleave::driver::Gpu;
use lapilli_interleave::error::{Error, Result};
use lapilli_interleave::memory::Region;
use lapilli_interleave::queue::threading::{Monitor, thread::sleep};
use lapilli_interleave::queue::*;
use shuttle::rand::{Rng, thread_rng};
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::thread::{JoinHandle, spawn};
use shuttle::{Config, Runner};
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::time::Duration;

/// An open device.
#[derive(Clone)]
struct Device {
    gpu: Arc<Gpu>,
    scheduler: Arc<Scheduler>,
}

impl Device {
    /// Appends a copy or a replay that writes the memory of `usage`. Two copies fill a frame.
    fn give(&self, queue: usize, job: u64, usage: &Usage) -> Result<()> {
        self.give_as(thread_rng().gen_ratio(1, 4), queue, job, usage)
    }

    fn give_as(&self, is_replay: bool, queue: usize, job: u64, usage: &Usage) -> Result<()> {
        let mut rng = thread_rng();
        let to = Region { offset: job, size: if rng.gen_ratio(1, 3) { LONG_COPY } else { 4 }, ..Region::default() };
        let (action, tag) = (Action::Copy { from: to, to }, Tag::default());
        let command = Command { action, cost: MAX_COST / 2, effort: Effort::default(), tag: &tag };
        let (queue, touches) = (self.scheduler.queue(queue), std::iter::once(Touch { usage, writes: true }));
        if !is_replay {
            // SAFETY: the driver touches no memory.
            return unsafe { queue.enqueue(&command, touches) };
        }
        let mut batch = Batch::default();
        batch.push(&command);
        // SAFETY: as above.
        unsafe { queue.replay(&Arc::new(Replay::new(&self.gpu, batch)), touches, WaitLimit::UntilStalled) }.map(drop)
    }

    /// Starts callers, each with its number.
    fn callers(&self, count: u64, call: impl Fn(&Self, u64) + Clone + Send + 'static) -> Vec<JoinHandle<()>> {
        let start = |caller| {
            let (device, call) = (self.clone(), call.clone());
            spawn(move || call(&device, caller))
        };
        (0..count).map(start).collect()
    }

    /// Gives work of every kind until the device fails, and expects each callback to be called.
    fn work_until_failure(&self, caller: u64) {
        let (usage, mut rng) = (unused(), thread_rng());
        for job in 0..4 {
            let queue = self.scheduler.queue(rng.gen_range(0..2));
            let given = self.give(queue.index(), 100 * caller + job, &usage);
            let outcome = given.and_then(|()| match rng.gen_range(0..3) {
                0 => queue.finish(),
                1 => queue.flush().and_then(|frame| called_back(queue, frame)),
                _ => Ok(()),
            });
            if let Err(error) = outcome {
                assert!(error.is_fatal(), "{error}");
                return assert_eq!(queue.finish(), Err(error), "the first failure is kept");
            }
        }
    }
}

fn unused() -> Usage {
    Usage::after(Clock::default())
}

/// The threads are dropped here alone: in a run that has failed, their `Drop` would panic again and abort.
fn shut_down(threads: ManuallyDrop<Threads>) -> bool {
    ManuallyDrop::into_inner(threads).shut_down()
}

fn join(threads: Vec<JoinHandle<()>>) {
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}

/// Blocks until the frame's callback comes.
fn called_back(queue: Queue, frame: u64) -> Result<()> {
    let outcome = Arc::new(Monitor::new(None));
    let sender = outcome.clone();
    queue.on_completion_blocking(frame, move |result| sender.change(|outcome| *outcome = Some(result)));
    outcome.wait(Option::take)
}

/// Runs `test` under many schedules. It must close the device, and every thread must then end.
fn explore(queues: usize, can_be_lost: bool, test: fn(&Device, ManuallyDrop<Threads>)) {
    let run = move || {
        let gpu = Arc::new(Gpu::new(can_be_lost.then(|| thread_rng().gen_range(1..6))));
        let for_thread = gpu.clone();
        let hardware = spawn(move || for_thread.raw.run());
        // No wait gives up, so a timeout cannot hide a lost wake-up.
        let (scheduler, threads) = Scheduler::start(&gpu, queues, Duration::MAX).unwrap();
        test(&Device { gpu: gpu.clone(), scheduler }, ManuallyDrop::new(threads));
        assert!(gpu.raw.is_idle(), "the device closed with work in flight");
        gpu.raw.switch_off();
        hardware.join().unwrap();
    };
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (schedules, seed) = (number("LAPILLI_TEST_SCHEDULES", 2000), number("LAPILLI_TEST_SEED", 1) as u64);
    let mut config = Config::new();
    (config.silence_warnings, config.stack_size) = (true, 256 << 10);
    Runner::new(RandomScheduler::new_from_seed(seed, schedules), config.clone()).run(run);
    Runner::new(PctScheduler::new_from_seed(seed, 4, schedules), config).run(run);
}

#[test]
fn work_starts_with_no_flush_whenever_the_worker_falls_asleep() {
    explore(1, false, |device, threads| {
        join(device.callers(2, |device, caller| {
            for job in 100 * caller..100 * caller + 3 {
                sleep(Duration::ZERO);
                device.give(0, job, &unused()).unwrap();
                device.gpu.raw.wait_for_job(job);
            }
        }));
        assert!(shut_down(threads));
    });
}

#[test]
fn a_replay_on_an_idle_queue_runs_once_whoever_claims_it() {
    explore(1, false, |device, threads| {
        for job in 0..3 {
            sleep(Duration::ZERO);
            device.give_as(true, 0, job, &unused()).unwrap();
            device.gpu.raw.wait_for_job(job);
            device.scheduler.finish().unwrap();
        }
        assert!(shut_down(threads));
        assert_eq!((device.gpu.raw.jobs(), device.gpu.raw.submissions()), (vec![0, 1, 2], 3));
    });
}

#[test]
fn callers_that_claim_frames_and_change_streams_keep_their_order_and_closing_runs_the_rest() {
    explore(2, false, |device, threads| {
        join(device.callers(3, |device, caller| {
            let (usage, mut rng) = (unused(), thread_rng());
            for job in 100 * caller..100 * caller + 6 {
                let queue = device.scheduler.queue(usize::from(rng.gen_ratio(1, 4)));
                device.give(queue.index(), job, &usage).unwrap();
                match rng.gen_range(0..8) {
                    0 => queue.finish().unwrap(),
                    1 => called_back(queue, queue.flush().unwrap()).unwrap(),
                    _ => continue,
                }
                assert!(device.gpu.raw.jobs().contains(&job), "a wait ended before its work");
            }
        }));
        assert!(shut_down(threads));
        // The sort is stable, so each caller's jobs stay in the order in which they ran.
        let mut jobs = device.gpu.raw.jobs();
        jobs.sort_by_key(|job| job / 100);
        assert_eq!(jobs, (0..3).flat_map(|caller| 100 * caller..100 * caller + 6).collect::<Vec<_>>());
    });
}

#[test]
fn work_waits_for_a_loan_to_the_host_and_goes_on_after_it() {
    explore(1, false, |device, threads| {
        let usage = Arc::new(unused());
        let shared = usage.clone();
        let callers = device.callers(2, move |device, caller| device.give(0, caller, &shared).unwrap());
        if let Some(_loan) = device.scheduler.lend(&usage).unwrap() {
            let before = device.gpu.raw.jobs();
            (0..4).for_each(|_| sleep(Duration::ZERO));
            assert_eq!((device.gpu.raw.jobs(), device.scheduler.queue(0).finish()), (before, Ok(())));
            assert!(usage.last_use().is_within(device.scheduler.completed()));
        }
        join(callers);
        assert!(shut_down(threads) && device.gpu.raw.jobs().len() == 2);
    });
}

#[test]
fn a_loss_at_any_submission_reaches_every_waiter_and_callback() {
    explore(2, true, |device, threads| {
        join(device.callers(2, Device::work_until_failure));
        assert!(shut_down(threads));
    });
}

#[test]
fn a_wait_times_out_if_the_driver_ends_it_with_the_work_unfinished() {
    explore(1, false, |device, threads| {
        let (driver, queue) = (&device.gpu.raw, device.scheduler.queue(0));
        driver.set_stuck(true);
        device.give(0, 1, &unused()).unwrap();
        let outcome = queue.wait(queue.flush().unwrap(), WaitLimit::For(Duration::from_millis(1)));
        assert!(matches!(outcome, Err(Error::Timeout { .. })), "{outcome:?}");
        driver.set_stuck(false);
        assert!(shut_down(threads));
        assert_eq!(driver.jobs(), [1]);
    });
}

#[test]
fn a_callback_may_close_the_device() {
    explore(2, false, |device, threads| {
        (0..3).for_each(|job| device.give(job as usize % 2, job, &unused()).unwrap());
        let (queue, closed) = (device.scheduler.queue(0), Arc::new(Monitor::new(None)));
        let sender = closed.clone();
        queue.on_completion_blocking(1, move |_| {
            let is_drained = shut_down(threads);
            sender.change(|closed| *closed = Some(is_drained));
        });
        assert!(closed.wait(Option::take) && device.gpu.raw.jobs().len() == 3);
    });
}

#[test]
fn callbacks_run_in_order_and_may_wait_for_the_completion_thread() {
    explore(1, false, |device, threads| {
        let (queue, order) = (device.scheduler.queue(0), Arc::new(Monitor::new(Vec::new())));
        for job in 0..3 {
            device.give(0, job, &unused()).unwrap();
            let (frame, scheduler, order) = (queue.flush().unwrap(), device.scheduler.clone(), order.clone());
            queue.on_completion_blocking(frame, move |_| {
                let is_woken = Arc::new(Monitor::new(false));
                let waker = is_woken.clone();
                scheduler.queue(0).on_completion(frame, move |_| waker.change(|is_woken| *is_woken = true));
                is_woken.wait(|is_woken| is_woken.then_some(()));
                order.change(|order| order.push(job));
            });
        }
        assert!(shut_down(threads));
        assert_eq!(order.read(Vec::clone), [0, 1, 2]);
    });
}

#[test]
fn an_exit_stops_all_submissions_and_reaches_every_waiter_and_callback() {
    explore(2, false, |device, threads| {
        let callers = device.callers(2, Device::work_until_failure);
        (0..thread_rng().gen_range(0..100)).for_each(|_| shuttle::thread::yield_now());
        exit::close(&device.scheduler);
        while exit::is_busy(&device.scheduler) {
            sleep(Duration::ZERO);
        }
        let submissions = device.gpu.raw.submissions();
        join(callers);
        assert_eq!(device.gpu.raw.submissions(), submissions);
        assert!(shut_down(threads));
    });
}
