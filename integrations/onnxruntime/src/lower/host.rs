//! Small tensors on the host, and the operations that arithmetic on shapes is made of. Each computes what its kernel
//! would.

use super::invalid;
use lapilli::ml::{Binary, DType, Op, OwnedTensor, Reduction, Scalar, TensorType, Unary, bf16, f16};
use lapilli::{Result, Stream, bytemuck::pod_read_unaligned};
use std::{cmp::Ordering, sync::OnceLock};

pub struct Host {
    pub tensor_type: TensorType,
    /// The elements in row-major order. Each is exactly representable in the type.
    pub elements: Vec<Scalar>,
    uploaded: OnceLock<OwnedTensor>,
}

pub fn integer(element: Scalar) -> i64 {
    match element {
        Scalar::Integer(value) => value,
        Scalar::Float(value) => value as i64,
    }
}

pub fn float(element: Scalar) -> f32 {
    match element {
        Scalar::Integer(value) => value as f32,
        Scalar::Float(value) => value,
    }
}

fn convert(element: Scalar, dtype: DType) -> Scalar {
    match (dtype, element) {
        (DType::F32, _) => float(element).into(),
        (DType::F16, _) => f16::from_f32(float(element)).to_f32().into(),
        (DType::Bf16, _) => bf16::from_f32(float(element)).to_f32().into(),
        (DType::Bool, _) => (float(element) != 0.0).into(),
        (DType::U8, Scalar::Float(value)) => (value as u8).into(),
        (DType::I8, Scalar::Float(value)) => (value as i8).into(),
        (DType::U32, Scalar::Float(value)) => (value as u32).into(),
        (DType::I32, Scalar::Float(value)) => (value as i32).into(),
        (DType::U8, Scalar::Integer(value)) => (value as u8).into(),
        (DType::I8, Scalar::Integer(value)) => (value as i8).into(),
        (DType::U32, Scalar::Integer(value)) => (value as u32).into(),
        (DType::I32, Scalar::Integer(value)) => (value as i32).into(),
        _ => integer(element).into(),
    }
}

/// Decodes little-endian bytes into elements.
pub fn decode(dtype: DType, bytes: &[u8]) -> impl Iterator<Item = Scalar> {
    bytes.chunks_exact(dtype.block_bytes()).map(move |bytes| match dtype {
        DType::F32 => pod_read_unaligned::<f32>(bytes).into(),
        DType::F16 => pod_read_unaligned::<f16>(bytes).to_f32().into(),
        DType::Bf16 => pod_read_unaligned::<bf16>(bytes).to_f32().into(),
        DType::I64 => pod_read_unaligned::<i64>(bytes).into(),
        DType::I32 => pod_read_unaligned::<i32>(bytes).into(),
        DType::U32 => pod_read_unaligned::<u32>(bytes).into(),
        DType::I8 => (bytes[0] as i8).into(),
        _ => bytes[0].into(),
    })
}

pub fn strides(shape: &[usize]) -> Vec<usize> {
    (0..shape.len()).map(|axis| shape[axis + 1..].iter().product()).collect()
}

impl Host {
    /// Converts the elements to the type.
    pub fn new(tensor_type: TensorType, elements: impl IntoIterator<Item = Scalar>) -> Self {
        let elements = elements.into_iter().map(|element| convert(element, tensor_type.dtype())).collect();
        Self { tensor_type, elements, uploaded: OnceLock::new() }
    }

    fn shape(&self) -> &[usize] {
        self.tensor_type.shape()
    }

    /// Its copy on the device, which is made once.
    pub fn upload(&self, stream: &Stream) -> Result<&OwnedTensor> {
        if let Some(tensor) = self.uploaded.get() {
            return Ok(tensor);
        }
        let dtype = self.tensor_type.dtype();
        let bits = self.elements.iter().map(|&element| match dtype {
            DType::F32 => float(element).to_bits().into(),
            DType::F16 => f16::from_f32(float(element)).to_bits().into(),
            DType::Bf16 => bf16::from_f32(float(element)).to_bits().into(),
            _ => integer(element),
        });
        let bytes: Vec<_> = bits.flat_map(|bits| bits.to_le_bytes().into_iter().take(dtype.block_bytes())).collect();
        let tensor = OwnedTensor::from_buffer(stream.upload(&bytes)?, dtype, self.shape())?;
        Ok(self.uploaded.get_or_init(|| tensor))
    }

