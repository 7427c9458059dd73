//! The command line.

use crate::arguments::{self, numbers};
use crate::local;
use clap::{Args, Parser, ValueEnum};
use lapilli::image::{Adjustments, Edit, Eye, Filter, Haze, Hue, Local, Noise, Orientation, Warp};
use std::path::PathBuf;

/// Edits a PNG, a JPEG or a .npy array on the GPU.
///
/// The stages run in the order in which this help lists them, in linear light, and edges replicate the nearest pixel.
/// With no flags, the picture is only turned upright according to its EXIF data. A file that needs no change is copied
/// with all its metadata, and any other file keeps only its color profile. An array is H×W or H×W×C, and no color
/// conversion is applied from one array to another. The corrections, the adjustments and the finish work in color, so
/// they turn one channel into three.
#[derive(Parser)]
#[command(name = "photo")]
pub struct Options {
    /// A .png, .jpg or .npy file, or the word `scene` for a generated landscape
    #[arg(value_name = "IN")]
    pub input: PathBuf,
    /// A .png, .jpg or .npy file
    #[arg(value_name = "OUT")]
    pub output: PathBuf,
    /// Treats an array's fourth channel as straight alpha, instead of as another plane
    #[arg(long)]
    pub alpha: bool,
    /// The JPEG quality, 92 by default. With this flag, a picture is re-encoded even if nothing else changes
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..=100))]
    pub quality: Option<u8>,

    #[command(flatten, next_help_heading = "Geometry")]
    pub geometry: Geometry,
    #[command(flatten, next_help_heading = "Filters")]
    pub filters: Filters,
    #[command(flatten, next_help_heading = "Corrections")]
    pub corrections: Corrections,
    #[command(flatten, next_help_heading = "Adjustments, from -1 to 1")]
    pub tone: Tone,
    #[command(flatten, next_help_heading = "Finish")]
    pub effects: Effects,

    /// Writes a gray map of the result instead of the result itself
    #[arg(long, value_name = "MAP", help_heading = "Maps")]
    pub show: Option<Map>,
}

#[derive(Args)]
pub struct Geometry {
    /// Rotates or mirrors the picture by this EXIF orientation
    #[arg(long, value_name = "1..8", value_parser = arguments::orientation)]
    pub orient: Option<Orientation>,
    /// Rotates the picture clockwise about its center
    #[arg(long, value_name = "DEGREES", allow_hyphen_values = true, conflicts_with = "perspective")]
    rotate: Option<f32>,
    /// Maps a quadrilateral onto the whole picture. Its corners are in clockwise order from the top left
    #[arg(long, value_name = "X,Y,X,Y,X,Y,X,Y", allow_hyphen_values = true, value_parser = numbers::<8>)]
    perspective: Option<[f32; 8]>,
    /// Corrects lens distortion. Barrel distortion needs a negative K1
    #[arg(long, value_name = "K1,K2,K3", allow_hyphen_values = true, value_parser = numbers::<3>)]
    lens: Option<[f32; 3]>,
    /// Makes the pixels that --rotate, --perspective and --lens bring in from outside transparent, or black if there is
    /// no alpha
    #[arg(long)]
    fade_outside: bool,
    /// Crops to a rectangle
    #[arg(long, value_name = "WxH+X+Y", value_parser = arguments::area)]
    pub crop: Option<[[u32; 2]; 2]>,
    /// Replaces each block of FACTOR × FACTOR pixels with its mean
    #[arg(long, value_name = "FACTOR", value_parser = clap::value_parser!(u32).range(1..))]
    pub subsample: Option<u32>,
    /// Scales the picture to this size
    #[arg(long, value_name = "WxH", value_parser = arguments::size)]
    pub resize: Option<[u32; 2]>,
    /// The filter for --resize: nearest, box, bilinear, bicubic or lanczos3
    #[arg(long, value_name = "NAME", default_value = "bicubic", value_parser = arguments::filter)]
    pub filter: Filter,
}

