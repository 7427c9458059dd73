//! Converts the device's timestamps to the host's clock.
//!
//! The input is a set of *observations*, each of which says that the counter reached some value no earlier than some
//! host time. There are two sources: a frame starts after it is submitted, and a calibrated timestamp is read after the
//! driver call begins.
//!
//! Each observation also gives a lower bound for its neighbours, so the tightest bound places them all. The result is
//! never late. It is early by the shortest delay nearby, which is that of a driver call with calibration, and that of a
//! submission without.

/// The greatest relative drift between the two clocks. Quartz oscillators stay well within it.
const MAX_DRIFT: f64 = 1e-4;
/// Observations that are further apart than this, in nanoseconds, do not bound each other. An idle GPU may power down
/// and restart its counter, and a narrow counter may wrap.
const MAX_GAP: f64 = 2e9;

/// The device's clock.
#[derive(Clone, Copy)]
pub struct Counter {
    /// The counter's width, after which it wraps.
    pub bits: u32,
    /// Nanoseconds in one tick.
    pub period: f64,
}

/// The counter reached `ticks` no earlier than `host` nanoseconds.
#[derive(Clone, Copy)]
pub struct Observation {
    pub host: u64,
    pub ticks: u64,
}

impl Counter {
    /// Estimates the host time of each observation.
    pub fn align(self, observations: &[Observation]) -> Vec<u64> {
        let mut times: Vec<_> = observations.iter().map(|observation| observation.host as f64).collect();
        let mut order: Vec<_> = (0..observations.len()).collect();
        order.sort_by_key(|&index| observations[index].host);
        let forth = order.windows(2).map(|pair| (pair[0], pair[1]));
        for (from, to) in forth.clone().chain(forth.rev().map(|(from, to)| (to, from))) {
            if (observations[to].host.max(observations[from].host) as f64) < times[from].min(times[to]) + MAX_GAP {
                let step = self.between(observations[from].ticks, observations[to].ticks);
                times[to] = times[to].max(times[from] + step - MAX_DRIFT * step.abs());
            }
        }
        times.into_iter().map(|time| time as u64).collect()
    }

    /// The signed nanoseconds from one counter value to another, taking the shorter way around a wrap.
    fn between(self, from: u64, to: u64) -> f64 {
        let spare = 64 - self.bits.clamp(1, 64);
        ((to.wrapping_sub(from) << spare).cast_signed() >> spare) as f64 * self.period
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_never_late_and_hardly_early_on_a_counter_that_drifts_wraps_and_restarts() {
        let (counter, mut random) = (Counter { bits: 36, period: 2.0 }, fastrand::Rng::with_seed(1));
        for rate in [1.0 - 5e-5, 1.0, 1.0 + 5e-5] {
            // Ten seconds of frames, a pause in which the counter restarts, and ten more.
            let truths: Vec<u64> =
                (1..20_000).map(|index| (index + 3000 * (index / 10_000)) * 1_000_000 + 5_000_000).collect();
            let observe = |(index, &truth): (usize, &u64)| {
                let origin = if truth < 12_000_000_000 { (1 << 36) - 1_000_000_000 } else { (1 << 36) - 6_000_000_000 };
                let ticks = (origin + (truth as f64 * rate / 2.0) as u64) % (1 << 36);
                let delay = if index % 50 == 0 { 1000 } else { random.u64(20_000..3_000_000) };
                Observation { host: truth - delay, ticks }
            };
            let observations: Vec<_> = truths.iter().enumerate().map(observe).collect();
            for (time, truth) in counter.align(&observations).into_iter().zip(truths) {
                assert!((truth - 12_000..=truth).contains(&time), "{time} for {truth} at the rate {rate}");
            }
        }
    }
}
