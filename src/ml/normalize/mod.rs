//! Normalizations and softmax: operations that scale elements by statistics of their row or their channels.

mod channels;
mod rows;
mod softmax;

pub use channels::{ChannelNorm, batch_norm, group_norm, instance_norm};
pub use rows::{Norm, l2_norm, layer_norm, rms_norm};
pub use softmax::{Softmax, log_softmax, softmax};

/// The vec4s that each invocation keeps in registers.
const STEPS: u32 = 4;
