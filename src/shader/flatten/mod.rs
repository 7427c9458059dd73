//! Turns a specialized kernel into one function with no calls, loops or variables, before the driver sees it.
//!
//! The FFT's kernel is loops over arrays, all bounded by constants. A driver unrolls those too, but NVIDIA's takes four
//! times as long over that form as over this one. Here the kernel is *run*: what the constants decide is worked out on
//! the spot, and the rest is written down in the order in which it comes.
//!
//! It knows only the instructions of that kernel. For any other, and for a loop or an index that the constants do not
//! decide, it gives up, and the driver gets the module as it was.

#![forbid(unsafe_code)]

mod code;
mod run;
#[cfg(test)]
mod tests;
mod value;

use crate::reflect::outline::Outline;
use crate::reflect::spirv::{HEADER_WORDS, Id, Instruction, Op, Parsed, Words};
use crate::reflect::values::Values;
use code::Code;
use spirv::Capability;
use std::collections::HashSet;
use value::Types;

/// The word of the header that all ids are below.
const BOUND_WORD: usize = 3;
/// The name of the `bool` constant by which a kernel asks for this.
const SWITCH: &str = "LAPILLI_FLATTEN";

/// Whether these values, one for each of the outline's constants, ask for it.
pub fn is_wanted(outline: &Outline, values: &[u32]) -> bool {
    let mut constants = outline.constants.iter().zip(values);
    constants.any(|(constant, &value)| value != 0 && constant.names.iter().any(|name| name == SWITCH))
}

/// `constants` are pairs of a `constant_id` and its value. The result keeps the module's declarations, and so must be
/// specialized with them too.
pub fn flatten(words: &Words, constants: &[(u32, u32)]) -> Parsed<Vec<u32>> {
    let outline = Outline::new(words)?;
    let [entry] = &outline.entry_points[..] else { return Err("it has several entry points".to_owned()) };
    // Integers of other widths would be folded wrongly.
    let known = [Capability::Shader, Capability::Float64].map(|capability| capability as u32);
    if outline.capabilities.iter().any(|capability| !known.contains(capability)) {
        return Err("it needs an optional feature".to_owned());
    }
    let values = Values::with_ids(words, &outline, constants);
    let types = Types::new(words, &values);
    let mut module = words.as_slice()[..HEADER_WORDS].to_vec();
    let mut code = Code::new(&types, module[BOUND_WORD]);
    let signature = run::entry_point(words, &values, &mut code, entry.function)?;

    let declared: HashSet<Id> = words.declarations().filter_map(declared_id).collect();
    for instruction in words.declarations() {
        match (instruction.op, instruction.operands) {
            (Op::Name, [target, ..]) if !declared.contains(target) => {}
            (Op::Decorate, [target, ..]) if !declared.contains(target) => {
                return Err("an instruction in a function is decorated".to_owned());
            }
            (Op::Nop, _) => return Err("it declares something unknown".to_owned()),
            (op, operands) => code::append(&mut module, op, operands),
        }
    }
    code.finish(signature, &mut module);
    Ok(module)
}

/// The id of a type, a constant or a variable.
fn declared_id(Instruction { op, operands }: Instruction) -> Option<Id> {
    match op {
        _ if op.is_type() => operands.first().copied(),
        _ if op.is_constant() || op == Op::Variable => operands.get(1).copied(),
        _ => None,
    }
}
