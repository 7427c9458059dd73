//! `lapilli::build`, on sources that these tests write. `tests/outside` compiles and runs what it generates.

#[path = "common/child.rs"]
mod child;

use lapilli::build::Shaders;
use lapilli::glsl::Compiler;
use std::{fs, path::Path};
use tempfile::TempDir;

const HEADER: &str = "#version 460\nlayout(local_size_x = 1) in;\n";

/// Writes the files into `folder`, and returns the Rust that they give or the error's text.
fn generate_in(folder: &Path, files: &[(&str, &str)]) -> Result<String, String> {
    fs::create_dir_all(folder.join("include")).unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.join(name), text).unwrap());
    let shaders = Shaders::new(folder).compiler(Compiler::new().include_dir(folder.join("include")));
    shaders.out_dir(folder.join("out")).generate("shaders").map_err(|error| format!("{error:?}"))?;
    Ok(fs::read_to_string(folder.join("out/shaders.rs")).unwrap())
}

fn generate(files: &[(&str, &str)]) -> Result<String, String> {
    generate_in(TempDir::new().unwrap().path(), files)
}

/// The names that follow `keyword` in generated code.
fn declared<'a>(code: &'a str, keyword: &str) -> Vec<&'a str> {
    code.lines().filter_map(|line| line.trim().strip_prefix(keyword)?.split([' ', ':']).nth(1)).collect()
}

#[test]
fn variants_give_every_combination_with_its_defines() {
    let source = format!(
        "\u{feff}{HEADER}// @variants TYPE: f32 f16\r\n// @variants PATH: fast plain\n\
         #include <shared.glsl>\n#include \"beside.glsl\"\nvoid main() {{}}\n"
    );
    let shared = "#if defined(TYPE_F16) && defined(PATH_PLAIN)\nshared uint marker;\n#endif\n";
    let folder = TempDir::new().unwrap();
    let files = [("sum.comp", &*source), ("include/shared.glsl", shared), ("beside.glsl", ""), ("._sum.comp", "\0")];
    let code = generate_in(folder.path(), &files).unwrap();
    let has_marker = |name: &str| {
        let spirv = fs::read(folder.path().join(format!("out/shaders/{}.spv", name.to_lowercase()))).unwrap();
        spirv.windows(6).any(|text| text == b"marker")
    };
    let found: Vec<_> = declared(&code, "pub static").into_iter().map(|name| (name, has_marker(name))).collect();
    assert_eq!(
        found,
        [("SUM_F32_FAST", false), ("SUM_F32_PLAIN", false), ("SUM_F16_FAST", false), ("SUM_F16_PLAIN", true)]
    );
    assert_eq!((declared(&code, "pub mod"), declared(&code, "pub enum")), (vec!["sum"], vec!["Type", "Path"]));
}

#[test]
fn a_choice_that_changes_the_interface_gets_launchers_of_its_own() {
    let source = format!(
        "{HEADER}// @variants PATH: fast plain\n// @variants TYPE: f32 u32\n\
         #ifdef TYPE_F32\n#define T float\n#else\n#define T uint\n#endif\n\
         layout(binding = 0) buffer X {{ T x[]; }};\nvoid main() {{}}\n"
    );
    let code = generate(&[("sum.comp", &source)]).unwrap();
    assert_eq!(
        (declared(&code, "pub mod"), declared(&code, "pub enum")),
        (vec!["sum_f32", "sum_u32"], vec!["Path"; 2])
    );
}

#[test]
fn shaders_that_include_one_header_share_its_types() {
    let header = "// @shares sums: Buffers Constants Push\nlayout(push_constant) uniform Push { uint len; };\n\
                  layout(binding = 0) buffer X { float x[]; };\n";
    let shader = |own: &str| format!("{HEADER}#include \"common.glsl\"\n{own}\nvoid main() {{}}\n");
    let first = shader("layout(constant_id = 0) const uint TILE = 8u;");
    let with = |second: &str| generate(&[("a.comp", &first), ("b.comp", &shader(second)), ("common.glsl", header)]);

    let code = with("layout(constant_id = 0) const bool RELU = false;").unwrap();
    assert_eq!(declared(&code, "pub mod"), ["a", "b", "sums"]);
    for declaration in ["pub struct Buffers", "pub struct Constants", "pub struct Push", "pub tile:", "pub relu:"] {
        assert_eq!(code.matches(declaration).count(), 1, "{declaration}: {code}");
    }
    let error = with("layout(constant_id = 0) const uint TILE = 16u;").unwrap_err();
    assert!(error.contains("b.comp") && error.contains("cannot share `sums::Constants`"), "{error}");
}

