//! Descriptions of the devices on this machine, and the choice of one.

#![forbid(unsafe_code)]

use crate::caps::{Caps, Limit};
use crate::error::{Error, INSTALL_DRIVER, Result};
use std::{cmp::Reverse, fmt};

/// What kind of hardware a device is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceKind {
    /// A card with memory of its own.
    Discrete,
    /// A GPU that shares the host's memory.
    Integrated,
    /// A virtual machine's GPU.
    Virtual,
    /// None of the others.
    Other,
    /// A driver that runs kernels on the CPU, such as lavapipe.
    Software,
}

/// The description of a device, from [`Device::adapters`](crate::Device::adapters).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Adapter {
    pub(crate) name: String,
    pub(crate) kind: DeviceKind,
    pub(crate) vendor_id: u32,
    pub(crate) device_id: u32,
    pub(crate) driver: String,
    pub(crate) caps: Caps,
}

impl Adapter {
    /// The device's name, as its driver gives it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The kind of hardware.
    pub fn kind(&self) -> DeviceKind {
        self.kind
    }

    /// Vulkan's `vendorID`. For a PCI device this is the PCI vendor id, such as `0x1002` for AMD, `0x10de` for NVIDIA
    /// and `0x8086` for Intel. Other vendors have an id from Khronos, such as `0x10005` for Mesa.
    pub fn vendor_id(&self) -> u32 {
        self.vendor_id
    }

    /// Vulkan's `deviceID`, which identifies the model among its vendor's. For a PCI device this is the PCI device id.
    pub fn device_id(&self) -> u32 {
        self.device_id
    }

    /// The driver's name and version.
    pub fn driver(&self) -> &str {
        &self.driver
    }

    /// Limits and optional features. The device's memory is [`Limit::HeapSize`].
    pub fn caps(&self) -> &Caps {
        &self.caps
    }
}

impl fmt::Display for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({:?}, {})", self.name, self.kind, self.driver)
    }
}

/// Which adapter to open: an index or a name. See [`DeviceBuilder::adapter`](crate::DeviceBuilder::adapter).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Selector {
    /// A position in [`Device::adapters`](crate::Device::adapters).
    Index(usize),
    /// The first adapter whose name contains this text, in any letter case.
    Name(String),
}

impl From<usize> for Selector {
    fn from(index: usize) -> Self {
        Self::Index(index)
    }
}

impl From<&str> for Selector {
    fn from(name: &str) -> Self {
        Self::Name(name.to_owned())
    }
}

impl From<String> for Selector {
    fn from(name: String) -> Self {
        Self::Name(name)
    }
}

/// The order in which adapters are listed: the best first.
pub(crate) fn rank(adapter: &Adapter) -> impl Ord + use<> {
    (adapter.kind as u8, Reverse(adapter.caps.limit(Limit::HeapSize)))
}

/// The index of the adapter to open, in a list sorted by [`rank`]. A selector may name a software device even if
/// `allow_software` is false.
pub(crate) fn choose(adapters: &[&Adapter], selector: Option<&Selector>, allow_software: bool) -> Result<usize> {
    let (position, problem) = match selector {
        Some(&Selector::Index(index)) => {
            ((index < adapters.len()).then_some(index), format!("none has the index {index}"))
        }
        Some(Selector::Name(name)) => {
            let wanted = name.to_lowercase();
            let position = adapters.iter().position(|adapter| adapter.name.to_lowercase().contains(&wanted));
            (position, format!("none is named `{name}`"))
        }
        None => (
            adapters.iter().position(|adapter| allow_software || adapter.kind != DeviceKind::Software),
            format!("there is no GPU; {INSTALL_DRIVER}, or allow a software device"),
        ),
    };
    position.ok_or_else(|| {
        let found: Vec<_> = adapters.iter().enumerate().map(|(i, adapter)| format!("{i}: {}", adapter.name)).collect();
        Error::NoDevice { reason: format!("{problem} (found {})", found.join(", ")) }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn adapter(name: &str, kind: DeviceKind, memory: u64) -> Adapter {
        let caps = Caps::new(|_| memory, |_| false, [1; 3], [1; 3], 1);
        Adapter { name: name.to_owned(), kind, vendor_id: 0, device_id: 0, driver: String::new(), caps }
    }

    #[test]
    fn cards_come_first_by_memory_and_software_comes_last() {
        let mut adapters = [
            adapter("software", DeviceKind::Software, 99),
            adapter("small", DeviceKind::Discrete, 4),
            adapter("integrated", DeviceKind::Integrated, 32),
            adapter("large", DeviceKind::Discrete, 8),
        ];
        adapters.sort_by_key(rank);
        assert_eq!(adapters.map(|adapter| adapter.name), ["large", "small", "integrated", "software"]);
    }

    #[test]
    fn a_software_device_is_chosen_only_when_allowed_or_named() {
        let adapters = [&adapter("llvmpipe (LLVM 15)", DeviceKind::Software, 1)];
        let refusal = choose(&adapters, None, false).unwrap_err().to_string();
        assert!(refusal.contains("install") && refusal.contains("0: llvmpipe"), "{refusal}");
        assert_eq!(choose(&adapters, None, true), Ok(0));
        assert_eq!(choose(&adapters, Some(&"LLVMPipe".into()), false), Ok(0));
        assert_eq!(choose(&adapters, Some(&0.into()), false), Ok(0));
    }
}
