//! The operations that the plug-in knows, by ggml's names for them. Their numbers differ between versions of ggml, so
//! they are looked up when the plug-in loads.

#![forbid(unsafe_code)]
#![allow(missing_docs, non_camel_case_types, clippy::upper_case_acronyms, reason = "the names are ggml's")]

macro_rules! operations {
    ($($module:ident::$type:ident { $($name:ident),* $(,)? })*) => {$(
        pub mod $module {
            pub use $type::*;

            #[derive(Clone, Copy, Debug, PartialEq, Eq)]
            pub enum $type { $($name),* }

            pub const NAMES: &[($type, &str)] = &[$(($name, stringify!($name))),*];
        }
    )*};
}

operations! {
    op::Op {
        NONE, DUP, ADD, SUB, MUL, DIV, SQR, SQRT, LOG, SIN, COS, SUM, SUM_ROWS, MEAN, REPEAT, CONCAT, NORM, RMS_NORM,
        MUL_MAT, SCALE, CPY, CONT, RESHAPE, VIEW, PERMUTE, TRANSPOSE, GET_ROWS, SET_ROWS, SOFT_MAX, ROPE, CLAMP,
        FLASH_ATTN_EXT, UNARY, GLU,
    }
    unary_op::UnaryOp { ABS, NEG, TANH, RELU, SIGMOID, GELU, GELU_QUICK, SILU, EXP, GELU_ERF }
    glu_op::GluOp { REGLU, GEGLU, SWIGLU, GEGLU_ERF, GEGLU_QUICK }
}

/// What each of one ggml's numbers stands for.
#[derive(Debug)]
pub struct Numbering<T>(Vec<Option<T>>);

impl<T: Copy> Numbering<T> {
    /// `names` has ggml's name for each number, from 0 on.
    pub fn new(known: &[(T, &str)], names: impl Iterator<Item = String>) -> Self {
        Self(names.map(|name| known.iter().find(|(_, known)| *known == name).map(|&(value, _)| value)).collect())
    }

    /// `None` for an operation that the plug-in does not know.
    pub fn get(&self, number: i32) -> Option<T> {
        *self.0.get(usize::try_from(number).ok()?)?
    }
}
