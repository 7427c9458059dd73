//! The stages of an edit from their definitions, in f64, and a scene to try them on.

use crate::picture::{Picture, Pixel};
use crate::reference::{self, from_oklab, oklab};
use lapilli::image::{Adjustments, Channels, Eye, Finish, Haze, Noise};
use std::array;

/// Two tinted slopes with an edge between them, and some noise.
pub fn scene(size: [u32; 2]) -> Picture {
    let (noise, [width, height]) = (Picture::random(7, size, Channels::Rgba), size.map(f64::from));
    Picture::from_fn(size, Channels::Rgba, |x, y| {
        let (u, v, noise) = (x as f64 / width, y as f64 / height, noise.at(x, y));
        let color =
            if u + 0.3 * v < 0.6 { [0.5 + 0.3 * v, 0.6, 0.9 - 0.4 * u] } else { [0.3 * u, 0.15 * v + 0.02, 0.03] };
        array::from_fn(|c| if c < 3 { color[c] * (0.9 + 0.2 * noise[c]) } else { 0.5 + 0.5 * u })
    })
}

pub fn plane(source: &Picture, measure: impl Fn(Pixel) -> f64) -> Picture {
    Picture::from_fn(source.size, Channels::Gray, |x, y| [measure(source.at(x, y)); 4])
}

pub fn lightness(source: &Picture) -> Picture {
    plane(source, |pixel| oklab(pixel)[0])
}

/// The lightness as it guides other planes.
pub fn guide(source: &Picture) -> Picture {
    plane(source, |pixel| oklab(pixel)[0].min(4.0))
}

/// One axis at a time, which is quick enough for whole pictures.
pub fn blurred(source: &Picture, radius: u32) -> Picture {
    let pass = |source: &Picture, axis: usize| {
        Picture::from_fn(source.size, source.channels, |x, y| {
            let taps = |at, own| reference::window(at, if own == axis { radius } else { 0 }, source.size[own]);
            reference::mean(source, &taps(x, 0), &taps(y, 1))
        })
    };
    pass(&pass(source, 0), 1)
}

pub fn ramp(from: f64, to: f64, value: f64) -> f64 {
    let t = ((value - from) / (to - from)).clamp(0.0, 1.0);
    t * t * (3.0 - 2.0 * t)
}

pub fn guided(guide: &Picture, subject: &Picture, radius: u32, epsilon: f64) -> Picture {
    let moments = Picture::from_fn(guide.size, Channels::Premultiplied, |x, y| {
        let (guide, subject) = (guide.at(x, y)[0], subject.at(x, y)[0]);
        [guide, subject, guide * guide, guide * subject]
    });
    let moments = blurred(&moments, radius);
    let lines = Picture::from_fn(guide.size, Channels::Pair, |x, y| {
        let [guide, subject, square, product] = moments.at(x, y);
        let slope = (product - guide * subject) / (square - guide * guide + epsilon);
        [slope, subject - slope * guide, 0.0, 0.0]
    });
    let lines = blurred(&lines, radius);
    Picture::from_fn(guide.size, Channels::Gray, |x, y| [lines.at(x, y)[0] * guide.at(x, y)[0] + lines.at(x, y)[1]; 4])
}

pub fn dark_channel(source: &Picture, airlight: [f32; 3], radius: u32) -> Picture {
    let darkest = plane(source, |pixel| (0..3).map(|c| pixel[c] / f64::from(airlight[c])).fold(f64::MAX, f64::min));
    let pass = |source: &Picture, [across, down]: [i64; 2]| {
        let window =
            |x, y| (-i64::from(radius)..=radius.into()).map(move |i| source.at(x + i * across, y + i * down)[0]);
        Picture::from_fn(source.size, Channels::Gray, |x, y| [window(x, y).fold(f64::MAX, f64::min); 4])
    };
    pass(&pass(&darkest, [1, 0]), [0, 1])
}

/// A picture with each color changed, and its alpha kept.
fn recolored(source: &Picture, color: impl Fn(Pixel, i64, i64) -> [f64; 3]) -> Picture {
    Picture::from_fn(source.size, source.channels, |x, y| {
        let [red, green, blue] = color(source.at(x, y), x, y);
        [red, green, blue, source.at(x, y)[3]]
    })
}

pub fn remove_red_eye(source: &Picture, eyes: &[Eye]) -> Picture {
    recolored(source, |[mut red, green, blue, _], x, y| {
        for eye in eyes {
            let distance = (x as f64 + 0.5 - f64::from(eye.center[0])).hypot(y as f64 + 0.5 - f64::from(eye.center[1]));
            let inside = ramp(1.0, 0.8, distance / f64::from(eye.radius));
            red += ((green + blue) / 2.0 - red)
                * f64::from(eye.strength)
                * inside
                * ramp(0.55, 0.7, red / (red + green + blue));
        }
        [red, green, blue]
    })
}

