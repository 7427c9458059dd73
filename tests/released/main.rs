//! The Rust code in the README and the guides of the released version, commit b2221a8, copied as it was.
//!
//! Such code must keep working, so never edit it to follow a change in the API. The guide's program with a build script
//! is in `tests/outside/tests/released.rs`, and the stored formats are in `tests/settings/released.rs`.

mod fragments;
mod programs;
