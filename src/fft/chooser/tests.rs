//! Checks, without a device, the properties of recipes that the kernel relies on.

use super::*;
use crate::fft::sample::Precision;
use crate::fft::tile::{MAX_ODD, MAX_STAGES, odd_part};

/// The limits of an H100.
pub const LARGE: Budget = Budget {
    precision: Precision::Single,
    invocations: 1024,
    shared_bytes: 48 << 10,
    fixed_tiles: false,
    binding_bytes: u32::MAX as usize - 16,
};
const FLOOR: Budget =
    Budget { invocations: 128, shared_bytes: 16 << 10, fixed_tiles: true, binding_bytes: (128 << 20) - 256, ..LARGE };
const DOUBLE: Budget = Budget { precision: Precision::Double, shared_bytes: 32 << 10, ..LARGE };

fn chooser(budget: Budget) -> Chooser {
    Chooser { algorithm: Algorithm::Shared, budget, tuning: Tuning::DEFAULT }
}

fn check_tile(Pass { tile, layout, twice, .. }: &Pass, budget: &Budget) {
    assert!((1..=MAX_STAGES).contains(&tile.radices.len()), "{tile:?}");
    assert!(tile.radices.iter().all(|&radix| odd_part(radix) <= MAX_ODD) && tile.held() <= MAX_HELD, "{tile:?}");
    assert!((1..=budget.invocations).contains(&tile.invocations()), "{tile:?}");
    assert!(tile.radices.len() > 1 || tile.threads == 1, "{tile:?}");
    assert!(!twice || tile.ends_as_it_starts(), "{tile:?}");
    assert!(layout.len <= budget.shared_len(), "{tile:?} {layout:?}");
    for (&radix, pitches) in tile.radices[..tile.radices.len() - 1].iter().zip(layout.pitches) {
        let butterflies = tile.points() / radix;
        assert!(pitches.line == 1 || pitches.line >= butterflies, "{tile:?} {layout:?}");
        assert!(pitches.row >= tile.lines * butterflies.max(pitches.line), "{tile:?} {layout:?}");
        assert!(2 * radix * pitches.row <= layout.turns * layout.len, "{tile:?} {layout:?}");
    }
}

fn check(chooser: &Chooser, shape: &[usize], job: Job) {
    let Recipe { steps, shortcut, .. } = chooser.recipe(shape, false, job);
    let ends = |step: &Step| (step.slabs, step.len, step.columns, step.source, step.target);
    assert!(shortcut.as_ref().is_none_or(|shortcut| ends(shortcut) == ends(&steps[0]) && job != Job::Convolve));
    for step in steps.into_iter().chain(shortcut) {
        let (mut span, mut transforms) = (if step.passes[0].shortcut { SHORTCUT_RADIX } else { 1 }, 0);
        for pass in &step.passes {
            check_tile(pass, &chooser.budget);
            assert_eq!(pass.span, span, "{step:?}");
            span *= pass.tile.points() as usize;
            if span == step.padded {
                (span, transforms) = (1, transforms + 1 + usize::from(pass.twice));
            }
        }
        let is_padded = step.padded != step.len;
        assert!(span == 1 && (transforms == 1 + usize::from(is_padded) || job == Job::Convolve), "{step:?}");
        assert!(!is_padded || step.padded >= 2 * step.len - 1, "{step:?}");
        let signals = step.chunk_slabs * step.chunk_columns;
        let bytes = signals * step.padded * chooser.budget.precision.complex_bytes();
        assert!(signals == 1 || (1..=chooser.budget.binding_bytes).contains(&bytes), "{step:?}");
    }
}

#[test]
fn every_length_up_to_2100_has_a_sound_recipe() {
    for budget in [LARGE, FLOOR, DOUBLE] {
        (1..=2100).for_each(|len| check(&chooser(budget), &[len], Job::Forward));
    }
}

#[test]
fn seeded_shapes_have_sound_recipes_under_every_tuning_and_algorithm() {
    let mut rng = fastrand::Rng::with_seed(7);
    for _ in 0..600 {
        let bound = 1 << rng.u32(1..=26);
        let mut len = rng.usize(1..bound);
        if rng.bool() {
            len = 1;
            while len * 13 < bound {
                len *= PRIMES[rng.usize(..PRIMES.len()).min(rng.usize(..PRIMES.len()))];
            }
        }
        let algorithms = [Algorithm::Shared, Algorithm::Shared, Algorithm::Radix2, Algorithm::Radix8];
        let chooser = Chooser {
            algorithm: rng.choice(algorithms).unwrap(),
            budget: rng.choice([LARGE, FLOOR, DOUBLE]).unwrap(),
            tuning: rng.choice(Tuning::CANDIDATES).unwrap(),
        };
        check(
            &chooser,
            &[len, if len < 1 << 14 && rng.bool() { 600 } else { rng.usize(1..4) }],
            rng.choice([Job::Forward, Job::Inverse, Job::Convolve]).unwrap(),
        );
    }
}

#[test]
fn a_large_gpu_takes_few_trips_through_memory() {
    let passes = |shape: &[usize], job| -> usize {
        let Recipe { steps, shortcut, .. } = chooser(LARGE).recipe(shape, false, job);
        [shortcut.as_ref().unwrap_or(&steps[0])].into_iter().chain(&steps[1..]).map(|step| step.passes.len()).sum()
    };
    for (len, expected) in [(256, 1), (1000, 1), (4096, 1), (4099, 1), (8192, 1), (1 << 16, 2), (1 << 22, 2)] {
        assert_eq!(passes(&[len], Job::Forward), expected, "{len}");
    }
    assert_eq!(passes(&[2048, 2048], Job::Forward), 2);
    assert_eq!(passes(&[4096, 4096], Job::Forward), 2);
    assert_eq!(passes(&[4096], Job::Convolve), 1);
    assert_eq!(passes(&[512, 512], Job::Convolve), 3);
}
