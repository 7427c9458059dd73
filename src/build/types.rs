//! Generates the Rust source of a launcher's `Buffers`, `Constants` and `Push`.

use super::layout::Struct;
use super::names::{Scope, camel};
use super::signature::{Buffer, Constant, Element};
use super::structs::Structs;
use crate::reflect::constant::Scalar;

impl Structs {
    /// Declares `Constants`, and returns the names of its fields.
    pub fn constants(&mut self, constants: &[Constant]) -> Vec<String> {
        let mut scope = Scope::default();
        let names: Vec<_> = constants.iter().map(|constant| scope.add(&constant.name)).collect();
        let (mut fields, mut defaults) = (String::new(), String::new());
        for (Constant { id, scalar, default, .. }, name) in constants.iter().zip(&names) {
            fields += &format!("    /// `constant_id = {id}`.\n    pub {name}: {},\n", scalar.name());
            defaults += &format!("        {name}: {},\n", literal(*scalar, *default));
        }
        let declaration = format!(
            r"
/// The specialization constants. Each set of values is compiled once.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Constants {{
{fields}}}

impl Constants {{
    /// The defaults that the shader declares.
    pub const DEFAULT: Self = Self {{
{defaults}    }};
}}

impl ::core::default::Default for Constants {{
    fn default() -> Self {{
        Self::DEFAULT
    }}
}}
"
        );
        if !constants.is_empty() {
            self.add("Constants", "Constants", &declaration);
        }
        names
    }

    /// Declares `Buffers`, and returns the names of its type parameters and of its fields.
    pub fn buffers(&mut self, buffers: &[Buffer]) -> (Vec<String>, Vec<String>) {
        let mut scope = Scope::default();
        let names: Vec<_> = buffers.iter().map(|buffer| scope.add(&buffer.name)).collect();
        let (mut generics, mut fields) = (Vec::new(), String::new());
        for (buffer, name) in buffers.iter().zip(&names) {
            let element = match &buffer.element {
                Element::Reflected(kind) => self.spell(kind),
                Element::Stated(rust) => rust.clone(),
                Element::Any => {
                    let parameter = self.scope.add(&camel(&format!("{name}_element")));
                    generics.push(parameter.clone());
                    parameter
                }
            };
            let view = format!("::lapilli::{}<'a, {element}>", if buffer.written { "ViewMut" } else { "View" });
            let kind = if buffer.optional { format!("::core::option::Option<{view}>") } else { view };
            fields += &format!("    /// `binding = {}`.\n    pub {name}: {kind},\n", buffer.number);
        }
        let parameters: String = generics.iter().map(|name| format!(", {name}")).collect();
        let declaration = format!(
            "\n/// A view for each binding.\n#[derive(Clone, Copy, Debug)]\npub struct Buffers<'a{parameters}> {{\n{fields}}}\n"
        );
        if !buffers.is_empty() {
            self.add("Buffers", "Buffers", &declaration);
        }
        (generics, names)
    }

    /// Declares `Push`.
    pub fn push(&mut self, layout: &Struct) {
        self.declare("Push", "The push constants.", layout);
    }
}

pub fn literal(scalar: Scalar, bits: u32) -> String {
    match scalar {
        Scalar::Bool => (bits != 0).to_string(),
        Scalar::I32 => bits.cast_signed().to_string(),
        Scalar::U32 => bits.to_string(),
        Scalar::F32 => format!("f32::from_bits({bits:#010x}) /* {:?} */", f32::from_bits(bits)),
    }
}
