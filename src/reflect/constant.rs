//! Values for specialization constants.

#![forbid(unsafe_code)]

/// The type of a specialization constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scalar {
    Bool,
    I32,
    U32,
    F32,
}

impl Scalar {
    pub fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::I32 => "i32",
            Self::U32 => "u32",
            Self::F32 => "f32",
        }
    }

    /// The value of this type that has these bits, as text.
    pub fn show(self, bits: u32) -> String {
        match self {
            Self::Bool => (bits != 0).to_string(),
            Self::I32 => bits.cast_signed().to_string(),
            Self::U32 => bits.to_string(),
            Self::F32 => format!("{:?}", f32::from_bits(bits)),
        }
    }
}

/// The types that a [`Constant`] can have: `bool`, `i32`, `u32` and `f32`. It is sealed, so that the list can grow.
pub trait ConstantValue: Copy + Sealed {}

pub trait Sealed {
    const SCALAR: Scalar;
    fn bits(self) -> u32;
}

macro_rules! value {
    ($($type:ty => $scalar:ident by $bits:path),*) => {$(
        impl ConstantValue for $type {}

        impl Sealed for $type {
            const SCALAR: Scalar = Scalar::$scalar;
            fn bits(self) -> u32 {
                $bits(self)
            }
        }
    )*};
}

value!(bool => Bool by u32::from, i32 => I32 by i32::cast_unsigned, u32 => U32 by u32::from, f32 => F32 by f32::to_bits);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key<'a> {
    Name(&'a str),
    Id(u32),
}

/// A value for one of a shader's specialization constants. See [`Module::kernel`](crate::Module::kernel).
///
/// It is a `bool`, `i32`, `u32` or `f32`, and must have the type that the shader declares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Constant<'a> {
    pub(crate) key: Key<'a>,
    pub(crate) scalar: Scalar,
    pub(crate) bits: u32,
}

impl<'a> Constant<'a> {
    /// Sets the constant with this name. The constants that `local_size_x_id`, `local_size_y_id` and `local_size_z_id`
    /// declare are `u32`s named `workgroup_size_x`, `workgroup_size_y` and `workgroup_size_z`.
    pub fn new<V: ConstantValue>(name: &'a str, value: V) -> Self {
        Self { key: Key::Name(name), scalar: V::SCALAR, bits: value.bits() }
    }

    /// Sets the constant with this `constant_id`, for modules that were stripped of their names.
    pub fn with_id<V: ConstantValue>(id: u32, value: V) -> Self {
        Self { key: Key::Id(id), scalar: V::SCALAR, bits: value.bits() }
    }
}