    /// The elements of a view of this shape, whose strides count elements from `offset`.
    pub fn view(&self, offset: usize, shape: &[usize], strides: &[usize]) -> Vec<Scalar> {
        let element = |mut index: usize| {
            let mut position = offset;
            for (len, stride) in shape.iter().zip(strides).rev() {
                position += index % len * stride;
                index /= len;
            }
            self.elements[position]
        };
        (0..shape.iter().product()).map(element).collect()
    }

    /// The elements under a shape that this one broadcasts to.
    pub fn broadcast(&self, shape: &[usize]) -> Vec<Scalar> {
        let own =
            self.shape().iter().zip(strides(self.shape())).map(|(&len, stride)| if len == 1 { 0 } else { stride });
        let strides: Vec<_> = (self.shape().len()..shape.len()).map(|_| 0).chain(own).collect();
        self.view(0, shape, &strides)
    }

    /// The elements that have one position before `axis`, given that there are `outer` such positions.
    fn block(&self, position: usize, outer: usize) -> &[Scalar] {
        let len = self.elements.len() / outer;
        &self.elements[position * len..][..len]
    }
}

/// The result of an operation that has passed its check, or `None` if it is not one that the host computes.
pub fn evaluate(op: &Op, inputs: &[&Host], result: TensorType) -> Result<Option<Host>> {
    let (shape, is_bool) = (result.shape(), result.dtype() == DType::Bool);
    let len = shape.iter().product();
    let broadcast = |input: usize| inputs[input].broadcast(shape).into_iter();
    let elements: Option<Vec<_>> = match *op {
        _ if len == 0 => Some(Vec::new()),
        Op::Cast(_) => Some(inputs[0].elements.clone()),
        Op::Unary(function) => broadcast(0).map(|x| unary(function, x, is_bool)).collect(),
        Op::Binary(function) => broadcast(0).zip(broadcast(1)).map(|(a, b)| binary(function, a, b)).collect(),
        Op::Select => {
            let choices = broadcast(0).zip(broadcast(1).zip(broadcast(2)));
            Some(choices.map(|(condition, (a, b))| if integer(condition) != 0 { a } else { b }).collect())
        }
        Op::Fill { value, .. } => Some(vec![value; len]),
        Op::Arange { start, step, .. } => {
            (0..len as i64).map(|index| binary(Binary::Add, start, binary(Binary::Mul, index.into(), step)?)).collect()
        }
        Op::Concat { axis } => {
            let outer = shape[..axis].iter().product();
            Some(
                (0..outer)
                    .flat_map(|position| inputs.iter().flat_map(move |x| x.block(position, outer)))
                    .copied()
                    .collect(),
            )
        }
        Op::GatherSlices { axis } => Some(gather(inputs[0], inputs[1], axis)?),
        Op::Reduce { reduction, ref axes } => reduce(inputs[0], reduction, axes, len),
        _ => None,
    };
    Ok(elements.map(|elements| Host::new(result, elements)))
}

fn unary(function: Unary, x: Scalar, is_bool: bool) -> Option<Scalar> {
    Some(match (function, x) {
        (Unary::Neg, Scalar::Integer(x)) => x.wrapping_neg().into(),
        (Unary::Abs, Scalar::Integer(x)) => x.wrapping_abs().into(),
        (Unary::Not, Scalar::Integer(x)) => (if is_bool { x ^ 1 } else { !x }).into(),
        (Unary::Neg, Scalar::Float(x)) => (-x).into(),
        (Unary::Abs, Scalar::Float(x)) => x.abs().into(),
        (Unary::Floor, Scalar::Float(x)) => x.floor().into(),
        (Unary::Ceil, Scalar::Float(x)) => x.ceil().into(),
        (Unary::Round, Scalar::Float(x)) => x.round_ties_even().into(),
        (Unary::Sqrt, Scalar::Float(x)) => x.sqrt().into(),
        (Unary::Reciprocal, Scalar::Float(x)) => x.recip().into(),
        _ => return None,
    })
}

