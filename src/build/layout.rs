//! Maps SPIR-V types with an explicit layout to Rust types with the same bytes.

use crate::reflect::outline::Outline;
use crate::reflect::spirv::{Decoration, Id, Instruction, Op, Words};
use std::collections::HashMap;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Type {
    /// A primitive type's Rust name and size.
    Scalar(String, u64),
    Array(Box<Type>, u64),
    Struct(Struct),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Struct {
    pub name: String,
    /// In the order of their offsets.
    pub fields: Vec<Field>,
    pub size: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub name: String,
    pub offset: u64,
    pub kind: Type,
}

impl Type {
    pub fn size(&self) -> u64 {
        match self {
            Self::Scalar(_, size) | Self::Struct(Struct { size, .. }) => *size,
            Self::Array(element, len) => element.size().saturating_mul(*len),
        }
    }

    /// The element type that remains after removing every array dimension.
    pub fn innermost(&self) -> &Self {
        if let Self::Array(element, _) = self { element.innermost() } else { self }
    }

    fn align(&self) -> u64 {
        match self.innermost() {
            Self::Struct(inner) if inner.is_packed() => 4,
            Self::Struct(inner) => inner.natural_align(),
            scalar => scalar.size(),
        }
    }

    /// Pads an array's element to the array's stride: a `vec3` gets a fourth component, and a struct gets trailing
    /// padding.
    fn widen(self, stride: u64) -> Option<Self> {
        let wide = match self {
            _ if stride <= self.size() => self,
            Self::Scalar(_, size) => Self::Array(self.into(), stride / size),
            Self::Array(component, _) => Self::Array(component.clone(), stride.checked_div(component.size())?),
            Self::Struct(inner) => Self::Struct(Struct { size: stride, ..inner }),
        };
        (wide.size() == stride).then_some(wide)
    }
}

impl Struct {
    /// Whether the struct needs `repr(packed)`, because Rust would round its size up to a multiple of 8 and SPIR-V does
    /// not.
    pub fn is_packed(&self) -> bool {
        !self.size.is_multiple_of(self.natural_align())
    }

    fn natural_align(&self) -> u64 {
        self.fields.iter().map(|field| field.kind.align()).max().unwrap_or(1)
    }
}

/// The types of a SPIR-V module. It omits those that Rust cannot express, such as an array sized by a specialization
/// constant.
pub struct Layouts<'a> {
    outline: &'a Outline,
    types: HashMap<Id, Type>,
    /// The element type of each array, including runtime arrays.
    elements: HashMap<Id, Type>,
    /// For each matrix or array of matrices, the number of array dimensions around the matrix.
    matrices: HashMap<Id, u32>,
    literals: HashMap<Id, u32>,
}

impl<'a> Layouts<'a> {
    pub fn new(words: &Words, outline: &'a Outline) -> Self {
        let (types, elements, matrices, literals) = Default::default();
        let mut layouts = Self { outline, types, elements, matrices, literals };
        for Instruction { op, operands } in words.declarations() {
            if let (Op::Constant, &[_, id, bits]) = (op, operands) {
                layouts.literals.insert(id, bits);
            } else if let Some((&id, rest)) = operands.split_first()
                && let Some(kind) = layouts.read(op, id, rest)
            {
                layouts.types.insert(id, kind);
            }
        }
        layouts
    }

    pub fn get(&self, id: Id) -> Option<&Type> {
        self.types.get(&id)
    }

    /// The element type of a view that binds to `block`. If the block's only member is an array, it is the array's
    /// element. Otherwise it is the only member, or else the whole block.
    pub fn element_of_block(&self, block: Id, members: &[Id]) -> Option<Type> {
        match (members, self.get(block)) {
            (&[array], _) if self.elements.contains_key(&array) => self.member(block, 0, array, &self.elements, 1),
            (&[_], Some(Type::Struct(Struct { fields, .. }))) if fields[0].offset == 0 => Some(fields[0].kind.clone()),
            (_, whole) => whole.cloned(),
        }
    }