#[test]
fn a_buffer_has_the_element_that_its_declarations_agree_on() {
    for (declarations, element) in [
        (&["vec4 wide[];", "float narrow[];"][..], "f32"),
        (&["uvec2 pairs[];"], "[u32; 2]"),
        (&["vec3 points[];"], "[f32; 4]"),
        (&["int one;"], "i32"),
        (&["double some[N];"], "f64"),
        (&["mat2x3 columns[];"], "[[f32; 4]; 2]"),
        (&["layout(row_major) mat2x3 rows[];"], "[[f32; 2]; 3]"),
        (&["uint count; float mean;"], "X"),
        (&["uint words[];", "float numbers[];"], "XElement"),
        (&["uint count; float rest[];"], "XElement"),
    ] {
        let block = |(members, name)| format!("layout(binding = 0) buffer {name} {{ {members} }};\n");
        let blocks: String = declarations.iter().zip(["X", "XToo"]).map(block).collect();
        let source = format!("{HEADER}layout(constant_id = 0) const uint N = 2u;\n{blocks}void main() {{}}\n");
        let code = generate(&[("k.comp", &source)]).unwrap();
        assert!(code.contains(&format!("pub x: ::lapilli::ViewMut<'a, {element}>,")), "{declarations:?}: {code}");
    }
}

#[test]
fn the_output_is_the_same_wherever_the_sources_are() {
    let source = format!("{HEADER}#include \"part.glsl\"\n#include <lapilli.glsl>\nvoid main() {{}}\n");
    let files = [("My kernel's.comp", &*source), ("part.glsl", "#include <inner.glsl>\n"), ("include/inner.glsl", "")];
    let odd = if cfg!(windows) { "it's {0} é %22" } else { "it's \"odd\" {0} é \\ %22\n: 1" };
    let code = generate_in(&TempDir::new().unwrap().path().join(odd), &files).unwrap();
    assert_eq!(declared(&code, "pub mod"), ["my_kernel_s"]);
    assert_eq!(code, generate(&files).unwrap());
}

#[test]
fn an_error_shows_its_file_and_line() {
    let sized_push = "layout(constant_id = 0) const uint N = 2u;\nlayout(push_constant) uniform P { uint n[N]; };\n";
    for (body, include, place) in [
        ("\nvoid other() { typo(); }\n", "", "bad.comp:4:"),
        ("#include <part.glsl>\n", "\nfloat x = typo;\n", "part.glsl:2:"),
        ("#include <part.glsl>\n", "\n\0", "part.glsl:2:"),
        ("#include <missing.glsl>\n", "", "bad.comp:3:"),
        ("#include <part.glsl>\n", "#include <part.glsl>\n", "levels deep"),
        ("// @variants TYPE f32\n", "", "bad.comp:3:"),
        ("// @variants TYPE: a A\n", "", "bad.comp:3: error: a word is there twice"),
        (&"// @variants TYPE: a b\n".repeat(70), "", "bad.comp:13: error: a file may have 1024"),
        ("// @variants TYPE: a b\n#ifdef TYPE_B\ntypo;\n#endif\n", "", "in the variant `bad_b`"),
        ("// @element x: f32\n", "", "bad.comp:3: error: no buffer is named `x`"),
        ("// @element x\n", "", "bad.comp:3: error: expected"),
        ("// @shares sums\n", "", "bad.comp:3: error: expected"),
        ("// @shares sums: Push\n", "", "its push constants have no struct `Push`"),
        ("// @target vulkan2\n", "", "bad.comp:3: error: the target"),
        ("layout(set = 1, binding = 0) buffer X { uint x; };\n", "", "bad.comp: error: `X` is not in descriptor set 0"),
        (sized_push, "", "bad.comp: error: the push constants have no fixed layout"),
    ] {
        let source = format!("{HEADER}{body}void main() {{}}\n");
        let error = generate(&[("bad.comp", &source), ("include/part.glsl", include)]).unwrap_err();
        assert!(error.contains(place), "{error}");
    }
    let source = format!("{HEADER}void main() {{}}\n");
    assert!(generate(&[("a-b.comp", &source), ("a_b.comp", &source)]).unwrap_err().contains("named `A_B`"));
    assert!(generate(&[]).unwrap_err().contains("no `.comp` file"));

    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("bad.comp"), format!("{HEADER}typo;")).unwrap();
    let error = Shaders::new(folder.path()).out_dir(folder.path()).generate("shaders").unwrap_err();
    assert_eq!((Path::new(error.file()), error.line()), (&*folder.path().join("bad.comp"), Some(3)));
}

#[test]
fn cargo_is_told_of_the_warnings_and_of_every_file_that_was_read() {
    const FOLDER: &str = "LAPILLI_TEST_FOLDER";
    if let Some(folder) = std::env::var_os(FOLDER) {
        let source = format!("{HEADER}#extension GL_NO_such : warn\n#include \"../far.glsl\"\nvoid main() {{}}\n");
        generate_in(&Path::new(&folder).join("near"), &[("k.comp", &source), ("../far.glsl", "")]).unwrap();
        return;
    }
    let folder = TempDir::new().unwrap();
    let output = child::command().env(FOLDER, folder.path()).output().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap().replace(folder.path().to_str().unwrap(), "");
    let printed = printed.replace('\\', "/");
    for path in ["/near", "/near/include", "/near/k.comp", "/near/../far.glsl"] {
        assert!(printed.contains(&format!("cargo::rerun-if-changed={path}\n")), "{printed}");
    }
    assert!(printed.contains("cargo::warning=/near/k.comp:3: warning:"), "{printed}");
}
