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
        NONE, RESHAPE, VIEW, PERMUTE, TRANSPOSE,
        ADD, SUB, MUL, DIV, SQR, SQRT, LOG, SIN, COS, SCALE, CLAMP, LEAKY_RELU, UNARY, GLU,
        SUM, SUM_ROWS, MEAN, CUMSUM, ARGMAX, COUNT_EQUAL, ARGSORT, TOP_K, NORM, RMS_NORM, L2_NORM, GROUP_NORM,
        DUP, CONT, CPY, SET, ACC, REPEAT, CONCAT, PAD, PAD_REFLECT_1D, ROLL, GET_ROWS, SET_ROWS, FILL, ARANGE, TRI, DIAG,
        MUL_MAT, MUL_MAT_ID, ADD_ID, OUT_PROD, ROPE, SOFT_MAX, FLASH_ATTN_EXT,
        ROPE_BACK, LIGHTNING_INDEXER, DSV4_HC_PRE, DSV4_HC_POST, DSV4_HC_COMB,
        SSM_CONV, SSM_SCAN, GATED_DELTA_NET,
        IM2COL, CONV_2D, CONV_2D_DW, POOL_1D, POOL_2D, UPSCALE,
    }
    unary_op::UnaryOp {
        ABS, SGN, NEG, STEP, TANH, ELU, RELU, SIGMOID, GELU, GELU_QUICK, GELU_ERF, SILU, HARDSWISH, HARDSIGMOID, EXP, EXPM1,
        SOFTPLUS, XIELU, FLOOR, CEIL, ROUND, TRUNC,
    }
    glu_op::GluOp { REGLU, GEGLU, SWIGLU, SWIGLU_OAI, SWIGLU_CLAMP, GEGLU_ERF, GEGLU_QUICK }
}

/// The names of operations and of types that only the later versions have.
pub const RECENT: &[&str] =
    &["LIGHTNING_INDEXER", "DSV4_HC_PRE", "DSV4_HC_POST", "DSV4_HC_COMB", "SWIGLU_CLAMP", "Q2_0"];

/// Maps the enum values of the loaded ggml to the plug-in's operations.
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
