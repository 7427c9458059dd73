//! The builder of a dispatch.

mod arg;
mod enqueue;
mod grid;
mod typed;

pub use arg::Arg;
pub use grid::Grid;
pub use typed::TypedLaunch;

use crate::buffer::View;
use crate::error::Result;
use crate::kernel::Kernel;
use crate::queue::{Effort, Tag};
use crate::shader::{OFFSET_BINDINGS, Pipeline};
use crate::stream::Stream;
use bytemuck::Pod;
use enqueue::Size;
use std::{fmt, sync::Arc};

/// The floating-point operations that a slow GPU performs in the time that it takes to move one byte.
const FLOPS_PER_BYTE: u64 = 8;

/// A builder for one dispatch. Created by [`Stream::launch`].
///
/// ```
/// use lapilli::{Arg, Device, Module, ValidationMessage};
///
/// # let spirv = include_bytes!(concat!(env!("OUT_DIR"), "/test/increment.spv"));
/// let device = Device::builder().allow_software(true).build()?;
/// let stream = device.stream();
/// // SAFETY: `spirv` is a GLSL compiler's output.
/// let kernel = unsafe { Module::new(&device, "increment", spirv)? }.kernel("main", &[])?;
/// let mut counters = stream.zeros::<u32>(1024)?;
/// // SAFETY: each of the 4 × 256 invocations adds 1 to its own element.
/// unsafe { stream.launch(&kernel).args(&[Arg::write(&mut counters)]).dispatch(4)? };
/// assert_eq!(stream.to_vec(&counters)?, [1; 1024]);
/// # Ok::<(), lapilli::Error>(())
/// ```
#[derive(Clone, Copy)]
#[must_use = "nothing is queued until `dispatch`"]
pub struct Launch<'a> {
    stream: &'a Stream,
    pipeline: &'a Arc<Pipeline>,
    is_foreign: bool,
    tag: &'a Tag,
    args: &'a [Arg<'a>],
    addressed: &'a [Arg<'a>],
    push: &'a [u8],
    cost: Option<u64>,
    effort: Effort,
}

impl Stream {
    /// Starts building a dispatch of `kernel`.
    #[inline]
    pub fn launch<'a>(&'a self, kernel: &'a Kernel) -> Launch<'a> {
        Launch { is_foreign: kernel.device != *self.device(), ..Launch::new(self, &kernel.pipeline, &self.tag) }
    }
}

impl<'a> Launch<'a> {
    /// In a kernel with a `LapilliLaunch`, the storage bindings with numbers below this accept a view at any offset.
    pub const OFFSET_BINDINGS: usize = OFFSET_BINDINGS;

    /// `pipeline` must belong to the stream's device.
    #[inline]
    pub(crate) fn new(stream: &'a Stream, pipeline: &'a Arc<Pipeline>, tag: &'a Tag) -> Self {
        Self {
            stream,
            pipeline,
            is_foreign: false,
            tag,
            args: &[],
            addressed: &[],
            push: &[],
            cost: None,
            effort: Effort::default(),
        }
    }

