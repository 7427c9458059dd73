//! The application's own submissions, in order with a stream's.

use crate::error::{During, Result};
use crate::launch::Arg;
use crate::process::gate;
use crate::stream::Stream;
use crate::sync::lock;
use crate::ticket::Ticket;
use ash::vk;

/// The moment at which a timeline semaphore reaches a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimelinePoint {
    /// A timeline semaphore.
    pub semaphore: vk::Semaphore,
    /// The value.
    pub value: u64,
}

/// The timeline semaphore that counts a stream's finished submissions.
///
/// # Safety
/// Never signal it, and end every wait on it before the device closes.
pub unsafe fn semaphore(stream: &Stream) -> vk::Semaphore {
    stream.device().shared.scheduler.queue(stream.index).semaphore()
}

/// What to wait for in Vulkan, to come after a ticket's work. It returns once the driver has that work,
/// so a submission that waits for it cannot block the queue that it needs.
///
/// # Safety
/// As for [`semaphore`].
pub unsafe fn timeline_point(ticket: &Ticket) -> Result<TimelinePoint> {
    let queue = ticket.device.shared.scheduler.queue(ticket.stream);
    queue.ensure_submitted(ticket.frame)?;
    Ok(TimelinePoint { semaphore: queue.semaphore(), value: ticket.frame })
}

/// Submits the stream's work so far, and calls `submit` with its queue, whose lock is held meanwhile. On NVIDIA's driver
/// the making of kernels waits for it too, and every stream may wait behind that.
///
/// What `submit` gives the queue then counts as a command of the stream that uses `views`: it follows
/// other streams' work on them, and later work, reads, tickets and the reuse of their memory follow it.
/// Compute and transfer commands see all that lapilli wrote before.
///
/// # Errors
/// On a recording stream, for a view that the stream cannot use, and if the device has failed.
///
/// # Safety
/// `submit` must not call lapilli, keep the queue, or wait for the GPU or another thread: wait once this has returned.
/// No other thread may use the views meanwhile. The commands must end, and must touch no memory of lapilli's outside
/// the views. They must finish with a memory barrier for all later commands, unless they signal a semaphore that goes to
/// [`wait_for`].
pub unsafe fn with_queue<T>(stream: &Stream, views: &[Arg], submit: impl FnOnce(vk::Queue) -> T) -> Result<T> {
    let queue = stream.queue("raw::with_queue")?;
    stream.stand_in(views, "raw")?;
    queue.ensure_submitted(queue.last_frame())?;
    let result = {
        let (_pass, locked) = (gate::enter()?, lock(queue.raw()));
        let _turn = stream.device().shared.gpu.between_pipelines();
        submit(*locked)
    };
    // A frame's signal covers all that its queue was given earlier, so this frame stands for those commands.
    stream.stand_in(views, "raw")?;
    Ok(result)
}

/// Makes the stream's later work wait, on the GPU, for the application's timeline semaphore. `views` are
/// what the commands that signal it use; all of lapilli's later use of them waits too.
///
/// # Errors
/// As for [`with_queue`].
///
/// # Safety
/// The semaphore is a timeline of this device, and lives until the stream has passed the wait. It must
/// reach the value with no help from later work on this queue, which other streams may share.
pub unsafe fn wait_for(stream: &Stream, point: TimelinePoint, views: &[Arg]) -> Result<()> {
    let (semaphores, values, stages) = ([point.semaphore], [point.value], [vk::PipelineStageFlags::ALL_COMMANDS]);
    let mut values = vk::TimelineSemaphoreSubmitInfo::default().wait_semaphore_values(&values);
    let info =
        vk::SubmitInfo::default().wait_semaphores(&semaphores).wait_dst_stage_mask(&stages).push_next(&mut values);
    let device = &stream.device().shared.gpu.raw;
    // SAFETY: the submission has no commands, and the caller vouches for the semaphore. A wait holds
    // up all that is submitted to the queue after it.
    unsafe { with_queue(stream, views, |queue| device.queue_submit(queue, &[info], vk::Fence::null())) }?
        .during("vkQueueSubmit")
}
