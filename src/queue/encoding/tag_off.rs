//! Replaces `tag.rs` when the `profile` feature is off, so that a command carries no names.

#[derive(Clone, Debug, Default)]
pub struct Tag {}

impl Tag {
    pub fn within(&self, _scope: &str) -> Self {
        Self {}
    }

    pub fn named(&self, _name: &'static str) -> Self {
        Self {}
    }

    pub fn scope(&self) -> Option<&str> {
        None
    }

    pub fn name(&self) -> Option<&'static str> {
        None
    }
}

#[derive(Clone, Copy, Default)]
pub struct Effort {}

impl Effort {
    pub fn new(_bytes: u64, _flops: u64) -> Self {
        Self {}
    }
}
