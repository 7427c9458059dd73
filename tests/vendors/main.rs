//! Compiles the pipelines of real workloads on the first Vulkan device, runs none, and checks the compiler's statistics.
//!
//! `scripts/vendors` runs it on other vendors' drivers, and `docs/vendors.md` explains its table. It works on a real GPU too.

mod figures;
mod workloads;

use anyhow::{Context, ensure};
use clap::Parser;
use figures::{Figures, truncates_to_f16};
use lapilli::glsl::Compiler;
use lapilli::{Device, Kernel, Module};
use std::process::ExitCode;
use std::time::Duration;

/// The kernels that take most of a model's time, by the start of their names.
const HEAVY: [&str; 4] = ["gemm", "gemv", "attention", "conv"];

/// With fewer, a SIMD idles whenever its only wave waits for memory.
const MIN_WAVES: u32 = 2;

/// A longer compilation is noted. It fails nothing, since the time depends on the machine and its load.
const SLOW: Duration = Duration::from_secs(5);

#[derive(Parser)]
struct Options {
    /// Only the workloads whose names contain one of these
    filters: Vec<String>,
    /// Prints a row for every pipeline, and not only for those with a fault
    #[arg(long)]
    table: bool,
    /// Also prints all of the compiler's statistics, under its own names
    #[arg(long)]
    raw: bool,
}

struct Row {
    workload: String,
    kernel: Kernel,
    figures: Figures,
    truncates: bool,
    /// Honeykrisp copies the constant tables of the IQ1, IQ2 and IQ3 formats to private memory, and counts that as spills.
    copies_codebook: bool,
}

impl Row {
    fn is_heavy(&self) -> bool {
        HEAVY.iter().any(|start| self.kernel.name().starts_with(start))
    }

    fn faults(&self) -> Vec<&'static str> {
        let Figures { spills, waves, .. } = self.figures;
        let checks = [
            (
                self.is_heavy() && !self.copies_codebook && spills.is_some_and(|spills| spills > 0),
                "it spills registers",
            ),
            (self.is_heavy() && waves.is_some_and(|waves| waves < MIN_WAVES), "a SIMD holds only one wave of it"),
            (self.truncates, "it truncates to f16"),
        ];
        checks.into_iter().filter_map(|(fails, fault)| fails.then_some(fault)).collect()
    }

    fn print(&self) {
        let Figures { registers, spills, scratch, waves } = self.figures;
        let [registers, spills, scratch, waves] =
            [registers, spills, scratch, waves].map(|figure| figure.map_or("-".to_owned(), |value| value.to_string()));
        let (shared, time) = (self.kernel.shared_memory_size(), self.kernel.compile_time().as_millis());
        let (workload, kernel) = (&self.workload, &self.kernel);
        println!("{registers:>9} {spills:>6} {scratch:>7} {shared:>6} {waves:>5} {time:>6}  {workload}: {kernel}");
    }
}

fn main() -> anyhow::Result<ExitCode> {
    let options = Options::parse();
    let device = Device::builder().read_config_file(false).cache(false).build()?;
    println!("{}, with subgroups of {}", device.adapter(), device.caps().subgroup_size());
    if is_radv(&device) {
        check_that_truncation_is_found(&device)?;
    }
    if options.table {
        println!("registers spills scratch shared waves     ms  first use: kernel");
    }
    let mut rows: Vec<Row> = Vec::new();
    for (workload, work) in workloads::all(&device) {
        if !options.filters.is_empty() && !options.filters.iter().any(|filter| workload.contains(filter)) {
            continue;
        }
        let mut kernels = work(&device.stream()).with_context(|| workload.clone())?;
        kernels.retain(|kernel| rows.iter().all(|row| row.kernel != *kernel));
        kernels.sort_by_cached_key(Kernel::to_string);
        for kernel in kernels {
            rows.push(inspect(&device, &workload, kernel, &options)?);
        }
    }
    ensure!(!rows.is_empty(), "no workload's name contains any of {:?}", options.filters);
    summarize(&rows);
    Ok(if rows.iter().all(|row| row.faults().is_empty()) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn is_radv(device: &Device) -> bool {
    device.adapter().driver().starts_with("radv")
}

/// Shows that the search of RADV's listings finds what it is for.
fn check_that_truncation_is_found(device: &Device) -> anyhow::Result<()> {
    const SOURCE: &str = "#version 460
        layout(binding = 0) buffer Data { vec2 pair; uint halves; };
        void main() { halves = packHalf2x16(pair); }";
    // SAFETY: it is shaderc's output, and never runs.
    let module = unsafe { Module::new(device, "truncate", &Compiler::new().compile("truncate", SOURCE)?) }?;
    let (_, listings) = module.kernel("main", &[])?.statistics_and_listings()?;
    ensure!(truncates_to_f16(&listings), "no truncating conversion was found in:\n{listings}");
    Ok(())
}

fn inspect(device: &Device, workload: &str, kernel: Kernel, options: &Options) -> anyhow::Result<Row> {
    let (statistics, truncates) = if is_radv(device) {
        let (statistics, listings) = kernel.statistics_and_listings()?;
        (statistics, truncates_to_f16(&listings))
    } else {
        (kernel.statistics()?, false)
    };
    let copies_codebook = device.adapter().driver().starts_with("Honeykrisp") && kernel.name().ends_with("_large");
    let row =
        Row { workload: workload.to_owned(), kernel, figures: Figures::new(&statistics), truncates, copies_codebook };
    // Otherwise a renamed statistic would turn the check off.
    let is_mesa = device.adapter().driver().contains("Mesa");
    ensure!(row.figures.spills.is_some() || !is_mesa, "no known statistic counts the spills: {statistics:?}");
    let (faults, is_slow) = (row.faults(), row.kernel.compile_time() > SLOW);
    if options.table || is_slow || !faults.is_empty() {
        row.print();
    }
    faults.iter().for_each(|fault| println!("    FAULT: {fault}"));
    if is_slow {
        println!("    note: it took over {SLOW:?} to compile");
    }
    if options.raw {
        statistics.iter().for_each(|statistic| println!("    {statistic} ({})", statistic.description));
    }
    Ok(row)
}

fn summarize(rows: &[Row]) {
    let heavy = || rows.iter().filter(|row| row.is_heavy());
    let show = |figure: Option<u32>| figure.map_or("-".to_owned(), |value| value.to_string());
    let times = || rows.iter().map(|row| row.kernel.compile_time());
    println!(
        "{} pipelines in {:.1?}, the slowest in {:.1?}; the {} heavy ones: most registers {}, most spills {}, fewest waves {}",
        rows.len(),
        times().sum::<Duration>(),
        times().max().unwrap_or_default(),
        heavy().count(),
        show(heavy().filter_map(|row| row.figures.registers).max()),
        show(heavy().filter_map(|row| row.figures.spills).max()),
        show(heavy().filter_map(|row| row.figures.waves).min()),
    );
}
