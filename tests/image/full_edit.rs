//! An edit with every stage on, and what it should give.

use crate::picture::Picture;
use crate::reference::{self, oklab};
use crate::stages::{self, ramp};
use lapilli::image::{Adjustments, Channels, Edit, Eye, Haze, Local, Mask, Noise, Shape, Warp};

const COLOR: [f32; 3] = [0.25, 0.1, 0.03];

/// Its places scale with the image's size, and all of its windows have one radius.
pub struct FullEdit {
    pub size: [u32; 2],
    pub radius: u32,
}

impl FullEdit {
    fn at(&self, u: f32, v: f32) -> [f32; 2] {
        [u * self.size[0] as f32, v * self.size[1] as f32]
    }

    fn stroke(&self) -> Vec<[f32; 2]> {
        (0..50u8).map(|i| f32::from(i) / 49.0).map(|t| self.at(0.1 + 0.8 * t, 0.5 + 0.3 * (9.0 * t).sin())).collect()
    }

    fn masks(&self) -> [Mask; 4] {
        let ellipse = Shape::radial(self.at(0.6, 0.6), self.at(0.3, 0.2), 0.5, 0.6);
        [
            Mask::new(Shape::linear(self.at(0.0, 0.1), self.at(0.1, 0.6))).intersect(Shape::luminance(0.7, 1.0, 0.2)),
            Mask::new(ellipse.clone()).invert(),
            Mask::new(Shape::brush(&self.stroke(), self.at(0.06, 0.0)[0], 0.5)).subtract(ellipse),
            Mask::new(Shape::color(COLOR, 0.03, 0.1)).add(Shape::linear(self.at(1.0, 0.0), self.at(0.7, 0.0))),
        ]
    }

    /// The masks at one pixel, before they are feathered.
    fn masks_at(&self, source: &Picture, x: i64, y: i64) -> [f64; 4] {
        let (place, lab) = ([x as f64 + 0.5, y as f64 + 0.5], oklab(source.at(x, y)));
        let from = |point: [f32; 2]| [0, 1].map(|axis| place[axis] - f64::from(point[axis]));
        let share = |start: [f32; 2], end: [f32; 2]| {
            let ([x, y], [dx, dy]) = (from(start), [0, 1].map(|axis| f64::from(end[axis] - start[axis])));
            ((x * dx + y * dy) / (dx * dx + dy * dy)).clamp(0.0, 1.0)
        };
        let linear = |start, end| ramp(1.0, 0.0, share(start, end));
        let disc = |share: f64, radius: f64, softness: f64| ramp(1.0, 1.0 - softness.max(1.0 / radius).min(1.0), share);

        let ([u, v], [a, b], (sin, cos)) =
            (from(self.at(0.6, 0.6)), self.at(0.3, 0.2).map(f64::from), 0.5f64.sin_cos());
        let ellipse = disc(((u * cos + v * sin) / a).hypot((v * cos - u * sin) / b), a.min(b), 0.6);
        let gap = |ends: &[[f32; 2]]| {
            let (t, start, end) = (share(ends[0], ends[1]), from(ends[0]), from(ends[1]));
            (start[0] + t * (end[0] - start[0])).hypot(start[1] + t * (end[1] - start[1]))
        };
        let radius = f64::from(self.at(0.06, 0.0)[0]);
        let brush = disc(self.stroke().windows(2).map(gap).fold(f64::MAX, f64::min) / radius, radius, 0.5);
        let wanted = oklab([COLOR[0], COLOR[1], COLOR[2], 1.0].map(f64::from));
        let color = ramp(0.13, 0.03, ((lab[0] - wanted[0]) / 2.0).hypot(lab[1] - wanted[1]).hypot(lab[2] - wanted[2]));
        [
            linear(self.at(0.0, 0.1), self.at(0.1, 0.6)) * ramp(0.5, 0.7, lab[0]) * ramp(1.2, 1.0, lab[0]),
            1.0 - ellipse,
            brush * (1.0 - ellipse),
            1.0 - (1.0 - color) * (1.0 - linear(self.at(1.0, 0.0), self.at(0.7, 0.0))),
        ]
    }

