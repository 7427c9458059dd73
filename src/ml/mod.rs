//! Kernels for neural networks, and programs that fuse them.
//!
//! Every operation is a safe function, `op(&stream, inputs…, output, options)`, that queues its work and returns. Each
//! also exists as an [`Op`], a node of a [`Program`].
//!
//! - **Tensors.** Operands are [`Tensor`]s: views with a [`DType`], up to eight axes and any strides. A buffer or a
//!   view converts to a tensor of one axis, and an [`OwnedTensor`] has a buffer of its own. Floats are computed in
//!   `f32`.
//! - **Layout.** A tensor may start at any element and have any size. Rows are fastest if they are contiguous, and
//!   start and end on multiples of 16 bytes. Work on a tensor that exceeds [`Limit::StorageBufferRange`](crate::Limit)
//!   is split into several dispatches.
//! - **Overlap.** An output may be exactly the same tensor as an input where the operation says so. Any other overlap
//!   with an input is an error.
//! - **Indices, positions and lengths** that change from token to token are read and bounds-checked on the device.
//!
//! ```
//! use lapilli::{Device, ml::{self, Matmul, Reduction, Tensor, f16}};
//!
//! let stream = Device::builder().allow_software(true).build()?.stream();
//! let matrix = stream.upload(&[1.0, 0.0, 0.0, 2.0, 1.0, -1.0].map(f16::from_f32))?;
//! let x = stream.upload(&[3.0f32, 4.0])?;
//! let (mut logits, mut best) = (stream.zeros::<f32>(3)?, stream.zeros::<u32>(1)?);
//!
//! ml::matmul(&stream, &x, Tensor::new(&matrix, &[3, 2])?, &mut logits, Matmul::linear())?;
//! ml::reduce(&stream, &logits, &mut best, Reduction::ArgMax, 0)?;
//! assert_eq!(stream.to_vec(&logits)?, [3.0, 8.0, -1.0]);
//! assert_eq!(stream.to_vec(&best)?, [1]);
//! # Ok::<(), lapilli::Error>(())
//! ```
//!
//! # Errors
//!
//! [`Error::InvalidArgument`](crate::Error) for incompatible types or shapes and for a forbidden overlap.
//! [`Error::Limit`](crate::Error) if a single row is too large for a binding. Nothing is queued in either case.

mod attention;
mod call;
mod check;
mod conv;
mod copy;
mod counters;
mod device;
mod dtype;
mod elementwise;
mod gating;
mod grid_sample;
mod header;
mod ids;
mod indexed;
mod lane_group;
mod layout;
mod matmul;
mod merger;
mod normalize;
mod op;
mod overlap;
mod owned;
mod pool;
mod program;
mod recurrent;
mod reduce;
mod resize;
mod rnn;
mod rope;
mod route;
mod sample;
mod split;
mod strided;
mod tensor;

mod shaders {
    include!(concat!(env!("OUT_DIR"), "/ml.rs"));
}

pub use attention::{Attention, attention};
pub use conv::{Conv, Conv2d, conv, conv2d};
pub use copy::copy;
pub use dtype::Element;
pub use elementwise::{Binary, Unary, add, binary, div, gated, maximum, minimum, mul, select, sub, unary};
pub use gating::Gating;
pub use grid_sample::{GridPadding, GridSample, grid_sample};
pub use half::{bf16, f16};
pub use header::{GlslLayout, TENSOR_GLSL};
pub use ids::{Activation, DType};
pub use indexed::*;
pub use matmul::{Input, Linear, Matmul, Precision, Projection, matmul, project, project_gated};
pub use normalize::*;
pub use op::{CustomOp, Op, TensorType};
pub use owned::OwnedTensor;
pub use pool::{Pool2d, pool2d};
pub use program::{Precompiler, Program, ProgramBuilder, ProgramCache, Value};
pub use recurrent::*;
pub use reduce::*;
pub use resize::{NearestRounding, PixelGrid, Resize, resize};
pub use rnn::{Rnn, RnnDirection, RnnInputs, RnnOutputs, gru, lstm};
pub use rope::*;
pub use route::{Routing, route};
pub use sample::*;
pub use tensor::{Tensor, TensorMut};

#[cfg(feature = "unstable")]
#[doc(hidden)]
pub use {attention::AttentionPlan, matmul::plan::Plan as MatmulPlan};
