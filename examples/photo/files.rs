//! PNG, JPEG and .npy files. Pictures are taken to be sRGB, and arrays to be linear.

use crate::npy;
use anyhow::{Context, Result, bail, ensure};
use bytemuck::pod_collect_to_vec;
use lapilli::image::{Channels, Format, Orientation, Sample};
use std::{fs, io::Cursor, path::Path};
use zune_jpeg::zune_core::{bytestream::ZCursor, colorspace::ColorSpace, options::DecoderOptions};

/// A header that asks for more is refused before the memory is taken.
const MAX_BYTES: usize = 1 << 31;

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
    pub orientation: Orientation,
    /// That of the file it came from, by its contents.
    pub kind: Option<Kind>,
    /// Whether it came as H×W×1, and so goes back as that.
    pub has_channel_axis: bool,
    /// Whether it came as doubles.
    pub is_wide: bool,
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

    /// The samples that such a file gets, for a picture that came with these.
    pub fn sample(self, source: Sample) -> Sample {
        match (self, source) {
            (Self::Png, Sample::Srgb16) | (Self::Npy, Sample::F16) => source,
            (Self::Npy, _) => Sample::F32,
            _ => Sample::Srgb8,
        }
    }
}

impl Photo {
    pub fn new(size: [u32; 2], format: Format, pixels: Vec<u8>) -> Self {
        Self {
            size,
            format,
            pixels,
            orientation: Orientation::Upright,
            kind: None,
            has_channel_axis: false,
            is_wide: false,
        }
    }

    /// `has_alpha` says whether the last of an array's four channels is straight alpha.
    pub fn read(path: &Path, has_alpha: bool) -> Result<Self> {
        let context = || format!("cannot read {}", path.display());
        if Kind::of(path)? == Kind::Npy {
            return Self::from_array(npy::Array::read(path)?, has_alpha).with_context(context);
        }
        let bytes = fs::read(path).with_context(context)?;
        let (kind, photo) = match bytes.starts_with(b"\x89PNG") {
            true => (Kind::Png, Self::from_png(&bytes)),
            false => (Kind::Jpeg, Self::from_jpeg(&bytes)),
        };
        Ok(Self {
            kind: Some(kind),
            orientation: orientation(&bytes).unwrap_or_default(),
            ..photo.with_context(context)?
        })
    }

    pub fn write(&self, path: &Path, quality: u8) -> Result<()> {
        let bytes = match Kind::of(path)? {
            Kind::Npy => return self.write_array(path),
            Kind::Png => self.to_png(),
            Kind::Jpeg => self.to_jpeg(quality),
        };
        bytes.and_then(|bytes| Ok(fs::write(path, bytes)?)).with_context(|| format!("cannot write {}", path.display()))
    }

    fn from_array(array: npy::Array, has_alpha: bool) -> Result<Self> {
        let (height, width, channels) = match array.shape[..] {
            [height, width] | [height, width, 1] => (height, width, Channels::Gray),
            [height, width, 2] => (height, width, Channels::Pair),
            [height, width, 3] => (height, width, Channels::Rgb),
            [height, width, 4] => (height, width, if has_alpha { Channels::Rgba } else { Channels::Premultiplied }),
            _ => bail!("its shape is {:?}, and not H×W or H×W×C with 1 to 4 channels", array.shape),
        };
        let (has_channel_axis, is_wide) = (array.shape.len() == 3, array.dtype == "float64");
        let (sample, pixels) = match array.dtype.as_str() {
            "float16" => (Sample::F16, array.into_vec()),
            "float32" => (Sample::F32, array.into_vec()),
            "float64" => {
                (Sample::F32, array.into_vec().into_iter().flat_map(|x: f64| (x as f32).to_ne_bytes()).collect())
            }
            dtype => bail!("it holds {dtype}, and not floats"),
        };
        let size = [width.try_into()?, height.try_into()?];
        Ok(Self {
            kind: Some(Kind::Npy),
            has_channel_axis,
            is_wide,
            ..Self::new(size, Format::new(channels, sample), pixels)
        })
    }

    fn write_array(&self, path: &Path) -> Result<()> {
        let shape = [self.size[1] as usize, self.size[0] as usize, self.format.channels().count()];
        let shape = &shape[..if self.has_channel_axis || shape[2] > 1 { 3 } else { 2 }];
        if self.format.sample() == Sample::F16 {
            return npy::write::<u16>(path, "float16", shape, &pod_collect_to_vec(&self.pixels));
        }
        let values: Vec<f32> = pod_collect_to_vec(&self.pixels);
        match self.is_wide {
            true => npy::write(path, "float64", shape, &values.into_iter().map(f64::from).collect::<Vec<_>>()),
            false => npy::write(path, "float32", shape, &values),
        }
    }

