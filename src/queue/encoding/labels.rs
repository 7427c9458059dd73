//! Names each command and scope in a command buffer, for debuggers and vendors' profilers.

use super::command::Command;
use crate::vulkan::with_c_name;
use ash::{ext::debug_utils, vk};

/// Wraps each command in a debug label, and each sequence of consecutive commands with the same scope in another.
pub struct Labels<'a> {
    utils: &'a debug_utils::Device,
    command_buffer: vk::CommandBuffer,
    scope: Option<&'a str>,
}

impl<'a> Labels<'a> {
    /// # Safety
    /// `command_buffer` belongs to this device, and stays in the recording state until [`Self::finish`].
    pub unsafe fn new(utils: &'a debug_utils::Device, command_buffer: vk::CommandBuffer) -> Self {
        Self { utils, command_buffer, scope: None }
    }

    pub fn around<T>(&mut self, command: Command<'a>, encode: impl FnOnce() -> T) -> T {
        self.enter(command.tag.scope());
        self.begin(command.name());
        let result = encode();
        self.end();
        result
    }

    pub fn finish(mut self) {
        self.enter(None);
    }

    fn enter(&mut self, scope: Option<&'a str>) {
        if scope != self.scope {
            self.scope.inspect(|_| self.end());
            self.scope = scope.inspect(|scope| self.begin(scope));
        }
    }

    fn begin(&self, name: &str) {
        with_c_name(name, |name| {
            let label = vk::DebugUtilsLabelEXT::default().label_name(name);
            // SAFETY: the command buffer is in the recording state.
            unsafe { self.utils.cmd_begin_debug_utils_label(self.command_buffer, &label) }
        });
    }

    fn end(&self) {
        // SAFETY: the command buffer is in the recording state, and each `end` matches an earlier `begin`.
        unsafe { self.utils.cmd_end_debug_utils_label(self.command_buffer) };
    }
}
