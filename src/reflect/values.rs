//! The values of a module's constants and the sizes of its types, for one specialization.
//!
//! SPIR-V defines each constant and type before its use, so one pass finds them all, with no recursion.

#![forbid(unsafe_code)]

use super::outline::Outline;
use super::spirv::{Decoration, Id, Instruction, Op, Words};
use std::collections::HashMap;

/// The evaluated constants and types. Any that cannot be evaluated, such as an array sized by floating-point
/// arithmetic, is omitted.
pub struct Values<'a> {
    outline: &'a Outline,
    scalars: HashMap<Id, u32>,
    composites: HashMap<Id, &'a [Id]>,
    sizes: HashMap<Id, u64>,
    /// Rows and columns.
    matrices: HashMap<Id, (u64, u64)>,
    vector_lens: HashMap<Id, u64>,
    members: HashMap<Id, &'a [Id]>,
    pointees: HashMap<Id, Id>,
    /// The first array length that is zero, or negative when read as signed.
    pub bad_length: Option<i32>,
}

impl<'a> Values<'a> {
    /// `constants` has a value for each of the outline's constants.
    pub fn new(words: &'a Words, outline: &'a Outline, constants: &[u32]) -> Self {
        let ids = outline.constants.iter().map(|constant| constant.spec_id);
        Self::with_ids(words, outline, &ids.zip(constants.iter().copied()).collect::<Vec<_>>())
    }

    /// `constants` are pairs of a `constant_id` and its value. The others keep their defaults.
    pub fn with_ids(words: &'a Words, outline: &'a Outline, constants: &[(u32, u32)]) -> Self {
        let mut values = Self {
            outline,
            scalars: HashMap::new(),
            composites: HashMap::new(),
            sizes: HashMap::new(),
            matrices: HashMap::new(),
            vector_lens: HashMap::new(),
            members: HashMap::new(),
            pointees: HashMap::new(),
            bad_length: None,
        };
        for instruction in words.declarations() {
            values.record_shape(instruction);
            let (scalar, size) = (values.evaluate(instruction, constants), values.measure(instruction));
            values.scalars.extend(scalar);
            values.sizes.extend(size);
        }
        values
    }

    pub fn scalar(&self, id: Id) -> Option<u32> {
        self.scalars.get(&id).copied()
    }

    /// A type's size in bytes. A runtime-sized array counts as zero.
    pub fn size(&self, id: Id) -> Option<u64> {
        self.sizes.get(&id).copied()
    }

    /// The types of a struct's members.
    pub fn members(&self, id: Id) -> Option<&'a [Id]> {
        self.members.get(&id).copied()
    }

    pub fn pointee(&self, id: Id) -> Option<Id> {
        self.pointees.get(&id).copied()
    }

    fn record_shape(&mut self, Instruction { op, operands }: Instruction<'a>) {
        match (op, operands) {
            (Op::ConstantComposite | Op::SpecConstantComposite, [_, id, parts @ ..]) => {
                _ = self.composites.insert(*id, parts)
            }
            (Op::TypeStruct, [id, members @ ..]) => _ = self.members.insert(*id, members),
            (Op::TypePointer, &[id, _, pointee]) => _ = self.pointees.insert(id, pointee),
            (Op::TypeArray, &[_, _, len]) => {
                self.bad_length = self.bad_length.or(self.scalar(len).map(u32::cast_signed).filter(|&len| len <= 0));
            }
            (Op::TypeVector, &[id, _, len]) => _ = self.vector_lens.insert(id, len.into()),
            (Op::TypeMatrix, &[id, column, columns]) => {
                self.matrices.extend(self.vector_lens.get(&column).map(|&rows| (id, (rows, columns.into()))));
            }
            _ => {}
        }
    }

    fn evaluate(&self, Instruction { op, operands }: Instruction, constants: &[(u32, u32)]) -> Option<(Id, u32)> {
        let [_, id, rest @ ..] = operands else { return None };
        let declared = match (op, rest) {
            (Op::ConstantTrue | Op::SpecConstantTrue, []) => 1,
            (Op::ConstantFalse | Op::SpecConstantFalse, []) => 0,
            (Op::Constant | Op::SpecConstant, &[bits]) => bits,
            (Op::SpecConstantOp, [operation, inputs @ ..]) => self.apply(Op::from_u32(*operation)?, inputs)?,
            _ => return None,
        };
        let spec_id = self.outline.decoration(*id, Decoration::SpecId);
        let set = constants.iter().find(|&&(set, _)| Some(set) == spec_id);
        Some((*id, set.map_or(declared, |&(_, value)| value)))
    }

    fn apply(&self, operation: Op, inputs: &[u32]) -> Option<u32> {
        let input = |index: usize| self.scalar(*inputs.get(index)?);
        match (operation, inputs) {
            (Op::CompositeExtract, &[whole, index]) => self.scalar(*self.composites.get(&whole)?.get(index as usize)?),
            (Op::Select, _) => input(if input(0)? != 0 { 1 } else { 2 }),
            _ => fold(operation, &(0..inputs.len()).map(input).collect::<Option<Vec<_>>>()?),
        }
    }

    fn measure(&self, Instruction { op, operands }: Instruction) -> Option<(Id, u64)> {
        let (&id, rest) = operands.split_first()?;
        let size = match (op, rest) {
            (Op::TypeBool, _) => 4,
            (Op::TypeInt | Op::TypeFloat, &[bits, ..]) => u64::from(bits / 8),
            (Op::TypeVector | Op::TypeMatrix, &[part, count]) => self.size(part)?.saturating_mul(count.into()),
            (Op::TypeArray, &[element, len]) => {
                let stride =
                    self.outline.decoration(id, Decoration::ArrayStride).map(u64::from).or(self.size(element))?;
                stride.saturating_mul(self.scalar(len)?.into())
            }
            (Op::TypeRuntimeArray, _) => 0,
            // The only pointer that can be stored is a buffer address.
            (Op::TypePointer | Op::TypeForwardPointer, _) => 8,
            (Op::TypeStruct, members) => (0..).zip(members).try_fold(0, |end: u64, (index, &member)| {
                // Structs in shared memory have no explicit layout.
                let offset = self.outline.member_decoration(id, index, Decoration::Offset).map_or(end, u64::from);
                Some(end.max(offset.saturating_add(self.member_size(id, index, member)?)))
            })?,
            _ => return None,
        };
        Some((id, size))
    }

    /// SPIR-V decorates the struct member that holds a matrix with its layout, and not the matrix's type.
    fn member_size(&self, id: Id, index: u32, member: Id) -> Option<u64> {
        let decoration = |decoration| self.outline.member_decoration(id, index, decoration);
        match (self.matrices.get(&member), decoration(Decoration::MatrixStride)) {
            (Some(&(rows, _)), Some(stride)) if decoration(Decoration::RowMajor).is_some() => {
                Some(rows * u64::from(stride))
            }
            (Some(&(_, columns)), Some(stride)) => Some(columns * u64::from(stride)),
            _ => self.size(member),
        }
    }
}