    fn read(&mut self, op: Op, id: Id, operands: &[u32]) -> Option<Type> {
        let scalar = |letter: char, bits: u32| {
            matches!(bits, 8 | 16 | 32 | 64).then(|| Type::Scalar(format!("{letter}{bits}"), (bits / 8).into()))
        };
        match (op, operands) {
            (Op::TypeInt, &[bits, 1]) => scalar('i', bits),
            (Op::TypeFloat, &[bits @ (32 | 64)]) => scalar('f', bits),
            // Rust has no narrower float types, so these map to unsigned integers of the same width.
            (Op::TypeInt | Op::TypeFloat, &[bits, ..]) => scalar('u', bits),
            // The only pointer that can be stored is a buffer address.
            (Op::TypePointer | Op::TypeForwardPointer, _) => scalar('u', 64),
            (Op::TypeVector | Op::TypeMatrix, &[part, len]) => {
                self.matrices.extend((op == Op::TypeMatrix).then_some((id, 0)));
                Some(Type::Array(self.get(part)?.clone().into(), len.into()))
            }
            (Op::TypeArray | Op::TypeRuntimeArray, &[element, ref len @ ..]) => {
                let (kind, stride) =
                    (self.get(element)?.clone(), self.outline.decoration(id, Decoration::ArrayStride)?);
                let depth = self.matrices.get(&element).map(|depth| (id, depth + 1));
                let kind = if depth.is_some() { kind } else { kind.widen(stride.into())? };
                self.matrices.extend(depth);
                self.elements.insert(id, kind.clone());
                Some(Type::Array(kind.into(), u64::from(*self.literals.get(len.first()?)?)))
            }
            (Op::TypeStruct, members) => self.read_struct(id, members).map(Type::Struct),
            _ => None,
        }
    }

    fn read_struct(&self, id: Id, members: &[Id]) -> Option<Struct> {
        let field = |(index, &member): (u32, &Id)| {
            Some(Field {
                name: self.outline.name_of(id, Some(index)).map_or_else(|| format!("member_{index}"), str::to_owned),
                offset: self.outline.member_decoration(id, index, Decoration::Offset)?.into(),
                kind: self.member(id, index, member, &self.types, 0)?,
            })
        };
        let mut fields: Vec<_> = (0..).zip(members).map(field).collect::<Option<_>>()?;
        fields.sort_by_key(|field| field.offset);
        let end = fields.iter().try_fold(0, |end, Field { offset, kind, .. }| {
            offset.checked_add(kind.size()).filter(|_| *offset >= end)
        })?;
        let found = Struct { name: self.outline.name(id).unwrap_or("Unnamed").to_owned(), fields, size: end };
        Some(Struct { size: end.checked_next_multiple_of(found.natural_align().min(4))?, ..found })
    }

    /// Looks up a member's type in `table`, whose types have `stripped` fewer array dimensions than the member. SPIR-V
    /// decorates the struct member with a matrix's layout, so that layout is applied here.
    fn member(&self, id: Id, index: u32, member: Id, table: &HashMap<Id, Type>, stripped: u32) -> Option<Type> {
        let decoration = |decoration| self.outline.member_decoration(id, index, decoration);
        let kind = table.get(&member)?.clone();
        let Some(depth) = self.matrices.get(&member) else { return Some(kind) };
        let (stride, row_major) = (decoration(Decoration::MatrixStride)?, decoration(Decoration::RowMajor));
        lay_out_matrix(kind, depth - stripped, stride.into(), row_major.is_some())
    }
}

/// Turns a matrix inside `depth` array dimensions into an array of columns or of rows, each padded to `stride`.
fn lay_out_matrix(kind: Type, depth: u32, stride: u64, row_major: bool) -> Option<Type> {
    let Type::Array(part, len) = kind else { return None };
    Some(match *part {
        part if depth > 0 => Type::Array(lay_out_matrix(part, depth - 1, stride, row_major)?.into(), len),
        Type::Array(scalar, rows) if row_major => Type::Array(Type::Array(scalar, len).widen(stride)?.into(), rows),
        column => Type::Array(column.widen(stride)?.into(), len),
    })
}
