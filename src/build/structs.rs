//! Generates the Rust source of `Pod` structs that match a shader's layout.

use super::layout::{Struct, Type};
use super::names::{Scope, camel, snake};
use std::collections::BTreeMap;

/// The structs of one launcher.
pub struct Structs {
    /// The type names that are taken in the launcher.
    pub scope: Scope,
    pub code: String,
    known: Vec<(Struct, String)>,
    /// For each type that a shared module declares, that module.
    imports: BTreeMap<String, String>,
}

impl Structs {
    pub fn new(imports: BTreeMap<String, String>) -> Self {
        let scope = Scope::with(&["Buffers", "Constants", "Kernel", "Push"]);
        Self { scope, code: String::new(), known: Vec::new(), imports }
    }

    /// Makes a shader's type available under the Rust `name`. If the type is shared it is imported, and otherwise
    /// `declaration` is emitted.
    pub fn add(&mut self, shared_as: &str, name: &str, declaration: &str) {
        let Some(module) = self.imports.get(shared_as) else { return self.code += declaration };
        let original = camel(shared_as);
        let alias = if original == name { String::new() } else { format!(" as {name}") };
        self.code += &format!("\n#[allow(unused_imports)]\npub use super::{module}::{original}{alias};\n");
    }

    /// Returns the Rust spelling of a type, and declares each struct in it on first use.
    pub fn spell(&mut self, kind: &Type) -> String {
        match kind {
            Type::Scalar(name, _) => name.clone(),
            Type::Array(element, len) => format!("[{}; {len}]", self.spell(element)),
            Type::Struct(layout) => {
                if let Some((_, name)) = self.known.iter().find(|(known, _)| known == layout) {
                    return name.clone();
                }
                let name = self.scope.add(&camel(&layout.name));
                self.declare(&name, &format!("The shader's `{}`.", layout.name.escape_debug()), layout);
                self.known.push((layout.clone(), name.clone()));
                name
            }
        }
    }

    /// Declares a struct. Gaps become explicit padding fields, as `Pod` requires, and const assertions check every
    /// offset against the shader's.
    pub fn declare(&mut self, name: &str, doc: &str, layout: &Struct) {
        let mut scope = Scope::default();
        let names: Vec<_> = layout.fields.iter().map(|field| scope.add(&snake(&field.name))).collect();
        let mut padding = |from: u64, to: u64| match to - from {
            0 => String::new(),
            len => format!("    /// Ignored.\n    pub {}: [u8; {len}],\n", scope.add(&format!("padding_{from}"))),
        };
        let (mut fields, mut checks, mut end) = (String::new(), String::new(), 0);
        for (field, rust) in layout.fields.iter().zip(names) {
            fields += &padding(end, field.offset);
            fields +=
                &format!("    /// `{}`.\n    pub {rust}: {},\n", field.name.escape_debug(), self.spell(&field.kind));
            checks += &format!("    assert!(::core::mem::offset_of!({name}, {rust}) == {});\n", field.offset);
            end = field.offset + field.kind.size();
        }
        fields += &padding(end, layout.size);

        let (repr, size) = (if layout.is_packed() { "C, packed(4)" } else { "C" }, layout.size);
        let declaration = format!(
            r#"
/// {doc} Its default is all zeros.
#[derive(Clone, Copy, Debug, PartialEq, ::lapilli::bytemuck::Pod, ::lapilli::bytemuck::Zeroable)]
#[bytemuck(crate = "::lapilli::bytemuck")]
#[repr({repr})]
pub struct {name} {{
{fields}}}

impl ::core::default::Default for {name} {{
    fn default() -> Self {{
        ::lapilli::bytemuck::Zeroable::zeroed()
    }}
}}

const _: () = {{
{checks}    assert!(::core::mem::size_of::<{name}>() == {size});
}};
"#
        );
        self.add(&layout.name, name, &declaration);
    }
}
