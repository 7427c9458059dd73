//! Checks every family of lapilli's kernels on this machine's GPU, and writes a report to attach to a bug.

use lapilli::Device;
use std::error::Error;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

const USAGE: &str = "\
usage: lapilli-check [--report FILE] [FILTER]

Checks lapilli's kernels against the CPU, and measures the main ones. The exit status is 1 if a
case fails, and 2 if the check cannot run. LAPILLI_DEVICE chooses among several GPUs.

  FILTER         only the cases whose name contains this, such as `gemm` or `speed`
  --report FILE  where a copy of the output goes (lapilli-check.txt)";

/// Writes to the report's file and to standard output. Errors on standard output, such as a closed pipe, are ignored.
struct Tee(File);

impl Write for Tee {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        _ = io::stdout().write_all(bytes);
        self.0.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        _ = io::stdout().flush();
        Ok(())
    }
}

/// Whether every case passed.
fn run() -> Result<bool, Box<dyn Error>> {
    let (mut path, mut filter) = (PathBuf::from("lapilli-check.txt"), None);
    let mut arguments = std::env::args_os().skip(1);
    while let Some(argument) = arguments.next() {
        match argument.to_str() {
            Some("-h" | "--help") => return Ok(writeln!(io::stdout(), "{USAGE}").map(|()| true)?),
            Some("--report") => path = arguments.next().ok_or("--report needs a file")?.into(),
            Some(word) if !word.starts_with('-') && filter.is_none() => filter = Some(word.to_owned()),
            _ => return Err(format!("`{}` is not understood\n{USAGE}", argument.display()).into()),
        }
    }
    // The report names the device, so a pass on a software driver cannot be mistaken for a pass on the GPU.
    let device = Device::builder().allow_software(true).build()?;
    let in_file = |error| format!("{}: {error}", path.display());
    let report = Tee(File::create(&path).map_err(in_file)?);
    let summary = lapilli::check::run(&device, filter.as_deref().unwrap_or_default(), report).map_err(in_file)?;
    eprintln!("The report is in {}.", path.display());
    if summary.passed == 0 && summary.failed.is_empty() {
        return Err("no case ran".into());
    }
    Ok(summary.failed.is_empty())
}

fn main() -> ExitCode {
    match run() {
        Ok(passed) => ExitCode::from(u8::from(!passed)),
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(2)
        }
    }
}
