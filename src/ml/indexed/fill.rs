//! Constants and ranges: the host's side of `generate.comp`.

use super::{STEPS, Scalar, scalar::words, vec4_groups};
use crate::ml::call::Call;
use crate::ml::lane_group::PORTABLE_WORKGROUP;
use crate::ml::layout::KERNEL_RANK;
use crate::ml::merger::Merger;
use crate::ml::shaders::generate::{Buffers, Constants, Kernel, Push};
use crate::ml::shaders::{SEQUENCE_CONSTANT, SEQUENCE_RANGE};
use crate::ml::split::ELEMENTS;
use crate::ml::strided::{ABSENT, LAST, VEC4_LEN, access, element_access, moved, row_count, shape, strides};
use crate::ml::{DType, Tensor, TensorMut};
use crate::{Result, Stream};

/// The shortest row whose last few elements get a second dispatch. From this length on, vector stores for the rest save
/// more time than that dispatch takes.
const MIN_LEN_WITH_TAIL: usize = 1 << 12;

/// Sets every element of `out` to one value.
///
/// ```
/// use lapilli::{Device, ml::{self, TensorMut}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let mut buffer = stream.zeros::<i64>(4)?;
/// ml::fill(&stream, TensorMut::new(&mut buffer, &[2, 2])?.slice(1, 1..)?, -7)?;
/// assert_eq!(stream.to_vec(&buffer)?, [0, -7, 0, -7]);
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn fill<'a>(stream: &Stream, out: impl Into<TensorMut<'a>>, value: impl Into<Scalar>) -> Result<()> {
    let out = out.into();
    Call::new(stream, "ml::fill").run(|call| {
        call.ensure_unquantized("out", &out.view())?;
        Sequence::constant(value.into().bits(out.dtype())).fill(call, out)
    })
}

/// `out[i] = start + i · step`, for a tensor of one axis.
///
/// If `out` is an integer type, `start` and `step` must be integers. The arithmetic is then exact in 64 bits, and wraps
/// to that type. Floats are computed in `f32`.
///
/// ```
/// use lapilli::{Device, ml};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let mut out = stream.zeros::<i64>(3)?;
/// ml::arange(&stream, &mut out, 1i64 << 60, -1)?;
/// assert_eq!(stream.to_vec(&out)?, [1 << 60, (1 << 60) - 1, (1 << 60) - 2]);
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn arange<'a>(
    stream: &Stream,
    out: impl Into<TensorMut<'a>>,
    start: impl Into<Scalar>,
    step: impl Into<Scalar>,
) -> Result<()> {
    let (out, terms) = (out.into(), [start.into(), step.into()]);
    Call::new(stream, "ml::arange").run(|call| {
        let (dtype, shape) = (out.dtype(), out.shape());
        call.ensure_unquantized("out", &out.view())?;
        call.ensure(shape.len() == 1, format_args!("`out` has the shape {shape:?}, and must have one axis"))?;
        call.ensure(
            dtype.is_float() || matches!(terms, [Scalar::Integer(_), Scalar::Integer(_)]),
            format_args!("`out` is {dtype:?}, so `start` and `step` must be integers"),
        )?;
        let [offset, scale] = terms.map(|term| term.bits(if dtype.is_float() { DType::F32 } else { DType::I64 }));
        Sequence { kind: SEQUENCE_RANGE, offset, scale, ..Sequence::default() }.fill(call, out)
    })
}

/// A sequence whose values depend only on their index: a constant, a range or random numbers. The fields are the
/// kernel's push constants.
#[derive(Clone, Copy, Default)]
pub(in crate::ml) struct Sequence<'a> {
    pub kind: u32,
    pub offset: u64,
    pub scale: u64,
    pub seed: u64,
    pub bounds: [f32; 2],
    /// The counter of a random sequence: a tensor of one integer.
    pub counter: Option<Tensor<'a>>,
}

impl Sequence<'_> {
    pub fn constant(bits: u64) -> Self {
        Self { kind: SEQUENCE_CONSTANT, offset: bits, ..Self::default() }
    }

    /// Fills `out`. Only a constant may fill a tensor of several axes. Random numbers also need `out` to be contiguous,
    /// so that every piece starts at a multiple of four elements.
    pub fn fill(self, call: Call, out: TensorMut) -> Result<()> {
        for block in Merger::new(&[&out.view()], 0).blocks(KERNEL_RANK) {
            let out = block.of_mut(out)?;
            let split = call.split(out.view().layout.dims(), [(out.view(), ELEMENTS)])?;
            for piece in split.shortened(|lens| lens.iter().product()).pieces() {
                let (part, columns) = (piece.of_mut(out, ELEMENTS)?, piece.range(LAST));
                let has_tail = row_count(&part.view()) == 1 && columns.len() >= MIN_LEN_WITH_TAIL;
                let body = if has_tail { columns.len() / VEC4_LEN * VEC4_LEN } else { columns.len() };
                for range in [0..body, body..columns.len()].into_iter().filter(|range| !range.is_empty()) {
                    self.launch(call, columns.start + range.start, part.slice(LAST, range)?)?;
                }
            }
        }
        Ok(())
    }

    fn launch(self, call: Call, first_index: usize, out: TensorMut) -> Result<()> {
        let view = out.view();
        let constants = Constants {
            workgroup_size_x: PORTABLE_WORKGROUP,
            steps: STEPS,
            sequence: self.kind,
            counter_access: self.counter.as_ref().map_or(ABSENT, element_access),
            out_access: access(&view),
        };
        let kernel = Kernel::new(call.device(), constants)?;
        let push = Push {
            shape: shape(&view),
            strides: strides(&view),
            first_index: words(first_index as u64),
            offset: words(self.offset),
            scale: words(self.scale),
            seed: words(self.seed),
            bounds: self.bounds,
        };
        let buffers = Buffers { counter: self.counter.as_ref().map(Tensor::bytes), out: out.bytes() };
        // SAFETY: the kernel writes only the elements of `out`, with its strides and access constant, and reads the
        // counter's one element.
        unsafe { kernel.launch(call.stream, buffers, push).work(moved([view]), 0).dispatch(vec4_groups(&view)) }
    }
}
