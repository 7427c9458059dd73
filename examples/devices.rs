//! Prints the Vulkan devices that lapilli can open, the best first.

use lapilli::{Device, Feature, Limit};
use std::io::{self, Write};
use std::process::ExitCode;

fn print(adapters: &[lapilli::Adapter], out: &mut impl Write) -> io::Result<()> {
    for (index, adapter) in adapters.iter().enumerate() {
        let caps = adapter.caps();
        writeln!(out, "{index}: {}", adapter.name())?;
        writeln!(out, "  {:28} {:?}", "kind", adapter.kind())?;
        writeln!(out, "  {:28} {}", "driver", adapter.driver())?;
        writeln!(out, "  {:28} {:.1} GiB", "memory", caps.limit(Limit::HeapSize) as f64 / f64::from(1 << 30))?;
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
    }
    Ok(())
}

fn main() -> ExitCode {
    let error = match Device::adapters().map(|adapters| print(&adapters, &mut io::stdout().lock())) {
        Ok(Err(error)) if error.kind() != io::ErrorKind::BrokenPipe => error.to_string(),
        Ok(_) => return ExitCode::SUCCESS,
        Err(error) => error.to_string(),
    };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}
