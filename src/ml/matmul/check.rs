//! Checks a caller's arguments and builds a [`Problem`]. The kernels' safety rests on these checks.

#![forbid(unsafe_code)]

use super::epilogue::{Epilogue, Indices};
use super::problem::{Problem, Update};
use crate::Result;
use crate::ml::ids::ResidualUse;
use crate::ml::shaders::MAX_EXPERTS;
use crate::ml::{Tensor, TensorMut, call::Call};
use std::fmt;

/// The unchecked arguments of a matmul. Each operand is paired with its name in error messages.
#[derive(Clone, Copy)]
pub struct Arguments<'a> {
    pub a: (&'static str, Tensor<'a>),
    pub b: (&'static str, Tensor<'a>),
    /// Whether `b` is `[.., N, K]`.
    pub transpose_b: bool,
    pub update: Option<Update<'a>>,
    pub norm: Option<(Tensor<'a>, f32)>,
    pub gate: Option<Tensor<'a>>,
    pub experts: Option<Tensor<'a>>,
    pub expert_weights: Option<Tensor<'a>>,
    pub scatter: Option<Tensor<'a>>,
    /// The epilogue's tensors still have the caller's shapes, and its `scatter` is not yet set.
    pub epilogue: Epilogue<'a>,
}

fn with_rank_4(tensor: Tensor<'_>) -> Result<Tensor<'_>> {
    tensor.reshape(&tensor.layout.dims())
}

impl<'a> Arguments<'a> {
    /// A linear layer with nothing fused before it.
    pub fn new(a: (&'static str, Tensor<'a>), b: (&'static str, Tensor<'a>), epilogue: Epilogue<'a>) -> Self {
        Self {
            a,
            b,
            transpose_b: true,
            update: None,
            norm: None,
            gate: None,
            experts: None,
            expert_weights: None,
            scatter: None,
            epilogue,
        }
    }

    pub fn checked(self, call: Call) -> Result<Problem<'a>> {
        let Epilogue { out, bias, gate_bias, residual, rope, .. } = self.epilogue;
        self.check_types(call)?;
        let (a, b) = (with_rank_4(self.a.1)?, with_rank_4(self.b.1)?);
        let b = if self.transpose_b { b } else { b.transpose(2, 3)? };
        let ([.., rows, k_len], [_, matrices, columns, b_k_len]) = (a.layout.dims(), b.layout.dims());
        call.ensure(k_len == b_k_len, format_args!("the inner sizes of {self} differ: {k_len} and {b_k_len}"))?;

        let bias_rows = if self.experts.is_some() { matrices } else { 1 };
        let residual = residual.map(|residual| with_rank_4(call.float_like_output("residual", residual, &out)?));
        let epilogue = Epilogue {
            out: out.reshape(&out.view().layout.dims())?,
            bias: check_bias(call, "bias", bias, [bias_rows, columns], &out)?,
            gate_bias: check_bias(call, "gate's bias", gate_bias, [bias_rows, columns], &out)?,
            residual: residual.transpose()?,
            ..self.epilogue
        };
        let gate = self.gate.map(with_rank_4).transpose()?;
        if self.norm.is_some() || self.update.is_some() {
            call.ensure_float(self.a.0, &a)?;
        }
        let (update, norm) = (self.checked_update(call)?, check_norm(call, "norm", self.norm, k_len, &out)?);
        let mut problem = Problem { update, norm, gate, ..Problem::new(a, b, epilogue) };
        if let Some(indices) = self.experts {
            return self.with_experts(call, problem, indices);
        }
        call.ensure(self.expert_weights.is_none(), format_args!("`expert_weights` needs `experts`"))?;

        let dims = out.view().layout.dims();
        let divides = |axis: usize| [a, b].iter().all(|operand| dims[axis].is_multiple_of(operand.layout.dims()[axis]));
        let fits = (rows == dims[2] || self.scatter.is_some()) && columns == dims[3] && divides(0) && divides(1);
        self.ensure_output(call, fits)?;
        if rope.is_some() || self.scatter.is_some() {
            call.ensure(
                dims[..2] == [1, 1],
                format_args!("the output has the shape {:?}, and must be rows", out.shape()),
            )?;
        }
        if let Some((rope, positions)) = rope {
            let size = rope.head_size();
            call.ensure(size.is_multiple_of(2), format_args!("the head size is {size}, and must be even"))?;
            call.ensure(columns.is_multiple_of(size), format_args!("{columns} results are not whole heads of {size}"))?;
            problem.epilogue.rope = Some((rope, self.checked_positions(call, positions, rope.position_rows())?));
        }
        if let Some(indices) = self.scatter {
            let tensor = self.one_for_each_row(call, "indices", indices)?;
            problem.epilogue.scatter = Some(Indices { tensor, first: 0, all: dims[2] });
        }
        Ok(problem)
    }

    fn check_types(&self, call: Call) -> Result<()> {
        let out = &self.epilogue.out;
        let optional = [("gate", self.gate), ("indices", self.experts)];
        let optional = optional.into_iter().filter_map(|(name, tensor)| Some((name, tensor?)));
        call.ensure_four_axes([self.a, self.b, ("out", out.view())].into_iter().chain(optional))?;
        call.ensure_float("out", &out.view())?;
        for (name, operand) in [self.a, self.b].into_iter().chain(self.gate.map(|gate| ("gate", gate))) {
            let dtype = operand.dtype();
            call.ensure(
                dtype.is_float() || dtype.is_quantized(),
                format_args!("`{name}` is {dtype:?}, and must be a float or quantized type"),
            )?;
            call.ensure_disjoint(name, &operand, out)?;
        }
        let Some(gate) = self.gate else { return Ok(()) };
        let shapes = (gate.shape(), self.b.1.shape());
        call.ensure(
            gate.layout.dims() == self.b.1.layout.dims(),
            format_args!("`gate` and `up` differ in shape: {shapes:?}"),
        )
    }

    /// Returns `None` for an empty update.
    fn checked_update(&self, call: Call) -> Result<Option<Update<'a>>> {
        let Some(Update { rows, weight, epsilon }) = self.update else { return Ok(None) };
        let ((name, a), out) = (self.a, &self.epilogue.out);
        call.ensure_four_axes([("update", rows)])?;
        call.ensure_float("update", &rows)?;
        call.ensure_disjoint("update", &rows, out)?;
        call.ensure(
            rows.layout.dims() == a.layout.dims(),
            format_args!("`update` has the shape {:?}, and `{name}` has {:?}", rows.shape(), a.shape()),
        )?;
        let norm = check_norm(call, "update's norm", Some((weight, epsilon)), a.layout.dims()[3], out)?;
        let rows = with_rank_4(rows)?;
        Ok(norm.filter(|_| !rows.is_empty()).map(|(weight, epsilon)| Update { rows, weight, epsilon }))
    }

    /// Returns the positions as `[1, 1, rows, coordinates]`.
    fn checked_positions(&self, call: Call, positions: Tensor<'a>, coordinates: usize) -> Result<Tensor<'a>> {
        if coordinates == 1 {
            return self.one_for_each_row(call, "positions", positions);
        }
        let (own, shape) = (positions.shape(), [coordinates, self.a.1.layout.dims()[2]]);
        call.ensure_indices("positions", &positions)?;
        call.ensure(own == shape, format_args!("`positions` has the shape {own:?}, and sections need {shape:?}"))?;
        call.ensure_disjoint("positions", &positions, &self.epilogue.out)?;
        with_rank_4(positions.transpose(0, 1)?)
    }

    /// Checks that a tensor has one index for each row, and returns it as `[1, 1, rows, 1]`.
    fn one_for_each_row(&self, call: Call, name: &str, tensor: Tensor<'a>) -> Result<Tensor<'a>> {
        let (len, rows) = (tensor.len(), self.a.1.layout.dims()[2]);
        call.ensure_indices(name, &tensor)?;
        call.ensure(tensor.layout.dims()[3] == len, format_args!("`{name}` must be one row"))?;
        call.ensure(len == rows, format_args!("`{name}` has {len} elements, and must have {rows}"))?;
        call.ensure_disjoint(name, &tensor, &self.epilogue.out)?;
        tensor.reshape(&[1, 1, rows, 1])
    }

    /// Makes each token a batch, and each of its choices a row.
    fn with_experts(&self, call: Call, mut problem: Problem<'a>, indices: Tensor<'a>) -> Result<Problem<'a>> {
        let (out, [.., tokens, chosen]) = (self.epilogue.out, indices.layout.dims());
        let [outer, all, columns, k_len] = problem.b.layout.dims();
        call.ensure_indices("indices", &indices)?;
        call.ensure_disjoint("indices", &indices, &out)?;
        call.ensure(
            indices.layout.dims()[..2] == [1, 1] && chosen <= MAX_EXPERTS as usize,
            format_args!("`indices` has the shape {:?}, and must be [tokens, up to {MAX_EXPERTS}]", indices.shape()),
        )?;
        call.ensure(
            outer == 1 && (1..u32::MAX as usize).contains(&all),
            format_args!("`{}` has the shape {:?}, and must be a stack of experts", self.b.0, self.b.1.shape()),
        )?;
        let is_alone = self.epilogue.rope.is_none() && self.scatter.is_none();
        call.ensure(is_alone, format_args!("experts take neither RoPE nor a scatter"))?;

        problem = match problem.a.layout.dims() {
            [1, own, rows, _] if own == tokens && (rows == chosen || rows == 1) => problem,
            [1, 1, rows, _] if rows == tokens => problem.map_a(|a| a.reshape(&[1, tokens, 1, k_len]))?,
            _ => {
                let (name, shape) = (self.a.0, self.a.1.shape());
                let reason = format!("`{name}` has the shape {shape:?}, for {tokens} tokens that each choose {chosen}");
                return Err(call.invalid(reason));
            }
        };
        problem.experts = Some(Indices { tensor: indices.reshape(&[1, tokens, chosen, 1])?, first: 0, all });
        let Some(weights) = self.expert_weights else {
            return self
                .ensure_output(call, out.view().layout.dims() == [1, tokens, chosen, columns])
                .map(|()| problem);
        };

        self.ensure_output(call, out.view().layout.dims() == [1, 1, tokens, columns])?;
        call.ensure_float("expert_weights", &weights)?;
        call.ensure_disjoint("expert_weights", &weights, &out)?;
        let is_last = self.epilogue.residual_use == ResidualUse::AddAfterActivation;
        call.ensure(is_last, format_args!("with `expert_weights`, the residual must come after the activation"))?;
        let weights = call.broadcast("expert_weights", weights, &[tokens, chosen])?;
        let (shape, epilogue) = ([1, tokens, 1, columns], &mut problem.epilogue);
        epilogue.out = epilogue.out.reshape(&shape)?;
        epilogue.residual = epilogue.residual.map(|residual| residual.reshape(&shape)).transpose()?;
        Ok(Problem { expert_weights: Some(weights.reshape(&[1, tokens, chosen, 1])?), ..problem })
    }

    fn ensure_output(&self, call: Call, fits: bool) -> Result<()> {
        let shape = self.epilogue.out.shape();
        call.ensure(fits, format_args!("the matmul of {self} cannot have the shape {shape:?}"))
    }
}

