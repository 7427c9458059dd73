//! The logic of each case, independent of the library under test. The kernel is always `increment`, in which each
//! invocation adds 1 to one 32-bit word.

use super::{Outcome, median_seconds, report, wake};

pub const MIB: usize = 1 << 20;
/// The number of words that one workgroup of `increment` updates.
pub const RANGE: usize = 256;
/// The dispatch cases, each with the number of disjoint ranges that its launches cycle through.
pub const CHAIN: (&str, usize) = ("chain", 1);
pub const INDEPENDENT: (&str, usize) = ("independent", 64);
/// The number of ranges in `interleaved`, which queues one whole chain of dependent launches after another.
pub const CHAINS: usize = 64;
/// The number of runs of a dispatch case. The first is not timed.
pub const RUNS: usize = 10;

/// The 4 KiB that a round trip uploads and downloads.
pub type Message = [u32; 4 * RANGE];

pub fn check(case: &str, right: bool) -> Outcome {
    if right { Ok(()) } else { Err(format!("{case}: wrong result").into()) }
}

/// The index of the range for each launch of `interleaved`. At full size there are 64 chains of 100 launches.
pub fn chain_after_chain(launches: usize) -> impl ExactSizeIterator<Item = usize> + Clone {
    let length = launches / 100;
    (0..CHAINS * length).map(move |launch| launch / length)
}

/// The microseconds per launch. `run` makes `launches` launches and waits for the last.
pub fn time_launches(launches: usize, run: impl FnMut() -> Outcome) -> Outcome<f64> {
    Ok(1e6 * median_seconds(RUNS - 1, run)? / launches as f64)
}

/// Checks the counters, and reports the result of [`time_launches`]. `counters` began as zeros, and must show that
/// every run cycled its launches through all the ranges.
pub fn report_launches(case: &str, microseconds: f64, launches: usize, counters: &[u32]) -> Outcome {
    let ranges = counters.len() / RANGE;
    for (range, words) in counters.chunks(RANGE).enumerate() {
        let expected = RUNS * (range..launches).step_by(ranges).len();
        check(case, words.iter().all(|&word| word as usize == expected))?;
    }
    report(case, microseconds, "us/launch");
    Ok(())
}

/// Times `trip`, which must upload the message, increment it on the device, and download it again.
pub fn round_trips(case: &str, trips: usize, mut trip: impl FnMut(&mut Message) -> Outcome) -> Outcome {
    let mut message: Message = std::array::from_fn(|i| i as u32);
    let seconds = median_seconds(trips, || trip(&mut message))?;
    check(case, message.iter().enumerate().all(|(i, &word)| word as usize == i + trips + 1))?;
    report(case, 1e6 * seconds, "us");
    Ok(())
}

/// The rate in GB/s. `transfer` moves `bytes` and waits for completion.
pub fn time_transfer(bytes: usize, mut transfer: impl FnMut() -> Outcome) -> Outcome<f64> {
    wake(&mut transfer)?;
    Ok(bytes as f64 / 1e9 / median_seconds(5, transfer)?)
}

/// Checks that the downloaded data equals the uploaded data, and reports the rates of `upload_<kind>` and
/// `download_<kind>`.
pub fn report_transfers(kind: &str, [up, down]: [f64; 2], sent: &[u8], received: &[u8]) -> Outcome {
    check(&format!("upload_{kind} or download_{kind}"), sent == received)?;
    report(&format!("upload_{kind}"), up, "GB/s");
    report(&format!("download_{kind}"), down, "GB/s");
    Ok(())
}

/// Test data in which all words differ. Each case uses its own seed, so that data left in memory by another case cannot
/// pass its check.
pub fn pattern(bytes: usize, seed: u32) -> Vec<u8> {
    let mut data = vec![0; bytes];
    for (word, i) in data.chunks_exact_mut(4).zip(seed..) {
        word.copy_from_slice(&i.to_ne_bytes());
    }
    data
}

/// The device allocator that [`alloc_free`] times.
pub trait Allocator {
    /// Freed when dropped.
    type Buffer;

    /// Allocates an uninitialized buffer of `words` words.
    fn allocate(&self, words: usize) -> Outcome<Self::Buffer>;
    fn write_word(&self, buffer: &mut Self::Buffer, index: usize, word: u32) -> Outcome;
    fn read_word(&self, buffer: &Self::Buffer, index: usize) -> Outcome<u32>;
}

/// Keeps 256 buffers of 1 KiB to 4 MiB alive, and times replacing random ones.
pub fn alloc_free(case: &str, pairs: usize, allocator: &impl Allocator) -> Outcome {
    // An explicit generator, so that the C++ peer can draw the same sizes.
    let mut state = 1u64;
    let mut random = move || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
        (state >> 33) as usize
    };
    let allocate = |random: usize| {
        let words = RANGE + random % MIB;
        allocator.allocate(words).map(|buffer| Some((buffer, words)))
    };
    let mut live = (0..256).map(|_| allocate(random())).collect::<Outcome<Vec<_>>>()?;
    let seconds = median_seconds(5, || {
        for _ in 0..pairs {
            let slot = &mut live[random() % 256];
            *slot = None;
            *slot = allocate(random())?;
        }
        Ok(())
    })?;

    // Check that both ends of every buffer keep what is written to them.
    for ((buffer, words), mark) in live.iter_mut().flatten().zip(1..) {
        allocator.write_word(buffer, 0, mark)?;
        allocator.write_word(buffer, *words - 1, mark)?;
    }
    for ((buffer, words), mark) in live.iter().flatten().zip(1..) {
        check(case, allocator.read_word(buffer, 0)? == mark && allocator.read_word(buffer, words - 1)? == mark)?;
    }
    report(case, 1e9 * seconds / pairs as f64, "ns");
    Ok(())
}
