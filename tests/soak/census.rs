//! Counts all that the process holds.

use crate::counting::{BLOCKS, BYTES};
use lapilli::Device;
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;

/// Left alone, glibc learns to keep large freed blocks in each thread's arena, which looks like a leak.
pub fn have_malloc_return_large_blocks() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it only changes a setting of the allocator, under the allocator's lock.
    assert_eq!(unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20) }, 1);
}

struct Count {
    name: &'static str,
    value: u64,
    /// How far it may rise and still be flat.
    slack: u64,
}

/// Vulkan cannot be asked for its number of handles. Those of memory and buffers are the `slabs`. Each of
/// the others has an owner among the `heap blocks`, or else the validation layer reports it when the device closes.
pub struct Census([Count; 8]);

impl Census {
    /// The last three counts are zero where there is no `/proc`.
    pub fn take(device: &Device) -> Self {
        let (blocks, bytes, memory) = (BLOCKS.load(Relaxed), BYTES.load(Relaxed), device.memory());
        let entries = |folder| std::fs::read_dir(folder).map_or(0, |entries| entries.count() as u64);
        let count = |name, value, slack| Count { name, value, slack };
        Self([
            count("device KiB", (memory.in_use + memory.pooled + memory.retiring) >> 10, 0),
            count("pinned KiB", memory.host >> 10, 0),
            count("slabs", memory.allocations as u64, 0),
            // Lists keep their capacity, and each pool makes a bitset for a size class when it first meets it.
            count("heap blocks", blocks, 1000),
            count("heap KiB", bytes >> 10, 1024),
            // So do `malloc` and the driver, which may also start a thread or open a file late.
            count("resident MiB", resident_kib().unwrap_or(0) >> 10, 64),
            count("files", entries("/proc/self/fd"), 4),
            count("threads", entries("/proc/self/task"), 4),
        ])
    }

    /// The names of the counts that have risen.
    pub fn growth_since(&self, earlier: &Self) -> Vec<&'static str> {
        let pairs = self.0.iter().zip(&earlier.0);
        pairs.filter(|(now, then)| now.value > then.value + then.slack).map(|(now, _)| now.name).collect()
    }
}

impl fmt::Display for Census {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.each_ref().map(|count| format!("{} {}", count.value, count.name)).join(", "))
    }
}

fn resident_kib() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse().ok()
}
