//! Images: views of a buffer with a size, a stride and a format.

use super::{Format, rect::Rect};
use crate::{Buffer, Error, Result, Stream, View, ViewMut};
use bytemuck::Pod;

/// The longest side of an image. Up to this, `f32` represents coordinates to an eighth of a pixel.
pub const MAX_SIDE: u32 = 1 << 20;

/// A read-only view of rows of pixels in a buffer.
///
/// ```
/// use lapilli::Device;
/// use lapilli::image::{self, Format, Image, ImageMut};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// // Two rows of three pixels, with one element of padding after each.
/// let rows = stream.upload(&[1.0f32, 2.0, 3.0, 0.0, 4.0, 5.0, 6.0, 0.0])?;
/// let right = Image::strided(&rows, [3, 2], 4, Format::GRAY_F32)?.crop([1, 0], [2, 2])?;
/// assert_eq!((right.size(), right.stride_bytes()), ([2, 2], 16));
///
/// let mut packed = stream.zeros::<f32>(4)?;
/// image::convert(&stream, right, ImageMut::new(&mut packed, [2, 2], Format::GRAY_F32)?)?;
/// assert_eq!(stream.to_vec(&packed)?, [2.0, 3.0, 5.0, 6.0]);
/// # Ok::<(), lapilli::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Image<'a> {
    bytes: View<'a, u8>,
    layout: Layout,
}

/// A writable view of rows of pixels in a buffer. Like a [`ViewMut`], it can be copied freely.
#[derive(Clone, Copy, Debug)]
pub struct ImageMut<'a> {
    bytes: ViewMut<'a, u8>,
    layout: Layout,
}

/// An image that owns its buffer, and has no gaps between its rows.
///
/// An operation takes `&image` as a source, and `&mut image` as a target.
///
/// ```
/// use lapilli::Device;
/// use lapilli::image::{self, Format, ImageBuffer};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let photo = ImageBuffer::upload(&stream, &[[0u8, 188, 255, 255]; 6], [3, 2], Format::RGBA_SRGB8)?;
/// let mut linear = ImageBuffer::zeros(&stream, photo.size(), Format::RGBA_F32)?;
///
/// image::convert(&stream, &photo, &mut linear)?;
/// let [_, green, ..] = linear.to_vec::<[f32; 4]>(&stream)?[0];
/// assert!((green - 0.5).abs() < 0.01);
/// # Ok::<(), lapilli::Error>(())
/// ```
#[derive(Debug)]
pub struct ImageBuffer {
    bytes: Buffer<u8>,
    layout: Layout,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Layout {
    size: [u32; 2],
    /// The distance between rows, in bytes.
    stride: usize,
    format: Format,
}

impl Layout {
    fn packed(size: [u32; 2], format: Format) -> Result<Self> {
        let [width, height] = size;
        let layout = Self { size, stride: (width as usize).saturating_mul(format.pixel_bytes()), format };
        if width.max(height) > MAX_SIDE || layout.span(size) > isize::MAX as u64 {
            return Err(invalid(format!("{width}×{height} is too large: a side may have {MAX_SIDE} pixels")));
        }
        Ok(layout)
    }

    fn span(self, [width, height]: [u32; 2]) -> u64 {
        if width == 0 || height == 0 {
            return 0;
        }
        let rows = u64::from(height - 1).saturating_mul(self.stride as u64);
        rows.saturating_add(u64::from(width) * self.format.pixel_bytes() as u64)
    }

    fn len(self) -> usize {
        self.span(self.size) as usize
    }

