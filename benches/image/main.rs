//! Times the `image` kernels on a picture of 24 megapixels.

#[path = "../../tests/image/full_edit.rs"]
mod full_edit;
#[path = "../common/kernel.rs"]
mod kernel;
#[allow(dead_code, reason = "shared with the tests")]
#[path = "../../tests/image/picture.rs"]
mod picture;
#[allow(dead_code, reason = "not every operation has a case")]
#[path = "../../tests/image/reference.rs"]
mod reference;
#[path = "../../tests/image/stages.rs"]
mod stages;

mod case;
mod kernels;
mod pipeline;

fn main() -> std::process::ExitCode {
    kernel::main(&[], |bench| {
        let inputs = case::Inputs::new(bench);
        kernels::run(bench, &inputs)?;
        pipeline::run(bench, inputs.size)
    })
}