    /// Sets the arguments: one for each of the kernel's [bindings](Kernel::bindings), in the same order.
    ///
    /// Barriers are placed by the byte ranges that are bound, so a view should be no larger than the kernel needs.
    #[inline]
    pub fn args(self, args: &'a [Arg<'a>]) -> Self {
        Self { args, ..self }
    }

    /// Declares the views that the kernel reads or writes through [buffer addresses](crate::raw::address). Like
    /// arguments, they determine barriers and the order between streams, and their memory stays alive until the
    /// dispatch completes. There may be any number of views, of any size. A dispatch that declares any makes a heap
    /// allocation.
    #[inline]
    pub fn reaches(self, views: &'a [Arg<'a>]) -> Self {
        Self { addressed: views, ..self }
    }

    /// Sets the push constants: the whole block, or the part that follows its `LapilliLaunch`.
    #[inline]
    pub fn push<P: Pod>(self, constants: &'a P) -> Self {
        Self { push: bytemuck::bytes_of(constants), ..self }
    }

    /// Declares the bytes that the dispatch reads and writes, and its floating-point operations, counting a
    /// multiply-add as two. A profile reports the resulting rates. This also sets the [cost](Self::cost).
    #[inline]
    pub fn work(self, bytes: u64, flops: u64) -> Self {
        Self { effort: Effort::new(bytes, flops), ..self.cost(bytes.max(flops / FLOPS_PER_BYTE)) }
    }

    /// Estimates the duration of the dispatch, as the bytes that the device could move in that time. lapilli limits the
    /// total cost of each submission, so that none triggers the operating system's GPU watchdog. The default is the
    /// total size of the arguments, which is too low for a compute-bound kernel. Calling this after
    /// [`work`](Self::work) overrides that method's estimate.
    #[inline]
    pub fn cost(self, bytes: u64) -> Self {
        Self { cost: Some(bytes), ..self }
    }

    /// Queues the dispatch, with no heap allocation. If any dimension of the grid is zero, nothing runs.
    ///
    /// # Errors
    /// Fails if the arguments or the push constants do not match the kernel, and with
    /// [`Error::Limit`](crate::Error::Limit) if a view exceeds the binding range. A kernel with no `LapilliLaunch` (see
    /// `lapilli.glsl`) also rejects a view that does not start at a multiple of
    /// [`Limit::OffsetAlignment`](crate::Limit::OffsetAlignment), and a grid that exceeds the device's limits.
    ///
    /// # Safety
    /// With these arguments the kernel must terminate, and must access no byte outside the views that are bound or
    /// declared through [`reaches`](Self::reaches). Buffers share Vulkan allocations, so the device does not protect
    /// one from another. The kernel may read, but must not use, the other bytes of the aligned block in which a view
    /// starts and of the word in which it ends.
    #[inline]
    pub unsafe fn dispatch(self, grid: impl Into<Grid>) -> Result<()> {
        // SAFETY: the caller meets the same requirements.
        unsafe { self.enqueue(Size::Direct(grid.into())) }
    }

    /// Queues the dispatch with an indirect grid, which the device reads from three `u32`s when the dispatch runs.
    ///
    /// # Errors
    /// As for [`dispatch`](Self::dispatch). It also fails if the length of `grid` is not 3.
    ///
    /// # Safety
    /// As for [`dispatch`](Self::dispatch), for the grid that the view holds at that time. lapilli cannot reshape an
    /// indirect grid, so no dimension may exceed [`Limit::WorkgroupCount`](crate::Limit::WorkgroupCount).
    pub unsafe fn dispatch_indirect(self, grid: impl Into<View<'a, u32>>) -> Result<()> {
        let grid = grid.into();
        if grid.len() != 3 {
            return Err(self.invalid(format!("an indirect grid has 3 words, not {}", grid.len())));
        }
        // SAFETY: the caller meets the same requirements.
        unsafe { self.enqueue(Size::Indirect(self.stream.check_usable(grid.bytes, &self.pipeline.name)?)) }
    }
}

