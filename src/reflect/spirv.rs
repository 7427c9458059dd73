//! The SPIR-V instruction stream, and the few numbers of its specification that we need.
//!
//! Instructions that reflection does not know are skipped by their length, so a module that uses a
//! newer extension still loads.

#![forbid(unsafe_code)]

/// A result whose error says what is wrong with the module.
pub type Parsed<T> = Result<T, String>;

pub type Id = u32;

/// The largest module accepted.
const MAX_BYTES: usize = 64 << 20;
const MAGIC: u32 = 0x0723_0203;
pub const HEADER_WORDS: usize = 5;

#[cfg_attr(not(feature = "fft"), allow(dead_code, reason = "some are for flattening"))]
pub mod op {
    pub const UNDEF: u16 = 1;
    pub const NAME: u16 = 5;
    pub const MEMBER_NAME: u16 = 6;
    pub const LINE: u16 = 8;
    pub const EXT_INST: u16 = 12;
    pub const MEMORY_MODEL: u16 = 14;
    pub const ENTRY_POINT: u16 = 15;
    pub const EXECUTION_MODE: u16 = 16;
    pub const CAPABILITY: u16 = 17;
    pub const TYPE_VOID: u16 = 19;
    pub const TYPE_BOOL: u16 = 20;
    pub const TYPE_INT: u16 = 21;
    pub const TYPE_FLOAT: u16 = 22;
    pub const TYPE_VECTOR: u16 = 23;
    pub const TYPE_MATRIX: u16 = 24;
    pub const TYPE_ARRAY: u16 = 28;
    pub const TYPE_RUNTIME_ARRAY: u16 = 29;
    pub const TYPE_STRUCT: u16 = 30;
    pub const TYPE_POINTER: u16 = 32;
    pub const TYPE_FUNCTION: u16 = 33;
    pub const TYPE_FORWARD_POINTER: u16 = 39;
    pub const CONSTANT_TRUE: u16 = 41;
    pub const CONSTANT_FALSE: u16 = 42;
    pub const CONSTANT: u16 = 43;
    pub const CONSTANT_COMPOSITE: u16 = 44;
    pub const SPEC_CONSTANT_TRUE: u16 = 48;
    pub const SPEC_CONSTANT_FALSE: u16 = 49;
    pub const SPEC_CONSTANT: u16 = 50;
    pub const SPEC_CONSTANT_COMPOSITE: u16 = 51;
    pub const SPEC_CONSTANT_OP: u16 = 52;
    pub const FUNCTION: u16 = 54;
    pub const FUNCTION_PARAMETER: u16 = 55;
    pub const FUNCTION_END: u16 = 56;
    pub const FUNCTION_CALL: u16 = 57;
    pub const VARIABLE: u16 = 59;
    pub const LOAD: u16 = 61;
    pub const STORE: u16 = 62;
    pub const COPY_MEMORY: u16 = 63;
    pub const ACCESS_CHAIN: u16 = 65;
    pub const ARRAY_LENGTH: u16 = 68;
    pub const DECORATE: u16 = 71;
    pub const MEMBER_DECORATE: u16 = 72;
    pub const DECORATION_GROUP: u16 = 73;
    pub const COMPOSITE_CONSTRUCT: u16 = 80;
    pub const COMPOSITE_EXTRACT: u16 = 81;
    pub const COPY_OBJECT: u16 = 83;
    pub const CONVERT_F_TO_U: u16 = 109;
    pub const F_CONVERT: u16 = 115;
    pub const BITCAST: u16 = 124;
    pub const S_NEGATE: u16 = 126;
    pub const I_ADD: u16 = 128;
    pub const I_SUB: u16 = 130;
    pub const I_MUL: u16 = 132;
    pub const U_DIV: u16 = 134;
    pub const S_DIV: u16 = 135;
    pub const U_MOD: u16 = 137;
    pub const VECTOR_TIMES_SCALAR: u16 = 142;
    pub const LOGICAL_EQUAL: u16 = 164;
    pub const LOGICAL_NOT_EQUAL: u16 = 165;
    pub const LOGICAL_OR: u16 = 166;
    pub const LOGICAL_AND: u16 = 167;
    pub const LOGICAL_NOT: u16 = 168;
    pub const SELECT: u16 = 169;
    pub const I_EQUAL: u16 = 170;
    pub const I_NOT_EQUAL: u16 = 171;
    pub const U_GREATER_THAN: u16 = 172;
    pub const S_GREATER_THAN: u16 = 173;
    pub const U_GREATER_THAN_EQUAL: u16 = 174;
    pub const S_GREATER_THAN_EQUAL: u16 = 175;
    pub const U_LESS_THAN: u16 = 176;
    pub const S_LESS_THAN: u16 = 177;
    pub const U_LESS_THAN_EQUAL: u16 = 178;
    pub const S_LESS_THAN_EQUAL: u16 = 179;
    pub const SHIFT_RIGHT_LOGICAL: u16 = 194;
    pub const SHIFT_RIGHT_ARITHMETIC: u16 = 195;
    pub const SHIFT_LEFT_LOGICAL: u16 = 196;
    pub const BITWISE_OR: u16 = 197;
    pub const BITWISE_AND: u16 = 199;
    pub const NOT: u16 = 200;
    pub const CONTROL_BARRIER: u16 = 224;
    pub const ATOMIC_LOAD: u16 = 227;
    pub const ATOMIC_STORE: u16 = 228;
    pub const ATOMIC_XOR: u16 = 242;
    pub const PHI: u16 = 245;
    pub const LOOP_MERGE: u16 = 246;
    pub const SELECTION_MERGE: u16 = 247;
    pub const LABEL: u16 = 248;
    pub const BRANCH: u16 = 249;
    pub const BRANCH_CONDITIONAL: u16 = 250;
    pub const RETURN: u16 = 253;
    pub const RETURN_VALUE: u16 = 254;
    pub const NO_LINE: u16 = 317;
    pub const EXECUTION_MODE_ID: u16 = 331;
    pub const COPY_LOGICAL: u16 = 400;
}

