//! The element types of tensors. To add a quantized format, add a row here and a file in `glsl/ml/quant`.

/// How a type is stored.
#[derive(Clone, Copy, Debug)]
pub struct Format {
    /// GGUF's name for the type, in lower case. For a quantized type it also names the GLSL file and its functions.
    #[allow(dead_code, reason = "for the build script")]
    pub name: &'static str,
    pub block_len: usize,
    pub block_bytes: usize,
    /// The size in words of the codebook in which dequantization looks up codes, or 0 if there is none.
    pub codebook_words: u32,
    /// Whether dequantization takes so many instructions that a GEMV is compute-bound rather than memory-bound.
    #[allow(dead_code, reason = "the build script has no use for it")]
    pub has_costly_decoder: bool,
    /// Whether the GLSL file has an encoder, so that the device can quantize to this type.
    pub is_encodable: bool,
}

impl Format {
    /// The words of shared memory that a kernel reserves for a codebook, in its `small` and its `large` variant.
    pub const SMALL_CODEBOOK: u32 = 16;
    pub const LARGE_CODEBOOK: u32 = 2048;

    const fn new(name: &'static str, block_len: usize, block_bytes: usize) -> Self {
        Self { name, block_len, block_bytes, codebook_words: 0, has_costly_decoder: false, is_encodable: false }
    }

    const fn with_codebook(self, codebook_words: u32) -> Self {
        assert!(codebook_words <= Self::LARGE_CODEBOOK);
        Self { codebook_words, ..self }
    }

    const fn costly(self) -> Self {
        Self { has_costly_decoder: true, ..self }
    }

    const fn encodable(self) -> Self {
        Self { is_encodable: true, ..self }
    }

    /// Whether the codebook needs the `large` variant of a kernel.
    pub const fn has_large_codebook(self) -> bool {
        self.codebook_words > Self::SMALL_CODEBOOK
    }
}

macro_rules! formats {
    ($($(#[$doc:meta])* $variant:ident = $format:expr,)*) => {
        /// The type of a tensor's elements.
        ///
        /// Kernels widen floats to `f32` as they read, and round to nearest even as they write. No type needs an
        /// optional feature of the device. The quantized types have GGUF's layout, byte for byte: blocks of weights
        /// with their scales.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $($(#[$doc])* $variant,)*
        }

        impl DType {
            /// The format of each variant, in the order of their declaration.
            pub(crate) const FORMATS: &[Format] = &[$($format),*];
        }
    };
}

formats! {
    /// IEEE single precision.
    F32 = Format::new("f32", 1, 4),
    /// IEEE half precision.
    F16 = Format::new("f16", 1, 2),
    /// bfloat16: the upper half of an `f32`.
    Bf16 = Format::new("bf16", 1, 2),
    /// An unsigned integer of 32 bits.
    U32 = Format::new("u32", 1, 4),
    /// 32 weights of 4 bits, and a scale.
    Q4_0 = Format::new("q4_0", 32, 18).encodable(),
    /// 32 weights of 4 bits, a scale and an offset.
    Q4_1 = Format::new("q4_1", 32, 20).encodable(),
    /// 32 weights of 5 bits, and a scale.
    Q5_0 = Format::new("q5_0", 32, 22).encodable(),
    /// 32 weights of 5 bits, a scale and an offset.
    Q5_1 = Format::new("q5_1", 32, 24).encodable(),
    /// 32 weights of 8 bits, and a scale.
    Q8_0 = Format::new("q8_0", 32, 34).encodable(),
    /// 256 weights of 4 bits, with a scale and an offset for each 32.
    Q4K = Format::new("q4_k", 256, 144),
    /// 256 weights of 5 bits, with a scale and an offset for each 32.
    Q5K = Format::new("q5_k", 256, 176),
    /// 256 weights of 6 bits, with a scale for each 16.
    Q6K = Format::new("q6_k", 256, 210).costly(),
    /// 128 signs, and a scale.
    Q1_0 = Format::new("q1_0", 128, 18),
    /// 64 weights of 2 bits, and a scale.
    Q2_0 = Format::new("q2_0", 64, 18),
    /// 256 weights of 2 bits, with a scale and an offset for each 16.
    Q2K = Format::new("q2_k", 256, 84),
    /// 256 weights of 3 bits, with a scale for each 16.
    Q3K = Format::new("q3_k", 256, 110).costly(),
    /// IQ1_S: 256 weights of 1.56 bits, in ternary groups of 8 from a codebook.
    Iq1S = Format::new("iq1_s", 256, 50).with_codebook(2048),
    /// IQ1_M: 256 weights of 1.75 bits, in ternary groups of 8 from a codebook.
    Iq1M = Format::new("iq1_m", 256, 56).with_codebook(2048),
    /// IQ2_XXS: 256 weights of 2.06 bits, in groups of 8 from a codebook of 256.
    Iq2Xxs = Format::new("iq2_xxs", 256, 66).with_codebook(512),
    /// IQ2_XS: 256 weights of 2.31 bits, in groups of 8 from a codebook of 512.
    Iq2Xs = Format::new("iq2_xs", 256, 74).with_codebook(1024),
    /// IQ2_S: 256 weights of 2.56 bits, in groups of 8 from a codebook of 1,024.
    Iq2S = Format::new("iq2_s", 256, 82).with_codebook(2048),
    /// IQ3_XXS: 256 weights of 3.06 bits, in groups of 4 from a codebook of 256.
    Iq3Xxs = Format::new("iq3_xxs", 256, 98).with_codebook(256),
    /// IQ3_S: 256 weights of 3.44 bits, in groups of 4 from a codebook of 512.
    Iq3S = Format::new("iq3_s", 256, 110).with_codebook(512),
    /// IQ4_NL: 32 weights on 16 unevenly spaced levels, and a scale.
    Iq4Nl = Format::new("iq4_nl", 32, 18).costly().with_codebook(16).encodable(),
    /// IQ4_XS: 256 weights on the levels of IQ4_NL, with a scale for each 32.
    Iq4Xs = Format::new("iq4_xs", 256, 136).costly().with_codebook(16),
    /// MXFP4: 32 E2M1 floats, and a scale that is a power of two.
    Mxfp4 = Format::new("mxfp4", 32, 17).costly(),
    /// NVFP4: 64 E2M1 floats, with an E4M3 scale for each 16.
    Nvfp4 = Format::new("nvfp4", 64, 36).costly(),
    /// TQ1_0: 256 ternary weights, five to a byte, and a scale.
    Tq1_0 = Format::new("tq1_0", 256, 54).costly(),
    /// TQ2_0: 256 ternary weights of 2 bits, and a scale.
    Tq2_0 = Format::new("tq2_0", 256, 66),
    /// A byte. Any value but 0 is read as true, and true is written as 1.
    Bool = Format::new("bool", 1, 1),
    /// An unsigned byte.
    U8 = Format::new("u8", 1, 1),
    /// A signed byte.
    I8 = Format::new("i8", 1, 1),
    /// A signed integer of 32 bits.
    I32 = Format::new("i32", 1, 4),
    /// A signed integer of 64 bits.
    I64 = Format::new("i64", 1, 8),
}
