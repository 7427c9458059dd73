//! The Rust source that embeds compiled shaders.

use crate::compile::Shader;

/// One `static` for each shader, named as the shader is, in capitals. The including module must have
/// `Spirv` in scope.
pub fn statics(folder: &str, shaders: &[Shader]) -> String {
    let item = |Shader { name, .. }: &Shader| {
        let (constant, path) = (name.to_ascii_uppercase(), format!("/{folder}/{name}.spv"));
        format!(
            "// SAFETY: the bytes are shaderc's output, which is valid SPIR-V.\n\
             pub static {constant}: Spirv = unsafe {{ Spirv::new({name:?}, include_bytes!(concat!(env!(\"OUT_DIR\"), {path:?}))) }};\n"
        )
    };
    shaders.iter().map(item).collect()
}