    fn from_png(bytes: &[u8]) -> Result<Self> {
        let mut decoder = png::Decoder::new(Cursor::new(bytes));
        decoder.set_transformations(png::Transformations::EXPAND);
        let mut reader = decoder.read_info()?;
        let len = reader.output_buffer_size().filter(|&len| len <= MAX_BYTES).context("it is too large")?;
        let mut pixels = vec![0; len];
        let frame = reader.next_frame(&mut pixels)?;
        pixels.truncate(frame.buffer_size());
        let sample = if frame.bit_depth == png::BitDepth::Sixteen { Sample::Srgb16 } else { Sample::Srgb8 };
        let channels = match frame.color_type.samples() {
            1 => Channels::Gray,
            3 => Channels::Rgb,
            _ => Channels::Rgba,
        };
        if frame.color_type == png::ColorType::GrayscaleAlpha {
            let pairs = pixels.chunks(2 * sample.bytes()).map(|pixel| pixel.split_at(sample.bytes()));
            pixels = pairs.flat_map(|(gray, alpha)| [gray, gray, gray, alpha]).flatten().copied().collect();
        }
        Ok(Self::new([frame.width, frame.height], Format::new(channels, sample), swap_big_endian(pixels, sample)))
    }

    fn to_png(&self) -> Result<Vec<u8>> {
        let (mut bytes, sample) = (Vec::new(), self.format.sample());
        let mut encoder = png::Encoder::new(&mut bytes, self.size[0], self.size[1]);
        encoder.set_depth(if sample == Sample::Srgb16 { png::BitDepth::Sixteen } else { png::BitDepth::Eight });
        encoder.set_color(match self.format.channels().count() {
            1 => png::ColorType::Grayscale,
            3 => png::ColorType::Rgb,
            4 => png::ColorType::Rgba,
            _ => bail!("two channels make no picture"),
        });
        let mut writer = encoder.write_header()?;
        writer.write_image_data(&swap_big_endian(self.pixels.clone(), sample))?;
        writer.finish()?;
        Ok(bytes)
    }

    fn from_jpeg(bytes: &[u8]) -> Result<Self> {
        ensure!(bytes.starts_with(b"\xff\xd8"), "it is neither a PNG nor a JPEG");
        // Unless it is strict, the decoder fills in the rest of a file that is cut short.
        let options = DecoderOptions::default().set_strict_mode(true).set_max_width(1 << 16).set_max_height(1 << 16);
        let mut decoder = zune_jpeg::JpegDecoder::new_with_options(ZCursor::new(bytes), options);
        decoder.decode_headers()?;
        let (space, channels) = match decoder.input_colorspace() {
            Some(ColorSpace::Luma) => (ColorSpace::Luma, Channels::Gray),
            _ => (ColorSpace::RGB, Channels::Rgb),
        };
        decoder.set_options(options.jpeg_set_out_colorspace(space));
        decoder.output_buffer_size().filter(|&len| len <= MAX_BYTES).context("it is too large")?;
        let (width, height) = decoder.dimensions().context("it has no size")?;
        Ok(Self::new([width as u32, height as u32], Format::new(channels, Sample::Srgb8), decoder.decode()?))
    }

    fn to_jpeg(&self, quality: u8) -> Result<Vec<u8>> {
        let colors = match self.format.channels() {
            Channels::Gray => jpeg_encoder::ColorType::Luma,
            Channels::Rgb => jpeg_encoder::ColorType::Rgb,
            _ => bail!("two channels make no picture"),
        };
        let [Ok(width), Ok(height)] = self.size.map(u16::try_from) else { bail!("a JPEG's sides end at 65,535") };
        let mut bytes = Vec::new();
        jpeg_encoder::Encoder::new(&mut bytes, quality).encode(&self.pixels, width, height, colors)?;
        Ok(bytes)
    }
}

/// Between PNG's byte order and this machine's.
fn swap_big_endian(mut pixels: Vec<u8>, sample: Sample) -> Vec<u8> {
    if sample.bytes() == 2 {
        pixels.as_chunks_mut().0.iter_mut().for_each(|pair| *pair = u16::from_be_bytes(*pair).to_ne_bytes());
    }
    pixels
}

/// Cameras write broken EXIF data often enough that it is no error: what can be read counts.
fn orientation(file: &[u8]) -> Option<Orientation> {
    let fields = exif::Reader::new().continue_on_error(true).read_from_container(&mut Cursor::new(file));
    let fields = fields.or_else(|error| error.distill_partial_result(drop)).ok()?;
    Orientation::from_exif(fields.get_field(exif::Tag::Orientation, exif::In::PRIMARY)?.value.get_uint(0)?)
}
