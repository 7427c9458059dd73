//! Commands, and their translation into Vulkan command buffers with the barriers that they need.

mod command;
mod command_buffer;
mod descriptors;
mod encoder;
mod hazard;
mod labels;
#[cfg_attr(not(feature = "profile"), path = "tag_off.rs")]
mod tag;

pub use command::{Action, Batch, Command, Groups, LONG_COPY, MAX_COMMANDS, MAX_COST, MAX_REGIONS};
pub use command_buffer::{CommandBuffer, Observer, set_event};
pub use hazard::Access;
pub use tag::{Effort, Tag};