impl fmt::Debug for Launch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Launch").field("kernel", &self.pipeline.name).field("args", &self.args).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use crate::queue::MAX_COST;
    use crate::{Arg, BindingKind, Device, Module, ValidationMessage};
    use std::sync::{Arc, Mutex};

    /// The validation layer's messages for a chain of dependent dispatches, when the hazard tracker is told that the
    /// output binding has this kind.
    fn messages_when_tracked_as(kind: BindingKind) -> Vec<ValidationMessage> {
        let messages = Arc::new(Mutex::new(Vec::new()));
        let sink = messages.clone();
        let builder = Device::builder()
            .allow_software(true)
            .validation(move |message| sink.lock().unwrap().push(message.clone()));
        let stream = builder.build().unwrap().stream();
        let spirv = include_bytes!(concat!(env!("OUT_DIR"), "/test/affine.spv"));
        // SAFETY: it is shaderc's output.
        let mut kernel = unsafe { Module::new(stream.device(), "affine", spirv) }.unwrap().kernel("main", &[]).unwrap();
        Arc::get_mut(&mut kernel.pipeline).unwrap().interface.bindings[2].kind = kind;
        let (mut source, mut result) = (stream.zeros::<u32>(1).unwrap(), stream.zeros::<u32>(1).unwrap());
        // Enough dispatches that the queue thread cannot submit each in a frame of its own.
        for _ in 0..200 {
            let args = [Arg::read(&source), Arg::none(), Arg::write(&mut result)];
            // SAFETY: the kernel touches one word of each buffer, and a race on them harms nothing.
            unsafe { stream.launch(&kernel).args(&args).push(&[1u32, 1]).dispatch(1) }.unwrap();
            std::mem::swap(&mut source, &mut result);
        }
        stream.finish().unwrap();
        messages.lock().unwrap().clone()
    }

    /// A software device hides races, so every other test relies on the layer to detect a missing barrier.
    #[test]
    fn the_validation_layer_notices_a_barrier_that_is_taken_out() {
        assert_eq!(messages_when_tracked_as(BindingKind::Write), []);
        let messages = messages_when_tracked_as(BindingKind::Read);
        let is_the_race = |message: &ValidationMessage| {
            message.is_error && message.id.starts_with("SYNC-HAZARD") && message.text.contains("READ_AFTER_WRITE")
        };
        assert!(messages.iter().any(is_the_race), "{messages:?}");
    }

    /// Unit tests always create pipelines as on NVIDIA's driver, where the last step of creating one excludes
    /// submissions.
    #[test]
    fn compiling_ahead_does_not_exclude_submissions() {
        let stream = Device::builder().allow_software(true).cache(false).build().unwrap().stream();
        let spirv = include_bytes!(concat!(env!("OUT_DIR"), "/test/increment.spv"));
        let mut counters = stream.zeros::<u32>(256).unwrap();
        let mut increment = |stream: &crate::Stream, kernel: &crate::Kernel| {
            // SAFETY: one workgroup touches 256 words.
            unsafe { stream.launch(kernel).args(&[Arg::write(&mut counters)]).dispatch(1) }
        };
        let submitting = stream.device().shared.gpu.between_pipelines().unwrap();
        // SAFETY: it is shaderc's output.
        let kernel = unsafe { Module::new(stream.device(), "increment", spirv) }.unwrap().kernel("main", &[]).unwrap();
        assert_eq!(stream.compile(|stream| increment(stream, &kernel)).unwrap().len(), 1);
        drop(submitting);
        increment(&stream, &kernel).unwrap();
        assert_eq!(stream.to_vec(&counters).unwrap(), [1; 256]);
    }

    #[test]
    fn minutes_of_work_with_no_wait_go_in_short_submissions() {
        let builder = Device::builder().allow_software(true).read_config_file(false).cache(false);
        let stream = builder.build().unwrap().stream();
        let spirv = include_bytes!(concat!(env!("OUT_DIR"), "/test/increment.spv"));
        // SAFETY: it is shaderc's output.
        let kernel = unsafe { Module::new(stream.device(), "increment", spirv) }.unwrap().kernel("main", &[]).unwrap();
        let mut counters = stream.zeros::<u32>(256).unwrap();
        let first = stream.flush().unwrap().frame;
        for _ in 0..1000 {
            // SAFETY: one workgroup touches 256 words.
            unsafe { stream.launch(&kernel).args(&[Arg::write(&mut counters)]).cost(MAX_COST / 2).dispatch(1) }
                .unwrap();
        }
        assert!(stream.flush().unwrap().frame - first >= 500);
        assert_eq!(stream.to_vec(&counters).unwrap(), [1000; 256]);
    }
}
