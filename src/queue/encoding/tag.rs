//! The names that a command carries for profiles and debuggers.

#![forbid(unsafe_code)]

pub use crate::profile::Effort;
use std::sync::Arc;

/// The scope and the name under which a profile counts a command.
#[derive(Clone, Debug, Default)]
pub struct Tag {
    scope: Option<Arc<str>>,
    /// Replaces the kernel's name when the kernel implements a transfer.
    name: Option<&'static str>,
}

impl Tag {
    pub fn within(&self, scope: &str) -> Self {
        let scope = self.scope.as_ref().map_or_else(|| scope.into(), |outer| format!("{outer}/{scope}").into());
        Self { scope: Some(scope), name: self.name }
    }

    pub fn named(&self, name: &'static str) -> Self {
        Self { scope: self.scope.clone(), name: Some(name) }
    }

    pub fn scope(&self) -> Option<&str> {
        self.scope.as_deref()
    }

    pub fn name(&self) -> Option<&'static str> {
        self.name
    }
}
