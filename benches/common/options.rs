//! The sizes of the workloads, and the `start` case, which needs a new process for each sample.

use super::arguments::{Arguments, conclude};
use super::{MIB, Message, Outcome, check, median, report};
use std::{
    env,
    process::{Command, ExitCode, Stdio},
    time::Instant,
};

/// With this argument, the process takes one sample of `start` and exits.
const START_SAMPLE: &str = "--start-sample";

/// How much work the cases do.
pub struct Sizes {
    /// The number of dispatches or allocations in one timed run.
    pub launches: usize,
    pub round_trips: usize,
    /// Bytes moved between host and device.
    pub transfer: usize,
    /// Bytes copied within the device.
    pub copy: usize,
}

impl Sizes {
    const FULL: Self = Self { launches: 10_000, round_trips: 1000, transfer: 1024 * MIB, copy: 256 * MIB };
    /// Small enough for a software device.
    const QUICK: Self = Self { launches: 200, round_trips: 20, transfer: 32 * MIB, copy: 4 * MIB };
}

pub struct Options<'a> {
    pub sizes: Sizes,
    arguments: &'a Arguments,
}

impl Options<'_> {
    /// Whether to run a group of cases that can only run together.
    pub fn wants(&self, cases: &[&str]) -> bool {
        self.arguments.wants(cases)
    }
}

/// Runs the `start` case and then `cases`. `start` times `first_trip`, which opens a device and makes one round trip.
/// That function returns what it opened, so that closing it is not timed.
pub fn main<T>(first_trip: fn(&mut Message) -> Outcome<T>, cases: fn(&Options) -> Outcome) -> ExitCode {
    if env::args().any(|argument| argument == START_SAMPLE) {
        return conclude(sample(first_trip));
    }
    conclude(Arguments::run(&["--quick"], |arguments| {
        if arguments.wants(&["start"]) {
            report("start", 1e3 * median(3, sample_in_new_process)?, "ms");
        }
        cases(&Options { sizes: if arguments.has("--quick") { Sizes::QUICK } else { Sizes::FULL }, arguments })
    }))
}

/// A process loads its driver only once, so each sample needs a new one. The discarded first sample fills the on-disk
/// caches, which would otherwise penalize whichever benchmark runs first.
fn sample_in_new_process() -> Outcome<f64> {
    let output = Command::new(env::current_exe()?).arg(START_SAMPLE).stderr(Stdio::inherit()).output()?;
    if !output.status.success() {
        return Err(format!("start: {}", output.status).into());
    }
    Ok(String::from_utf8(output.stdout)?.trim().parse()?)
}

fn sample<T>(first_trip: fn(&mut Message) -> Outcome<T>) -> Outcome {
    let mut message: Message = [0; _];
    let start = Instant::now();
    let _opened = first_trip(&mut message)?;
    let seconds = start.elapsed().as_secs_f64();
    check("start", message.iter().all(|&word| word == 1))?;
    println!("{seconds}");
    Ok(())
}
