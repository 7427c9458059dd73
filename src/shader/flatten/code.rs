//! The instructions that are emitted for the flattened function.

use super::BOUND_WORD;
use super::value::{Form, Type, Types, Value};
use crate::reflect::spirv::{Id, Op, Parsed};
use std::collections::{BTreeMap, HashMap, HashSet};

pub struct Code<'a> {
    pub types: &'a Types<'a>,
    next_id: Id,
    /// Keyed by type and bits. `None` is an undefined value. The order keeps the output the same from run to run.
    constants: BTreeMap<(Id, Option<u32>), Id>,
    /// The function's body, followed by each arm of an `if` that encloses the next instruction.
    open: Vec<Block>,
}

/// A sequence of instructions, which may contain whole `if`s.
pub struct Block {
    pub first_label: Id,
    pub last_label: Id,
    emitted: Vec<Emitted>,
    /// The results of the pure instructions, by their opcode, type and inputs.
    results: HashMap<(Op, Id, Vec<u32>), Id>,
}

struct Emitted {
    op: Op,
    operands: Vec<u32>,
    /// The result of an instruction that may be left out if nothing uses it.
    pure_result: Option<Id>,
}

impl<'a> Code<'a> {
    /// The ids from `bound` on are free.
    pub fn new(types: &'a Types<'a>, bound: Id) -> Self {
        let mut code = Self { types, next_id: bound, constants: BTreeMap::new(), open: Vec::new() };
        code.open_arm();
        code
    }

    pub fn new_id(&mut self) -> Id {
        self.next_id += 1;
        self.next_id - 1
    }

    /// The number of `if`s that enclose the next instruction.
    pub fn depth(&self) -> usize {
        self.open.len() - 1
    }

    pub fn open_arm(&mut self) {
        let label = self.new_id();
        self.open.push(Block { first_label: label, last_label: label, emitted: Vec::new(), results: HashMap::new() });
        self.label(label);
    }

    pub fn close_arm(&mut self) -> Block {
        self.open.pop().expect("an arm is open")
    }

    /// Reopens a closed arm, so that `write` can append instructions to it.
    pub fn within<T>(&mut self, arm: &mut Block, write: impl FnOnce(&mut Self) -> T) -> T {
        self.open.push(Block {
            emitted: std::mem::take(&mut arm.emitted),
            results: std::mem::take(&mut arm.results),
            ..*arm
        });
        let result = write(self);
        *arm = self.close_arm();
        result
    }

    pub fn add_arm(&mut self, arm: Block) {
        self.block().emitted.extend(arm.emitted);
    }

    pub fn label(&mut self, label: Id) {
        self.block().last_label = label;
        self.effect(Op::Label, &[label]);
    }

    /// Emits an instruction with side effects, which is kept whether or not anything uses its result.
    pub fn effect(&mut self, op: Op, operands: &[u32]) {
        self.block().emitted.push(Emitted { op, operands: operands.to_vec(), pure_result: None });
    }

    pub fn phi(&mut self, operands: [Id; 6]) {
        self.block().emitted.push(Emitted { op: Op::Phi, operands: operands.to_vec(), pure_result: Some(operands[1]) });
    }

    /// Emits an instruction whose result depends only on its inputs, or reuses an identical earlier one.
    pub fn pure(&mut self, op: Op, ty: Id, inputs: Vec<u32>) -> Value {
        let key = (op, ty, inputs);
        let id = self.open.iter().find_map(|block| block.results.get(&key).copied()).unwrap_or_else(|| {
            let id = self.new_id();
            self.block().emitted.push(Emitted {
                op,
                operands: [&[ty, id], &key.2[..]].concat(),
                pure_result: Some(id),
            });
            self.block().results.insert(key, id);
            id
        });
        Value { ty, form: Form::Computed(id) }
    }