    /// Each mask as it is drawn, with what it should give.
    pub fn drawings(&self, source: &Picture) -> Vec<(Mask, Picture)> {
        let all = Picture::from_fn(self.size, Channels::Premultiplied, |x, y| self.masks_at(source, x, y));
        (0..).zip(self.masks()).map(|(index, mask)| (mask, stages::plane(&all, |masks| masks[index]))).collect()
    }

    pub fn edit(&self) -> Edit {
        let (mut edit, radius) = (Edit::default(), self.radius);
        edit.warp = Some(Warp::crop(self.at(0.5, 0.5), self.size, 0.03).lens([-0.04, 0.0, 0.0]));
        edit.gains = [1.1, 1.0, 0.9];
        edit.eyes = vec![Eye::new(self.at(0.85, 0.2), self.at(0.1, 0.0)[0]), Eye::new(self.at(0.7, 0.2), 3.0)];
        let (haze, noise) = (edit.haze.insert(Haze::new(0.4)), edit.noise.insert(Noise::new(0.6, 0.8)));
        (haze.radius, haze.refine_radius, noise.luminance_radius, noise.color_radius) =
            (radius, radius, radius, radius);

        let finish = &mut edit.finish;
        (finish.radius, finish.texture_radius) = (radius, radius);
        finish.adjustments = adjustments(0.5);
        finish.curve = vec![[0.0, 0.03], [1.0, 0.95]];
        (finish.shadow_tint, finish.vignette) = ([-0.01, -0.03], -0.7);
        for (hue, step) in finish.hues.iter_mut().zip([3.0, -2.0, 1.0, 0.0, -3.0, 2.0, -1.0, 1.5]) {
            (hue.shift, hue.saturation, hue.lightness) = (4.0 * step, -0.1 * step, 0.1 * step);
        }
        let local = |(mask, scale): (Mask, f32)| Local::new(mask.feather(radius).refine(radius), adjustments(scale));
        edit.locals = self.masks().into_iter().zip([-0.4, 0.2, 0.5, -0.3]).map(local).collect();
        edit
    }

    pub fn expected(&self, source: &Picture) -> Picture {
        let (edit, [width, height]) = (self.edit(), self.size.map(f64::from));
        let framed = Picture::from_fn(self.size, source.channels, |x, y| {
            let (u, v, (sin, cos)) = (x as f64 + 0.5 - width / 2.0, y as f64 + 0.5 - height / 2.0, 0.03f64.sin_cos());
            let scale = 1.0 - 0.04 * (2.0 * u.hypot(v) / width.hypot(height)).powi(2);
            let place = [width / 2.0 + scale * (u * cos + v * sin), height / 2.0 + scale * (v * cos - u * sin)];
            reference::white_balance(reference::sample(source, reference::cubic, place), edit.gains)
        });
        let image = stages::remove_red_eye(&framed, &edit.eyes);
        let image = stages::denoise(&stages::dehaze(&image, edit.haze.unwrap()), edit.noise.unwrap());
        let lightness = stages::lightness(&image);
        let refined = |(_, mask)| stages::guided(&lightness, &stages::blurred(&mask, self.radius), self.radius, 2e-3);
        let masks = self.drawings(&image).into_iter().map(refined);
        stages::finish(
            &image,
            &edit.finish,
            &masks.zip(edit.locals.iter().map(|local| local.adjustments)).collect::<Vec<_>>(),
        )
    }
}

/// With every field set.
pub fn adjustments(scale: f32) -> Adjustments {
    let mut by = Adjustments::default();
    [by.exposure, by.contrast, by.highlights, by.shadows] = [0.6, 0.5, -0.7, 0.8].map(|amount| amount * scale);
    [by.clarity, by.texture, by.sharpening, by.saturation] = [0.9, 0.4, 1.5, 0.3].map(|amount| amount * scale);
    by.tint = [0.02 * scale, 0.03 * scale];
    by
}
