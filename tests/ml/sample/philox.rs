//! Philox4x32-10 on the host, and the numbers that `ml::random` makes of it.

pub fn philox(mut counter: [u32; 4], seed: u64) -> [u32; 4] {
    let mut key = [seed as u32, (seed >> 32) as u32];
    for _ in 0..10 {
        let (a, b) = (0xd251_1f53 * u64::from(counter[0]), 0xcd9e_8d57 * u64::from(counter[2]));
        counter = [(b >> 32) as u32 ^ counter[1] ^ key[0], b as u32, (a >> 32) as u32 ^ counter[3] ^ key[1], a as u32];
        key = [key[0].wrapping_add(0x9e37_79b9), key[1].wrapping_add(0xbb67_ae85)];
    }
    counter
}

/// The words of a tensor's elements, in row-major order.
fn words(seed: u64, counter: i64) -> impl Iterator<Item = [u32; 4]> {
    (0..).map(move |block| philox([block, 0, counter as u32, (counter >> 32) as u32], seed))
}

fn fraction(word: u32) -> f64 {
    f64::from(word >> 8) / f64::from(1 << 24)
}

/// From 0 to 1.
pub fn uniform(seed: u64, counter: i64) -> impl Iterator<Item = f64> {
    words(seed, counter).flatten().map(fraction)
}

/// With the mean 0 and the deviation 1, by the transform of Box and Muller.
pub fn normal(seed: u64, counter: i64) -> impl Iterator<Item = f64> {
    words(seed, counter).flat_map(|[a, b, c, d]| [(a, b), (c, d)]).flat_map(|(first, second)| {
        let radius = (-2.0 * (-fraction(first)).ln_1p()).sqrt();
        let angle = std::f64::consts::TAU * f64::from(second) / 2f64.powi(32);
        [radius * angle.cos(), radius * angle.sin()]
    })
}

/// They are those of Random123, the authors' library.
#[test]
fn the_reference_gives_the_known_answers() {
    assert_eq!(philox([0; 4], 0), [0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8]);
    assert_eq!(philox([u32::MAX; 4], u64::MAX), [0x408f_276d, 0x41c8_3b0e, 0xa20b_c7c6, 0x6d54_51fd]);
    assert_eq!(
        philox([0x243f_6a88, 0x85a3_08d3, 0x1319_8a2e, 0x0370_7344], 0x299f_31d0_a409_3822),
        [0xd16c_fe09, 0x94fd_cceb, 0x5001_e420, 0x2412_6ea1]
    );
}
