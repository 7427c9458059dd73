//! `OrtEp`: a session's provider, which claims nodes and prepares each group of them.

use crate::boundary::{self, guard};
use crate::ort::api::{self, Status};
use crate::ort::{self, Level, Log, check, read, tables};
use crate::subgraph::{Subgraph, Weights};
use crate::{compute, gpu::Gpu, partition::Partition};
use lapilli::Result;
use std::ffi::{CStr, c_char};
use std::sync::Arc;

pub const NAME: &CStr = c"LapilliExecutionProvider";

#[repr(C)]
struct Provider {
    table: tables::Provider,
    gpu: Arc<Gpu>,
    log: Log,
}

impl Drop for Provider {
    fn drop(&mut self) {
        self.gpu.memory.trim();
        // ONNX Runtime may never release the factory, and with it the device.
        if let Ok(stream) = self.gpu.stream() {
            stream.device().flush_cache();
        }
    }
}

pub fn new(gpu: Arc<Gpu>, log: Log) -> *mut tables::Provider {
    let table = tables::Provider {
        version: api::VERSION,
        get_name,
        get_capability,
        compile,
        release_computes,
        rest: [None; 10],
    };
    Box::into_raw(Box::new(Provider { table, gpu, log })).cast()
}

/// # Safety
/// The provider came from [`new`], and is not used again.
pub unsafe fn release(provider: *mut tables::Provider) {
    // SAFETY: by the caller's promise.
    unsafe { boundary::release(provider.cast::<Provider>()) }
}

extern "system" fn get_name(_: *const tables::Provider) -> *const c_char {
    NAME.as_ptr()
}

unsafe extern "system" fn get_capability(
    this: *mut tables::Provider,
    graph: *const api::Graph,
    support: *mut api::SupportInfo,
) -> Status {
    guard(|| {
        // ONNX Runtime expands a function such as `SequenceMap` later, and then fails on any fused node in its body.
        // SAFETY: the graph is alive for this call.
        if unsafe { read::parent_operator(graph) }?.is_some_and(|parent| !["If", "Loop", "Scan"].contains(&&*parent)) {
            return Ok(());
        }
        // SAFETY: the table starts a `Provider`, and the graph is alive for this call.
        let (this, (graph, handles)) = unsafe { (&*this.cast::<Provider>(), read::graph(graph)?) };
        let partition = Partition::new(this.gpu.stream()?.device(), &graph);
        // `compile` uploads the weights, so ONNX Runtime need not keep them.
        let options = tables::FusionOptions { version: api::VERSION, drop_constant_initializers: true };
        for group in &partition.groups {
            let nodes: Vec<_> = group.iter().map(|&node| handles[node]).collect();
            // SAFETY: the nodes are the graph's, and the arguments are copied.
            unsafe { check(api::EpGraphSupportInfo_AddNodesToFuse(support, nodes.as_ptr(), nodes.len(), &options)) }?;
        }
        this.log
            .write(if partition.refusals.is_empty() { Level::Info } else { Level::Warning }, &partition.to_string());
        Ok(())
    })
}

unsafe extern "system" fn compile(
    this: *mut tables::Provider,
    graphs: *const *const api::Graph,
    fused_nodes: *const *const api::Node,
    count: usize,
    out: *mut *mut tables::Compute,
    _context_nodes: *mut *mut api::Node,
) -> Status {
    // SAFETY: the table starts a `Provider`. Each array has `count` entries, and the graphs and nodes are alive for
    // this call.
    guard(|| unsafe {
        let this = &*this.cast::<Provider>();
        // The groups of one call come from one graph, so a name means the same weight in all of them.
        let mut weights = Weights::default();
        let groups = ort::array(graphs, count).iter().zip(ort::array(fused_nodes, count));
        let subgraphs = groups.map(|(&graph, &fused)| {
            Subgraph::new(this.gpu.stream()?, &read::graph(graph)?.0, read::arguments(fused)?, &mut weights)
        });
        for (index, subgraph) in subgraphs.collect::<Result<Vec<_>>>()?.into_iter().enumerate() {
            *out.add(index) = compute::new(this.gpu.clone(), this.log, subgraph);
        }
        Ok(())
    })
}

unsafe extern "system" fn release_computes(
    _: *mut tables::Provider,
    computes: *mut *mut tables::Compute,
    count: usize,
) {
    // SAFETY: `compile` made each of them.
    unsafe { ort::array(computes, count).iter().for_each(|&compute| compute::release(compute)) }
}
