//! Times the Fourier transforms. With `--lengths`, it measures the figures for the chart in `docs/fft.md` instead.

#[path = "../common/kernel.rs"]
mod kernel;
#[path = "../../tests/fft/reference.rs"]
mod reference;

mod case;
mod in_flight;
mod ladder;
mod speed;

fn main() -> std::process::ExitCode {
    kernel::main(&["--lengths"], |bench| {
        let mut arrays = case::Arrays::new(bench)?;
        if bench.arguments.has("--lengths") {
            speed::by_length(bench, &mut arrays)
        } else if bench.is_sweep {
            speed::sweep(bench, &mut arrays)
        } else {
            speed::targets(bench, &mut arrays)?;
            ladder::run(bench, &mut arrays)?;
            in_flight::run(bench, &arrays)
        }
    })
}
