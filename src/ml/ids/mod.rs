//! The tables that Rust and GLSL share: element types, activations and operations.
//!
//! The build script compiles this folder too, and generates the GLSL form of each table with `glsl.rs`. Nothing here
//! may therefore use the rest of the crate.

#![forbid(unsafe_code)]

mod formats;

pub use formats::{DType, Format};

/// Declares an enum whose variants are also constants in `<ids.glsl>`. A constant's name is the prefix followed by the
/// variant's name.
macro_rules! shader_enum {
    ($(#[$meta:meta])* pub enum $name:ident as $prefix:literal { $($(#[$doc:meta])* $variant:ident,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name {
            $($(#[$doc])* $variant,)*
        }

        impl $name {
            /// The prefix and the variants' names.
            #[allow(dead_code, reason = "for the build script")]
            pub(crate) const NAMES: (&str, &[&str]) = ($prefix, &[$(stringify!($variant)),*]);

            /// The value of this variant's constant in `<ids.glsl>`.
            pub(crate) const fn id(self) -> u32 {
                self as u32
            }
        }
    };
}

shader_enum! {
    /// An activation function. Every finite argument gives a finite result, and NaN gives NaN.
    #[derive(Default)]
    #[non_exhaustive]
    pub enum Activation as "ACTIVATION" {
        /// `x`.
        #[default]
        Identity,
        /// `max(x, 0)`.
        Relu,
        /// `1 / (1 + exp(−x))`.
        Sigmoid,
        /// The hyperbolic tangent.
        Tanh,
        /// `x · sigmoid(x)`, which is also called swish.
        Silu,
        /// GELU's tanh approximation: `x/2 · (1 + tanh(√(2/π) · (x + 0.044715 x³)))`.
        Gelu,
        /// The exact GELU: `x/2 · (1 + erf(x / √2))`.
        GeluErf,
        /// `x · sigmoid(1.702 x)`.
        GeluQuick,
        /// `min(max(x, 0), 6)`.
        Relu6,
        /// `x · Relu6(x + 3) / 6`.
        HardSwish,
    }
}

shader_enum! {
    /// What `elementwise.comp` computes.
    pub enum ElementwiseOp as "ELEMENTWISE" {
        Copy, Select, Gate, ClampedGate, Activate, Scale, DivideBy, Clamp, LeakyRelu, Elu, HardSigmoid, Neg, Abs,
        Square, Sqrt, Exp, Log, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Asinh, Acosh, Atanh, Reciprocal, Rsqrt,
        Expm1, Log1p, Erf, Softplus, Mish, HardSwish, Sign, Floor, Ceil, Round, Trunc, IsNan, IsInfinite, Not, Add, Sub,
        Mul, Div, FloorDiv, Rem, Mod, Pow, Atan2, Minimum, Maximum, Equal, NotEqual, Less, LessOrEqual, Greater,
        GreaterOrEqual, And, Or, Xor, ShiftLeft, ShiftRight,
    }
}

shader_enum! {
    /// What `reduce.comp` computes.
    pub enum ReduceOp as "REDUCTION" {
        Sum, SumOfMagnitudes, SumOfSquares, Largest, Smallest, Product, EuclideanNorm, LogSumExp, Moments,
    }
}

shader_enum! {
    /// What `pool.comp` computes over a window.
    pub enum PoolOp as "POOL" { Maximum, MeanOfWindow, MeanOfImage, }
}

shader_enum! {
    /// The filter of `resize.comp`.
    pub enum ResizeFilter as "RESIZE" { Nearest, Linear, Cubic, }
}

shader_enum! {
    /// Where a matmul's epilogue uses its residual.
    pub enum ResidualUse as "RESIDUAL" {
        AddAfterActivation,
        AddBeforeActivation,
        /// The residual holds the result of a separate matmul for the gate, and the activation applies to the residual.
        Gate,
    }
}
