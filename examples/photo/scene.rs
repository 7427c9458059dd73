//! Generates a landscape with the defects that the stages correct: haze, a blue cast, dark shadows and noise.

use crate::files::Photo;
use lapilli::image::{Channels, Format, Sample};
use std::array;

type Color = [f32; 3];

const SIZE: [u32; 2] = [1200, 800];
const HAZE: Color = [0.74, 0.76, 0.8];
const SUN: [f32; 2] = [1.1, 0.24];
/// The y coordinate of the shore. All coordinates here are fractions of the picture's height.
const SHORE: f32 = 0.7;

pub fn landscape() -> Photo {
    let ([width, height], mut random) = (SIZE, fastrand::Rng::with_seed(1));
    let mut pixels = Vec::new();
    for (x, y) in (0..height).flat_map(|y| (0..width).map(move |x| (x, y))) {
        let light = view(x as f32 / height as f32, y as f32 / height as f32);
        for (light, gain) in light.into_iter().zip([0.6, 0.68, 0.8]) {
            let noise = 0.06 * (random.f32() - random.f32()) * (light * gain).sqrt();
            pixels.extend((light * gain + noise).to_ne_bytes());
        }
    }
    Photo::new(SIZE, Format::new(Channels::Rgb, Sample::F32), pixels)
}

fn view(x: f32, y: f32) -> Color {
    let bank = 0.8 + 0.2 * x + 0.1 * (rough(3.0 * x, 40.0) - 0.5) - 0.03 * smooth(150.0 * x, 3.0);
    if y > bank {
        let grass = mix([0.01, 0.025, 0.005], [0.09, 0.11, 0.015], rough(60.0 * x, 25.0 * y));
        let flower = (10.0 * smooth(110.0 * x, 130.0 * y) - 8.6).clamp(0.0, 1.0);
        mix(mix(grass, [0.4, 0.03, 0.01], flower), HAZE, 0.02)
    } else if y > SHORE {
        let ripple = (smooth(14.0 * x, 220.0 * y) - 0.5) * (y - SHORE);
        mix(land(x + 0.1 * ripple, 2.0 * SHORE - y + 0.25 * ripple), [0.04, 0.1, 0.14], 0.4)
    } else {
        land(x, y)
    }
}

/// The color of the mountains or the sky. The ridges are listed from near to far, each with its level, height and haze.
fn land(x: f32, y: f32) -> Color {
    for (level, height, haze) in [(0.66, 0.14, 0.14), (0.57, 0.28, 0.3), (0.44, 0.46, 0.48)] {
        if y > level - height * (rough(2.6 * x + 9.0 * level, 50.0 * level) - 0.5) {
            let texture = rough(22.0 * x + 14.0 * y, 18.0 * y);
            let ground = mix([0.005, 0.04, 0.01], [0.2, 0.19, 0.06], texture * texture);
            let snow = (9.0 * (0.38 - y) + 4.0 * (texture - 0.5)).clamp(0.0, 1.0);
            return mix(mix(ground, [1.0, 0.92, 0.85], snow), HAZE, haze);
        }
    }
    let cloud = (4.0 * rough(3.0 * x, 11.0 * y) - 2.0).clamp(0.0, 0.9);
    let sky = mix(mix([0.08, 0.22, 0.62], [0.8, 0.62, 0.48], 1.7 * y), [1.0, 0.85, 0.78], cloud);
    let glow = (0.035 / (x - SUN[0]).hypot(y - SUN[1])).min(1.0).powi(2);
    mix(mix(sky, HAZE, 0.35), [2.2, 1.7, 1.0], glow)
}

fn mix(from: Color, to: Color, share: f32) -> Color {
    array::from_fn(|channel| from[channel] + share * (to[channel] - from[channel]))
}

/// Value noise from 0 to 1, with one lattice point per unit.
fn smooth(x: f32, y: f32) -> f32 {
    let corner = |across: f32, down: f32| {
        let seed = u64::from((x.floor() + across).to_bits()) << 32 | u64::from((y.floor() + down).to_bits());
        fastrand::Rng::with_seed(fastrand::Rng::with_seed(seed).u64(..)).f32()
    };
    let [u, v] = [x - x.floor(), y - y.floor()].map(|t| t * t * (3.0 - 2.0 * t));
    let row = |down| corner(0.0, down) * (1.0 - u) + corner(1.0, down) * u;
    row(0.0) * (1.0 - v) + row(1.0) * v
}

/// Fractal noise: six octaves of [`smooth`].
fn rough(x: f32, y: f32) -> f32 {
    [1.0, 2.0, 4.0, 8.0, 16.0, 32.0].into_iter().map(|scale| smooth(x * scale, y * scale) / (2.0 * scale)).sum()
}
