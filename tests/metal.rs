//! The shaders that MoltenVK can be given, through spirv-cross, which is how it turns them into Metal.
//!
//! They are found in the build's output, so a new shader is checked with no change here. Specialization plays no
//! part, since Metal sets constants after translation. It cannot set one that sizes an array: the imitation itself
//! refuses that, in each pipeline that the kernels' tests make under it.

mod common;

use lapilli::{Error, Feature, Imitation, Module};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Metal's table has 31 entries, and MoltenVK may want one for the sizes of the others.
const MAX_BUFFERS: usize = 30;

/// Those that the generated launchers name. The folders also keep the output of shaders that are gone.
fn built_shaders() -> Vec<PathBuf> {
    let out = Path::new(env!("OUT_DIR"));
    let paths = fs::read_dir(out).unwrap().map(|entry| entry.unwrap().path());
    let launchers =
        paths.filter(|path| path.extension().is_some_and(|kind| kind == "rs") && !path.ends_with("test.rs"));
    let code: String = launchers.map(|path| fs::read_to_string(path).unwrap()).collect();
    code.split("include_bytes!(\"").skip(1).map(|rest| out.join(rest.split('"').next().unwrap())).collect()
}

/// The error says why Metal would not take the entry point.
fn check(path: &Path, entry: &str) -> Result<(), String> {
    let mut command = Command::new("spirv-cross");
    // The Metal of macOS 11, the first system that ran on an M1.
    command.arg(path).args(["--msl", "--msl-version", "20300", "--stage", "comp", "--entry", entry]);
    let output = command.output().expect("spirv-cross should be installed");
    if !output.status.success() {
        return Err(format!("spirv-cross: {}", String::from_utf8_lossy(&output.stderr).trim()));
    }
    let metal = String::from_utf8_lossy(&output.stdout);
    // It leaves a comment in the place of an instruction that it does not know, and goes on.
    if let Some(line) = metal.lines().find(|line| line.contains("// unimplemented")) {
        return Err(format!("spirv-cross: {}", line.trim()));
    }
    match metal.matches("[[buffer(").count() {
        ..=MAX_BUFFERS => Ok(()),
        count => Err(format!("it takes {count} of Metal's buffers")),
    }
}

#[test]
fn every_shader_that_moltenvk_can_load_translates_to_metal() {
    // Debian 12's spirv-cross predates integer dot products.
    let device =
        common::device_with(|builder| builder.imitate(Imitation::MoltenVk).without(Feature::IntegerDotProduct));
    let (mut checked, mut failures) = (0, Vec::new());
    for path in built_shaders() {
        let name = path.strip_prefix(env!("OUT_DIR")).unwrap().display().to_string();
        // SAFETY: it is shaderc's output.
        match unsafe { Module::new(&device, &name, &fs::read(&path).unwrap()) } {
            Ok(module) => {
                let reasons = module.entry_points().filter_map(|entry| check(&path, entry).err());
                failures.extend(reasons.map(|reason| format!("{name}: {reason}")));
                checked += 1;
            }
            Err(Error::Unsupported { feature, .. }) => println!("{name} is left out: it needs {feature}"),
            Err(error) => failures.push(error.to_string()),
        }
    }
    println!("{checked} shaders were checked");
    assert!(checked > 0 && failures.is_empty(), "{}", failures.join("\n"));
}

/// Metal's fast math assumes that no value is infinite or NaN, unless a shader declares `SignedZeroInfNanPreserve`.
/// The FFT and the throughput probes give such values no meaning, so they may keep fast math.
#[test]
fn every_ml_and_image_shader_that_computes_in_f32_asks_to_keep_infinities() {
    const EXECUTION_MODE: u32 = 16;
    const TYPE_FLOAT: u32 = 22;
    const PRESERVE: u32 = 4461;
    let is_careless = |path: &PathBuf| {
        let words: Vec<u32> = bytemuck::pod_collect_to_vec(&fs::read(path).unwrap());
        let starts = std::iter::successors(Some(5), |&at| Some(at + (words.get(at)? >> 16) as usize));
        let starts: Vec<_> = starts.filter(|&at| at < words.len()).collect();
        // The operands that follow an instruction's first.
        let has = |opcode, operands: &[u32]| {
            starts.iter().any(|&at| words[at] & 0xffff == opcode && words[at + 2..].starts_with(operands))
        };
        has(TYPE_FLOAT, &[32]) && !has(EXECUTION_MODE, &[PRESERVE, 32])
    };
    let is_checked = |path: &PathBuf| ["ml", "image"].iter().any(|folder| path.parent().unwrap().ends_with(folder));
    let careless: Vec<_> = built_shaders().into_iter().filter(is_checked).filter(is_careless).collect();
    assert!(careless.is_empty(), "{careless:#?}");
}

#[test]
fn the_check_refuses_what_does_not_translate() {
    let shader = |name| Path::new(env!("OUT_DIR")).join("test").join(name);
    assert_eq!(check(&shader("sixteen.spv"), "main"), Ok(()));
    assert!(check(&shader("sixteen.spv"), "no_such_entry").unwrap_err().contains("spirv-cross"));
}
