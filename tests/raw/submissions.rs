use crate::common::{assert_invalid, device, device_with};
use crate::fixtures::*;
use lapilli::raw::{self, TimelinePoint, ash::vk};
use lapilli::{Arg, Device, Error, View, ViewMut};
use std::time::Duration;

/// A command buffer that copies one view to another, and a timeline semaphore, both made with plain Vulkan.
struct RawCopy<'a> {
    device: &'a Device,
    pool: vk::CommandPool,
    commands: vk::CommandBuffer,
    semaphore: vk::Semaphore,
}

impl<'a> RawCopy<'a> {
    fn new(device: &'a Device, from: View<u32>, to: ViewMut<u32>, ends_with_barrier: bool) -> Self {
        // SAFETY: these are valid calls on an open device, and `drop` destroys what they make.
        unsafe {
            let raw::Handles { device: vulkan, queue_family, .. } = raw::handles(device);
            let (from, to) = (raw::buffer(from).unwrap(), raw::buffer(to).unwrap());
            let info = vk::CommandPoolCreateInfo::default().queue_family_index(queue_family);
            let pool = vulkan.create_command_pool(&info, None).unwrap();
            let info = vk::CommandBufferAllocateInfo::default().command_pool(pool).command_buffer_count(1);
            let commands = vulkan.allocate_command_buffers(&info).unwrap()[0];
            vulkan.begin_command_buffer(commands, &Default::default()).unwrap();
            let copy = vk::BufferCopy { src_offset: from.offset, dst_offset: to.offset, size: from.range };
            vulkan.cmd_copy_buffer(commands, from.buffer, to.buffer, &[copy]);
            if ends_with_barrier {
                let all = vk::PipelineStageFlags::ALL_COMMANDS;
                let barrier = vk::MemoryBarrier::default()
                    .src_access_mask(vk::AccessFlags::MEMORY_WRITE)
                    .dst_access_mask(vk::AccessFlags::MEMORY_READ | vk::AccessFlags::MEMORY_WRITE);
                vulkan.cmd_pipeline_barrier(commands, all, all, Default::default(), &[barrier], &[], &[]);
            }
            vulkan.end_command_buffer(commands).unwrap();
            let mut kind = vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
            let semaphore = vulkan.create_semaphore(&vk::SemaphoreCreateInfo::default().push_next(&mut kind), None);
            Self { device, pool, commands, semaphore: semaphore.unwrap() }
        }
    }

    fn at(&self, value: u64) -> TimelinePoint {
        TimelinePoint { semaphore: self.semaphore, value }
    }

    /// What submits the copy, to run after `wait` and then signal the value 1.
    fn submitter(&self, wait: TimelinePoint) -> impl FnOnce(vk::Queue) {
        // SAFETY: the device outlives `self`.
        let vulkan = unsafe { raw::handles(self.device) }.device;
        move |queue| {
            let (waits, values, commands, signals) =
                ([wait.semaphore], [wait.value], [self.commands], [self.semaphore]);
            let mut values =
                vk::TimelineSemaphoreSubmitInfo::default().wait_semaphore_values(&values).signal_semaphore_values(&[1]);
            let info = vk::SubmitInfo::default()
                .wait_semaphores(&waits)
                .wait_dst_stage_mask(&[vk::PipelineStageFlags::ALL_COMMANDS])
                .command_buffers(&commands)
                .signal_semaphores(&signals)
                .push_next(&mut values);
            // SAFETY: the queue is locked, and the commands are submitted once.
            unsafe { vulkan.queue_submit(queue, &[info], vk::Fence::null()) }.unwrap();
        }
    }
}

impl Drop for RawCopy<'_> {
    fn drop(&mut self) {
        self.device.streams().for_each(|stream| stream.finish().unwrap());
        // SAFETY: the streams' work covers the copy, and has ended.
        unsafe {
            raw::handles(self.device).device.destroy_command_pool(self.pool, None);
            raw::handles(self.device).device.destroy_semaphore(self.semaphore, None);
        }
    }
}

