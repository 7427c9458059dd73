//! Building a graph on random tensors, and comparing it with ggml's CPU back end.

use crate::ggml::{self, Context, T};
use crate::{child, common};
use fastrand::Rng;
use lapilli::bytemuck::{cast_slice, pod_collect_to_vec};
use lapilli::ml::f16;
use lapilli_ggml::ffi::{Backend, Buffer, Graph, kind};
use std::ffi::{c_int, c_void};
use std::process::Command;
use std::ptr;

/// Runs `body` with the back end `lapilli0` in a process of its own, and returns what that wrote to standard error.
pub fn with_plugin(variables: &[(&str, &str)], body: impl FnOnce(*mut Backend)) -> String {
    if child::is_child() {
        ggml::backend_load_all();
        let backend = ggml::backend_init_by_name(c"lapilli0".as_ptr(), ptr::null());
        assert!(!backend.is_null());
        body(backend);
        ggml::backend_free(backend);
        std::process::exit(0);
    }
    let output = common::use_plugin(&mut command()).envs(variables.iter().copied()).output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.success() && log.contains("loaded lapilli backend"), "{}: {log}", output.status);
    common::assert_no_validation_message(&log);
    log
}

/// The calling test again. Debian's builds have a launcher, which gives it the C library that they need.
fn command() -> Command {
    let (test, launcher) = (child::command(), common::prefix().join("launch"));
    if !launcher.exists() {
        return test;
    }
    let mut command = Command::new(launcher);
    command.arg(test.get_program()).args(test.get_args());
    command.envs(test.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command
}

pub struct Case {
    pub c: Context,
    backend: *mut Backend,
    buffer: *mut Buffer,
    contents: Vec<(T, Vec<u8>)>,
    rng: Rng,
}

impl Case {
    pub fn new(backend: *mut Backend) -> Self {
        let c = ggml::init(ggml::InitParams { size: 1 << 20, memory: ptr::null_mut(), no_alloc: true });
        Self { c, backend, buffer: ptr::null_mut(), contents: Vec::new(), rng: Rng::with_seed(1) }
    }

    /// `ne` has the innermost axis first.
    pub fn with_bytes(&mut self, kind: i32, ne: &[i64], bytes: &[u8]) -> T {
        let tensor = ggml::new_tensor(self.c, kind, ne.len() as c_int, ne.as_ptr());
        self.contents.push((tensor, bytes.to_vec()));
        tensor
    }

    pub fn with_values(&mut self, kind: i32, ne: &[i64], mut value: impl FnMut(&mut Rng) -> f32) -> T {
        let values: Vec<_> = (0..ne.iter().product()).map(|_| value(&mut self.rng)).collect();
        let (mut bytes, rows) = (vec![0u8; 4 * values.len()], values.len() as i64 / ne[0]);
        // The smallest formats cannot be made without each column's importance.
        let importance = vec![1.0f32; ne[0] as usize];
        let size = ggml::quantize_chunk(kind, values.as_ptr(), bytes.as_mut_ptr(), 0, rows, ne[0], importance.as_ptr());
        self.with_bytes(kind, ne, &bytes[..size])
    }

    pub fn random(&mut self, kind: i32, ne: &[i64]) -> T {
        self.with_values(kind, ne, |rng| 2.0 * rng.f32() - 1.0)
    }

    pub fn positive(&mut self, ne: &[i64]) -> T {
        self.with_values(kind::F32, ne, |rng| 0.5 + 4.0 * rng.f32())
    }

    /// It masks about a quarter of the scores.
    pub fn mask(&mut self, ne: &[i64]) -> T {
        self.with_values(kind::F16, ne, |rng| if rng.u8(..4) == 0 { f32::NEG_INFINITY } else { rng.f32() })
    }

    pub fn indices(&mut self, indices: &[i32]) -> T {
        self.with_bytes(kind::I32, &[indices.len() as i64], cast_slice(indices))
    }

    pub fn wide_indices(&mut self, indices: &[i64]) -> T {
        self.with_bytes(kind::I64, &[indices.len() as i64], cast_slice(indices))
    }

    /// Gives every tensor its memory and contents, and returns the graph of the outputs.
    pub fn graph(&mut self, outputs: &[T]) -> *mut Graph {
        let graph = ggml::new_graph(self.c);
        outputs.iter().for_each(|&output| ggml::build_forward_expand(graph, output));
        self.allocate();
        graph
    }

    /// Gives every tensor its memory and contents.
    pub fn allocate(&mut self) -> *mut Buffer {
        self.buffer = ggml::backend_alloc_ctx_tensors(self.c, self.backend);
        assert!(!self.buffer.is_null());
        for (tensor, bytes) in &self.contents {
            ggml::backend_tensor_set(*tensor, bytes.as_ptr(), 0, bytes.len());
        }
        self.buffer
    }

    /// Every node must be supported, and each output within `tolerance` of the CPU's, relative to its largest value.
    #[track_caller]
    pub fn assert_agrees(mut self, outputs: &[T], tolerance: f32) {
        extern "C" fn compare(_: c_int, ours: T, theirs: T, errors: *mut c_void) -> bool {
            let (ours, theirs) = (values(ours), values(theirs));
            let largest = |values: &mut dyn Iterator<Item = f32>| values.map(f32::abs).max_by(f32::total_cmp).unwrap();
            let error = largest(&mut ours.iter().zip(&theirs).map(|(ours, theirs)| ours - theirs));
            // SAFETY: the state is the vector below.
            unsafe { &mut *errors.cast::<Vec<f32>>() }.push(error / largest(&mut theirs.into_iter()));
            true
        }
        let (graph, mut errors) = (ggml::new_graph(self.c), Vec::<f32>::new());
        outputs.iter().for_each(|&output| ggml::build_forward_expand(graph, output));
        // SAFETY: the graph has that many nodes.
        let nodes = unsafe { std::slice::from_raw_parts((*graph).nodes, (*graph).n_nodes as usize) };
        let unsupported = nodes.iter().position(|&node| !ggml::backend_supports_op(self.backend, node));
        assert_eq!(unsupported, None);
        // Only now, since the plug-in claims any node whose memory is on the device.
        self.allocate();

        let cpu = ggml::backend_init_by_name(c"CPU".as_ptr(), ptr::null());
        let state = ptr::from_mut(&mut errors).cast();
        assert!(ggml::backend_compare_graph_backend(
            self.backend,
            cpu,
            graph,
            compare,
            state,
            outputs.as_ptr(),
            outputs.len()
        ));
        ggml::backend_free(cpu);
        assert!(errors.len() == outputs.len() && errors.iter().all(|&error| error <= tolerance), "{errors:?}");
    }
}

impl Drop for Case {
    fn drop(&mut self) {
        ggml::backend_buffer_free(self.buffer);
        ggml::free(self.c);
    }
}

pub fn bytes(tensor: T) -> Vec<u8> {
    let mut bytes = vec![0; ggml::nbytes(tensor)];
    ggml::backend_tensor_get(tensor, bytes.as_mut_ptr(), 0, bytes.len());
    bytes
}

/// Of a contiguous tensor of `F32` or `F16`.
pub fn values(tensor: T) -> Vec<f32> {
    match bytes(tensor) {
        bytes if bytes.len() == 4 * ggml::nelements(tensor) as usize => pod_collect_to_vec(&bytes),
        bytes => pod_collect_to_vec::<_, f16>(&bytes).into_iter().map(f16::to_f32).collect(),
    }
}
