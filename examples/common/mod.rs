//! How every example starts and ends.

use std::process::ExitCode;

use clap::Parser;

/// Parses the command line and runs the example. Any error is printed with its causes, and the status is then 1.
pub fn main<Options: Parser>(run: impl FnOnce(&Options) -> anyhow::Result<()>) -> ExitCode {
    match Options::try_parse().map(|options| run(&options)) {
        Ok(Ok(())) => return ExitCode::SUCCESS,
        Ok(Err(error)) => eprintln!("error: {error:#}"),
        Err(help) if !help.use_stderr() => help.exit(),
        Err(error) => eprint!("{error}"),
    }
    ExitCode::FAILURE
}