#[test]
fn raw_commands_wait_for_a_ticket_and_a_stream_waits_for_their_semaphore() {
    let device = device_with(|builder| builder.streams(2));
    let [ours, theirs] = device.streams().collect::<Vec<_>>().try_into().unwrap();
    let mut buffer = ours.upload(&[9u32; 3]).unwrap();
    let (state, target) = (churn(&ours, 50), buffer.slice_mut(1..2).unwrap());
    let copy = RawCopy::new(&device, state.view(), target, false);
    // SAFETY: semaphores order the copy after the state's last write, and before the next use of either view.
    unsafe {
        let point = raw::timeline_point(&ours.flush().unwrap()).unwrap();
        assert!(point.semaphore == raw::semaphore(&ours) && point.semaphore != raw::semaphore(&theirs));
        raw::with_queue(&theirs, &[], copy.submitter(point)).unwrap();
        raw::wait_for(&ours, copy.at(1), &[Arg::read(&state), Arg::write(target)]).unwrap();
    }
    affine(&ours, target.view(), 1, None, target).unwrap();
    assert_eq!(ours.to_vec(&buffer).unwrap(), [9, affine_on_cpu(churn_on_cpu(50), 1), 9]);
}

#[test]
fn raw_commands_that_declare_their_views_are_ordered_with_other_streams_and_the_host() {
    let device = device_with(|builder| builder.streams(2));
    let [first, second] = device.streams().collect::<Vec<_>>().try_into().unwrap();
    let mut target = first.upload(&[9u32]).unwrap();
    let state = churn(&first, 50);
    let copy = RawCopy::new(&device, state.view(), target.view_mut(), true);
    // SAFETY: the copy stays within the views, and ends with a barrier.
    unsafe {
        let at_once = TimelinePoint { semaphore: raw::semaphore(&second), value: 0 };
        raw::with_queue(&second, &[Arg::read(&state), Arg::write(&mut target)], copy.submitter(at_once)).unwrap();
    }
    drop(state);
    let _successor = first.upload(&[0u32]).unwrap();
    assert_eq!(first.to_vec(&target).unwrap(), [churn_on_cpu(50)]);
}

#[test]
fn a_stream_stays_behind_a_semaphore_until_it_is_signalled() {
    let device = device();
    let stream = device.stream();
    let mut buffer = stream.zeros::<u32>(2).unwrap();
    let (front, back) = buffer.view_mut().split_at(1).unwrap();
    let gate = RawCopy::new(&device, front.view(), back, false);
    // SAFETY: the host signals the semaphore below.
    unsafe { raw::wait_for(&stream, gate.at(1), &[]) }.unwrap();
    stream.fill(back, 4).unwrap();
    let early = stream.flush().unwrap().wait_timeout(Duration::from_millis(50));
    let signal = vk::SemaphoreSignalInfo::default().semaphore(gate.semaphore).value(1);
    // SAFETY: nothing else signals it.
    unsafe { raw::handles(&device).device.signal_semaphore(&signal) }.unwrap();
    assert!(matches!(early, Err(Error::Timeout { .. })), "{early:?}");
    assert_eq!(stream.to_vec(&buffer).unwrap(), [0, 4]);
}

#[test]
fn streams_that_give_out_their_queues_at_once_share_no_memory() {
    let device = device_with(|builder| builder.streams(2));
    let _busy: Vec<_> = device.streams().map(|stream| churn(&stream, 50)).collect();
    // SAFETY: nothing is submitted. The layer reports a race if the commands that stand in for it have one.
    let queues = device.streams().map(|stream| unsafe { raw::with_queue(&stream, &[], |queue| queue) }.unwrap());
    assert_eq!(queues.filter(|&queue| queue != vk::Queue::null()).count(), 2);
}

#[test]
fn a_recording_has_no_queue() {
    let device = device();
    // SAFETY: nothing is submitted.
    assert_invalid(device.stream().record(|recording| unsafe { raw::with_queue(recording, &[], drop) }), "recorded");
}
