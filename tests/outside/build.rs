//! Compiles the guide's shaders, and those that try the generator.

use lapilli::build::{Error, Shaders};
use lapilli::glsl::Compiler;

fn main() -> Result<(), Error> {
    let compiler = Compiler::new().constant("WORKGROUP", 64u32);
    Shaders::new("shaders").compiler(compiler).generate("shaders")?;
    Shaders::new("awkward").compiler(Compiler::new().constant("self", -0.5).define("WORD", "uint")).generate("awkward")
}