    /// Validates a layout against a view. `stride` is in elements of `T`, and `None` means that the rows fill the view
    /// exactly.
    fn within<T: Pod>(view: View<T>, size: [u32; 2], stride: Option<usize>, format: Format) -> Result<Self> {
        let (packed, [width, height]) = (Self::packed(size, format)?, size);
        let layout = Self { stride: stride.map_or(packed.stride, |len| len.saturating_mul(size_of::<T>())), ..packed };
        let (sample, had, needed) = (format.sample().bytes(), view.len() * size_of::<T>(), layout.span(size));
        if layout.stride < packed.stride {
            Err(invalid(format!("a row has {} bytes, but the stride is {}", packed.stride, layout.stride)))
        } else if !layout.stride.is_multiple_of(sample) || !view.byte_offset().is_multiple_of(sample as u64) {
            Err(invalid(format!("every row must start at a multiple of {sample} bytes")))
        } else if needed > had as u64 || stride.is_none() && needed < had as u64 {
            Err(invalid(format!("{width}×{height} pixels take {needed} bytes, but the view has {had}")))
        } else {
            Ok(layout)
        }
    }

    /// The byte range and the layout of a rectangle within the image.
    fn crop(self, [x, y]: [u32; 2], size: [u32; 2]) -> Result<(std::ops::Range<usize>, Self)> {
        let ([width, height], [whole_width, whole_height]) = (size, self.size);
        if x.saturating_add(width) > whole_width || y.saturating_add(height) > whole_height {
            return Err(invalid(format!("{width}×{height} at {x},{y} is not within {whole_width}×{whole_height}")));
        }
        let part = Self { size, ..self };
        let start = if part.len() == 0 { 0 } else { y as usize * self.stride + x as usize * self.format.pixel_bytes() };
        Ok((start..start + part.len(), part))
    }
}

fn invalid(reason: String) -> Error {
    Error::invalid_argument("image", reason)
}

/// The methods that [`Image`] and [`ImageMut`] share.
macro_rules! view_methods {
    ($view:ident) => {
        /// Interprets a whole view as `[width, height]` pixels in row-major order. The view's elements may have any
        /// type.
        ///
        /// # Errors
        /// Fails if the view's size differs from the image's, if the view is not aligned to a sample, or if a side
        /// exceeds 2²⁰.
        pub fn new<T: Pod>(view: impl Into<$view<'a, T>>, size: [u32; 2], format: Format) -> Result<Self> {
            Self::checked(view.into(), size, None, format)
        }

        /// Like [`new`](Self::new), for rows that start `stride` elements apart. The view may extend beyond the last
        /// row.
        pub fn strided<T: Pod>(
            view: impl Into<$view<'a, T>>,
            size: [u32; 2],
            stride: usize,
            format: Format,
        ) -> Result<Self> {
            Self::checked(view.into(), size, Some(stride), format)
        }

        fn checked<T: Pod>(view: $view<'a, T>, size: [u32; 2], stride: Option<usize>, format: Format) -> Result<Self> {
            let layout = Layout::within(View::from(view), size, stride, format)?;
            Ok(Self { bytes: view.cast()?.slice(..layout.len())?, layout })
        }

        /// The rectangle of this size whose top left corner is at `corner`. Fails unless it lies entirely within the
        /// image.
        pub fn crop(self, corner: [u32; 2], size: [u32; 2]) -> Result<Self> {
            let (bytes, layout) = self.layout.crop(corner, size)?;
            Ok(Self { bytes: self.bytes.slice(bytes)?, layout })
        }

        /// The width and the height.
        pub fn size(self) -> [u32; 2] {
            self.layout.size
        }

        /// The pixel format.
        pub fn format(self) -> Format {
            self.layout.format
        }

        /// The distance between the starts of consecutive rows, in bytes.
        pub fn stride_bytes(self) -> usize {
            self.layout.stride
        }

        /// The bytes from the first pixel through the last, including any gaps between the rows.
        pub fn bytes(self) -> $view<'a, u8> {
            self.bytes
        }

        pub(super) fn part(self, rect: Rect) -> Result<Self> {
            self.crop([rect.left, rect.top], rect.size())
        }

        /// Reinterprets the bytes in another format, which must have the same channel count and sample size.
        pub(super) fn relabeled(self, change: fn(Format) -> Format) -> Self {
            Self { layout: Layout { format: change(self.format()), ..self.layout }, ..self }
        }
    };
}

impl<'a> Image<'a> {
    view_methods!(View);

