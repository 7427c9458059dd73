//! Prints the Vulkan devices that lapilli can open, the best first, as they are under your settings.
//!
//! With `--measure` it also measures each one's speed.

use lapilli::Device;
use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;

const USAGE: &str = "usage: devices [--measure]";

fn print(measures: bool, out: &mut impl Write) -> Result<(), Box<dyn Error>> {
    for (index, adapter) in Device::adapters()?.iter().enumerate() {
        writeln!(out, "{index}: {}", adapter.name())?;
        // Only an open device has its matrix shapes, and has had the settings applied.
        let device = Device::builder().adapter(index).build();
        if let Err(error) = &device {
            writeln!(out, "  {:32} {error}", "cannot_be_opened")?;
        }
        writeln!(out, "  {:32} {:?}", "kind", adapter.kind())?;
        writeln!(out, "  {:32} {}", "driver", adapter.driver())?;
        write!(out, "{}", device.as_ref().map_or(adapter.caps(), Device::caps))?;
        if measures {
            let device = device?;
            writeln!(out, "  {:32} {:.1} GiB", "free_memory", device.memory().free as f64 / f64::from(1 << 30))?;
            let throughput = device.measure_throughput()?;
            writeln!(out, "  {:32} {:.1} GFLOP/s", "f32_speed", throughput.flops_per_second / 1e9)?;
            writeln!(out, "  {:32} {:.1} GB/s", "read_bandwidth", throughput.bytes_per_second / 1e9)?;
        }
    }
    Ok(())
}

fn main() -> ExitCode {
    let (arguments, mut out): (Vec<_>, _) = (std::env::args_os().skip(1).collect(), io::stdout().lock());
    let result = match &arguments[..] {
        [] => print(false, &mut out),
        [flag] if flag == "--measure" => print(true, &mut out),
        [flag] if flag == "--help" || flag == "-h" => writeln!(out, "{USAGE}").map_err(Into::into),
        _ => Err(USAGE.into()),
    };
    match result {
        Err(error) if error.downcast_ref().map(io::Error::kind) != Some(io::ErrorKind::BrokenPipe) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
