//! What both peers share: lapilli's own benchmark harness, and their kernels.

#[path = "../../common/mod.rs"]
pub mod common;

/// The entry points `increment` and `copy`.
pub const KERNELS: &str = include_str!("kernels.wgsl");
/// Bytes that one workgroup of `increment` touches.
pub const RANGE_BYTES: usize = 4 * common::RANGE;
/// Bytes of a round trip's message.
pub const MESSAGE_BYTES: usize = size_of::<common::Message>();
/// Submissions that a pipelined transfer is cut into.
pub const PIECES: usize = 128;
/// Pieces in the staging ring of a pipelined transfer.
pub const SLOTS: usize = 8;
