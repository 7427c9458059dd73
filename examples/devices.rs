//! Prints the Vulkan devices that lapilli can open, the best first, as they are under your settings.
//!
//! With `--measure` it also measures each one's speed.

use lapilli::{Device, Feature, Limit, Workaround};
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
            writeln!(out, "  {:28} {error}", "cannot_be_opened")?;
        }
        let caps = device.as_ref().map_or(adapter.caps(), Device::caps);
        let entry = caps.entry();
        writeln!(out, "  {:28} {:?}", "kind", adapter.kind())?;
        writeln!(out, "  {:28} {}", "driver", adapter.driver())?;
        writeln!(out, "  {:28} {:.1} GiB", "memory", caps.limit(Limit::HeapSize) as f64 / f64::from(1 << 30))?;
        writeln!(out, "  {:28} {}", "device_entry", entry.name)?;
        writeln!(out, "    {:26} {}", "source", entry.source)?;
        writeln!(out, "    {:26} {}", "class", entry.class)?;
        writeln!(out, "    {:26} {}", "registers", entry.registers)?;
        writeln!(out, "    {:26} {}", "shared_memory", entry.shared_memory)?;
        let [plain, on_matrices] = [false, true].map(|on_matrices| entry.max_dispatch_flops(on_matrices) as f64 / 1e9);
        writeln!(out, "    {:26} {plain:.0} GFLOP, or {on_matrices:.0} on cooperative matrices", "max_dispatch")?;
        writeln!(out, "    {:26} {}", "uses_every_heap", if entry.uses_every_heap { "yes" } else { "no" })?;
        writeln!(out, "    {:26} {:?}", "polling", entry.polling)?;
        for workaround in Workaround::ALL.iter().filter(|&&workaround| entry.needs(workaround)) {
            writeln!(out, "    {:26} {workaround}", "workaround")?;
        }
        writeln!(out, "  {:28} {}", "subgroup_size", caps.subgroup_size())?;
        writeln!(out, "  {:28} {:?}", "subgroup_sizes", caps.subgroup_sizes())?;
        let units = caps.compute_units().map_or("unknown".to_owned(), |units| units.to_string());
        writeln!(out, "  {:28} {units}", "compute_units")?;
        writeln!(out, "  {:28} {:?}", "workgroup_size_by_axis", caps.max_workgroup_size())?;
        writeln!(out, "  {:28} {:?}", "workgroup_count_by_axis", caps.max_workgroup_count())?;
        for &limit in Limit::ALL {
            writeln!(out, "  {limit:28} {}", caps.limit(limit))?;
        }
        for &feature in Feature::ALL {
            writeln!(out, "  {feature:28} {}", if caps.has(feature) { "yes" } else { "no" })?;
        }
        for shape in caps.matrix_shapes() {
            writeln!(out, "  {:28} {shape}", "matrix_shape")?;
        }
        if measures {
            let device = device?;
            writeln!(out, "  {:28} {:.1} GiB", "free_memory", device.memory().free as f64 / f64::from(1 << 30))?;
            let throughput = device.measure_throughput()?;
            writeln!(out, "  {:28} {:.1} GFLOP/s", "f32_speed", throughput.flops_per_second / 1e9)?;
            writeln!(out, "  {:28} {:.1} GB/s", "read_bandwidth", throughput.bytes_per_second / 1e9)?;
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