    /// The length in bytes from the first pixel through the last of a rectangle of this size.
    pub(super) fn span(self, size: [u32; 2]) -> u64 {
        self.layout.span(size)
    }

    /// Whether each pixel is one, two or four words, and is aligned to its size.
    fn is_aligned(self) -> bool {
        let size = self.format().pixel_bytes();
        matches!(size, 4 | 8 | 16) && (self.bytes.byte_offset() as usize | self.layout.stride).is_multiple_of(size)
    }

    /// The format and the stride, encoded for `pixel.glsl`.
    pub(super) fn code(self) -> (u32, u32) {
        let unit = if self.is_aligned() { self.format().pixel_bytes() } else { self.format().sample().bytes() };
        // The cast can truncate only the stride of a single row, which is unused, because two such rows would not fit a
        // binding.
        (self.format().code(self.is_aligned()), (self.layout.stride / unit) as u32)
    }
}

impl<'a> ImageMut<'a> {
    view_methods!(ViewMut);

    /// A read-only view of the same pixels.
    pub fn view(self) -> Image<'a> {
        Image { bytes: self.bytes.view(), layout: self.layout }
    }
}

impl ImageBuffer {
    /// Allocates an image of `[width, height]` pixels that are all zero.
    pub fn zeros(stream: &Stream, size: [u32; 2], format: Format) -> Result<Self> {
        let layout = Layout::packed(size, format)?;
        Ok(Self { bytes: stream.zeros(layout.len())?, layout })
    }

    /// Uploads an image. `data` must hold exactly the bytes of its pixels.
    pub fn upload<T: Pod>(stream: &Stream, data: &[T], size: [u32; 2], format: Format) -> Result<Self> {
        let bytes = stream.upload(bytemuck::cast_slice::<T, u8>(data))?;
        Ok(Self { layout: Layout::within(bytes.view(), size, None, format)?, bytes })
    }

    /// Allocates an uninitialized image.
    ///
    /// # Safety
    /// Each pixel must be written before it is read.
    pub(super) unsafe fn uninit(stream: &Stream, size: [u32; 2], format: Format) -> Result<Self> {
        let layout = Layout::packed(size, format)?;
        // SAFETY: the caller meets the same requirement.
        Ok(Self { bytes: unsafe { stream.uninit(layout.len())? }, layout })
    }

    /// The width and the height.
    pub fn size(&self) -> [u32; 2] {
        self.layout.size
    }

    /// The pixel format.
    pub fn format(&self) -> Format {
        self.layout.format
    }

    /// Waits for the work that writes the image, and returns its bytes as elements of any type.
    pub fn to_vec<T: Pod>(&self, stream: &Stream) -> Result<Vec<T>> {
        stream.to_vec(self.bytes.view().cast::<T>()?)
    }

    /// A read-only view of the bytes, for transfers and for other kernels.
    pub fn bytes(&self) -> View<'_, u8> {
        self.bytes.view()
    }

    /// A writable view of the bytes.
    pub fn bytes_mut(&mut self) -> ViewMut<'_, u8> {
        self.bytes.view_mut()
    }

    /// A read-only view of the whole image.
    pub fn view(&self) -> Image<'_> {
        Image { bytes: self.bytes.view(), layout: self.layout }
    }

    /// A writable view of the whole image.
    pub fn view_mut(&mut self) -> ImageMut<'_> {
        ImageMut { bytes: self.bytes.view_mut(), layout: self.layout }
    }
}

impl<'a> From<ImageMut<'a>> for Image<'a> {
    fn from(image: ImageMut<'a>) -> Self {
        image.view()
    }
}

impl<'a> From<&'a ImageBuffer> for Image<'a> {
    fn from(image: &'a ImageBuffer) -> Self {
        image.view()
    }
}

impl<'a> From<&'a mut ImageBuffer> for Image<'a> {
    fn from(image: &'a mut ImageBuffer) -> Self {
        image.view()
    }
}

impl<'a> From<&'a mut ImageBuffer> for ImageMut<'a> {
    fn from(image: &'a mut ImageBuffer) -> Self {
        image.view_mut()
    }
}
