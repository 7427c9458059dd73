//! Parses a benchmark's command line, and sets its exit status.

use super::Outcome;
use std::{cell::Cell, env, process::ExitCode};

pub struct Arguments {
    flags: Vec<String>,
    filters: Vec<String>,
    matched: Cell<bool>,
}

impl Arguments {
    /// Parses the process's arguments and runs `cases`. An argument is one of the `known` flags, or a substring of the
    /// names of the cases to run.
    pub fn run(known: &[&str], cases: impl FnOnce(&Self) -> Outcome) -> Outcome {
        let usage = format!("the arguments are [{}] [CASE...], where a part of a name is enough", known.join("] ["));
        // `cargo bench` passes `--bench`.
        let (flags, filters): (Vec<_>, _) =
            env::args().skip(1).filter(|word| word != "--bench").partition(|word| word.starts_with('-'));
        if let Some(flag) = flags.iter().find(|flag| !known.contains(&flag.as_str())) {
            return Err(format!("unknown option {flag}: {usage}").into());
        }
        let arguments = Self { flags, filters, matched: Cell::new(false) };
        cases(&arguments)?;
        if !arguments.matched.get() {
            return Err(format!("no case matches {:?}: {usage}", arguments.filters).into());
        }
        Ok(())
    }

    pub fn has(&self, flag: &str) -> bool {
        self.flags.iter().any(|given| given == flag)
    }

    /// Whether to run a group of cases that can only run together.
    pub fn wants(&self, cases: &[&str]) -> bool {
        let named = |filter: &String| cases.iter().any(|case| case.contains(filter));
        let wanted = self.filters.is_empty() || self.filters.iter().any(named);
        self.matched.set(self.matched.get() || wanted);
        wanted
    }
}

pub fn conclude(outcome: Outcome) -> ExitCode {
    outcome.inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