#[derive(Args)]
pub struct Filters {
    /// A median filter over a square of 2·RADIUS + 1 pixels
    #[arg(long, value_name = "RADIUS")]
    pub median: Option<u32>,
    /// The mean over a square of 2·RADIUS + 1 pixels
    #[arg(long, value_name = "RADIUS")]
    pub box_blur: Option<u32>,
    /// A Gaussian blur with this standard deviation
    #[arg(long, value_name = "SIGMA")]
    pub gaussian_blur: Option<f32>,
    /// Smooths a gray picture while preserving its edges
    #[arg(long, value_name = "RADIUS")]
    pub guided: Option<u32>,
    /// For --guided: the variance that counts as an edge
    #[arg(long, default_value_t = 0.01)]
    pub epsilon: f32,
}

#[derive(Args)]
pub struct Corrections {
    /// Multiplies each channel by a gain
    #[arg(long, value_name = "R,G,B", value_parser = numbers::<3>)]
    white_balance: Option<[f32; 3]>,
    /// Darkens a red pupil within a circle. May be repeated
    #[arg(long, value_name = "X,Y,RADIUS", value_parser = numbers::<3>)]
    red_eye: Vec<[f32; 3]>,
    /// Removes this fraction of the haze
    #[arg(long, value_name = "AMOUNT", allow_hyphen_values = true)]
    dehaze: Option<f32>,
    /// For --dehaze: the haze's linear color
    #[arg(long, value_name = "R,G,B", default_value = "1,1,1", value_parser = numbers::<3>)]
    airlight: [f32; 3],
    /// Reduces noise. Each amount is from 0 to 1
    #[arg(long, value_name = "LUMINANCE,COLOR", value_parser = numbers::<2>)]
    denoise: Option<[f32; 2]>,
}

#[derive(Args)]
pub struct Tone {
    /// In stops, from -16 to 16
    #[arg(long, allow_hyphen_values = true)]
    exposure: Option<f32>,
    /// The contrast, pivoting on middle gray
    #[arg(long, allow_hyphen_values = true)]
    contrast: Option<f32>,
    /// Lightens or darkens bright regions
    #[arg(long, allow_hyphen_values = true)]
    highlights: Option<f32>,
    /// Lightens or darkens dark regions
    #[arg(long, allow_hyphen_values = true)]
    shadows: Option<f32>,
    /// Contrast of broad detail
    #[arg(long, allow_hyphen_values = true)]
    clarity: Option<f32>,
    /// Contrast of fine detail
    #[arg(long, allow_hyphen_values = true)]
    texture: Option<f32>,
    /// Contrast between adjacent pixels, up to 8
    #[arg(long, allow_hyphen_values = true)]
    sharpen: Option<f32>,
    /// The saturation, where -1 gives gray
    #[arg(long, allow_hyphen_values = true)]
    saturation: Option<f32>,
    /// A shift towards red and a shift towards yellow. 0.05 is strong
    #[arg(long, value_name = "A,B", allow_hyphen_values = true, value_parser = numbers::<2>)]
    tint: Option<[f32; 2]>,
}

