//! The recurrent layers.

mod reference;
mod short_conv;
