//! Stands in for lapilli's `process/mod.rs`. The process outlives each run, so the gate stays open.

#[path = "../../../src/process/fork.rs"]
pub mod fork;

pub mod gate {
    pub struct Pass;

    pub fn enter() -> crate::error::Result<Pass> {
        Ok(Pass)
    }
}

mod windows {
    pub fn is_exiting() -> bool {
        false
    }
}
