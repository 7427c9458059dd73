//! Kernels compiled at run time.

mod common;
#[path = "common/fixtures.rs"]
mod fixtures;

use common::device;
use lapilli::{Arg, Constant, Device, Error, Feature, Kernel, glsl::Compiler};
use std::{fs, path::Path, sync::mpsc, thread};
use tempfile::TempDir;
use tracing::span;

/// A kernel that writes `words`, which is a list of expressions.
fn source(preamble: &str, words: &str) -> String {
    format!(
        "#version 460\n{preamble}\nlayout(binding = 0) buffer Out {{ uint result[]; }};\n\
         void main() {{ uint words[] = {{ {words} }}; for (int i = 0; i < words.length(); i++) result[i] = words[i]; }}\n"
    )
}

fn kernel(device: &Device, compiler: &Compiler, source: &str, constants: &[Constant]) -> Kernel {
    // SAFETY: the sources are plain GLSL, valid with the constants that these tests give.
    unsafe { compiler.module(device, "words", source) }.unwrap().kernel("main", constants).unwrap()
}

fn run(device: &Device, kernel: &Kernel, len: usize) -> Vec<u32> {
    let stream = device.stream();
    let mut result = stream.upload(&vec![0xdead_beef_u32; len]).unwrap();
    // SAFETY: the kernel writes `len` words.
    unsafe { stream.launch(kernel).args(&[Arg::write(&mut result)]).dispatch(1) }.unwrap();
    stream.to_vec(&result).unwrap()
}

fn files_in(folder: &Path) -> Vec<String> {
    let names = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> = names.collect();
    names.sort();
    names
}

#[test]
fn macros_and_includes_reach_the_kernel() {
    let (device, folder) = (device(), TempDir::new().unwrap());
    fs::write(folder.path().join("disk.glsl"), b"\xef\xbb\xbf// caf\xe9\r\nconst uint DISK = 5u;\r\n").unwrap();
    fs::write(folder.path().join("lapilli.glsl"), "#error stale").unwrap();
    let compiler = Compiler::new().define("SUM", "(DISK + TEXT)").include("text.glsl", "const uint TEXT = 2u;");
    let source = source("#include <lapilli.glsl>\n#include <disk.glsl>\n#include \"text.glsl\"", "SUM, TEXT");
    assert_eq!(run(&device, &kernel(&device, &compiler.include_dir(folder.path()), &source, &[]), 2), [7, 2]);
}

#[test]
fn constants_arrive_with_every_bit() {
    let device = device();
    let mut random = fastrand::Rng::with_seed(3);
    let mut floats = vec![0.1, -1e-7, f32::MAX, f32::MIN_POSITIVE, 7.038531e-26, 3.0, f32::NEG_INFINITY];
    floats.extend((0..50).map(|_| f32::from_bits(random.u32(..))).filter(|float| float.is_normal()));
    let mut compiler = Compiler::new().constant("U", u32::MAX).constant("I", i32::MIN).constant("J", -3);
    let mut words = "U, uint(I), uint(1-J), uint(B)".to_owned();
    for (i, &float) in floats.iter().enumerate() {
        compiler = compiler.constant(format!("F{i}"), float);
        words += &format!(", floatBitsToUint(F{i})");
    }
    let expected: Vec<_> = [u32::MAX, 1 << 31, 4, 1].into_iter().chain(floats.into_iter().map(f32::to_bits)).collect();
    let kernel = kernel(&device, &compiler.constant("B", true), &source("", &words), &[]);
    assert_eq!(run(&device, &kernel, expected.len()), expected);
}

#[test]
fn a_shared_array_counts_whatever_operators_give_its_length() {
    let device = device();
    for (length, expected) in [("N % 7", 2), ("N ^ 1", 8), ("20 + -N", 11)] {
        let preamble = format!("layout(constant_id = 0) const int N = 1; shared uint tile[{length}];");
        let source = source(&preamble, "tile[0] = uint(tile.length())");
        let kernel = kernel(&device, &Compiler::new(), &source, &[Constant::new("N", 9)]);
        assert_eq!(kernel.shared_memory_size(), 4 * expected, "{length}");
    }
}

