//! The shader compiler of `build.rs`, on sources that these tests write.

#[path = "../build/compile.rs"]
mod compile;

use compile::{Compiler, Shader};
use std::{fs, path::Path};

const HEADER: &str = "#version 460\nlayout(local_size_x = 1) in;\n";

fn compile(test: &str, files: &[(&str, &str)]) -> Result<Vec<Shader>, String> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(test);
    _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(folder.join("include")).unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.join(name), text).unwrap());
    Compiler::new(&folder.join("include"))?.compile_folder(&folder)
}

#[test]
fn variants_give_every_combination_with_its_defines() {
    let source = format!(
        "\u{feff}{HEADER}// @variants TYPE: f32 f16\r\n// @variants PATH: fast plain\n\
         #include <shared.glsl>\n#include \"beside.glsl\"\nvoid main() {{}}\n"
    );
    let shared = "#if defined(TYPE_F16) && defined(PATH_PLAIN)\nshared uint marker;\n#endif\n";
    let shaders =
        compile("variants", &[("sum.comp", &source), ("include/shared.glsl", shared), ("beside.glsl", "")]).unwrap();
    let has_marker = |shader: &Shader| shader.spirv.windows(6).any(|text| text == b"marker");
    let found: Vec<_> = shaders.iter().map(|shader| (shader.name.as_str(), has_marker(shader))).collect();
    assert_eq!(
        found,
        [("sum_f32_fast", false), ("sum_f32_plain", false), ("sum_f16_fast", false), ("sum_f16_plain", true)]
    );
    assert!(shaders.iter().all(|shader| shader.warnings.is_empty()));
}

#[test]
fn an_error_shows_its_file_and_line() {
    for (body, include, place) in [
        ("\nvoid main() { typo(); }\n", "", "bad.comp:4:"),
        ("#include <part.glsl>\nvoid main() {}\n", "\nfloat x = typo;\n", "part.glsl:2:"),
        ("#include <missing.glsl>\n", "", "bad.comp:3:"),
        ("#include <part.glsl>\n", "#include <part.glsl>\n", "levels deep"),
        ("// @variants TYPE f32\n", "", "bad.comp:3:"),
    ] {
        let error =
            compile("errors", &[("bad.comp", &format!("{HEADER}{body}")), ("include/part.glsl", include)]).unwrap_err();
        assert!(error.contains(place), "{error}");
    }
}
