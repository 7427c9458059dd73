//! The arguments of a dispatch.

#![forbid(unsafe_code)]

use crate::buffer::{Bytes, View, ViewMut};
use bytemuck::Pod;
use std::fmt;

/// The argument for one of a kernel's bindings.
#[derive(Clone, Copy)]
pub struct Arg<'a> {
    pub(crate) bytes: Option<Bytes<'a>>,
    pub(crate) writable: bool,
}

impl<'a> Arg<'a> {
    /// A read-only argument, for a uniform or `readonly` binding.
    #[inline]
    pub fn read<T: Pod>(view: impl Into<View<'a, T>>) -> Self {
        Self { bytes: Some(view.into().bytes), writable: false }
    }

    /// A writable argument, which any binding accepts.
    #[inline]
    pub fn write<T: Pod>(view: impl Into<ViewMut<'a, T>>) -> Self {
        Self { bytes: Some(view.into().view().bytes), writable: true }
    }

    /// No argument, for an [optional](crate::Binding::optional) binding.
    #[inline]
    pub fn none() -> Self {
        Self { bytes: None, writable: false }
    }
}

impl fmt::Debug for Arg<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Arg").field("size", &self.bytes.map(Bytes::size)).field("writable", &self.writable).finish()
    }
}
