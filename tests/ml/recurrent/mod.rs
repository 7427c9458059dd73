//! The recurrent layers.

mod recurrence;
mod reference;
mod short_conv;
