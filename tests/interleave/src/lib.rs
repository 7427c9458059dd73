//! lapilli's own scheduler, with shuttle choosing which thread takes each step.
//!
//! The files under `#[path]` are the library's, as they are. The rest stands in for what they import: the
//! threads and locks, the driver, and the encoding of commands. shuttle takes every atomic to be sequentially
//! consistent, so this checks the protocol and not its memory orderings.

#[path = "../../../src/clock.rs"]
pub mod clock;
#[path = "../../../src/error.rs"]
pub mod error;
#[path = "../../../src/memory/region.rs"]
pub mod memory;
#[path = "../../../src/names.rs"]
#[allow(unused_imports)]
mod names;

pub mod driver;
mod process;
pub mod queue;

mod sync {
    use shuttle::sync::{Mutex, MutexGuard};

    pub fn unpoisoned<G>(result: std::sync::LockResult<G>) -> G {
        result.unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
        unpoisoned(mutex.lock())
    }

    pub fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
        match mutex.try_lock() {
            Ok(guard) => Some(guard),
            Err(std::sync::TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(std::sync::TryLockError::WouldBlock) => None,
        }
    }
}

mod vulkan {
    pub use crate::driver::Gpu;
}

/// No dispatch is made here.
mod shader {
    pub struct Pipeline {
        pub name: String,
        pub interface: Interface,
    }

    pub struct Interface {
        pub bindings: Vec<Binding>,
    }

    pub struct Binding {
        pub kind: BindingKind,
    }

    #[derive(PartialEq)]
    pub enum BindingKind {
        Uniform,
        Write,
    }
}
