//! Collects the types that several launchers share through the `@shares` directive.

use super::family::Family;
use super::layout::{Struct, Type};
use super::signature::{Buffer, Constant};
use crate::compiler::Failure;
use std::collections::BTreeMap;

/// The types of one shared module. `Buffers` and `Constants` have the union of the fields of all the shaders that share
/// them.
#[derive(Default)]
pub struct Shared {
    pub buffers: Vec<Buffer>,
    pub constants: Vec<Constant>,
    /// `Push`, and structs within push constants.
    pub structs: Vec<Struct>,
    /// The module that declares each type that these shaders share. It may be another shared module.
    pub homes: BTreeMap<String, String>,
}

/// Builds every shared module, keyed by name.
pub fn gather(families: &[Family]) -> Result<BTreeMap<String, Shared>, Failure> {
    let mut modules = BTreeMap::<String, Shared>::new();
    for Family { source, signature, .. } in families {
        for (name, module) in &source.shares {
            let shared = modules.entry(module.clone()).or_default();
            shared.homes.extend(source.shares.clone());
            let outcome = match name.as_str() {
                "Buffers" => unite(&mut shared.buffers, &signature.buffers, |buffer| &buffer.name, buffers_agree),
                "Constants" => {
                    let agree = |a: &Constant, b: &Constant| (a.scalar, a.default) == (b.scalar, b.default);
                    unite(&mut shared.constants, &signature.constants, |constant| &constant.name, agree)
                }
                _ => match signature.push.as_ref().and_then(|push| find(push, name)) {
                    Some(layout) => unite(&mut shared.structs, [layout], |layout| &layout.name, PartialEq::eq),
                    None => Err(format!("its push constants have no struct `{name}`")),
                },
            };
            outcome.map_err(|reason| {
                Failure::new(&source.file, None, format!("cannot share `{module}::{name}`: {reason}"))
            })?;
        }
    }
    Ok(modules)
}

fn buffers_agree(a: &Buffer, b: &Buffer) -> bool {
    (a.written, a.optional, &a.element) == (b.written, b.optional, &b.element)
}

/// Adds the items whose names are new. An item whose name is already present must agree with the existing one.
fn unite<'a, T: Clone + 'a>(
    all: &mut Vec<T>,
    items: impl IntoIterator<Item = &'a T>,
    name: fn(&T) -> &String,
    agree: impl Fn(&T, &T) -> bool,
) -> Result<(), String> {
    for item in items {
        match all.iter().find(|known| name(known) == name(item)) {
            None => all.push(item.clone()),
            Some(known) if agree(known, item) => {}
            Some(_) => return Err(format!("another shader declares `{}` differently", name(item))),
        }
    }
    Ok(())
}

fn find<'a>(layout: &'a Struct, name: &str) -> Option<&'a Struct> {
    let within = |kind: &'a Type| if let Type::Struct(inner) = kind.innermost() { find(inner, name) } else { None };
    if layout.name == name { Some(layout) } else { layout.fields.iter().find_map(|field| within(&field.kind)) }
}
