//! Puts the device's timestamps on the host's clock.
//!
//! All evidence has one form: the counter reached some value no earlier than some time. A frame starts
//! after it is submitted, and a calibrated timestamp is read after the call begins. Each such sighting
//! also bounds its neighbours, so the tightest one places them all. The result is never late, and is
//! early by the shortest delay nearby: that of a driver call with calibration, and of a submission without.

/// How far the two clocks may run apart. Quartz oscillators are well within it.
const MAX_DRIFT: f64 = 1e-4;
/// Sightings further apart, in nanoseconds, say nothing of each other: an idle GPU may power down and
/// restart its counter, and a short counter may wrap.
const MAX_GAP: f64 = 2e9;

/// The device's clock.
#[derive(Clone, Copy)]
pub struct Counter {
    /// The width at which it wraps.
    pub bits: u32,
    /// Nanoseconds in one tick.
    pub period: f64,
}

/// The counter read `ticks` at `host` nanoseconds, or later.
#[derive(Clone, Copy)]
pub struct Sighting {
    pub host: u64,
    pub ticks: u64,
}

impl Counter {
    /// The time of each sighting on the host's clock.
    pub fn align(self, sightings: &[Sighting]) -> Vec<u64> {
        let mut times: Vec<_> = sightings.iter().map(|sighting| sighting.host as f64).collect();
        let mut order: Vec<_> = (0..sightings.len()).collect();
        order.sort_by_key(|&index| sightings[index].host);
        let forth = order.windows(2).map(|pair| (pair[0], pair[1]));
        for (from, to) in forth.clone().chain(forth.rev().map(|(from, to)| (to, from))) {
            if (sightings[to].host.max(sightings[from].host) as f64) < times[from].min(times[to]) + MAX_GAP {
                let step = self.between(sightings[from].ticks, sightings[to].ticks);
                times[to] = times[to].max(times[from] + step - MAX_DRIFT * step.abs());
            }
        }
        times.into_iter().map(|time| time as u64).collect()
    }

    /// In nanoseconds, the shorter way round the counter.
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
            let sight = |(index, &truth): (usize, &u64)| {
                let origin = if truth < 12_000_000_000 { (1 << 36) - 1_000_000_000 } else { (1 << 36) - 6_000_000_000 };
                let ticks = (origin + (truth as f64 * rate / 2.0) as u64) % (1 << 36);
                let delay = if index % 50 == 0 { 1000 } else { random.u64(20_000..3_000_000) };
                Sighting { host: truth - delay, ticks }
            };
            let sightings: Vec<_> = truths.iter().enumerate().map(sight).collect();
            for (time, truth) in counter.align(&sightings).into_iter().zip(truths) {
                assert!((truth - 12_000..=truth).contains(&time), "{time} for {truth} at the rate {rate}");
            }
        }
    }
}
