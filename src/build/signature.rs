//! The parameters of a launcher, reflected from SPIR-V alone.

use super::layout::{Layouts, Struct, Type};
use super::names::snake;
use crate::reflect::constant::Scalar;
use crate::reflect::interface::{Binding, BindingKind, Interface};
use crate::reflect::outline::{EntryPoint, Outline};
use crate::reflect::spirv::{Decoration, Id, Instruction, Op, Parsed, StorageClass, Words};
use crate::reflect::values::Values;

/// Variants with equal signatures share a launcher.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signature {
    pub entry: String,
    /// In the order of their binding numbers.
    pub buffers: Vec<Buffer>,
    pub push: Option<Struct>,
    /// In the order of their ids.
    pub constants: Vec<Constant>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Buffer {
    /// In snake case.
    pub name: String,
    pub number: u32,
    pub written: bool,
    pub optional: bool,
    pub element: Element,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Element {
    Reflected(Type),
    /// A Rust type from an `@element` directive.
    Stated(String),
    Any,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Constant {
    pub id: u32,
    /// In snake case.
    pub name: String,
    pub scalar: Scalar,
    pub default: u32,
}

struct Variable {
    id: Id,
    class: u32,
    block: Id,
}

struct Module<'a> {
    words: &'a Words,
    outline: &'a Outline,
    defaults: &'a [u32],
    values: Values<'a>,
    layouts: Layouts<'a>,
}

impl Signature {
    /// Returns one signature for each entry point.
    pub fn reflect(spirv: &[u8]) -> Parsed<Vec<Self>> {
        let words = &Words::new(spirv)?;
        let outline = &Outline::new(words)?;
        let defaults: &Vec<_> = &outline.constants.iter().map(|constant| constant.default).collect();
        let (values, layouts) = (Values::new(words, outline, defaults), Layouts::new(words, outline));
        let module = Module { words, outline, defaults, values, layouts };
        outline.entry_points.iter().map(|entry| module.signature(entry)).collect()
    }
}

impl Module<'_> {
    fn signature(&self, entry: &EntryPoint) -> Parsed<Signature> {
        let interface = Interface::new(self.words, self.outline, entry, self.defaults)?;
        let variables = self.variables(entry);
        let push = variables.iter().rfind(|variable| variable.class == StorageClass::PushConstant as u32);
        let mut constants: Vec<_> = (self.outline.constants.iter())
            .map(|constant| Constant {
                id: constant.spec_id,
                name: constant
                    .names
                    .first()
                    .map_or_else(|| format!("constant_{}", constant.spec_id), |name| snake(name)),
                scalar: constant.scalar,
                default: constant.default,
            })
            .collect();
        constants.sort_by_key(|constant| constant.id);
        Ok(Signature {
            entry: entry.name.clone(),
            buffers: interface.bindings.iter().map(|binding| self.buffer(binding, &variables)).collect(),
            push: push.map(|push| self.push(push.block, &interface)).transpose()?.filter(|push| push.size > 0),
            constants,
        })
    }

    fn variables(&self, entry: &EntryPoint) -> Vec<Variable> {
        let used = self.outline.variables_of(entry);
        let variable = |Instruction { op, operands }| match (op, operands) {
            (Op::Variable, &[pointer, id, class, ..]) if used.as_ref().is_none_or(|used| used.contains(&id)) => {
                Some(Variable { id, class, block: self.values.pointee(pointer)? })
            }
            _ => None,
        };
        self.words.declarations().filter_map(variable).collect()
    }

    /// A binding may be declared several times, usually to access the same numbers as wider vectors. The launcher takes
    /// the shortest name and the smallest element type. The order of the declarations cannot decide, because SPIR-V
    /// lists them by first use.
    fn buffer(&self, binding: &Binding, variables: &[Variable]) -> Buffer {
        let is_declaration = |id| self.outline.decoration(id, Decoration::Binding) == Some(binding.number);
        let declarations = variables.iter().filter(|variable| is_declaration(variable.id));
        let name = |variable: &Variable| {
            let block = self.outline.name(variable.block).map(|name| name.strip_prefix("Optional").unwrap_or(name));
            self.outline.name(variable.id).or(block).filter(|name| !name.is_empty()).map(snake)
        };
        let name = declarations.clone().filter_map(name).min_by_key(|name| (name.len(), name.clone()));

        let element = |&Variable { block, .. }| self.layouts.element_of_block(block, self.values.members(block)?);
        let elements: Vec<_> = declarations.map(element).collect::<Option<_>>().unwrap_or_default();
        let agreed = |smallest: &&Type| elements.iter().all(|other| other.innermost() == smallest.innermost());
        let element = elements.iter().min_by_key(|element| element.size()).filter(agreed);
        Buffer {
            name: name.unwrap_or_else(|| format!("binding_{}", binding.number)),
            number: binding.number,
            written: binding.kind == BindingKind::Write,
            optional: binding.optional,
            element: element.cloned().map_or(Element::Any, Element::Reflected),
        }
    }

    /// The push-constant block without its `LapilliLaunch`.
    fn push(&self, block: Id, interface: &Interface) -> Parsed<Struct> {
        let Some(Type::Struct(whole)) = self.layouts.get(block) else {
            return Err("the push constants have no fixed layout that a Rust struct can have".to_owned());
        };
        let start = interface.header_size() as u64;
        let mut fields: Vec<_> = whole.fields.iter().filter(|field| field.offset >= start).cloned().collect();
        fields.iter_mut().for_each(|field| field.offset -= start);
        Ok(Struct { name: "Push".to_owned(), fields, size: interface.caller_push_size() as u64 })
    }
}
