//! ggml's tables for a back end, which is a handle on its device's stream, and for events.

use crate::boundary::{guard, refuse};
use crate::buffer::{locate, with_bytes};
use crate::inbox::Incoming;
use crate::node::{Graph, Node};
use crate::transfers::Destination;
use crate::{context, execution, ffi, gpu::Gpu, sync::lock};
use lapilli::{DeviceKind, Result, Stream, Ticket, ml::Precompiler};
use std::ffi::{c_char, c_void};
use std::sync::Mutex;
use std::{env, ptr, slice};

static GUID: [u8; 16] = *b"lapilli backend\0";

/// The context of an event: the ticket of its latest recording.
type Mark = Mutex<Option<Ticket>>;

/// llama.cpp's default for the most tokens in one graph, `--ubatch-size`.
const USUAL_MAX_TOKENS: usize = 512;

/// The largest batch whose pipelines are compiled in the background.
const PRECOMPILE_VARIABLE: &str = "LAPILLI_GGML_PRECOMPILE";

/// The back end's context is its [`Precompiler`], or null. So the threads of that have ended before ggml can unload the
/// plug-in.
pub fn new(device: *mut ffi::Device, stream: &Stream) -> Result<*mut ffi::Backend> {
    let max_tokens = match env::var(PRECOMPILE_VARIABLE).ok().filter(|text| !text.is_empty()) {
        Some(text) => text.parse().or_else(|_| refuse(format!("{PRECOMPILE_VARIABLE} is `{text}`, not a number")))?,
        // A software device would compile on the cores that it computes on.
        None if stream.device().adapter().kind() == DeviceKind::Software => 0,
        None => USUAL_MAX_TOKENS,
    };
    let precompiler = (max_tokens > 0).then(|| Box::into_raw(Box::new(Precompiler::new(stream, max_tokens))));
    Ok(Box::into_raw(Box::new(ffi::Backend {
        guid: &GUID,
        get_name,
        free,
        set_tensor_async,
        get_tensor_async,
        set_tensor_2d_async: None,
        get_tensor_2d_async: None,
        cpy_tensor_async,
        synchronize,
        graph_plan_create: None,
        graph_plan_free: None,
        graph_plan_update: None,
        graph_plan_compute: None,
        graph_compute,
        event_record,
        event_wait,
        graph_optimize: None,
        device,
        context: precompiler.unwrap_or_default().cast(),
    })))
}

/// # Safety
/// The back end is one of ours.
unsafe fn gpu(backend: *mut ffi::Backend) -> &'static Gpu {
    // SAFETY: our back ends name our devices.
    unsafe { context::gpu((*backend).device) }
}

unsafe extern "C" fn get_name(backend: *mut ffi::Backend) -> *const c_char {
    // SAFETY: ggml passes our back end.
    unsafe { gpu(backend) }.name.as_ptr()
}

unsafe extern "C" fn free(backend: *mut ffi::Backend) {
    // SAFETY: ggml passes our back end, for the last time, and `new` made its context.
    let (gpu, precompiler) = unsafe {
        synchronize(backend);
        let ffi::Backend { device, context, .. } = *Box::from_raw(backend);
        (context::gpu(device), (!context.is_null()).then(|| Box::<Precompiler>::from_raw(context.cast())))
    };
    _ = guard("storing the pipelines", || {
        drop(precompiler);
        // The device stays open until the process ends, which would not wait for the pipelines to be stored.
        gpu.stream().map(|stream| stream.device().flush_cache())
    });
}

unsafe extern "C" fn set_tensor_async(
    backend: *mut ffi::Backend,
    tensor: *mut ffi::Tensor,
    data: *const c_void,
    at: usize,
    size: usize,
) {
    if size > 0 {
        // SAFETY: ggml passes our back end, and a tensor and `size` bytes that it leaves alone until it has waited.
        let (gpu, node, data) = unsafe { (gpu(backend), Node::new(tensor), slice::from_raw_parts(data.cast(), size)) };
        gpu.or_spoil("writing a tensor", |stream| {
            with_bytes(gpu, node, at, size, |bytes| gpu.transfers.write(stream, bytes, data))
        });
    }
}

