//! Metal's restriction on array sizes, which the imitation of MoltenVK enforces on kernels.
//!
//! Metal cannot size an array by a specialization constant. Older releases of MoltenVK silently give such a constant
//! its default wherever it is used, so a kernel is correct there only if the constant keeps its default.

#![forbid(unsafe_code)]

use crate::reflect::outline::{Outline, SpecConstant};
use crate::reflect::spirv::{Decoration, Instruction, Op, Words};
use std::collections::HashMap;

/// Finds a constant that differs from its default, and on which an array's length depends. `values` has a value for
/// each of the outline's constants.
pub fn resizing_constant<'a>(words: &Words, outline: &'a Outline, values: &[u32]) -> Option<&'a SpecConstant> {
    let is_set = |&(constant, &value): &(&SpecConstant, &u32)| value != constant.default;
    let set: HashMap<_, _> =
        outline.constants.iter().zip(values).filter(is_set).map(|(constant, _)| (constant.spec_id, constant)).collect();
    // Maps each value that depends on such a constant to that constant. SPIR-V defines a value before it is used.
    let mut causes = HashMap::new();
    for Instruction { op, operands } in words.declarations() {
        let (id, cause) = match (op, operands) {
            (Op::SpecConstant | Op::SpecConstantTrue | Op::SpecConstantFalse, [_, id, ..]) => {
                (id, outline.decoration(*id, Decoration::SpecId).and_then(|spec_id| set.get(&spec_id)))
            }
            (Op::SpecConstantComposite, [_, id, inputs @ ..]) | (Op::SpecConstantOp, [_, id, _, inputs @ ..]) => {
                (id, inputs.iter().find_map(|input| causes.get(input)))
            }
            (Op::TypeArray, [_, _, len]) if causes.contains_key(len) => return causes.remove(len),
            _ => continue,
        };
        if let Some(&cause) = cause {
            causes.insert(*id, cause);
        }
    }
    None
}