#[test]
fn a_source_can_ask_for_vulkan_1_3() {
    let (device, compiler) = (device(), Compiler::new());
    let preamble = "layout(local_size_x_id = 0, local_size_x = 4) in;";
    let [old, new] =
        ["", "// @target vulkan1.3\n"].map(|target| source(&format!("{target}{preamble}"), "gl_WorkGroupSize.x"));
    assert_eq!([&old, &new].map(|source| compiler.compile("k", source).unwrap()[5]), [5, 6]);
    for (constants, width) in [(&[][..], 4), (&[Constant::new("workgroup_size_x", 2u32)], 2)] {
        let kernel = kernel(&device, &compiler, &new, constants);
        assert_eq!((kernel.workgroup_size()[0], run(&device, &kernel, 1)[0]), (width, width));
    }
}

#[test]
fn an_error_gives_its_file_and_line() {
    let plain = Compiler::new().include("part.glsl", "\n\nfloat x = typo;");
    for (compiler, name, text, place, cause) in [
        (&plain, "k", source("", "typo"), ("k", Some(4)), "typo"),
        (&plain, "a:1 \"b\"\n\0", source("#include <lapilli.glsl>", "typo"), ("a:1 \"b\"\n\0", Some(4)), "typo"),
        (&plain, "", source("#include <part.glsl>", "1u"), ("part.glsl", Some(3)), "typo"),
        (&plain, "k", source("#include <absent.glsl>", "1u"), ("k", Some(2)), "absent.glsl"),
        (&plain, "k", source("\0", "1u"), ("k", Some(2)), "NUL"),
        (&plain, "k", "#version 460\n".to_owned(), ("k", None), "entry point"),
        (&plain, "k", "void main() {}".to_owned(), ("k", Some(1)), "must start with"),
        (&plain.clone().define("A B", "1"), "k", source("", "1u"), ("k", None), "\"A B\""),
        (&plain.clone().define("A", "1\0"), "k", source("", "1u"), ("k", None), "one line"),
    ] {
        let error = compiler.compile(name, &text).unwrap_err();
        assert!(matches!(&error, Error::Compile { file, line, .. } if (&**file, *line) == place), "{error:?}");
        assert!(error.to_string().contains(cause), "{error}");
    }
    for seed in 0..100 {
        let noise = String::from_utf8_lossy(&fixtures::random_bytes(seed, 80)).into_owned();
        assert!(matches!(plain.compile("k", &format!("#version 460\n{noise}")), Err(Error::Compile { .. })));
    }
}

#[test]
fn only_a_kernel_with_no_launch_header_may_use_the_id_of_the_folding_constant() {
    let (device, constant) = (device(), "layout(constant_id = 2046) const uint OWN = 7u;");
    assert_eq!(run(&device, &kernel(&device, &Compiler::new(), &source(constant, "OWN"), &[]), 1), [7]);

    let header = "struct LapilliLaunch { uvec3 folded_grid; uint bound; uvec4 offsets; };
                  layout(push_constant) uniform Push { LapilliLaunch launch; };";
    let source = source(&format!("{constant}\n{header}"), "OWN, launch.bound");
    // SAFETY: it is plain GLSL.
    let error = unsafe { Compiler::new().module(&device, "words", &source) }.unwrap().kernel("main", &[]).unwrap_err();
    assert!(matches!(error, Error::InvalidShader { .. }) && error.to_string().contains("2046"), "{error}");
}