#[derive(Args)]
pub struct Effects {
    /// A mask and the adjustments under it, as in 'radial=300,200,90,60,0,0.5 invert exposure=-1'. May be repeated
    ///
    /// Shapes: linear=X,Y,X,Y  radial=X,Y,RADIUS,RADIUS,DEGREES,SOFTNESS  brush=RADIUS,SOFTNESS,X,Y…
    /// luminance=LOW,HIGH,SOFTNESS  color=R,G,B,TOLERANCE,SOFTNESS. Before one may come add, subtract or intersect.
    /// Then invert, feather=RADIUS, refine=RADIUS, and any adjustment as NAME=VALUE.
    #[arg(long, value_name = "WORDS", value_parser = local::parse)]
    pub local: Vec<Local>,
    /// The points of a tone curve for the lightness, each from 0 to 1
    #[arg(long, value_name = "FROM,TO,FROM,TO…", value_parser = arguments::points)]
    curve: Option<Box<[[f32; 2]]>>,
    /// Changes red, orange, yellow, green, aqua, blue, purple or magenta. May be repeated
    #[arg(long, value_name = "NAME=DEGREES,SATURATION,LIGHTNESS", value_parser = arguments::hue)]
    hue: Vec<(usize, [f32; 3])>,
    /// Like --tint, but only in the shadows
    #[arg(long, value_name = "A,B", allow_hyphen_values = true, value_parser = numbers::<2>)]
    shadow_tint: Option<[f32; 2]>,
    /// The change in exposure at the corners
    #[arg(long, value_name = "STOPS", allow_hyphen_values = true)]
    vignette: Option<f32>,
    /// Film grain, from 0 to 1
    #[arg(long, value_name = "AMOUNT")]
    grain: Option<f32>,
    /// Rounds an edited picture to the nearest value instead of dithering it
    #[arg(long)]
    no_dither: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Map {
    /// In stops. A picture shows -16 as black and 0 as white
    LogLuminance,
    Chroma,
    DarkChannel,
    /// The mask of the first --local, which is drawn after the corrections and before any adjustment
    Mask,
}

impl Geometry {
    /// The warp for a picture of this size. It does not change the size.
    pub fn warp(&self, size: [u32; 2]) -> Option<Warp> {
        let turn =
            self.rotate.map(|degrees| Warp::crop(size.map(|side| side as f32 / 2.0), size, degrees.to_radians()));
        let flatten = self.perspective.map(|corners| Warp::perspective(bytemuck::cast(corners), size));
        let warp = turn.or(flatten).or(self.lens.map(|_| Warp::default()))?.lens(self.lens.unwrap_or_default());
        Some(warp.fade_outside(self.fade_outside))
    }
}

impl Tone {
    pub fn adjustments(&self) -> Adjustments {
        let (mut by, or_zero) = (Adjustments::default(), Option::unwrap_or_default);
        [by.exposure, by.contrast, by.highlights, by.shadows] =
            [self.exposure, self.contrast, self.highlights, self.shadows].map(or_zero);
        [by.clarity, by.texture, by.sharpening, by.saturation] =
            [self.clarity, self.texture, self.sharpen, self.saturation].map(or_zero);
        by.tint = self.tint.unwrap_or_default();
        by
    }
}

impl Options {
    /// The edit that follows the filters, or `None` if no flag requests one.
    pub fn edit(&self) -> Option<Edit> {
        let (Self { corrections, effects, .. }, mut edit) = (self, Edit::default());
        edit.gains = corrections.white_balance.unwrap_or(edit.gains);
        edit.eyes = corrections.red_eye.iter().map(|&[x, y, radius]| Eye::new([x, y], radius)).collect();
        if let Some(amount) = corrections.dehaze {
            edit.haze.insert(Haze::new(amount)).airlight = corrections.airlight;
        }
        edit.noise = corrections.denoise.map(|[luminance, color]| Noise::new(luminance, color));
        if matches!(self.show, Some(Map::Mask)) {
            // Masks are drawn on the picture as it is at this stage, so the later stages are left out.
            return (edit != Edit::default()).then_some(edit);
        }
        edit.locals = effects.local.clone();

        let finish = &mut edit.finish;
        finish.adjustments = self.tone.adjustments();
        finish.curve = effects.curve.clone().unwrap_or_default().into();
        for &(index, changes) in &effects.hue {
            let Hue { shift, saturation, lightness, .. } = &mut finish.hues[index];
            [*shift, *saturation, *lightness] = changes;
        }
        finish.shadow_tint = effects.shadow_tint.unwrap_or_default();
        [finish.vignette, finish.grain] = [effects.vignette, effects.grain].map(Option::unwrap_or_default);
        if edit == Edit::default() {
            return None;
        }
        edit.finish.dither = !effects.no_dither;
        Some(edit)
    }
}
