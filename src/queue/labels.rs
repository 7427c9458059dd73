//! Names each command and scope in a command buffer, for debuggers and vendors' profilers.

use super::packet::Packet;
use crate::vulkan::with_c_name;
use ash::{ext::debug_utils, vk};

/// Keeps a region open around each command, and one around each run of commands in the same scope.
pub struct Labels<'a> {
    utils: &'a debug_utils::Device,
    commands: vk::CommandBuffer,
    scope: Option<&'a str>,
}

impl<'a> Labels<'a> {
    /// # Safety
    /// `commands` is of this device, and is recording until [`Self::finish`].
    pub unsafe fn new(utils: &'a debug_utils::Device, commands: vk::CommandBuffer) -> Self {
        Self { utils, commands, scope: None }
    }

    pub fn around<T>(&mut self, packet: Packet<'a>, encode: impl FnOnce() -> T) -> T {
        self.enter(packet.tag.scope());
        self.begin(packet.name());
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
            // SAFETY: `commands` is recording.
            unsafe { self.utils.cmd_begin_debug_utils_label(self.commands, &label) }
        });
    }

    fn end(&self) {
        // SAFETY: `commands` is recording, and each call here follows a `begin` of its own.
        unsafe { self.utils.cmd_end_debug_utils_label(self.commands) };
    }
}