#[test]
fn a_dump_stays_in_its_folder_whatever_the_name() {
    let root = TempDir::new().unwrap();
    let (folder, compiler, text) = (root.path().join("dump"), Compiler::new().constant("N", 77u32), source("", "N"));
    let names = ["../up", "a/b.c", "a_b_c", "", &"long".repeat(100)];
    for name in names {
        let path = compiler.dump(name, &text, &folder).unwrap();
        let read = |extension| fs::read_to_string(path.with_extension(extension)).unwrap();
        assert_eq!((path.parent().unwrap(), read("comp")), (&*folder, text.clone()));
        assert!(read("glsl").contains("77u") && read("spvasm").contains("OpConstant %uint 77"));
        assert_eq!(fs::read(path.with_extension("spv")).unwrap(), compiler.compile(name, &text).unwrap());
    }
    assert_eq!((files_in(root.path()), files_in(&folder).len()), (vec!["dump".to_owned()], 4 * names.len()));

    let broken = root.path().join("broken");
    assert!(matches!(compiler.dump("k", "#error no", &broken), Err(Error::Compile { .. })));
    assert_eq!(fs::read_to_string(broken.join(&files_in(&broken)[0])).unwrap(), "#error no");
    let blocked = compiler.dump("k", &text, broken.join(&files_in(&broken)[0])).unwrap_err();
    assert!(matches!(&blocked, Error::System { operation, .. } if operation == "dumping a shader"), "{blocked}");
}

#[test]
fn the_environment_can_have_every_module_dumped() {
    let folder = TempDir::new().unwrap();
    common::child::in_own_process(&[("LAPILLI_DUMP_DIR", folder.path().to_str().unwrap())], || {
        kernel(&device(), &Compiler::new(), &source("", "1u"), &[]);
        let files = files_in(std::env::var("LAPILLI_DUMP_DIR").unwrap().as_ref());
        assert!(files.len() == 4 && files.iter().all(|file| file.starts_with("words-")), "{files:?}");
    });
}

#[test]
fn a_dump_that_cannot_be_written_does_not_stop_the_kernel() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let device = common::device_with(|builder| builder.dump_dir(file.path()));
    assert_eq!(run(&device, &kernel(&device, &Compiler::new(), &source("", "9u"), &[]), 1), [9]);
}

/// Calls a function in the middle of each compilation, by the span that lapilli enters.
struct Interrupter<F>(F);

impl<F: Fn() + Send + Sync + 'static> tracing::Subscriber for Interrupter<F> {
    fn enabled(&self, metadata: &tracing::Metadata) -> bool {
        matches!(metadata.name(), "glsl" | "compile")
    }
    fn new_span(&self, _: &span::Attributes) -> span::Id {
        span::Id::from_u64(1)
    }
    fn enter(&self, _: &span::Id) {
        self.0();
    }
    fn exit(&self, _: &span::Id) {}
    fn record(&self, _: &span::Id, _: &span::Record) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn event(&self, _: &tracing::Event) {}
}

#[test]
fn other_threads_compile_and_run_while_a_compilation_is_held_up() {
    common::child::in_own_process(&[], || {
        let device = device();
        let (other, (sender, results)) = (device.clone(), mpsc::channel());
        let work = move || run(&other, &kernel(&other, &Compiler::new(), &source("", "2u"), &[]), 1);
        let this = thread::current().id();
        let interrupt = move || {
            if thread::current().id() == this {
                sender.send(thread::scope(|scope| scope.spawn(&work).join().unwrap())).unwrap();
            }
        };
        tracing::subscriber::set_global_default(Interrupter(interrupt)).unwrap();
        let held_up = kernel(&device, &Compiler::new(), &source("", "1u"), &[]);
        assert_eq!((results.try_iter().collect::<Vec<_>>(), run(&device, &held_up, 1)), (vec![vec![2]; 2], vec![1]));
    });
}

#[test]
fn threads_compile_run_and_drop_kernels_while_the_queue_is_busy() {
    let device = device();
    let state = fixtures::churn(&device.stream(), 100);
    thread::scope(|scope| {
        for thread in 0..4 {
            let device: &Device = &device;
            scope.spawn(move || {
                for value in 10 * thread..10 * thread + 5u32 {
                    let kernel = kernel(device, &Compiler::new().constant("N", value), &source("", "N"), &[]);
                    let stream = device.stream();
                    let mut result = stream.zeros::<u32>(1).unwrap();
                    // SAFETY: the kernel writes one word.
                    unsafe { stream.launch(&kernel).args(&[Arg::write(&mut result)]).dispatch(1) }.unwrap();
                    drop(kernel);
                    assert_eq!(stream.to_vec(&result).unwrap(), [value]);
                }
            });
        }
    });
    assert_eq!(device.stream().to_vec(&state).unwrap(), [fixtures::churn_on_cpu(100)]);
}

