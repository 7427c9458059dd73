//! Kernels for neural networks, and programs that fuse them.
//!
//! Every operation is a safe function, `op(&stream, inputs…, output, options)`, that queues its work and returns. It is also an
//! [`Op`], which is a node of a [`Program`].
//!
//! - **Tensors.** Operands are [`Tensor`]s: views with a [`DType`], up to eight axes and any strides. A buffer or a view
//!   is a tensor of one axis. Floats are computed in `f32`. An [`OwnedTensor`] has a buffer of its own.
//! - **Layout.** A tensor may start at any element and be of any size. Rows that are contiguous, and start and end on
//!   multiples of 16 bytes, are the fastest. One past [`Limit::StorageBufferRange`](crate::Limit) is split.
//! - **Overlap.** An output may be the very same tensor as an input where the operation says so. Any other overlap with
//!   an input is an error.
//! - **Indices, positions and lengths** that change from token to token are read on the device, and checked there.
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
//! [`Error::InvalidArgument`](crate::Error) for types or shapes that do not fit together and for a forbidden overlap,
//! and [`Error::Limit`](crate::Error) for a single row that is too large to bind. Nothing is queued in either case.

mod attention;
mod call;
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
mod team;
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
pub use program::{Program, ProgramBuilder, ProgramCache, Value};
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