/// Constant-folds an operation on `bool`s or 32-bit integers. Returns `None` if the operation is not among those below,
/// or if its result is undefined.
pub fn fold(operation: Op, inputs: &[u32]) -> Option<u32> {
    let (a, b) = match (operation, inputs) {
        (Op::LogicalNot, &[a]) => return Some((a == 0).into()),
        (Op::Not, &[a]) => return Some(!a),
        (Op::SNegate, &[a]) => return Some(a.wrapping_neg()),
        (_, &[a, b]) => (a, b),
        _ => return None,
    };
    let (signed_a, signed_b) = (a.cast_signed(), b.cast_signed());
    Some(match operation {
        Op::IAdd => a.wrapping_add(b),
        Op::ISub => a.wrapping_sub(b),
        Op::IMul => a.wrapping_mul(b),
        Op::UDiv => a.checked_div(b)?,
        Op::SDiv => signed_a.checked_div(signed_b)?.cast_unsigned(),
        Op::UMod => a.checked_rem(b)?,
        // `SRem` takes the sign of the dividend, and `SMod` that of the divisor.
        Op::SRem => signed_a.checked_rem(signed_b)?.cast_unsigned(),
        Op::SMod => match signed_a.checked_rem(signed_b)? {
            rest if rest != 0 && (rest < 0) != (signed_b < 0) => (rest + signed_b).cast_unsigned(),
            rest => rest.cast_unsigned(),
        },
        Op::ShiftLeftLogical => a.checked_shl(b)?,
        Op::ShiftRightLogical => a.checked_shr(b)?,
        Op::ShiftRightArithmetic => signed_a.checked_shr(b)?.cast_unsigned(),
        Op::BitwiseOr | Op::LogicalOr => a | b,
        Op::BitwiseAnd | Op::LogicalAnd => a & b,
        Op::BitwiseXor => a ^ b,
        Op::IEqual | Op::LogicalEqual => (a == b).into(),
        Op::INotEqual | Op::LogicalNotEqual => (a != b).into(),
        Op::UGreaterThan => (a > b).into(),
        Op::UGreaterThanEqual => (a >= b).into(),
        Op::ULessThan => (a < b).into(),
        Op::ULessThanEqual => (a <= b).into(),
        Op::SGreaterThan => (signed_a > signed_b).into(),
        Op::SGreaterThanEqual => (signed_a >= signed_b).into(),
        Op::SLessThan => (signed_a < signed_b).into(),
        Op::SLessThanEqual => (signed_a <= signed_b).into(),
        _ => return None,
    })
}