/// 64 invocations run `body`, which has the floats `result` in a buffer and `staged` in shared memory.
fn run_floats(device: &Device, preamble: &str, body: &str) -> lapilli::Result<Vec<f32>> {
    let source = format!(
        "#version 460\n{preamble}\nlayout(local_size_x = 64) in;\nlayout(binding = 0) buffer Out {{ float result[]; }};\n\
         shared float staged[2];\nvoid main() {{ uint i = gl_LocalInvocationIndex; {body} }}\n"
    );
    // SAFETY: the source is valid GLSL.
    let kernel = unsafe { Compiler::new().module(device, "floats", &source) }?.kernel("main", &[])?;
    let stream = device.stream();
    let mut result = stream.zeros::<f32>(1)?;
    // SAFETY: each body writes only the first element.
    unsafe { stream.launch(&kernel).args(&[Arg::write(&mut result)]).dispatch(1) }?;
    stream.to_vec(&result)
}

#[test]
fn float_atomics_and_quads_run_where_the_device_has_them_and_are_named_where_not() {
    let preamble = "#extension GL_EXT_shader_atomic_float : require\n#extension GL_EXT_shader_atomic_float2 : require\n\
                    #extension GL_KHR_shader_subgroup_quad : require";
    let in_shared =
        |call| format!("if (i == 0) staged[1] = 0; barrier(); {call}; barrier(); if (i == 0) result[0] = staged[1];");
    let quad = "float other = subgroupQuadSwapDiagonal(float(gl_SubgroupInvocationID));\
                if (gl_SubgroupID + gl_SubgroupInvocationID == 0) result[0] = other;";
    let device = device();
    for (feature, body, expected) in [
        (Feature::Float32AtomicAdd, "atomicAdd(result[0], 0.5);".to_owned(), 32.0),
        (Feature::Float32AtomicMinMax, "atomicMax(result[0], float(i));".to_owned(), 63.0),
        (Feature::SharedFloat32AtomicAdd, in_shared("atomicAdd(staged[1], 0.5)"), 32.0),
        (Feature::SharedFloat32AtomicMinMax, in_shared("atomicMin(staged[1], -float(i))"), -63.0),
        (Feature::SubgroupQuad, quad.to_owned(), 3.0),
    ] {
        println!("{feature}: {}", device.caps().has(feature));
        if device.caps().has(feature) {
            assert_eq!(run_floats(&device, preamble, &body).unwrap(), [expected], "{feature}");
        }
        let refusal = run_floats(&common::device_with(|builder| builder.without(feature)), preamble, &body);
        assert!(matches!(refusal, Err(Error::Unsupported { feature: named, .. }) if named == feature), "{refusal:?}");
    }
}

#[test]
fn a_float_control_applies_where_the_device_has_it_and_is_named_where_not() {
    let device = device();
    // The sum is rounded up to the nearest, and down towards zero. The product is a denormal.
    let (sum, product) = ("(result[0] + 1.0) + 1e-7", "(result[0] + 1e-30) * 1e-10");
    for (name, capability, mode, value, expected) in [
        ("RoundingModeRTZ", 4468, 4463, sum, 1.0),
        ("DenormPreserve", 4464, 4459, product, 1e-30 * 1e-10),
        ("DenormFlushToZero", 4465, 4460, product, 0.0),
    ] {
        let preamble = format!(
            "#extension GL_EXT_spirv_intrinsics : require\nspirv_execution_mode(capabilities = [{capability}], {mode}, 32);"
        );
        match run_floats(&device, &preamble, &format!("if (i == 0) {{ precise float x = {value}; result[0] = x; }}")) {
            Ok(result) => assert_eq!(result, [expected], "{name}"),
            Err(error) => assert!(error.to_string().contains(&format!("{name} for 32-bit floats")), "{error}"),
        }
    }
}
