//! What a pixel is made of.

/// The type of each channel of a pixel. Kernels compute in linear `f32`, whatever it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Sample {
    /// Linear, of any range.
    F32,
    /// Linear, of any range. Stores round to the nearest even.
    F16,
    /// Linear, with 255 for 1. Stores clamp, and make NaN zero, as for all the integers.
    U8,
    /// Linear, with 65,535 for 1.
    U16,
    /// On the sRGB curve, with 255 for 1. Alpha is linear.
    Srgb8,
    /// On the sRGB curve, with 65,535 for 1. Alpha is linear.
    Srgb16,
}

/// The channels of a pixel, which lie next to one another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Channels {
    /// One: gray, a mask or any other plane.
    Gray,
    /// Two that are not a color.
    Pair,
    /// Red, green and blue.
    Rgb,
    /// Color and straight alpha, as in PNG. Blurs and resampling weigh the color by alpha.
    Rgba,
    /// Four that filters treat alike: color that is already multiplied by its alpha, or any four planes.
    /// Masks and the stages of an edit take the fourth as alpha.
    Premultiplied,
}

/// The layout of a pixel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Format {
    channels: Channels,
    sample: Sample,
}

impl Sample {
    /// The bytes in one sample.
    pub const fn bytes(self) -> usize {
        match self {
            Self::U8 | Self::Srgb8 => 1,
            Self::F16 | Self::U16 | Self::Srgb16 => 2,
            Self::F32 => 4,
        }
    }
}

impl Channels {
    /// How many there are.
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

    /// Any channels can have any type of sample.
    pub const fn new(channels: Channels, sample: Sample) -> Self {
        Self { channels, sample }
    }

    /// Its channels.
    pub const fn channels(self) -> Channels {
        self.channels
    }

    /// The type of each channel.
    pub const fn sample(self) -> Sample {
        self.sample
    }

    /// The bytes in one pixel.
    pub const fn pixel_bytes(self) -> usize {
        self.channels.count() * self.sample.bytes()
    }

    /// The same, for a kernel that must not weigh color by alpha.
    pub(super) fn unweighted(self) -> Self {
        if self.channels == Channels::Rgba { Self { channels: Channels::Premultiplied, ..self } } else { self }
    }

    /// The same with no curve, for a kernel that only moves or orders samples.
    pub(super) fn uncurved(self) -> Self {
        let sample = match self.sample {
            Sample::Srgb8 => Sample::U8,
            Sample::Srgb16 => Sample::U16,
            sample => sample,
        };
        Self { sample, ..self }
    }

    /// What holds such pixels between the passes of a filter.
    pub(super) fn working(self) -> Self {
        Self { sample: Sample::F32, ..self.unweighted() }
    }

    /// As `pixel.glsl` reads it.
    pub(super) fn code(self, is_whole: bool) -> u32 {
        let is_integer = !matches!(self.sample, Sample::F32 | Sample::F16);
        let flags = [is_integer, self != self.uncurved(), self != self.unweighted(), is_whole];
        let sizes = (self.channels.count() | self.sample.bytes() << 3) as u32;
        (6..).zip(flags).fold(sizes, |code, (bit, flag)| code | u32::from(flag) << bit)
    }
}