    /// The id with which an instruction can refer to a value. It emits the value first if necessary.
    pub fn id_of(&mut self, value: &Value) -> Parsed<Id> {
        match &value.form {
            Form::Undefined => Ok(self.constant(value.ty, None)),
            Form::Known(bits) => Ok(self.constant(value.ty, Some(*bits))),
            Form::Computed(id) => Ok(*id),
            Form::Parts(parts) => {
                let ids = self.ids_of(parts)?;
                let whole = self.pure(Op::CompositeConstruct, value.ty, ids);
                self.id_of(&whole)
            }
            Form::Place(..) => Err("a pointer to a variable is used as a value".to_owned()),
        }
    }

    pub fn ids_of(&mut self, values: &[Value]) -> Parsed<Vec<Id>> {
        values.iter().map(|value| self.id_of(value)).collect()
    }

    pub fn parts(&mut self, whole: Value) -> Parsed<Vec<Value>> {
        if let Form::Parts(parts) = whole.form {
            return Ok(parts);
        }
        (0..self.types.parts(whole.ty)?.len()).map(|index| self.part(&whole, &[index])).collect()
    }

    /// The member at a path of nested indices.
    pub fn part(&mut self, whole: &Value, path: &[usize]) -> Parsed<Value> {
        let [index, rest @ ..] = path else { return Ok(whole.clone()) };
        if let Form::Parts(parts) = &whole.form {
            return self.part(parts.get(*index).ok_or(PAST_THE_END)?, rest);
        }
        let ty = *self.types.parts(whole.ty)?.get(*index).ok_or(PAST_THE_END)?;
        let part = match whole.form {
            Form::Computed(id) => self.pure(Op::CompositeExtract, ty, vec![id, *index as u32]),
            _ => Value { ty, form: Form::Undefined },
        };
        self.part(&part, rest)
    }

    pub fn set_part(&mut self, whole: &mut Value, path: &[usize], new: Value) -> Parsed<()> {
        let [index, rest @ ..] = path else {
            *whole = new;
            return Ok(());
        };
        let mut parts =
            self.parts(Value { ty: whole.ty, form: std::mem::replace(&mut whole.form, Form::Undefined) })?;
        self.set_part(parts.get_mut(*index).ok_or(PAST_THE_END)?, rest, new)?;
        whole.form = Form::Parts(parts);
        Ok(())
    }

    /// Appends the constants and the function to a module's declarations. `signature` is its `OpFunction`'s operands.
    pub fn finish(mut self, signature: &[u32], module: &mut Vec<u32>) {
        module[BOUND_WORD] = self.next_id;
        for (&(ty, bits), &id) in &self.constants {
            match (bits, self.types.get(ty)) {
                (None, _) => append(module, Op::Undef, &[ty, id]),
                (Some(0), Some(Type::Bool)) => append(module, Op::ConstantFalse, &[ty, id]),
                (Some(_), Some(Type::Bool)) => append(module, Op::ConstantTrue, &[ty, id]),
                (Some(bits), _) => append(module, Op::Constant, &[ty, id, bits]),
            }
        }
        // Removes dead code in one backward pass, as there are no loops. A literal that is mistaken for an id is
        // harmless.
        let (mut emitted, mut used) = (self.close_arm().emitted, HashSet::new());
        emitted.reverse();
        emitted.retain(|instruction| {
            let stays = instruction.pure_result.is_none_or(|id| used.contains(&id));
            used.extend(instruction.operands.iter().copied().filter(|_| stays));
            stays
        });
        append(module, Op::Function, signature);
        emitted.iter().rev().for_each(|instruction| append(module, instruction.op, &instruction.operands));
        append(module, Op::FunctionEnd, &[]);
    }

    fn constant(&mut self, ty: Id, bits: Option<u32>) -> Id {
        self.constants.get(&(ty, bits)).copied().unwrap_or_else(|| {
            let id = self.new_id();
            self.constants.insert((ty, bits), id);
            id
        })
    }

    fn block(&mut self) -> &mut Block {
        self.open.last_mut().expect("the function's body is open")
    }
}

const PAST_THE_END: &str = "an index is past the end of its array";

pub fn append(module: &mut Vec<u32>, op: Op, operands: &[u32]) {
    module.push((operands.len() as u32 + 1) << 16 | op as u32);
    module.extend(operands);
}
