//! A queue whose submissions are numbered by a timeline semaphore.

use crate::commands::Commands;
use ash::vk;
use lapilli_peers::common::Outcome;
use std::sync::Mutex;

pub struct Queue {
    pub pool: vk::CommandPool,
    device: ash::Device,
    raw: vk::Queue,
    timeline: [vk::Semaphore; 1],
    /// The last ticket. Its lock is also the queue's.
    submitted: Mutex<u64>,
}

impl Queue {
    pub fn new(device: &ash::Device, family: u32) -> Outcome<Self> {
        let pool = vk::CommandPoolCreateInfo::default()
            .queue_family_index(family)
            .flags(vk::CommandPoolCreateFlags::RESET_COMMAND_BUFFER);
        let mut kind = vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        let timeline = vk::SemaphoreCreateInfo::default().push_next(&mut kind);
        // SAFETY: the device was made with a queue of this family, and with timeline semaphores.
        unsafe {
            Ok(Self {
                pool: device.create_command_pool(&pool, None)?,
                device: device.clone(),
                raw: device.get_device_queue(family, 0),
                timeline: [device.create_semaphore(&timeline, None)?],
                submitted: Mutex::new(0),
            })
        }
    }

    /// Returns a ticket to wait on.
    pub fn submit(&self, commands: Commands) -> Outcome<u64> {
        let mut submitted = self.submitted.lock().map_err(|_| "a submitting thread panicked")?;
        *submitted += 1;
        let (buffers, values) = ([commands.raw], [*submitted]);
        let mut signal = vk::TimelineSemaphoreSubmitInfo::default().signal_semaphore_values(&values);
        let info = vk::SubmitInfo::default().command_buffers(&buffers).signal_semaphores(&self.timeline);
        // SAFETY: the lock is held, the value rises, and by the rule of order the commands are not pending.
        unsafe { self.device.queue_submit(self.raw, &[info.push_next(&mut signal)], vk::Fence::null())? };
        Ok(*submitted)
    }

    pub fn wait(&self, ticket: u64) -> Outcome {
        let values = [ticket];
        let info = vk::SemaphoreWaitInfo::default().semaphores(&self.timeline).values(&values);
        // SAFETY: the semaphore is this device's, and a timeline.
        unsafe { self.device.wait_semaphores(&info, u64::MAX)? };
        Ok(())
    }

    /// Waits without sleeping.
    pub fn spin(&self, ticket: u64) -> Outcome {
        // SAFETY: the semaphore is this device's, and a timeline.
        while unsafe { self.device.get_semaphore_counter_value(self.timeline[0])? } < ticket {
            std::hint::spin_loop();
        }
        Ok(())
    }

    pub fn run(&self, commands: Commands) -> Outcome {
        self.wait(self.submit(commands)?)
    }
}
