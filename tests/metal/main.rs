//! The shaders that MoltenVK can be given, through spirv-cross, which is how it turns them into Metal.
//!
//! They are found in the build's output, so a new shader is checked with no change here. Specialization plays no
//! part, since Metal sets constants after translation. It cannot set one that sizes an array: the imitation itself
//! refuses that, in each pipeline that the kernels' tests make under it.

#[path = "../common/mod.rs"]
mod common;
mod divergence;

use divergence::{divergent_barriers, instructions};
use lapilli::glsl::Compiler;
use lapilli::{Error, Feature, Imitation, Module};
use spirv::{ExecutionMode, Op};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Metal's table has 31 entries, and MoltenVK may want one for the sizes of the others.
const MAX_BUFFERS: usize = 30;

/// The oldest Metal that lapilli supports is 2.3: that of macOS 11, the first system that ran on an M1.
const OLDEST_METAL: &str = "20300";

/// MoltenVK has none of these, so it is never given a shader that needs one.
const NOT_IN_METAL: [Feature; 5] = [
    Feature::Float64,
    Feature::BFloat16,
    Feature::CooperativeMatrix,
    Feature::CooperativeMatrixBFloat16,
    Feature::CooperativeMatrix2,
];

/// Those that the generated launchers name. The folders also keep the output of shaders that are gone.
fn built_shaders() -> Vec<PathBuf> {
    let out = Path::new(env!("OUT_DIR"));
    let paths = fs::read_dir(out).unwrap().map(|entry| entry.unwrap().path());
    let launchers =
        paths.filter(|path| path.extension().is_some_and(|kind| kind == "rs") && !path.ends_with("test.rs"));
    let code: String = launchers.map(|path| fs::read_to_string(path).unwrap()).collect();
    code.split("include_bytes!(\"").skip(1).map(|rest| out.join(rest.split('"').next().unwrap())).collect()
}

fn words_of(path: &Path) -> Vec<u32> {
    bytemuck::pod_collect_to_vec(&fs::read(path).unwrap())
}

fn name_of(path: &Path) -> String {
    path.strip_prefix(env!("OUT_DIR")).unwrap().display().to_string()
}

/// The error says why Metal would not take the entry point.
fn check(path: &Path, entry: &str) -> Result<(), String> {
    let mut command = Command::new("spirv-cross");
    command.arg(path).args(["--msl", "--msl-version", OLDEST_METAL, "--stage", "comp", "--entry", entry]);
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
    let device = common::device_with(|builder| builder.imitate(Imitation::MoltenVk));
    let (mut checked, mut failures) = (0, Vec::new());
    for path in built_shaders() {
        let name = name_of(&path);
        // SAFETY: it is shaderc's output.
        match unsafe { Module::new(&device, &name, &fs::read(&path).unwrap()) } {
            Ok(module) => {
                let reasons = module.entry_points().filter_map(|entry| check(&path, entry).err());
                failures.extend(reasons.map(|reason| format!("{name}: {reason}")));
                checked += 1;
            }
            Err(Error::Unsupported { feature, .. }) if NOT_IN_METAL.contains(&feature) => {}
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
    const PRESERVE: u32 = ExecutionMode::SignedZeroInfNanPreserve as u32;
    let is_careless = |path: &PathBuf| {
        let words = words_of(path);
        instructions(&words).any(|instruction| matches!(instruction, (Op::TypeFloat, [_, 32])))
            && !instructions(&words).any(|instruction| matches!(instruction, (Op::ExecutionMode, [_, PRESERVE, 32])))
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

#[test]
fn no_shader_has_a_barrier_under_divergent_control_flow() {
    let find = |path: PathBuf| {
        divergent_barriers(&words_of(&path)).into_iter().map(move |calls| format!("{}: {calls}", name_of(&path)))
    };
    let found: Vec<_> = built_shaders().into_iter().flat_map(find).collect();
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
fn a_barrier_is_divergent_just_when_an_invocations_own_value_decides_whether_it_is_reached() {
    const PRELUDE: &str = "#version 460
        layout(local_size_x = 64) in;
        layout(binding = 0) buffer Data { uint data[]; };
        struct Pair { uint own, same; };
        shared uint count;
        uint global;
        #define OWN gl_LocalInvocationIndex
        #define SAME gl_WorkGroupID.x
        uint twice(uint x) { return 2u * x; }
        bool is_first(uint x) { if (x == 0u) return true; return false; }
        void set(out uint x, uint value) { x = value; }
        void wait() { barrier(); }";
    let cases = [
        ("if (@ == 0u) memoryBarrierBuffer();", "main"),
        ("if (@ == 0u) wait();", "main > wait"),
        ("if (@ > 3u) return; barrier();", "main"),
        ("for (uint i = @; i < 100u; i += 64u) barrier();", "main"),
        ("for (uint i = 0u; i < 9u; i++) { barrier(); if (data[i] == @) break; }", "main"),
        ("data[twice(OWN)] = 0u; if (twice(@) == 2u) barrier();", "main"),
        ("if (is_first(@)) barrier();", "main"),
        ("uint x; set(x, @); if (x == 0u) barrier();", "main"),
        ("global = 0u; if (@ == 0u) global = 1u; if (global == 1u) barrier();", "main"),
        ("Pair pair = Pair(OWN, @); if (pair.same == 0u) barrier();", "main"),
        ("if (OWN == 0u) count = 1u; barrier(); if (data[@] == count) barrier();", "main"),
        ("if (@ == 0u && data[0] == 1u) barrier();", "main"),
        ("switch (@) { case 1u: barrier(); }", "main"),
    ];
    let find = |body: &str| {
        let spirv = Compiler::new().compile("case", &format!("{PRELUDE}\nvoid main() {{ {body} }}")).unwrap();
        Vec::from_iter(divergent_barriers(&bytemuck::pod_collect_to_vec(&spirv)))
    };
    for (body, calls) in cases {
        assert_eq!(find(&body.replace('@', "OWN")), [calls], "{body}");
        assert_eq!(find(&body.replace('@', "SAME")), [""; 0], "{body}");
    }
    assert_eq!(find("if (atomicAdd(count, 1u) == 0u) barrier();"), ["main"]);
}
