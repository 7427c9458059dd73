//! The command line, and the one case that needs a process of its own.

use super::{MIB, Message, Outcome, check, median, report};
use std::{
    cell::Cell,
    env,
    process::{Command, ExitCode, Stdio},
    time::Instant,
};

const USAGE: &str = "the arguments are [--quick] [CASE...], where a part of a case's name is enough";
/// Makes the process one sample of `start`.
const START_SAMPLE: &str = "--start-sample";

/// How much work the cases do.
pub struct Sizes {
    /// Dispatches, or allocations, in one timed run.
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

pub struct Options {
    pub sizes: Sizes,
    filters: Vec<String>,
    matched: Cell<bool>,
}

impl Options {
    fn from_args() -> Outcome<Self> {
        let mut options = Self { sizes: Sizes::FULL, filters: Vec::new(), matched: Cell::new(false) };
        for argument in env::args().skip(1) {
            match argument.as_str() {
                "--quick" => options.sizes = Sizes::QUICK,
                "--bench" => {} // From `cargo bench`.
                option if option.starts_with('-') => return Err(format!("unknown option {option}: {USAGE}").into()),
                _ => options.filters.push(argument),
            }
        }
        Ok(options)
    }

    /// Whether to run a group of cases that stand or fall together.
    pub fn wants(&self, cases: &[&str]) -> bool {
        let named = |filter: &String| cases.iter().any(|case| case.contains(filter));
        let wanted = self.filters.is_empty() || self.filters.iter().any(named);
        self.matched.set(self.matched.get() || wanted);
        wanted
    }
}

/// Runs `start` and then `cases`. For `start`, `first_trip` opens a device and makes one round trip.
/// It returns what it opened, so that closing it is not timed.
pub fn main<T>(first_trip: fn(&mut Message) -> Outcome<T>, cases: fn(&Options) -> Outcome) -> ExitCode {
    let outcome = if env::args().any(|argument| argument == START_SAMPLE) { sample(first_trip) } else { run(cases) };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(cases: fn(&Options) -> Outcome) -> Outcome {
    let options = Options::from_args()?;
    if options.wants(&["start"]) {
        report("start", 1e3 * median(3, sample_in_new_process)?, "ms");
    }
    cases(&options)?;
    if !options.matched.get() {
        return Err(format!("no case matches {:?}: {USAGE}", options.filters).into());
    }
    Ok(())
}

/// A process loads its driver only once. The sample that is thrown away fills the caches on disk,
/// which would otherwise count against whichever benchmark runs first.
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
