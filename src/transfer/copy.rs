//! Copies that the GPU performs: with a compute kernel where that is faster, and with `vkCmdCopyBuffer` otherwise.

use super::check_lengths;
use crate::buffer::{Bytes, Home, View, ViewMut};
use crate::caps::Limit;
use crate::error::{Error, Result};
use crate::launch::{Arg, Launch};
use crate::memory::{BLOCK, Place};
use crate::queue::{Action, Command, Effort};
use crate::shader::Pipeline;
use crate::stream::Stream;
use bytemuck::Pod;
use std::sync::Arc;

include!(concat!(env!("OUT_DIR"), "/core.rs"));

/// The largest copy across the bus that uses the kernel. A kernel starts sooner than the copy engine, but is slower
/// beyond this size.
const MAX_KERNEL_OVER_BUS: u64 = 256 << 10;
/// The most bytes that one command moves, so that a long copy can be spread over several frames.
const MAX_COMMAND: u64 = 1 << 30;
/// The bytes that one invocation of the kernel moves.
const VECTOR: u64 = 16;

impl Stream {
    /// Copies between two views of equal length, which must not overlap.
    pub fn copy<'a, 'b, T: Pod>(
        &self,
        source: impl Into<View<'a, T>>,
        target: impl Into<ViewMut<'b, T>>,
    ) -> Result<()> {
        let (source, target) = (source.into(), target.into().view());
        check_lengths("copy", source.len(), target.len())?;
        if source.overlaps(target) {
            return Err(Error::invalid_argument("copy", "the source and the target overlap"));
        }
        self.copy_bytes(self.check_usable(source.bytes, "copy")?, self.check_usable(target.bytes, "copy")?, "copy")
    }

    /// Both ranges must be on this device, have the same size, and be disjoint. `name` labels the copy in a profile.
    pub(crate) fn copy_bytes(&self, from: Bytes, to: Bytes, name: &'static str) -> Result<()> {
        let size = to.size();
        let in_words = (from.region.offset | to.region.offset | size).is_multiple_of(4);
        // Within an H100's memory, the kernel moves 2,970 GB/s and the copy engine 845 GB/s.
        if in_words && (is_on_device(from) && is_on_device(to) || size <= MAX_KERNEL_OVER_BUS) {
            return self.run_kernel(Some(from), to, 0, name);
        }
        let tag = self.tag.named(name);
        for (offset, size) in pieces(size, MAX_COMMAND) {
            let (from, to) = (from.part(offset, size), to.part(offset, size));
            let command = Command {
                action: Action::Copy { from: from.region, to: to.region },
                cost: 2 * size,
                effort: Effort::new(traffic(Some(from), to), 0),
                tag: &tag,
            };
            // SAFETY: the regions are valid, equal in size and disjoint.
            unsafe { self.enqueue(&command, [(from, false), (to, true)].into_iter())? };
        }
        Ok(())
    }

    /// `to` must be on this device, and must consist of aligned 32-bit words.
    pub(crate) fn fill_words(&self, to: Bytes, word: u32) -> Result<()> {
        self.run_kernel(None, to, word, "fill")
    }

    /// Queues a command that does nothing, but that is ordered and keeps memory alive as if it accessed `views`.
    pub(crate) fn enqueue_marker(&self, views: &[Arg], name: &'static str) -> Result<()> {
        let (kernel, tag, nowhere) = (self.copy_kernel()?, self.tag.named(name), self.allocate(0)?);
        let args = [Arg::none(), Arg { bytes: Some(nowhere.bytes(0)), writable: true }];
        let push = copy::Push { words: 0, value: 0 };
        // SAFETY: with no words to write, the kernel touches nothing.
        unsafe { Launch::new(self, kernel, &tag).args(&args).reaches(views).push(&push).cost(0).dispatch(1) }
    }

    fn run_kernel(&self, from: Option<Bytes>, to: Bytes, word: u32, name: &'static str) -> Result<()> {
        let (caps, kernel, tag) = (self.device().caps(), self.copy_kernel()?, self.tag.named(name));
        let per_group = VECTOR * u64::from(kernel.invocations());
        // Each piece must fit a binding at any offset, and its grid must fold into two dimensions.
        let most = caps.max_view_bytes() / BLOCK * BLOCK;
        let most = most.min(MAX_COMMAND).min(per_group.saturating_mul(caps.limit(Limit::WorkgroupCount).pow(2)));
        for (offset, size) in pieces(to.size(), most) {
            let (from, to) = (from.map(|from| from.part(offset, size)), to.part(offset, size));
            let args = [Arg { bytes: from, writable: false }, Arg { bytes: Some(to), writable: true }];
            let push = copy::Push { words: (size / 4) as u32, value: word };
            // SAFETY: the kernel accesses `words` words of each view, which is the view's length.
            unsafe {
                Launch::new(self, kernel, &tag)
                    .args(&args)
                    .push(&push)
                    .work(traffic(from, to), 0)
                    .dispatch(size.div_ceil(per_group) as u32)?
            };
        }
        Ok(())
    }

    fn copy_kernel(&self) -> Result<&Arc<Pipeline>> {
        let device = self.device();
        if let Some(kernel) = device.shared.copy_kernel.get() {
            return Ok(kernel);
        }
        let width = device.caps().max_workgroup_size()[0].min(256);
        let kernel = copy::Kernel::new(device, copy::Constants { workgroup_size_x: width })?;
        Ok(device.shared.copy_kernel.get_or_init(|| kernel.pipeline.clone()))
    }
}

fn is_on_device(bytes: Bytes) -> bool {
    matches!(bytes.allocation.home, Home::Pool(Place::Device(_)) | Home::Recording(_))
}

/// The memory traffic of a copy or a fill. A copy within the device reads and writes each byte, and anything else
/// counts each byte once.
fn traffic(from: Option<Bytes>, to: Bytes) -> u64 {
    if from.is_some_and(is_on_device) && is_on_device(to) { 2 * to.size() } else { to.size() }
}

/// The offset and size of each piece of a range.
fn pieces(size: u64, most: u64) -> impl Iterator<Item = (u64, u64)> {
    (0..size).step_by(most as usize).map(move |offset| (offset, most.min(size - offset)))
}
