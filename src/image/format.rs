//! Pixel formats.

/// The storage type of each channel of a pixel. Kernels always compute in linear `f32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Sample {
    /// Linear, with any range.
    F32,
    /// Linear, with any range. Stores round to nearest even.
    F16,
    /// Linear, where 255 means 1. Like every integer type, it clamps when it is stored, and stores NaN as zero.
    U8,
    /// Linear, where 65,535 means 1.
    U16,
    /// sRGB-encoded, where 255 means 1. Alpha is linear.
    Srgb8,
    /// sRGB-encoded, where 65,535 means 1. Alpha is linear.
    Srgb16,
}

/// The channels of a pixel, which are interleaved in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Channels {
    /// One channel: gray, a mask or any other plane.
    Gray,
    /// Two channels that are not a color.
    Pair,
    /// Red, green and blue.
    Rgb,
    /// Color and straight alpha, as in PNG. Blurs and resampling weight the color by alpha.
    Rgba,
    /// Four channels that filters treat equally: color with premultiplied alpha, or any four planes. Masks and the
    /// stages of an edit treat the fourth channel as alpha.
    Premultiplied,
}

/// The layout of a pixel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Format {
    channels: Channels,
    sample: Sample,
}

impl Sample {
    /// The size of one sample in bytes.
    pub const fn bytes(self) -> usize {
        match self {
            Self::U8 | Self::Srgb8 => 1,
            Self::F16 | Self::U16 | Self::Srgb16 => 2,
            Self::F32 => 4,
        }
    }
}

impl Channels {
    /// The number of channels.
    pub const fn count(self) -> usize {
        match self {
            Self::Gray => 1,
            Self::Pair => 2,
            Self::Rgb => 3,
            Self::Rgba | Self::Premultiplied => 4,
        }
    }
}

impl Format {
    /// One `f32`.
    pub const GRAY_F32: Self = Self::new(Channels::Gray, Sample::F32);
    /// Four `f32`, with straight alpha.
    pub const RGBA_F32: Self = Self::new(Channels::Rgba, Sample::F32);
    /// Four bytes of sRGB, with straight alpha.
    pub const RGBA_SRGB8: Self = Self::new(Channels::Rgba, Sample::Srgb8);

    /// Combines a channel layout with a sample type. Every combination is valid.
    pub const fn new(channels: Channels, sample: Sample) -> Self {
        Self { channels, sample }
    }

    /// The channel layout.
    pub const fn channels(self) -> Channels {
        self.channels
    }

    /// The type of each channel.
    pub const fn sample(self) -> Sample {
        self.sample
    }

    /// The size of one pixel in bytes.
    pub const fn pixel_bytes(self) -> usize {
        self.channels.count() * self.sample.bytes()
    }

    /// This format with straight alpha relabeled as premultiplied, for a kernel that must not weight color by alpha.
    pub(super) fn unweighted(self) -> Self {
        if self.channels == Channels::Rgba { Self { channels: Channels::Premultiplied, ..self } } else { self }
    }

    /// This format with sRGB samples relabeled as linear, for a kernel that only moves or orders samples.
    pub(super) fn uncurved(self) -> Self {
        let sample = match self.sample {
            Sample::Srgb8 => Sample::U8,
            Sample::Srgb16 => Sample::U16,
            sample => sample,
        };
        Self { sample, ..self }
    }

    /// The format that holds such pixels between the passes of a filter.
    pub(super) fn working(self) -> Self {
        Self { sample: Sample::F32, ..self.unweighted() }
    }

    /// The format as the specialization constant that `pixel.glsl` decodes.
    pub(super) fn code(self, is_aligned: bool) -> u32 {
        let is_integer = !matches!(self.sample, Sample::F32 | Sample::F16);
        let flags = [is_integer, self != self.uncurved(), self != self.unweighted(), is_aligned];
        let sizes = (self.channels.count() | self.sample.bytes() << 3) as u32;
        (6..).zip(flags).fold(sizes, |code, (bit, flag)| code | u32::from(flag) << bit)
    }
}
