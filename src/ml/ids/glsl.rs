//! Generates the GLSL form of the tables in this folder. This is a module of the build script, not of the library.

use super::ids::{Activation, DType, ElementwiseOp, Format, PoolOp, ReduceOp, ResidualUse, ResizeFilter};
use std::path::{Path, PathBuf};
use std::{collections::HashSet, fmt::Write, fs, io};

/// `<ids.glsl>`: a constant for each element type, activation and operation.
pub fn ids() -> String {
    let types = DType::FORMATS.iter().map(|format| format.name.to_uppercase());
    let mut constants: Vec<_> = types.enumerate().collect();
    for (prefix, variants) in [
        Activation::NAMES,
        ElementwiseOp::NAMES,
        PoolOp::NAMES,
        ReduceOp::NAMES,
        ResidualUse::NAMES,
        ResizeFilter::NAMES,
    ] {
        let spaced = |variant: &str| {
            variant.chars().fold(prefix.to_owned(), |name, letter| {
                format!("{name}{}{}", if letter.is_uppercase() { "_" } else { "" }, letter.to_uppercase())
            })
        };
        constants.extend(variants.iter().map(|variant| spaced(variant)).enumerate());
    }
    constants.iter().map(|(id, name)| format!("const uint {name} = {id}u;\n")).collect()
}

/// `<quant_formats.glsl>`: includes the file of each quantized format, and selects among their functions by
/// `QUANT_FORMAT`.
pub fn quant_formats() -> String {
    let variant = |is_large: bool| {
        let formats = DType::FORMATS.iter().filter(|format| format.block_len > 1);
        let formats: Vec<_> = formats.filter(|format| format.has_large_codebook() == is_large).collect();
        let words = if is_large { Format::LARGE_CODEBOOK } else { Format::SMALL_CODEBOOK };
        format!("shared uint codebook[{words}];\n{}", functions(&formats))
    };
    format!("#ifdef CODEBOOK_LARGE\n{}#else\n{}#endif\n", variant(true), variant(false))
}

/// The header `name` from `folder`, made self-contained: each include except `<lapilli.glsl>` is expanded once, and
/// every quantized format is present.
pub fn standalone(folder: &Path, name: &str) -> io::Result<String> {
    fn expand(text: &str, folders: [&Path; 2], seen: &mut HashSet<PathBuf>, out: &mut String) -> io::Result<()> {
        for line in text.lines() {
            let included = line.strip_prefix("#include ").map(|name| name.trim_matches(['"', '<', '>']));
            let [root, own] = folders;
            match included {
                None | Some("lapilli.glsl") => _ = writeln!(out, "{line}"),
                Some("ids.glsl") => out.push_str(&ids()),
                Some("quant_formats.glsl") => {
                    let formats: Vec<_> = DType::FORMATS.iter().filter(|format| format.block_len > 1).collect();
                    let text = format!("shared uint codebook[{}];\n{}", Format::LARGE_CODEBOOK, functions(&formats));
                    expand(&text, folders, seen, out)?;
                }
                Some(name) => {
                    let path = if name == "ieee.glsl" { root.join("../include") } else { own.to_owned() };
                    let path = path.join(name).canonicalize()?;
                    if seen.insert(path.clone()) {
                        expand(&fs::read_to_string(&path)?, [root, path.parent().unwrap_or(root)], seen, out)?;
                    }
                }
            }
        }
        Ok(())
    }
    let mut text = String::new();
    expand(&format!("#include <{name}>"), [folder; 2], &mut HashSet::new(), &mut text).map(|()| text)
}

fn functions(formats: &[&Format]) -> String {
    let mut code: String = formats.iter().map(|format| format!("#include <quant/{}.glsl>\n", format.name)).collect();
    // These are specialization constants rather than functions, since a driver would have to inline hundreds of calls.
    let mut select = |name: &str, otherwise: &str, case: &dyn Fn(&Format) -> String| {
        let cases = formats.iter().map(|format| (format.name.to_uppercase(), case(format)));
        let cases: String = cases.map(|(id, value)| format!("QUANT_FORMAT == {id} ? {value} : ")).collect();
        _ = writeln!(code, "const {name} = {cases}{otherwise};");
    };
    // `otherwise` is the value for a format that has no case. The host never selects such a format.
    select("uint QUANT_BLOCK_LEN", "32u", &|format| format!("{}u", format.block_len));
    select("uint QUANT_BLOCK_BYTES", "4u", &|format| format!("{}u", format.block_bytes));
    select("uint QUANT_CODEBOOK_WORDS", "0u", &|format| format!("{}u", format.codebook_words));
    for (kind, field) in
        [("uint", "words"), ("uint", "distance"), ("int", "center"), ("uint", "reach"), ("uint", "kind")]
    {
        let name = format!("{kind} QUANT_{}", field.to_uppercase());
        select(&name, &format!("{kind}(1)"), &|format| format!("{}_LAYOUT.{field}", format.name.to_uppercase()));
    }

    let mut switch = |signature: &str, otherwise: &str, case: &dyn Fn(&Format) -> Option<String>| {
        let cases = formats.iter().filter_map(|format| Some((format.name.to_uppercase(), case(format)?)));
        let cases: String =
            cases.map(|(id, value)| format!("    if (QUANT_FORMAT == {id}) return {value};\n")).collect();
        _ = writeln!(code, "{signature} {{\n{cases}    return {otherwise};\n}}");
    };
    let call = |format: &Format, function: &str| format!("{}_{function}", format.name);
    switch("uint quant_source(QuantBits bits, uint i)", "0u", &|format| Some(call(format, "source(bits, i)")));
    switch("QuantRun quant_decode(QuantBits bits, uint run)", "QuantRun(uvec4(0), 0.0, 0.0)", &|format| {
        Some(call(format, "decode(bits, run)"))
    });
    switch("uint quant_codebook(uint i)", "0u", &|format| {
        (format.codebook_words > 0).then(|| call(format, "codebook(i)"))
    });
    switch("EncodedBlock quant_encode(Block block)", "NO_BLOCK", &|format| {
        format.is_encodable.then(|| call(format, "encode(block)"))
    });
    code
}