/// The shapes of the two operands, for errors.
impl fmt::Display for Arguments<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let form = if self.transpose_b { "the transpose of " } else { "" };
        write!(f, "{:?} and {form}{:?}", self.a.1.shape(), self.b.1.shape())
    }
}

/// Checks the weight and the epsilon of an RMS norm of rows of `len`, and gives the weight rank 4.
pub fn check_norm<'a>(
    call: Call,
    name: &str,
    norm: Option<(Tensor<'a>, f32)>,
    len: usize,
    out: &TensorMut,
) -> Result<Option<(Tensor<'a>, f32)>> {
    let Some((weight, epsilon)) = norm else { return Ok(None) };
    let is_valid = epsilon.is_finite() && epsilon >= 0.0;
    call.ensure(is_valid, format_args!("the epsilon of `{name}` is {epsilon}, and must be finite and not negative"))?;
    Ok(check_bias(call, name, Some(weight), [1, len], out)?.map(|weight| (weight, epsilon)))
}

/// Checks that a tensor is `rows` rows of `len` contiguous floats, and gives it rank 4.
pub fn check_bias<'a>(
    call: Call,
    name: &str,
    bias: Option<Tensor<'a>>,
    [rows, len]: [usize; 2],
    out: &TensorMut,
) -> Result<Option<Tensor<'a>>> {
    let Some(bias) = bias else { return Ok(None) };
    let count = rows.saturating_mul(len);
    let is_valid = bias.dtype().is_float() && bias.len() == count && bias.is_contiguous();
    call.ensure(is_valid, format_args!("`{name}` is a {bias:?}, and must be {count} contiguous floats"))?;
    call.ensure_disjoint(name, &bias, out)?;
    bias.reshape(&[1, 1, rows, len]).map(Some)
}