pub mod decoration {
    pub const SPEC_ID: u32 = 1;
    pub const BUFFER_BLOCK: u32 = 3;
    pub const ROW_MAJOR: u32 = 4;
    pub const ARRAY_STRIDE: u32 = 6;
    pub const MATRIX_STRIDE: u32 = 7;
    pub const BUILT_IN: u32 = 11;
    pub const NON_WRITABLE: u32 = 24;
    pub const BINDING: u32 = 33;
    pub const DESCRIPTOR_SET: u32 = 34;
    pub const OFFSET: u32 = 35;
}

#[cfg_attr(not(feature = "fft"), allow(dead_code, reason = "some are for flattening"))]
pub mod storage {
    pub const UNIFORM_CONSTANT: u32 = 0;
    pub const INPUT: u32 = 1;
    pub const UNIFORM: u32 = 2;
    pub const WORKGROUP: u32 = 4;
    pub const PRIVATE: u32 = 6;
    pub const PUSH_CONSTANT: u32 = 9;
    pub const STORAGE_BUFFER: u32 = 12;
}

pub const MODEL_COMPUTE: u32 = 5;
pub const MODE_LOCAL_SIZE: u32 = 17;
pub const MODE_LOCAL_SIZE_ID: u32 = 38;
pub const BUILT_IN_WORKGROUP_SIZE: u32 = 25;

/// A module whose header is right, and whose instructions end where it does.
#[derive(Hash)]
pub struct Words(Vec<u32>);

#[derive(Clone, Copy)]
pub struct Instruction<'a> {
    pub op: u16,
    pub operands: &'a [u32],
}

impl Words {
    pub fn new(bytes: &[u8]) -> Parsed<Self> {
        if bytes.len() > MAX_BYTES {
            return Err(format!("it has {} bytes, and the limit is {MAX_BYTES}", bytes.len()));
        }
        if !bytes.len().is_multiple_of(4) || bytes.len() < 4 * HEADER_WORDS {
            return Err(format!("{} bytes are not a SPIR-V header followed by whole words", bytes.len()));
        }
        let words: Vec<u32> = bytemuck::pod_collect_to_vec(bytes);
        if words[0] == MAGIC.swap_bytes() {
            return Err("its bytes are in the wrong order for this machine".to_owned());
        } else if words[0] != MAGIC {
            return Err("it does not start with SPIR-V's magic number".to_owned());
        }
        let mut at = HEADER_WORDS;
        while let Some(first) = words.get(at) {
            let len = (first >> 16) as usize;
            if len == 0 || at + len > words.len() {
                return Err(format!("the instruction at word {at} is cut short"));
            }
            at += len;
        }
        Ok(Self(words))
    }

    pub fn as_slice(&self) -> &[u32] {
        &self.0
    }

    /// Major and minor.
    pub fn version(&self) -> (u32, u32) {
        (self.0[1] >> 16, self.0[1] >> 8 & 0xff)
    }

    pub fn instructions(&self) -> impl Iterator<Item = Instruction<'_>> {
        let mut rest = &self.0[HEADER_WORDS..];
        std::iter::from_fn(move || {
            let (instruction, after) = rest.split_at((rest.first()? >> 16) as usize);
            rest = after;
            Some(Instruction { op: instruction[0] as u16, operands: &instruction[1..] })
        })
    }

    /// The instructions before the first function: annotations, then types, constants and variables,
    /// each defined before it is used.
    pub fn declarations(&self) -> impl Iterator<Item = Instruction<'_>> {
        self.instructions().take_while(|instruction| instruction.op != op::FUNCTION)
    }
}

/// Splits a string from the operands that follow it.
pub fn string(operands: &[u32]) -> Parsed<(String, &[u32])> {
    let bytes: Vec<u8> = operands.iter().flat_map(|word| word.to_le_bytes()).take_while(|&byte| byte != 0).collect();
    let rest = operands.get(bytes.len() / 4 + 1..).ok_or("a string has no end")?;
    Ok((String::from_utf8(bytes).map_err(|_| "a string is not UTF-8")?, rest))
}
