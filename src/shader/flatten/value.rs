//! What is known of a value while a kernel is being flattened, and the types that give it its shape.

use crate::reflect::spirv::{Id, Instruction, Op, Parsed, StorageClass, Words};
use crate::reflect::values::Values;
use std::collections::HashMap;

#[derive(Clone, PartialEq)]
pub struct Value {
    pub ty: Id,
    pub form: Form,
}

#[derive(Clone, PartialEq)]
pub enum Form {
    /// The contents of a variable that has not been written.
    Undefined,
    /// A `bool` or a 32-bit integer that is a compile-time constant.
    Known(u32),
    /// The result of this instruction of the flat module.
    Computed(Id),
    /// A composite that is constructed only where an instruction needs it whole.
    Parts(Vec<Value>),
    /// A pointer into a `Function` or `Private` variable: the variable, and the indices within it.
    Place(Id, Vec<usize>),
}

pub enum Type<'a> {
    Bool,
    Int32,
    /// A vector or an array: the type of its elements, and their count.
    Repeated(Id, usize),
    Struct(&'a [Id]),
    /// The storage class, and the type pointed to.
    Pointer(StorageClass, Id),
}

/// The types whose structure flattening needs.
pub struct Types<'a>(HashMap<Id, Type<'a>>);

impl<'a> Types<'a> {
    pub fn new(words: &'a Words, values: &Values) -> Self {
        let parse = |Instruction { op, operands }: Instruction<'a>| match (op, operands) {
            (Op::TypeBool, &[id]) => Some((id, Type::Bool)),
            (Op::TypeInt, &[id, 32, _]) => Some((id, Type::Int32)),
            (Op::TypeVector, &[id, element, len]) => Some((id, Type::Repeated(element, len as usize))),
            (Op::TypeArray, &[id, element, len]) => Some((id, Type::Repeated(element, values.scalar(len)? as usize))),
            (Op::TypeStruct, [id, members @ ..]) => Some((*id, Type::Struct(members))),
            (Op::TypePointer, &[id, class, pointee]) => {
                Some((id, Type::Pointer(StorageClass::from_u32(class)?, pointee)))
            }
            _ => None,
        };
        Self(words.declarations().filter_map(parse).collect())
    }

    pub fn get(&self, ty: Id) -> Option<&Type<'a>> {
        self.0.get(&ty)
    }

    /// The types of a composite's parts.
    pub fn parts(&self, ty: Id) -> Parsed<Vec<Id>> {
        match self.get(ty) {
            Some(&Type::Repeated(element, len)) => Ok(vec![element; len]),
            Some(Type::Struct(members)) => Ok(members.to_vec()),
            _ => Err(format!("the parts of the type {ty} are not known")),
        }
    }
}

impl Value {
    pub fn known(&self) -> Option<u32> {
        if let Form::Known(bits) = self.form { Some(bits) } else { None }
    }
}
