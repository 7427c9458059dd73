//! The context of one call of a public operation, and the checks that do not depend on the kind of its operands.

use crate::{Device, Error, Limit, Result, Stream};
use std::fmt;

/// One call of a public operation. Its errors carry the operation's name.
///
/// Each library adds methods that check its own kind of operand. `T` is any further state that the library passes down
/// to its launches.
#[derive(Clone, Copy, Debug)]
pub struct TunedCall<'a, T> {
    pub stream: &'a Stream,
    pub name: &'static str,
    pub tuning: T,
}

/// The call type of a library that passes no further state down.
pub type Call<'a> = TunedCall<'a, ()>;

impl<'a, T: Copy + Default> TunedCall<'a, T> {
    pub fn new(stream: &'a Stream, name: &'static str) -> Self {
        Self { stream, name, tuning: T::default() }
    }

    /// Runs the body of the operation. Any error is attributed to this call, whichever kernel raised it.
    pub fn run<R>(self, body: impl FnOnce(Self) -> Result<R>) -> Result<R> {
        body(self).map_err(|error| error.in_call(self.name))
    }

    pub fn device(self) -> &'a Device {
        self.stream.device()
    }

    pub fn invalid(self, reason: String) -> Error {
        Error::invalid_argument(self.name, reason)
    }

    /// Fails with an [`Error::InvalidArgument`] unless the condition holds. `reason` is formatted only on failure.
    pub fn ensure(self, holds: bool, reason: fmt::Arguments) -> Result<()> {
        if holds { Ok(()) } else { Err(self.invalid(reason.to_string())) }
    }

    pub fn ensure_finite(self, name: &str, values: &[f32]) -> Result<()> {
        self.ensure(values.iter().all(|value| value.is_finite()), format_args!("`{name}` is not finite: {values:?}"))
    }

    /// Checks that `value` is in `least..=most`. NaN fails the check.
    pub fn ensure_within(self, name: &str, value: f32, least: f32, most: f32) -> Result<()> {
        let reason = format_args!("`{name}` is {value}, and must be from {least} to {most}");
        self.ensure((least..=most).contains(&value), reason)
    }

    /// Fails with an [`Error::Limit`] unless a view of `bytes` fits a binding that starts `lead` bytes before it.
    /// [`binding_lead`](super::binding_lead) computes that distance.
    pub fn ensure_binds(self, lead: u64, bytes: u64) -> Result<()> {
        // A binding ends on a whole word.
        self.device().caps().check(Limit::StorageBufferRange, (lead + bytes).next_multiple_of(4), self.name)
    }
}
