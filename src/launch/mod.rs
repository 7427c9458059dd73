//! Putting a dispatch together.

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

/// The operations that a weak GPU does in the time that it takes to move a byte.
const FLOPS_PER_BYTE: u64 = 8;

/// A dispatch that is being put together. From [`Stream::launch`].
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
    /// Starts a dispatch of a kernel.
    #[inline]
    pub fn launch<'a>(&'a self, kernel: &'a Kernel) -> Launch<'a> {
        Launch { is_foreign: kernel.device != *self.device(), ..Launch::new(self, &kernel.pipeline, &self.tag) }
    }
}

impl<'a> Launch<'a> {
    /// Storage bindings with numbers below this can take a view at any offset, in a kernel with a `LapilliLaunch`.
    pub const OFFSET_BINDINGS: usize = OFFSET_BINDINGS;

    /// `pipeline` is one of the stream's device.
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

    /// One argument for each of the kernel's [bindings](Kernel::bindings), in their order.
    ///
    /// Barriers go by the ranges that are bound, so a view should be no larger than the kernel needs.
    #[inline]
    pub fn args(self, args: &'a [Arg<'a>]) -> Self {
        Self { args, ..self }
    }

    /// The views that the kernel reads or writes through [addresses](crate::raw::address). They count
    /// as its arguments do, for barriers, the order between streams and the life of their memory. There
    /// may be any number, of any size, and the dispatch then allocates a list of them.
    #[inline]
    pub fn reaches(self, views: &'a [Arg<'a>]) -> Self {
        Self { addressed: views, ..self }
    }

    /// The push constants: all of the block, or all that follows its `LapilliLaunch`.
    #[inline]
    pub fn push<P: Pod>(self, constants: &'a P) -> Self {
        Self { push: bytemuck::bytes_of(constants), ..self }
    }

    /// Declares the bytes that the dispatch reads and writes, and its floating-point operations, of which
    /// a multiply-add is two. A profile gives their rates. This also sets the [cost](Self::cost).
    #[inline]
    pub fn work(self, bytes: u64, flops: u64) -> Self {
        Self { effort: Effort::new(bytes, flops), ..self.cost(bytes.max(flops / FLOPS_PER_BYTE)) }
    }

    /// Roughly how long the dispatch takes, as the bytes that the device could move in that time.
    /// Frames are cut by cost, so that none runs into the system's GPU watchdog. The default is the
    /// size of the arguments, which is too low for a kernel that does much arithmetic. A call after
    /// [`work`](Self::work) overrides its estimate.
    #[inline]
    pub fn cost(self, bytes: u64) -> Self {
        Self { cost: Some(bytes), ..self }
    }

    /// Queues the dispatch, with no heap allocation. A grid with a side of zero does nothing.
    ///
    /// # Errors
    /// Arguments or push constants that do not match the kernel, and [`Error::Limit`](crate::Error::Limit) for a view past
    /// the binding range. A kernel with no `LapilliLaunch` (see `lapilli.glsl`) also refuses a view
    /// that does not start at a multiple of [`Limit::OffsetAlignment`](crate::Limit::OffsetAlignment), and a grid past the device's limits.
    ///
    /// # Safety
    /// With these arguments the kernel must end, and must touch no byte outside its views, bound or
    /// [reached](Self::reaches): buffers
    /// share allocations, so the device does not keep it out of the others. It may read, and ignore,
    /// the rest of the words and aligned blocks in which a view starts and ends.
    #[inline]
    pub unsafe fn dispatch(self, grid: impl Into<Grid>) -> Result<()> {
        // SAFETY: the same promise.
        unsafe { self.enqueue(Size::Direct(grid.into())) }
    }

    /// Queues the dispatch, with a grid that it reads from three words on the device when it runs.
    ///
    /// # Errors
    /// As for [`dispatch`](Self::dispatch), and a `grid` whose length is not 3.
    ///
    /// # Safety
    /// As for [`dispatch`](Self::dispatch), with the grid that the words then hold. Such a grid is
    /// not folded, so no side of it may be above [`Limit::WorkgroupCount`](crate::Limit::WorkgroupCount).
    pub unsafe fn dispatch_indirect(self, grid: impl Into<View<'a, u32>>) -> Result<()> {
        let grid = grid.into();
        if grid.len() != 3 {
            return Err(self.invalid(format!("an indirect grid has 3 words, not {}", grid.len())));
        }
        // SAFETY: the same promise.
        unsafe { self.enqueue(Size::Indirect(self.stream.admit(grid.bytes, &self.pipeline.name)?)) }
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

    /// What the validation layer says of dispatches that each read the last one's result, if the
    /// hazard tracker takes the result's binding to be of this kind.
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
        // Enough that the queue thread cannot put each in a frame of its own.
        for _ in 0..200 {
            let args = [Arg::read(&source), Arg::none(), Arg::write(&mut result)];
            // SAFETY: the kernel touches one word of each buffer, and a race on them harms nothing.
            unsafe { stream.launch(&kernel).args(&args).push(&[1u32, 1]).dispatch(1) }.unwrap();
            std::mem::swap(&mut source, &mut result);
        }
        stream.finish().unwrap();
        messages.lock().unwrap().clone()
    }

    /// Every other test relies on the layer for this, since a software device hides the race itself.
    #[test]
    fn the_validation_layer_notices_a_barrier_that_is_taken_out() {
        assert_eq!(messages_when_tracked_as(BindingKind::Write), []);
        let messages = messages_when_tracked_as(BindingKind::Read);
        let is_the_race = |message: &ValidationMessage| {
            message.is_error && message.id.starts_with("SYNC-HAZARD") && message.text.contains("READ_AFTER_WRITE")
        };
        assert!(messages.iter().any(is_the_race), "{messages:?}");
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
