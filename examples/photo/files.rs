//! Reads and writes PNG, JPEG and `.npy` files.

use crate::npy::{self, Array};
use anyhow::{Context, Result, bail, ensure};
use bytemuck::pod_collect_to_vec;
use half::f16;
use image::codecs::{jpeg::JpegEncoder, png, png::PngEncoder};
use image::{ColorType, ImageDecoder, ImageEncoder, ImageFormat, ImageReader};
use lapilli::image::{Channels, Format, Orientation, Sample};
use moxcms::ColorProfile;
use std::{fs, io::Cursor, path::Path};

/// The largest decoded size. A header that declares more is rejected before any memory is allocated.
const MAX_BYTES: u64 = 1 << 31;

/// The pixel formats of PNG and JPEG files, with lapilli's equivalents.
const COLOR_TYPES: [(ColorType, Format); 6] = [
    (ColorType::L8, Format::new(Channels::Gray, Sample::Srgb8)),
    (ColorType::Rgb8, Format::new(Channels::Rgb, Sample::Srgb8)),
    (ColorType::Rgba8, Format::new(Channels::Rgba, Sample::Srgb8)),
    (ColorType::L16, Format::new(Channels::Gray, Sample::Srgb16)),
    (ColorType::Rgb16, Format::new(Channels::Rgb, Sample::Srgb16)),
    (ColorType::Rgba16, Format::new(Channels::Rgba, Sample::Srgb16)),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Png,
    Jpeg,
    Npy,
}

pub struct Photo {
    pub size: [u32; 2],
    pub format: Format,
    pub pixels: Vec<u8>,
    pub source: Source,
}

/// The metadata of the input file.
#[derive(Default)]
pub struct Source {
    /// Detected from the file's contents, and not from its name.
    pub kind: Option<Kind>,
    pub orientation: Orientation,
    /// The ICC color profile.
    pub profile: Option<Vec<u8>>,
    /// Whether the array has a channel axis, so that an H×W×1 array is written back with that shape.
    has_channel_axis: bool,
    /// Whether the array's type is more precise than `f32`, so that it is written back as float64.
    is_wide: bool,
    /// The largest magnitude among the array's values that `f32` cannot represent exactly.
    pub largest_rounded: Option<f64>,
}

impl Kind {
    pub fn of(path: &Path) -> Result<Self> {
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("png") => Ok(Self::Png),
            Some("jpg" | "jpeg") => Ok(Self::Jpeg),
            Some("npy") => Ok(Self::Npy),
            _ => bail!("{} does not end in .png, .jpg or .npy", path.display()),
        }
    }

    /// The sample type to write to this kind of file, given the source's. A `--show` map in an array needs floats.
    pub fn sample(self, source: Sample, is_map: bool) -> Sample {
        match (self, source) {
            (Self::Png, Sample::Srgb16) | (Self::Npy, Sample::F16) => source,
            (Self::Npy, Sample::U8 | Sample::U16) if !is_map => source,
            (Self::Npy, _) => Sample::F32,
            _ => Sample::Srgb8,
        }
    }
}

impl Photo {
    pub fn new(size: [u32; 2], format: Format, pixels: Vec<u8>) -> Self {
        Self { size, format, pixels, source: Source::default() }
    }

