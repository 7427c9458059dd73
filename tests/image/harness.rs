//! Images on the device, among bytes that must stay as they are, and the check of a result.

use crate::common::{self, TestDevice};
use crate::picture::{Picture, Pixel, is_close, places};
use half::f16;
use lapilli::image::{Channels, Format, Image, ImageMut, Sample};
use lapilli::{Buffer, Limit, Result, Stream};

pub const GRAY: Channels = Channels::Gray;
pub const RGB: Channels = Channels::Rgb;
pub const RGBA: Channels = Channels::Rgba;
pub const FOUR: Channels = Channels::Premultiplied;

/// On either side of the kernels' blocks, and lines.
pub const SIZES: [[u32; 2]; 7] = [[1, 1], [2, 1], [1, 3], [7, 5], [33, 17], [130, 9], [9, 270]];

/// For the stages that keep planes in f16 between their passes.
pub const HALF_TOLERANCE: f64 = 5e-3;

/// As f32 and as f16, this is NaN.
const DIRT: u8 = 0xff;

/// A device that binds only 16 KiB at a time, with at most 7 workgroups on a side of a grid.
pub fn cramped_device() -> TestDevice {
    common::device_with(|builder| builder.limit(Limit::StorageBufferRange, 16 << 10).limit(Limit::WorkgroupCount, 7))
}

pub struct Canvas {
    bytes: Buffer<u8>,
    size: [u32; 2],
    format: Format,
    /// The bytes before each row, and after the last.
    gap: usize,
}

impl Canvas {
    /// With gaps of a pixel, so that wide loads work.
    pub fn dirty(stream: &Stream, size: [u32; 2], format: Format) -> Self {
        Self::with_gap(stream, size, format, format.pixel_bytes())
    }

    pub fn with_gap(stream: &Stream, size: [u32; 2], format: Format, gap: usize) -> Self {
        let len = (gap + size[0] as usize * format.pixel_bytes()) * size[1] as usize + gap;
        Self { bytes: stream.upload(&vec![DIRT; len]).unwrap(), size, format, gap }
    }

    /// In f32.
    pub fn of(stream: &Stream, picture: &Picture) -> Self {
        Self::dirty(stream, picture.size, Format::new(picture.channels, Sample::F32)).holding(stream, picture)
    }

    pub fn holding(mut self, stream: &Stream, picture: &Picture) -> Self {
        let mut bytes = vec![DIRT; self.bytes.len()];
        for ((index, at), &value) in self.samples().enumerate().zip(&picture.values) {
            let white = |white: f64| (self.curve(index, value.into(), to_srgb) * white).round();
            match self.format.sample() {
                Sample::F32 => bytes[at..][..4].copy_from_slice(&value.to_le_bytes()),
                Sample::F16 => bytes[at..][..2].copy_from_slice(&f16::from_f32(value).to_le_bytes()),
                Sample::U8 | Sample::Srgb8 => bytes[at] = white(255.0) as u8,
                _ => bytes[at..][..2].copy_from_slice(&(white(65535.0) as u16).to_le_bytes()),
            }
        }
        stream.write(&bytes, &mut self.bytes).unwrap();
        self
    }

    /// Also checks the gaps.
    pub fn read(&self, stream: &Stream) -> Picture {
        let mut bytes = stream.to_vec(&self.bytes).unwrap();
        let value = |(index, at): (usize, usize)| {
            let bytes = &mut bytes[at..][..self.format.sample().bytes()];
            let bits = bytes.iter().rfold(0, |bits, &byte| bits << 8 | u32::from(byte));
            bytes.fill(DIRT);
            match self.format.sample() {
                Sample::F32 => f32::from_bits(bits),
                Sample::F16 => f16::from_bits(bits as u16).into(),
                Sample::U8 | Sample::Srgb8 => self.curve(index, f64::from(bits) / 255.0, from_srgb) as f32,
                _ => self.curve(index, f64::from(bits) / 65535.0, from_srgb) as f32,
            }
        };
        let values = self.samples().enumerate().map(value).collect();
        assert!(bytes.iter().all(|&byte| byte == DIRT), "a byte outside a {:?} image changed", self.format);
        Picture { size: self.size, channels: self.format.channels(), values }
    }

    fn curve(&self, index: usize, value: f64, curve: fn(f64) -> f64) -> f64 {
        let is_srgb = matches!(self.format.sample(), Sample::Srgb8 | Sample::Srgb16);
        if is_srgb && index % self.format.channels().count() < 3 { curve(value) } else { value }
    }

    fn stride(&self) -> usize {
        self.gap + self.size[0] as usize * self.format.pixel_bytes()
    }

    /// The offset of each.
    fn samples(&self) -> impl Iterator<Item = usize> {
        let row = |y| (y * self.stride() + self.gap..(y + 1) * self.stride()).step_by(self.format.sample().bytes());
        (0..self.size[1] as usize).flat_map(row)
    }

    pub fn view(&self) -> Image<'_> {
        Image::strided(self.bytes.slice(self.gap..).unwrap(), self.size, self.stride(), self.format).unwrap()
    }

    pub fn view_mut(&mut self) -> ImageMut<'_> {
        let stride = self.stride();
        ImageMut::strided(self.bytes.slice_mut(self.gap..).unwrap(), self.size, stride, self.format).unwrap()
    }
}

pub fn to_srgb(light: f64) -> f64 {
    if light <= 0.003_130_8 { 12.92 * light } else { 1.055 * light.powf(1.0 / 2.4) - 0.055 }
}

pub fn from_srgb(value: f64) -> f64 {
    if value <= 0.040_45 { value / 12.92 } else { ((value + 0.055) / 1.055).powf(2.4) }
}

/// What an operation makes of a picture, in f32, with this size and these channels.
pub fn apply_into(
    stream: &Stream,
    source: &Picture,
    (size, channels): ([u32; 2], Channels),
    operation: impl FnOnce(Image, ImageMut) -> Result<()>,
) -> Picture {
    let (source, mut target) =
        (Canvas::of(stream, source), Canvas::dirty(stream, size, Format::new(channels, Sample::F32)));
    operation(source.view(), target.view_mut()).unwrap();
    target.read(stream)
}

/// The same, with the source's size and channels.
pub fn apply(stream: &Stream, source: &Picture, operation: impl FnOnce(Image, ImageMut) -> Result<()>) -> Picture {
    apply_into(stream, source, (source.size, source.channels), operation)
}

#[track_caller]
pub fn check(case: impl std::fmt::Debug, actual: &Picture, tolerance: f64, expected: impl Fn(i64, i64) -> Pixel) {
    for (x, y) in places(actual.size) {
        let (pixel, expected) = (actual.at(x, y), expected(x, y));
        let is_right = (0..actual.channels.count()).all(|c| is_close(pixel[c], expected[c], tolerance));
        assert!(is_right, "{case:?}: {x},{y} of {:?} is {pixel:?}, and should be {expected:?}", actual.size);
    }
}

#[track_caller]
pub fn check_picture(case: impl std::fmt::Debug, actual: &Picture, tolerance: f64, expected: &Picture) {
    assert_eq!(actual.size, expected.size);
    check(case, actual, tolerance, |x, y| expected.at(x, y));
}
