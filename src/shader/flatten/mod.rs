//! Turns a specialized kernel into one function with no calls, loops or variables, before the driver sees it.
//!
//! The FFT's kernel consists of loops over arrays, all bounded by specialization constants. A driver unrolls those too,
//! but NVIDIA's takes four times as long to compile that form. This is a partial evaluator: it interprets the kernel,
//! folds what depends only on constants, and emits every other instruction in the order in which it is reached.
//!
//! It supports only the instructions that the FFT's kernel uses. It gives up on any other, and on a loop bound or an
//! index that is not a compile-time constant. The driver then gets the original module.
//!
//! It lives here and not in `fft`, because it needs the private SPIR-V parser and runs inside pipeline creation,
//! whereas `fft` uses only the public API.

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

/// The header's word that holds the bound on ids.
const BOUND_WORD: usize = 3;
/// The name of the `bool` constant by which a kernel asks to be flattened.
const SWITCH: &str = "LAPILLI_FLATTEN";

/// Whether these values, one for each of the outline's constants, ask for flattening.
pub fn is_wanted(outline: &Outline, values: &[u32]) -> bool {
    let mut constants = outline.constants.iter().zip(values);
    constants.any(|(constant, &value)| value != 0 && constant.names.iter().any(|name| name == SWITCH))
}

/// `constants` are pairs of a `constant_id` and its value. The result keeps the module's declarations, so the driver
/// must still specialize it with the same constants.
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