    /// Reads a file that will be written as the kind `target`. With `has_alpha`, an array's fourth channel is alpha.
    pub fn read(path: &Path, target: Kind, has_alpha: bool) -> Result<Self> {
        let photo = match Kind::of(path)? {
            Kind::Npy => Self::from_array(&Array::read(path)?, target != Kind::Npy, has_alpha),
            _ => fs::read(path).map_err(Into::into).and_then(|bytes| Self::decode(&bytes)),
        };
        photo.with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn write(&self, path: &Path, quality: u8) -> Result<()> {
        let (mut bytes, compression) = (Vec::new(), png::CompressionType::Default);
        let encoded = match Kind::of(path)? {
            Kind::Npy => return self.write_array(path),
            Kind::Png => self.encode(PngEncoder::new_with_quality(&mut bytes, compression, png::FilterType::Adaptive)),
            Kind::Jpeg => self.encode(JpegEncoder::new_with_quality(&mut bytes, quality)),
        };
        encoded.and_then(|()| Ok(fs::write(path, bytes)?)).with_context(|| format!("cannot write {}", path.display()))
    }

    fn from_array(array: &Array, for_picture: bool, has_alpha: bool) -> Result<Self> {
        let (height, width, channels) = match array.shape[..] {
            [height, width] | [height, width, 1] => (height, width, Channels::Gray),
            [height, width, 2] => (height, width, Channels::Pair),
            [height, width, 3] => (height, width, Channels::Rgb),
            [height, width, 4] if has_alpha || for_picture => (height, width, Channels::Rgba),
            [height, width, 4] => (height, width, Channels::Premultiplied),
            _ => bail!("its shape is {:?}, and not H×W or H×W×C with 1 to 4 channels", array.shape),
        };
        // Imaging libraries store a picture's encoded samples as uint8 or uint16, so such an array is written to a
        // picture unchanged.
        let [byte, word] = if for_picture { [Sample::Srgb8, Sample::Srgb16] } else { [Sample::U8, Sample::U16] };
        let values = array.values.iter().copied();
        let (sample, pixels) = match array.dtype.as_str() {
            "c8" | "c16" => bail!("it holds complex numbers"),
            "u1" => (byte, values.clone().map(|x| x as u8).collect()),
            "u2" => (word, values.clone().flat_map(|x| (x as u16).to_ne_bytes()).collect()),
            "f2" => (Sample::F16, values.clone().flat_map(|x| f16::from_f64(x).to_ne_bytes()).collect()),
            _ => (Sample::F32, values.clone().flat_map(|x| (x as f32).to_ne_bytes()).collect()),
        };
        let source = Source {
            kind: Some(Kind::Npy),
            has_channel_axis: array.shape.len() == 3,
            is_wide: matches!(array.dtype.as_str(), "f8" | "i4" | "u4" | "i8" | "u8"),
            largest_rounded: values
                .filter(|&x| x.is_finite() && f64::from(x as f32) != x)
                .map(f64::abs)
                .reduce(f64::max),
            ..Source::default()
        };
        Ok(Self {
            size: [width.try_into()?, height.try_into()?],
            format: Format::new(channels, sample),
            pixels,
            source,
        })
    }

    fn write_array(&self, path: &Path) -> Result<()> {
        let shape = [self.size[1] as usize, self.size[0] as usize, self.format.channels().count()];
        let (shape, pixels) =
            (&shape[..if self.source.has_channel_axis || shape[2] > 1 { 3 } else { 2 }], &self.pixels);
        let floats = pixels.as_chunks().0.iter().copied().map(f32::from_ne_bytes);
        match self.format.sample() {
            Sample::U8 => npy::write(path, shape, pixels.iter().copied()),
            Sample::U16 => npy::write::<u16>(path, shape, pod_collect_to_vec(pixels)),
            Sample::F16 => npy::write::<f16>(path, shape, pod_collect_to_vec(pixels)),
            _ if self.source.is_wide => npy::write(path, shape, floats.map(f64::from)),
            _ => npy::write(path, shape, floats),
        }
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        let reader = ImageReader::new(Cursor::new(bytes)).with_guessed_format()?;
        let kind = match reader.format() {
            Some(ImageFormat::Png) => Kind::Png,
            Some(ImageFormat::Jpeg) => Kind::Jpeg,
            _ => bail!("it is neither a PNG nor a JPEG"),
        };
        let mut decoder = reader.into_decoder()?;
        ensure!(decoder.total_bytes() <= MAX_BYTES, "it is too large");
        let orientation = Orientation::from_exif(decoder.orientation()?.to_exif().into()).unwrap_or_default();
        let source = Source { kind: Some(kind), orientation, profile: decoder.icc_profile()?, ..Source::default() };
        if kind == Kind::Jpeg {
            ensure_whole_jpeg(bytes)?;
        }
        let picture = match image::DynamicImage::from_decoder(decoder)? {
            gray if gray.color() == ColorType::La8 => gray.into_rgba8().into(),
            gray if gray.color() == ColorType::La16 => gray.into_rgba16().into(),
            picture => picture,
        };
        let (_, format) =
            COLOR_TYPES.into_iter().find(|row| row.0 == picture.color()).context("its pixels are floats")?;
        Ok(Self { size: [picture.width(), picture.height()], format, pixels: picture.into_bytes(), source })
    }

    fn encode(&self, mut encoder: impl ImageEncoder) -> Result<()> {
        let (colors, _) =
            COLOR_TYPES.into_iter().find(|row| row.1 == self.format).context("two channels make no picture")?;
        if let Some(profile) = self.source.profile.as_deref().and_then(|profile| fit_profile(profile, colors)) {
            encoder.set_icc_profile(profile)?;
        }
        Ok(encoder.write_image(&self.pixels, self.size[0], self.size[1], colors.into())?)
    }
}

/// Rejects a truncated JPEG, whose missing part `image` would silently fill with gray. The underlying decoder reports
/// the truncation in incremental mode.
fn ensure_whole_jpeg(bytes: &[u8]) -> Result<()> {
    use zune_jpeg::zune_core::{bytestream::ZCursor, options::DecoderOptions};
    let options = DecoderOptions::default().set_strict_mode(false).set_max_width(1 << 16).set_max_height(1 << 16);
    let mut decoder = zune_jpeg::JpegDecoder::new_with_options(ZCursor::new(bytes), options);
    decoder.set_incremental_mode(true);
    decoder.decode().map(drop).context("it is damaged or cut short")
}

/// Adapts the source's ICC profile to the result's channels. If a gray source becomes a color picture, each channel
/// gets the gray tone curve. A CMYK profile is dropped, because it does not describe the decoded pixels.
fn fit_profile(profile: &[u8], colors: ColorType) -> Option<Vec<u8>> {
    // These bytes of the header name the profile's color space.
    match (profile.get(16..20)?, colors.has_color()) {
        (b"RGB ", true) | (b"GRAY", false) => Some(profile.to_vec()),
        (b"GRAY", true) => {
            let (gray, mut rgb) = (ColorProfile::new_from_slice(profile).ok()?, ColorProfile::new_srgb());
            [rgb.red_trc, rgb.green_trc, rgb.blue_trc] = [(); 3].map(|()| gray.gray_trc.clone());
            (rgb.cicp, rgb.description) = (None, gray.description);
            rgb.encode().ok()
        }
        _ => None,
    }
}
