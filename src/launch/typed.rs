//! The runtime support for generated launchers.

use super::{Arg, Grid, Launch};
use crate::buffer::View;
use crate::error::Result;
use bytemuck::Pod;

/// A [`Launch`] that owns its `N` arguments and its push constants. The `launch` method of a generated launcher returns
/// one.
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is queued until `dispatch`"]
pub struct TypedLaunch<'a, const N: usize, P> {
    launch: Launch<'a>,
    args: [Arg<'a>; N],
    push: P,
}

impl<'a, const N: usize, P: Pod> TypedLaunch<'a, N, P> {
    /// Combines a launch with its arguments and push constants.
    #[inline]
    pub fn new(launch: Launch<'a>, args: [Arg<'a>; N], push: P) -> Self {
        Self { launch, args, push }
    }

    /// As [`Launch::reaches`].
    #[inline]
    pub fn reaches(self, views: &'a [Arg<'a>]) -> Self {
        Self { launch: self.launch.reaches(views), ..self }
    }

    /// As [`Launch::work`].
    #[inline]
    pub fn work(self, bytes: u64, flops: u64) -> Self {
        Self { launch: self.launch.work(bytes, flops), ..self }
    }

    /// As [`Launch::cost`].
    #[inline]
    pub fn cost(self, bytes: u64) -> Self {
        Self { launch: self.launch.cost(bytes), ..self }
    }

    /// As [`Launch::dispatch`].
    ///
    /// # Safety
    /// As for [`Launch::dispatch`].
    #[inline]
    pub unsafe fn dispatch(self, grid: impl Into<Grid>) -> Result<()> {
        // SAFETY: the caller meets the same requirements.
        unsafe { self.borrowed().dispatch(grid) }
    }

    /// As [`Launch::dispatch_indirect`].
    ///
    /// # Safety
    /// As for [`Launch::dispatch_indirect`].
    #[inline]
    pub unsafe fn dispatch_indirect<'b>(self, grid: impl Into<View<'b, u32>>) -> Result<()> {
        let grid: View<u32> = grid.into();
        // SAFETY: the caller meets the same requirements.
        unsafe { self.borrowed().dispatch_indirect(grid) }
    }

    #[inline]
    fn borrowed(&self) -> Launch<'_> {
        self.launch.args(&self.args).push(&self.push)
    }
}