pub fn dehaze(source: &Picture, haze: Haze) -> Picture {
    let dark = plane(&dark_channel(source, haze.airlight, haze.radius), |dark| dark[0].min(4.0));
    let dark = guided(&guide(source), &dark, haze.refine_radius, 4e-3);
    recolored(source, |pixel, x, y| {
        let transmission = (1.0 - f64::from(haze.amount) * dark.at(x, y)[0].clamp(0.0, 1.0)).max(0.1);
        array::from_fn(|c| (pixel[c] - f64::from(haze.airlight[c])) / transmission + f64::from(haze.airlight[c]))
    })
}

pub fn denoise(source: &Picture, noise: Noise) -> Picture {
    let planes = [0, 1, 2].map(|axis| plane(source, |pixel| oklab(pixel)[axis]));
    let settings = |axis| match axis {
        0 => (noise.luminance, noise.luminance_radius, 9e-4),
        _ => (noise.color, noise.color_radius, 2e-3),
    };
    let (own, other) = (&planes[0], &guide(source));
    let smooth =
        [0, 1, 2].map(|axis| guided([own, other, other][axis], &planes[axis], settings(axis).1, settings(axis).2));
    recolored(source, |pixel, x, y| {
        let lab = oklab(pixel);
        from_oklab(array::from_fn(|axis| {
            lab[axis] + f64::from(settings(axis).0) * (smooth[axis].at(x, y)[0] - lab[axis])
        }))
    })
}

/// With no grain, and a curve of two points or none.
pub fn finish(source: &Picture, finish: &Finish, locals: &[(Picture, Adjustments)]) -> Picture {
    let lightness = lightness(source);
    let (base, fine) =
        (guided(&lightness, &lightness, finish.radius, 1e-2), blurred(&lightness, finish.texture_radius));
    recolored(source, |pixel, x, y| {
        let amount = |field: fn(&Adjustments) -> f32| {
            let local = |(mask, local): &(Picture, _)| mask.at(x, y)[0].clamp(0.0, 1.0) * f64::from(field(local));
            f64::from(field(&finish.adjustments)) + locals.iter().map(local).sum::<f64>()
        };
        let ([l, a, b], base) = (oklab(pixel), base.at(x, y)[0]);
        let binomial = |at: i64| vec![(at - 1, 1.0), (at, 2.0), (at + 1, 1.0)];
        let l = l
            + amount(|by| by.clarity) * (l - base)
            + amount(|by| by.texture) * (l - fine.at(x, y)[0])
            + amount(|by| by.sharpening) * (l - reference::mean(&lightness, &binomial(x), &binomial(y))[0]);

        let (exposure, [width, height]) = (amount(|by| by.exposure), source.size.map(f64::from));
        let base = base * exposure.exp2().cbrt();
        let from_center = ((x as f64 + 0.5) / width - 0.5).hypot((y as f64 + 0.5) / height - 0.5) / 0.5f64.hypot(0.5);
        let stops = exposure
            + 2.0 * amount(|by| by.highlights) * ramp(0.5, 1.0, base)
            + 2.0 * amount(|by| by.shadows) * ramp(0.7, 0.0, base)
            + f64::from(finish.vignette) * ramp(0.3, 1.0, from_center);
        let [mut l, a, b] = [l, a, b].map(|value| value * stops.exp2().cbrt());

        if l > 0.0 {
            l = 0.18f64.cbrt() * (l / 0.18f64.cbrt()).powf(amount(|by| by.contrast).exp2().sqrt());
        }
        if let [[0.0, low], [1.0, high]] = finish.curve[..] {
            l += f64::from(low) + f64::from(high - low - 1.0) * l.clamp(0.0, 1.0);
        }

        let (chroma, hue) = (a.hypot(b), b.atan2(a));
        let [shift, more_chroma, more_light] = hue_change(finish, hue.to_degrees());
        l *= 1.0 + 0.3 * more_light * ramp(0.0, 0.1, chroma);
        let chroma = chroma * (1.0 + more_chroma) * (1.0 + amount(|by| by.saturation)).max(0.0);
        let (sin, cos) = (hue + shift.to_radians()).sin_cos();
        let tints = [amount(|by| by.tint[0]), amount(|by| by.tint[1])];
        let tint = |axis: usize| l * (tints[axis] + f64::from(finish.shadow_tint[axis]) * ramp(0.7, 0.0, l));
        from_oklab([l, chroma * cos + tint(0), chroma * sin + tint(1)])
    })
}

fn hue_change(finish: &Finish, degrees: f64) -> [f64; 3] {
    let centers = [30.0, 60.0, 110.0, 145.0, 195.0, 265.0, 295.0, 330.0, 390.0];
    let degrees = (degrees - 30.0).rem_euclid(360.0) + 30.0;
    let band = (0..8).rfind(|&band| centers[band] <= degrees).unwrap();
    let share = (degrees - centers[band]) / (centers[band + 1] - centers[band]);
    let [from, to] =
        [band, band + 1].map(|at| finish.hues[at % 8]).map(|hue| [hue.shift, hue.saturation, hue.lightness]);
    array::from_fn(|i| f64::from(from[i]) * (1.0 - share) + f64::from(to[i]) * share)
}
