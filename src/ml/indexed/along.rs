//! Gathers and scatters along any axis: of whole slices, and of single elements.

#![forbid(unsafe_code)]

use super::{Combine, axis_len, ensure_converts, ensure_index_type, lookup::Lookup, reshaped};
use crate::ml::{Tensor, TensorMut, call::Call, layout::MAX_RANK};
use crate::{Result, Stream};

/// Takes whole slices along an axis: `out[i…, j…, k…] = table[i…, indices[j…], k…]`. This is NumPy's `take`, ONNX's
/// `Gather` and PyTorch's `index_select`.
///
/// `out` has the shape of `table`, with `axis` replaced by the axes of `indices`. Float types convert to each other,
/// and any other type must be the same in `table` and `out`. Indices are `U32`, `I32` or `I64`, and a negative index
/// counts from the end. An index that is out of range gives NaN, an integer with every bit set, or true.
///
/// ```
/// use lapilli::{Device, ml::{self, Tensor, TensorMut}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let (table, indices) = (stream.upload(&[1, 2, 3, 4, 5, 6])?, stream.upload(&[-1i64, 0])?);
/// let mut out = stream.zeros::<i32>(4)?;
/// ml::gather_slices(&stream, Tensor::new(&table, &[2, 3])?, &indices, TensorMut::new(&mut out, &[2, 2])?, 1)?;
/// assert_eq!(stream.to_vec(&out)?, [3, 1, 6, 4]);
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn gather_slices<'a>(
    stream: &Stream,
    table: impl Into<Tensor<'a>>,
    indices: impl Into<Tensor<'a>>,
    out: impl Into<TensorMut<'a>>,
    axis: usize,
) -> Result<()> {
    let (table, indices, out) = (table.into(), indices.into(), out.into());
    Call::new(stream, "ml::gather_slices").run(|call| {
        check_operands(call, ("table", table), indices, ("out", out))?;
        of_slices(call, ("out", out.view()), indices, table, axis)?.gather(call, out)
    })
}

/// Takes single elements along an axis: `out[i…, j, k…] = table[i…, indices[i…, j, k…], k…]`. This is NumPy's
/// `take_along_axis`, ONNX's `GatherElements` and PyTorch's `gather`.
///
/// `indices` is broadcast to the shape of `out`, which has as many axes as `table`. Along every axis but `axis`,
/// `table` is at least as long as `out`, or has the length 1 and is broadcast. Types and indices are as in
/// [`gather_slices`].
///
/// ```
/// use lapilli::{Device, ml::{self, Tensor, TensorMut}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let (table, labels) = (stream.upload(&[1, 2, 3, 4, 5, 6])?, stream.upload(&[2, 0])?);
/// let (table, labels) = (Tensor::new(&table, &[2, 3])?, Tensor::new(&labels, &[2, 1])?);
/// let mut out = stream.zeros::<i32>(2)?;
/// ml::gather_elements(&stream, table, labels, TensorMut::new(&mut out, &[2, 1])?, 1)?;
/// assert_eq!(stream.to_vec(&out)?, [3, 4]);
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn gather_elements<'a>(
    stream: &Stream,
    table: impl Into<Tensor<'a>>,
    indices: impl Into<Tensor<'a>>,
    out: impl Into<TensorMut<'a>>,
    axis: usize,
) -> Result<()> {
    let (table, indices, out) = (table.into(), indices.into(), out.into());
    Call::new(stream, "ml::gather_elements").run(|call| {
        check_operands(call, ("table", table), indices, ("out", out))?;
        of_elements(call, ("out", out.view()), indices, table, axis, true)?.gather(call, out)
    })
}

/// Updates whole slices along an axis: `table[i…, indices[j…], k…]` is combined with `x[i…, j…, k…]`. This is PyTorch's
/// `index_copy_`, `index_add_` and `index_reduce_`. With [`Combine::Add`] it is the gradient of an embedding.
///
/// Shapes, types and indices are as in [`gather_slices`], with `x` in place of `out`. A slice whose index is out of
/// range is dropped. [`Combine`] says what happens when an index occurs more than once.
///
/// ```
/// use lapilli::{Device, ml::{self, Combine, Tensor, TensorMut}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let (x, tokens) = (stream.upload(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?, stream.upload(&[1, 0, 1])?);
/// let mut gradient = stream.zeros::<f32>(4)?;
/// let table = TensorMut::new(&mut gradient, &[2, 2])?;
/// ml::scatter_slices(&stream, Tensor::new(&x, &[3, 2])?, &tokens, table, 0, Combine::Add)?;
/// assert_eq!(stream.to_vec(&gradient)?, [3.0, 4.0, 6.0, 8.0]);
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn scatter_slices<'a>(
    stream: &Stream,
    x: impl Into<Tensor<'a>>,
    indices: impl Into<Tensor<'a>>,
    table: impl Into<TensorMut<'a>>,
    axis: usize,
    combine: Combine,
) -> Result<()> {
    let (x, indices, table) = (x.into(), indices.into(), table.into());
    Call::new(stream, "ml::scatter_slices").run(|call| {
        check_operands(call, ("x", x), indices, ("table", table))?;
        let lookup = of_slices(call, ("x", x), indices, table.view(), axis)?;
        if combine == Combine::Replace || x.is_empty() {
            return lookup.scatter(call, table);
        }
        // All the indices are sorted together, so their axes are flattened into one.
        let (mut packed_x, mut packed_indices, mut shape) = (None, None, table.shape().to_vec());
        shape[axis] = indices.len();
        let x = reshaped(call, x, &shape, &mut packed_x)?;
        let indices = reshaped(call, indices, &[indices.len()], &mut packed_indices)?;
        combine.run(call, of_slices(call, ("x", x), indices, table.view(), axis)?, axis, table)
    })
}

