//! The SPIR-V instruction stream.
//!
//! Instructions that reflection does not know are skipped by their length, so a module that uses a
//! newer extension still loads.

#![forbid(unsafe_code)]

pub use spirv::{Decoration, Op, StorageClass};

/// A result whose error says what is wrong with the module.
pub type Parsed<T> = Result<T, String>;

pub type Id = u32;

/// The largest module accepted.
const MAX_BYTES: usize = 64 << 20;
pub const HEADER_WORDS: usize = 5;

/// A module with a valid header, whose last instruction ends at its last word.
#[derive(Hash)]
pub struct Words(Vec<u32>);

#[derive(Clone, Copy)]
pub struct Instruction<'a> {
    /// `Nop` for an opcode that is newer than the `spirv` crate.
    pub op: Op,
    pub operands: &'a [u32],
}

impl<'a> Instruction<'a> {
    pub fn decode(words: &'a [u32]) -> Self {
        Self { op: Op::from_u32(words[0] & 0xffff).unwrap_or(Op::Nop), operands: &words[1..] }
    }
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
        if words[0] == spirv::MAGIC_NUMBER.swap_bytes() {
            return Err("its bytes are in the wrong order for this machine".to_owned());
        } else if words[0] != spirv::MAGIC_NUMBER {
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

    /// The SPIR-V version: major and minor.
    pub fn version(&self) -> (u32, u32) {
        (self.0[1] >> 16, self.0[1] >> 8 & 0xff)
    }

    pub fn instructions(&self) -> impl Iterator<Item = Instruction<'_>> {
        self.encoded_instructions().map(Instruction::decode)
    }

    /// The words of each instruction, of which the first holds its length and its opcode.
    pub fn encoded_instructions(&self) -> impl Iterator<Item = &[u32]> {
        let mut rest = &self.0[HEADER_WORDS..];
        std::iter::from_fn(move || rest.split_off(..(rest.first()? >> 16) as usize))
    }

    /// The instructions before the first function: annotations, then types, constants and variables,
    /// each defined before it is used.
    pub fn declarations(&self) -> impl Iterator<Item = Instruction<'_>> {
        self.instructions().take_while(|instruction| instruction.op != Op::Function)
    }
}

/// Splits a string from the operands that follow it.
pub fn string(operands: &[u32]) -> Parsed<(String, &[u32])> {
    let bytes: Vec<u8> = operands.iter().flat_map(|word| word.to_le_bytes()).take_while(|&byte| byte != 0).collect();
    let rest = operands.get(bytes.len() / 4 + 1..).ok_or("a string has no end")?;
    Ok((String::from_utf8(bytes).map_err(|_| "a string is not UTF-8")?, rest))
}
