//! The `main` function that the examples share.

use std::process::ExitCode;

use clap::Parser;

/// Parses the command line and runs the example. On an error, it prints the error with its causes and returns the
/// status 1.
pub fn main<Options: Parser>(run: impl FnOnce(&Options) -> anyhow::Result<()>) -> ExitCode {
    match Options::try_parse().map(|options| run(&options)) {
        Ok(Ok(())) => return ExitCode::SUCCESS,
        Ok(Err(error)) => eprintln!("error: {error:#}"),
        Err(help) if !help.use_stderr() => help.exit(),
        Err(error) => eprint!("{error}"),
    }
    ExitCode::FAILURE
}
