//! Orders the application's own submissions with a stream's work.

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

/// The timeline semaphore that counts a stream's completed submissions.
///
/// # Safety
/// Never signal the semaphore, and finish every wait on it before the device closes.
pub unsafe fn semaphore(stream: &Stream) -> vk::Semaphore {
    stream.device().shared.scheduler.queue(stream.index).semaphore()
}

/// The point that a Vulkan submission must wait for in order to follow a ticket's work. This function returns only once
/// that work has been submitted, so a submission that waits for the point cannot deadlock a shared queue.
///
/// # Safety
/// As for [`semaphore`].
pub unsafe fn timeline_point(ticket: &Ticket) -> Result<TimelinePoint> {
    let queue = ticket.device.shared.scheduler.queue(ticket.stream);
    queue.ensure_submitted(ticket.frame)?;
    Ok(TimelinePoint { semaphore: queue.semaphore(), value: ticket.frame })
}

/// Submits the stream's work so far, locks the stream's Vulkan queue, and calls `submit` with it. On NVIDIA's driver,
/// kernel compilation also waits for `submit` to return, and every stream may in turn wait for that compilation.
///
/// What `submit` queues then counts as one command on the stream, and that command uses `views`. It runs after other
/// streams' work on those views. Later work, reads, tickets and the reuse of the views' memory are all ordered after
/// it. Its compute and transfer commands see everything that lapilli wrote earlier.
///
/// # Errors
/// Fails on a recording stream, for a view that the stream cannot use, and if the device has failed.
///
/// # Safety
/// - `submit` must not call lapilli, keep the queue, or wait for the GPU or for another thread. Wait after this
///   function has returned instead.
/// - No other thread may use the views during the call.
/// - The submitted commands must terminate, and must access none of lapilli's memory outside the views.
/// - They must end with a memory barrier for all later commands, unless they signal a semaphore that is passed to
///   [`wait_for`].
pub unsafe fn with_queue<T>(stream: &Stream, views: &[Arg], submit: impl FnOnce(vk::Queue) -> T) -> Result<T> {
    let queue = stream.queue("raw::with_queue")?;
    stream.enqueue_marker(views, "raw")?;
    queue.ensure_submitted(queue.last_frame())?;
    let result = {
        let (_pass, locked) = (gate::enter()?, lock(queue.raw()));
        let _turn = stream.device().shared.gpu.between_pipelines();
        submit(*locked)
    };
    // A frame's signal covers everything submitted earlier to its queue, so this marker's frame represents the
    // application's commands.
    stream.enqueue_marker(views, "raw")?;
    Ok(result)
}

/// Makes the stream's later work wait on the GPU for the application's timeline semaphore. `views` lists the memory
/// that the signalling commands use, and every later use of it by lapilli waits too.
///
/// # Errors
/// As for [`with_queue`].
///
/// # Safety
/// The semaphore must be a timeline semaphore of this device, and must live until the stream has passed the wait. It
/// must reach the value without depending on later work on this Vulkan queue, which other streams may share.
pub unsafe fn wait_for(stream: &Stream, point: TimelinePoint, views: &[Arg]) -> Result<()> {
    let (semaphores, values, stages) = ([point.semaphore], [point.value], [vk::PipelineStageFlags::ALL_COMMANDS]);
    let mut values = vk::TimelineSemaphoreSubmitInfo::default().wait_semaphore_values(&values);
    let info =
        vk::SubmitInfo::default().wait_semaphores(&semaphores).wait_dst_stage_mask(&stages).push_next(&mut values);
    let device = &stream.device().shared.gpu.raw;
    // SAFETY: the submission has no commands, and the caller guarantees the semaphore. The wait delays everything that
    // is submitted to the queue after it.
    unsafe { with_queue(stream, views, |queue| device.queue_submit(queue, &[info], vk::Fence::null())) }?
        .during("vkQueueSubmit")
}
