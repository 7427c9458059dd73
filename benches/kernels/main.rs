//! Times the `ml` kernels.

#[allow(dead_code, reason = "not every format has a case")]
#[path = "../../tests/ml/blocks.rs"]
mod blocks;
#[path = "../common/kernel.rs"]
mod kernel;
#[path = "../../tests/ml/sample/philox.rs"]
mod philox;
#[allow(dead_code, reason = "not every operation has a case")]
#[path = "../../tests/ml/reference.rs"]
mod reference;

mod attention;
mod conv;
mod data;
mod indexing;
mod matmul;
mod matvec;
mod program;
mod recurrent;
mod rows;
mod sorting;

fn main() -> std::process::ExitCode {
    kernel::main(&[], |bench| {
        rows::run(bench)?;
        indexing::run(bench)?;
        sorting::run(bench)?;
        program::run(bench)?;
        matvec::run(bench)?;
        matmul::run(bench)?;
        conv::run(bench)?;
        recurrent::run(bench)?;
        attention::run(bench)
    })
}