fn binary(function: Binary, a: Scalar, b: Scalar) -> Option<Scalar> {
    use Binary::*;
    let (order, arithmetic) = match (a, b) {
        (Scalar::Integer(a), Scalar::Integer(b)) => (Some(a.cmp(&b)), on_integers(function, a, b).map(Scalar::from)),
        _ => (float(a).partial_cmp(&float(b)), on_floats(function, float(a), float(b)).map(Scalar::from)),
    };
    let holds = |test: fn(Ordering) -> bool| Some(order.is_some_and(test).into());
    match function {
        Equal => holds(Ordering::is_eq),
        Less => holds(Ordering::is_lt),
        LessOrEqual => holds(Ordering::is_le),
        Greater => holds(Ordering::is_gt),
        GreaterOrEqual => holds(Ordering::is_ge),
        Minimum | Maximum => {
            Some(order.map_or(f32::NAN.into(), |order| if order.is_lt() == (function == Minimum) { a } else { b }))
        }
        _ => arithmetic,
    }
}

fn on_integers(function: Binary, a: i64, b: i64) -> Option<i64> {
    use Binary::*;
    Some(match function {
        Add => a.wrapping_add(b),
        Sub => a.wrapping_sub(b),
        Mul => a.wrapping_mul(b),
        Div | Rem | Mod if b == 0 => 0,
        Div => a.wrapping_div(b),
        Mod if a.wrapping_rem(b) != 0 && (a < 0) != (b < 0) => a % b + b,
        Rem | Mod => a.wrapping_rem(b),
        And => a & b,
        Or => a | b,
        Xor => a ^ b,
        _ => return None,
    })
}

fn on_floats(function: Binary, a: f32, b: f32) -> Option<f32> {
    use Binary::*;
    Some(match function {
        Add => a + b,
        Sub => a - b,
        Mul => a * b,
        Div => a / b,
        Rem => a % b,
        Mod if a % b != 0.0 && (a < 0.0) != (b < 0.0) => a % b + b,
        Mod => (a % b).copysign(b),
        _ => return None,
    })
}

fn gather(table: &Host, indices: &Host, axis: usize) -> Result<Vec<Scalar>> {
    let (shape, mut elements) = (table.shape(), Vec::new());
    let (outer, len, inner) = (shape[..axis].iter().product(), shape[axis] as i64, strides(shape)[axis]);
    for position in 0..outer {
        for index in indices.elements.iter().copied().map(integer) {
            if !(-len..len).contains(&index) {
                return invalid(format!("the index {index} is out of range for a length of {len}"));
            }
            elements.extend(&table.block(position, outer)[index.rem_euclid(len) as usize * inner..][..inner]);
        }
    }
    Ok(elements)
}

fn reduce(x: &Host, reduction: Reduction, axes: &[usize], results: usize) -> Option<Vec<Scalar>> {
    let (function, of_none) = match reduction {
        Reduction::Sum => (Binary::Add, 0),
        Reduction::Product => (Binary::Mul, 1),
        Reduction::Max => (Binary::Maximum, 0),
        Reduction::Min => (Binary::Minimum, 1),
        _ => return None,
    };
    // With the reduced axes last, the elements of each result are consecutive.
    let mut order: Vec<_> = x.shape().iter().copied().zip(strides(x.shape())).enumerate().collect();
    order.sort_by_key(|(axis, _)| axes.contains(axis));
    let (shape, strides): (Vec<_>, Vec<_>) = order.into_iter().map(|(_, axis)| axis).unzip();
    match x.view(0, &shape, &strides) {
        all if all.is_empty() => Some(vec![of_none.into(); results]),
        all => all
            .chunks(all.len() / results)
            .map(|run| run[1..].iter().try_fold(run[0], |a, &b| binary(function, a, b)))
            .collect(),
    }
}
