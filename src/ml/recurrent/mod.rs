//! The recurrent layers of hybrid models. `docs/recurrent.md` is the guide.
//!
//! Each operation has a `check_` function, which checks types and shapes without tensors.

pub(super) mod delta_net;
mod recurrence;
pub(super) mod scan;
pub(super) mod short_conv;
pub(super) mod state;

pub use delta_net::{DeltaNet, DeltaNetInputs, gated_delta_net};
pub use scan::{ScanInputs, selective_scan};
pub use short_conv::short_conv;
pub use state::RecurrentState;
