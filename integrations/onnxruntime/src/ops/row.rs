//! What the table says of an operator, and of each of its inputs.

use super::{Lowering, Reader};
use lapilli::Result;
use lapilli::ml::DType;
use std::ops::RangeInclusive;

/// How an operator uses an input.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The operator reads the elements, on the device or on the host.
    Data,
    /// The host reads the elements, which are a shape, axes or another setting.
    Parameter,
    /// One integer on the host: the used length of the node's [caches](Row::caches). Any larger number up to their
    /// capacity gives the same results, so one program can serve many steps of decoding.
    CacheLength,
    /// The operator reads only the shape and the type.
    Shape,
    /// It is a constant, which the operator uploads in a format of its own.
    Packed,
}

impl Role {
    /// Whether the host needs the input's elements to build a program.
    pub fn is_on_host(self) -> bool {
        matches!(self, Self::Parameter | Self::CacheLength)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Types {
    All,
    Numbers,
    Floats,
    Integers,
    /// The slot must be empty.
    None,
}

impl Types {
    pub fn admits(self, dtype: DType) -> bool {
        match self {
            Self::All => true,
            Self::Numbers => dtype != DType::Bool,
            Self::Floats => dtype.is_float(),
            Self::Integers => dtype.is_integer(),
            Self::None => false,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Input {
    pub types: Types,
    pub role: Role,
    pub is_optional: bool,
}

impl Input {
    const fn data(types: Types) -> Self {
        Self { types, role: Role::Data, is_optional: false }
    }

    pub const fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }
}

pub const ANY: Input = Input::data(Types::All);
pub const NUMBER: Input = Input::data(Types::Numbers);
pub const FLOAT: Input = Input::data(Types::Floats);
/// Also `Bool`.
pub const INTEGER: Input = Input::data(Types::Integers);
pub const ABSENT: Input = Input::data(Types::None).optional();
pub const PARAMETER: Input = Input { role: Role::Parameter, ..ANY };
pub const CACHE_LENGTH: Input = Input { role: Role::CacheLength, ..INTEGER };
pub const SHAPE: Input = Input { role: Role::Shape, ..ANY };
pub const PACKED: Input = Input { role: Role::Packed, ..ANY };

pub type Read = fn(&Reader) -> Result<Lowering>;

pub struct Row {
    pub name: &'static str,
    pub domain: &'static str,
    /// The versions of the operator that were checked against its specification. A later one may mean something else.
    pub versions: RangeInclusive<i32>,
    pub inputs: &'static [Input],
    /// Whether the last input repeats.
    pub is_variadic: bool,
    /// A node may have no output past these.
    pub outputs: usize,
    /// The slots of each input and of the output that is its next state. The lowering updates such an input in place if
    /// it is mutable.
    pub caches: &'static [[usize; 2]],
    /// Whether its lowering uses only what the host can compute.
    pub folds: bool,
    /// What is refused, for the docs.
    pub limits: &'static str,
    pub read: Read,
}

/// A standard operator with one output.
pub const fn row(name: &'static str, versions: RangeInclusive<i32>, inputs: &'static [Input], read: Read) -> Row {
    Row {
        name,
        domain: "",
        versions,
        inputs,
        is_variadic: false,
        outputs: 1,
        caches: &[],
        folds: false,
        limits: "",
        read,
    }
}

/// An operator of `com.microsoft` with one output.
pub const fn microsoft(name: &'static str, inputs: &'static [Input], read: Read) -> Row {
    Row { domain: "com.microsoft", ..row(name, 1..=1, inputs, read) }
}

impl Row {
    pub const fn variadic(self) -> Self {
        Self { is_variadic: true, ..self }
    }

    pub const fn outputs(self, outputs: usize) -> Self {
        Self { outputs, ..self }
    }

    pub const fn caches(self, caches: &'static [[usize; 2]]) -> Self {
        Self { caches, ..self }
    }

    pub const fn folds(self) -> Self {
        Self { folds: true, ..self }
    }

    pub const fn limits(self, limits: &'static str) -> Self {
        Self { limits, ..self }
    }

    pub fn input(&self, slot: usize) -> Option<Input> {
        self.inputs.get(slot).or(self.inputs.last().filter(|_| self.is_variadic)).copied()
    }
}