unsafe extern "C" fn get_tensor_async(
    backend: *mut ffi::Backend,
    tensor: *const ffi::Tensor,
    data: *mut c_void,
    at: usize,
    size: usize,
) {
    if size > 0 {
        // SAFETY: ggml passes our back end, and a tensor and room that it leaves alone until it has waited.
        let (gpu, node, data) = unsafe { (gpu(backend), Node::new(tensor), Destination::new(data.cast(), size)) };
        gpu.or_spoil("reading a tensor", |stream| {
            with_bytes(gpu, node, at, size, |bytes| gpu.transfers.read(stream, bytes.view(), data))
        });
    }
}

/// Returns false for a source that is on none of our devices, which ggml then copies itself.
unsafe extern "C" fn cpy_tensor_async(
    from: *mut ffi::Backend,
    to: *mut ffi::Backend,
    source: *const ffi::Tensor,
    target: *mut ffi::Tensor,
) -> bool {
    // SAFETY: ggml passes any back end for the source, and every back end starts with its GUID.
    if !ptr::eq(unsafe { (*from).guid }, &GUID) {
        return false;
    }
    // SAFETY: both back ends are ours, and ggml leaves the tensors alone during the call.
    let (from, to, source, target) = unsafe { (gpu(from), gpu(to), Node::new(source), Node::new(target)) };
    let (Some(_), Some((buffer, offset))) = (locate(from, source), locate(to, target)) else { return false };
    from.or_spoil("copying a tensor", |stream| {
        with_bytes(from, source, 0, source.size(), |bytes| {
            if ptr::eq(from, to) {
                with_bytes(to, target, 0, source.size(), |target| stream.copy(bytes, target))
            } else {
                stream.read(bytes).map(|read| to.inbox.push(Incoming { read, target: buffer.share(), offset }))
            }
        })?;
        from.transfers.queue(|| stream.flush()).map(drop)
    })
}

unsafe extern "C" fn synchronize(backend: *mut ffi::Backend) {
    // SAFETY: ggml passes our back end.
    let gpu = unsafe { gpu(backend) };
    gpu.or_spoil("waiting for the device", |_| gpu.transfers.finish());
}

unsafe extern "C" fn graph_compute(backend: *mut ffi::Backend, graph: *mut ffi::Graph) -> i32 {
    // SAFETY: ggml passes our back end, and a graph that it leaves alone during the call.
    let (gpu, graph, precompiler) =
        unsafe { (gpu(backend), Graph::new(graph), (*backend).context.cast::<Precompiler>().as_ref()) };
    guard("computing a graph", || execution::run(gpu, graph, precompiler)).err().unwrap_or(ffi::status::SUCCESS)
}

/// # Safety
/// The event is one of ours.
unsafe fn mark<'a>(event: *mut ffi::Event) -> &'a Mark {
    // SAFETY: `event_new` set the context.
    unsafe { &*(*event).context.cast() }
}

pub extern "C" fn event_new(device: *mut ffi::Device) -> *mut ffi::Event {
    Box::into_raw(Box::new(ffi::Event { device, context: Box::into_raw(Box::<Mark>::default()).cast() }))
}

pub unsafe extern "C" fn event_free(_: *mut ffi::Device, event: *mut ffi::Event) {
    // SAFETY: ggml passes our event, for the last time.
    drop(unsafe { Box::<Mark>::from_raw(Box::from_raw(event).context.cast()) });
}

unsafe extern "C" fn event_record(backend: *mut ffi::Backend, event: *mut ffi::Event) {
    // SAFETY: ggml passes our back end, and an event of its device.
    let (gpu, mark) = unsafe { (gpu(backend), mark(event)) };
    gpu.or_spoil("recording an event", |stream| stream.flush().map(|ticket| *lock(mark) = Some(ticket)));
}

pub unsafe extern "C" fn event_synchronize(device: *mut ffi::Device, event: *mut ffi::Event) {
    // SAFETY: ggml passes our device, and an event of it.
    let (gpu, ticket) = unsafe { (context::gpu(device), lock(mark(event)).clone()) };
    gpu.or_spoil("waiting for an event", |_| gpu.transfers.deliver(ticket.map_or(Ok(()), |ticket| ticket.wait())));
}

unsafe extern "C" fn event_wait(backend: *mut ffi::Backend, event: *mut ffi::Event) {
    // SAFETY: ggml passes our back end, and an event of any device, whose own table then fits it.
    unsafe {
        // A device's work is in order already. For another device's, the host waits.
        let device = (*event).device;
        if device != (*backend).device {
            ((*device).event_synchronize)(device, event);
        }
    }
}
