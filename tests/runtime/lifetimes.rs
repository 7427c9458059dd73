//! Fills a heap with buffers of mixed sizes and lifetimes. The runtime benchmark uses it too.

use fastrand::Rng;
use lapilli::{Buffer, Device, Error, Limit, Result};
use std::collections::BTreeMap;

/// How long buffers live, counted in allocations. Under each mix the live bytes keep rising.
#[derive(Clone, Copy, Debug)]
pub enum Lifetimes {
    /// Exponential, with a mean that grows slowly, so the heap is churned many times over.
    Churning,
    /// One buffer in thirty lives for good, and the others for up to 300 allocations.
    SomePermanent,
    /// One buffer in twenty lives for good, and the others are freed together after every 300 allocations.
    Bursts,
    /// Log-uniform from one allocation to a million.
    LogUniform,
}

impl Lifetimes {
    pub const ALL: [Self; 4] = [Self::Churning, Self::SomePermanent, Self::Bursts, Self::LogUniform];

    fn draw(self, random: &mut Rng, step: u64) -> u64 {
        match self {
            Self::Churning => (-(1.0 - random.f64()).ln() * step as f64 / 25.0) as u64,
            Self::SomePermanent if random.u32(..30) == 0 => u64::MAX,
            Self::SomePermanent => random.u64(..300),
            Self::Bursts if random.u32(..20) == 0 => u64::MAX,
            Self::Bursts => 299 - step % 300,
            Self::LogUniform => 1e6f64.powf(random.f64()) as u64,
        }
    }
}

/// A size from `least` to `most` bytes, log-uniform.
pub fn log_uniform(random: &mut Rng, least: usize, most: usize) -> usize {
    (least as f64 * (most as f64 / least as f64).powf(random.f64())) as usize
}

/// Allocates uninitialized buffers of 1 KiB to `max_size`, and returns those that are live at the first `OutOfMemory`.
pub fn fill_heap(device: &Device, max_size: usize, lifetimes: Lifetimes, seed: u64) -> Result<Vec<Buffer<u8>>> {
    let (stream, mut random) = (device.stream(), Rng::with_seed(seed));
    // Keyed by the last step of a buffer's life, and then by its first.
    let mut live = BTreeMap::<(u64, u64), Buffer<u8>>::new();
    for step in 0.. {
        while let Some(ended) = live.first_entry().filter(|entry| entry.key().0 < step) {
            ended.remove();
        }
        // SAFETY: callers read only what they have written.
        match unsafe { stream.uninit(log_uniform(&mut random, 1 << 10, max_size)) } {
            Ok(buffer) => live.insert((step.saturating_add(lifetimes.draw(&mut random, step)), step), buffer),
            Err(Error::OutOfMemory { .. }) => break,
            Err(error) => return Err(error),
        };
    }
    Ok(live.into_values().collect())
}

/// The percentage of the device's heap that these buffers asked for.
pub fn percent_of_heap(device: &Device, buffers: &[Buffer<u8>]) -> f64 {
    100.0 * buffers.iter().map(Buffer::len).sum::<usize>() as f64 / device.caps().limit(Limit::HeapSize) as f64
}
