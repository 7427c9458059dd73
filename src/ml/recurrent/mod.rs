//! The recurrent layers of hybrid models. `docs/recurrent.md` is the guide.

mod operand;
mod short_conv;

pub use short_conv::short_conv;
