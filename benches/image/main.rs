//! Times the `image` kernels on a picture of 24 megapixels.

#[path = "../common/kernel.rs"]
mod kernel;
#[allow(dead_code, reason = "shared with the tests")]
#[path = "../../tests/image/picture.rs"]
mod picture;
#[allow(dead_code, reason = "not every operation has a case")]
#[path = "../../tests/image/reference.rs"]
mod reference;

mod case;
mod kernels;

fn main() -> std::process::ExitCode {
    kernel::main(&[], |bench| kernels::run(bench, &case::Inputs::new(bench)))
}