/// Updates single elements along an axis: `table[i…, indices[i…, j, k…], k…]` is combined with `x[i…, j, k…]`. This is
/// ONNX's `ScatterElements` in place, and PyTorch's `scatter_` and `scatter_reduce_`.
///
/// `indices` is broadcast to the shape of `x`, which has as many axes as `table`. Along every axis but `axis`, `table`
/// is at least as long as `x`. Types and indices are as in [`scatter_slices`].
///
/// ```
/// use lapilli::{Device, ml::{self, Combine, Tensor}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let (one, bins) = (stream.upload(&[1u32])?, stream.upload(&[2, 0, 2, 2, -2])?);
/// let mut counts = stream.zeros::<u32>(3)?;
/// ml::scatter_elements(&stream, Tensor::from(&one).broadcast_to(&[5])?, &bins, &mut counts, 0, Combine::Add)?;
/// assert_eq!(stream.to_vec(&counts)?, [1, 1, 3]);
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn scatter_elements<'a>(
    stream: &Stream,
    x: impl Into<Tensor<'a>>,
    indices: impl Into<Tensor<'a>>,
    table: impl Into<TensorMut<'a>>,
    axis: usize,
    combine: Combine,
) -> Result<()> {
    let (x, indices, table) = (x.into(), indices.into(), table.into());
    Call::new(stream, "ml::scatter_elements").run(|call| {
        check_operands(call, ("x", x), indices, ("table", table))?;
        combine.run(call, of_elements(call, ("x", x), indices, table.view(), axis, false)?, axis, table)
    })
}

fn check_operands(call: Call, source: (&str, Tensor), indices: Tensor, target: (&str, TensorMut)) -> Result<()> {
    ensure_converts(call, (source.0, &source.1), (target.0, &target.1.view()))?;
    ensure_index_type(call, "indices", &indices)?;
    call.ensure_disjoint(source.0, &source.1, &target.1)?;
    call.ensure_disjoint("indices", &indices, &target.1)
}

fn of_slices<'a>(
    call: Call,
    (name, dense): (&str, Tensor<'a>),
    indices: Tensor<'a>,
    table: Tensor<'a>,
    axis: usize,
) -> Result<Lookup<'a>> {
    axis_len(call, "table", &table, axis)?;
    let (shape, (before, after)) = (dense.shape(), (&table.shape()[..axis], &table.shape()[axis + 1..]));
    if !shape.iter().eq(before.iter().chain(indices.shape()).chain(after)) {
        let expected = [before, indices.shape(), after].concat();
        return Err(call.invalid(format!("`{name}` has the shape {shape:?}, and must have {expected:?}")));
    }
    let (mut index_strides, mut table_strides) = ([0; MAX_RANK], [0; MAX_RANK]);
    let end = axis + indices.shape().len();
    index_strides[axis..end].copy_from_slice(indices.strides());
    table_strides[..axis].copy_from_slice(&table.strides()[..axis]);
    table_strides[end..shape.len()].copy_from_slice(&table.strides()[axis + 1..]);
    let indices = Tensor::strided(indices.bytes(), indices.dtype(), shape, &index_strides[..shape.len()])?;
    Lookup::new(call, dense, indices, table, axis, &table_strides[..shape.len()])
}

fn of_elements<'a>(
    call: Call,
    (name, dense): (&str, Tensor<'a>),
    indices: Tensor<'a>,
    table: Tensor<'a>,
    axis: usize,
    broadcasts_table: bool,
) -> Result<Lookup<'a>> {
    axis_len(call, "table", &table, axis)?;
    let (shape, own) = (dense.shape(), table.shape());
    let covers = |other: usize| other == axis || own[other] >= shape[other] || broadcasts_table && own[other] == 1;
    call.ensure(
        own.len() == shape.len() && (0..own.len()).all(covers),
        format_args!("`table` has the shape {own:?}, which does not cover {shape:?} of `{name}` off axis {axis}"),
    )?;
    let mut table_strides = [0; MAX_RANK];
    table_strides[..own.len()].copy_from_slice(table.strides());
    table_strides[axis] = 0;
    Lookup::new(call, dense, call.broadcast("indices", indices, shape)?, table, axis, &table_strides[..own.len()])
}
