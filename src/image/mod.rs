//! Kernels for photographs: blurs, resizing, geometry, masks and tone, and the complete pipeline of a photo editor.
//!
//! Every operation is a safe function, `op(&stream, source, target, options)`, that queues its work and returns. Every
//! operation can be [recorded](crate::Stream::record).
//!
//! - **Images** are views with a size, a stride and a [`Format`]. Kernels compute in linear `f32` and convert as they
//!   load and store, so a source and its target may have different [`Sample`] types.
//! - **Edges** replicate the nearest pixel, unless the operation says otherwise.
//! - **Overlap.** A target may be identical to its source if the operation says so. Otherwise their byte ranges, from
//!   the first pixel to the last, must be disjoint.
//! - **Large images** are split into tiles that fit [`Limit::StorageBufferRange`](crate::Limit). This does not change
//!   the result.
//! - **Limits** that an operation documents, such as the number of masks or the largest radius, may rise in a later
//!   version.
//!
//! ```
//! use lapilli::Device;
//! use lapilli::image::{self, Filter, Format, ImageBuffer};
//!
//! let stream = Device::builder().allow_software(true).build()?.stream();
//! // An opaque red pixel beside a transparent green one.
//! let photo = ImageBuffer::upload(&stream, &[255u8, 0, 0, 255, 0, 255, 0, 0], [2, 1], Format::RGBA_SRGB8)?;
//! let mut small = ImageBuffer::zeros(&stream, [1, 1], Format::RGBA_SRGB8)?;
//!
//! image::resize(&stream, &photo, &mut small, Filter::Box)?;
//! assert_eq!(small.to_vec::<u8>(&stream)?, [255, 0, 0, 128]);
//! # Ok::<(), lapilli::Error>(())
//! ```
//!
//! # Errors
//!
//! [`Error::InvalidArgument`](crate::Error) for invalid sizes, channels or settings and for a forbidden overlap, before
//! any pixel is written. [`Error::Limit`](crate::Error) if the source pixels for a single target pixel are too many to
//! bind, and [`Error::OutOfMemory`](crate::Error) if there is no room for a temporary image.

mod call;
mod correct;
mod curve;
mod edit;
mod finish;
mod format;
mod gather;
mod guided;
mod map;
mod mask;
mod measure;
mod median;
mod orient;
mod pipeline;
mod rect;
mod resample;
mod resize;
mod restore;
mod shape;
#[cfg(feature = "unstable")]
#[doc(hidden)]
pub mod sweep;
mod tiles;
mod tone;
mod tuning;
mod view;
mod warp;
mod weights;
mod window;

mod shaders {
    include!(concat!(env!("OUT_DIR"), "/image.rs"));
}

pub use correct::{Eye, remove_red_eye, white_balance};
pub use edit::{Edit, Local};
pub use finish::finish;
pub use format::{Channels, Format, Sample};
pub use guided::guided_filter;
pub use mask::{Mask, draw_mask};
pub use measure::{chroma, dark_channel, log_luminance};
pub use median::median;
pub use orient::{Orientation, convert, orient};
pub use pipeline::Pipeline;
pub use resize::{Resize, gaussian_blur, resize, subsample};
pub use restore::{Haze, Noise, dehaze, denoise};
pub use shape::Shape;
pub use tone::{Adjustments, Finish, Hue};
pub use view::{Image, ImageBuffer, ImageMut};
pub use warp::{Warp, warp, warp_with_coverage};
pub use weights::Filter;
pub use window::box_blur;
