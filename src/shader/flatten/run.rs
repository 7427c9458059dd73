//! Interprets a kernel as far as its constants allow.

use super::BOUND_WORD;
use super::code::{Block, Code};
use super::value::{Form, Type, Value};
use crate::reflect::spirv::{Id, Instruction, Op, Parsed, StorageClass, Words};
use crate::reflect::values::{Values, fold};
use spirv::GlslStd450Op;
use std::collections::{BTreeMap, HashMap};

/// The most instructions that are interpreted, so that an infinite loop cannot hang the host.
const FUEL: usize = 1 << 20;
/// The extended instructions of GLSL that the FFT's kernel uses.
const PURE_EXTENDED: [u32; 2] = [GlslStd450Op::UMin as u32, GlslStd450Op::PackDouble2x32 as u32];

/// The value of each `Function` and `Private` variable. An `OpPhi` counts as a variable that the branch to its block
/// writes.
type Variables = BTreeMap<Id, Value>;

struct Runner<'a, 'b> {
    instructions: &'a [Instruction<'a>],
    /// Where each function and each label is in `instructions`.
    positions: HashMap<Id, usize>,
    /// The latest value of each id of the source. SPIR-V has no recursion, so one table serves all calls.
    values: Vec<Option<Value>>,
    variables: Variables,
    /// For the targets of each loop's `break` and `continue`, the number of `if`s with run-time conditions around the
    /// loop.
    loop_depths: HashMap<Id, usize>,
    fuel: usize,
    code: &'a mut Code<'b>,
}

enum Exit {
    /// Execution reached the merge block of its `if`.
    Merged,
    Returned(Option<Value>),
}

/// Emits the body of the flattened function, and returns the operands of its `OpFunction`.
pub fn entry_point<'a>(words: &'a Words, known: &Values, code: &mut Code, function: Id) -> Parsed<&'a [u32]> {
    let instructions: Vec<_> = words.instructions().collect();
    let position = |(position, Instruction { op, operands }): (usize, &Instruction)| match (*op, operands) {
        (Op::Function, &&[_, id, ..]) | (Op::Label, &&[id]) => Some((id, position)),
        _ => None,
    };
    let mut runner = Runner {
        instructions: &instructions,
        positions: instructions.iter().enumerate().filter_map(position).collect(),
        values: vec![None; words.as_slice()[BOUND_WORD] as usize],
        variables: Variables::new(),
        loop_depths: HashMap::new(),
        fuel: FUEL,
        code,
    };
    words.declarations().try_for_each(|instruction| runner.declare(instruction, known))?;
    let start = runner.position(function)?;
    runner.run(start + 1, None, true)?;
    runner.code.effect(Op::Return, &[]);
    Ok(instructions[start].operands)
}

impl Runner<'_, '_> {
    fn declare(&mut self, Instruction { op, operands }: Instruction, known: &Values) -> Parsed<()> {
        let (ty, id) = match (op, operands) {
            (Op::Variable, &[ty, id, class]) if class == StorageClass::Private as u32 => {
                return self.new_variable(ty, id);
            }
            (Op::Variable, &[ty, id, _]) => (ty, id),
            (_, &[ty, id, ..]) if op.is_constant() => (ty, id),
            _ => return Ok(()),
        };
        let bits = known.scalar(id).filter(|_| matches!(self.code.types.get(ty), Some(Type::Bool | Type::Int32)));
        self.set(id, Value { ty, form: bits.map_or(Form::Computed(id), Form::Known) })
    }

    /// Runs from a position to a return, or to the label `merge`.
    fn run(&mut self, mut position: usize, merge: Option<Id>, is_entry: bool) -> Parsed<Exit> {
        let (mut label, mut next_merge) = (0, None);
        loop {
            self.fuel = self.fuel.checked_sub(1).ok_or("it is too long")?;
            let instruction = *self.instructions.get(position).ok_or("a function has no end")?;
            position += 1;
            let target = match (instruction.op, instruction.operands) {
                (Op::Label, &[id]) => {
                    (label, next_merge) = (id, None);
                    continue;
                }
                (Op::SelectionMerge, &[id, _]) => {
                    next_merge = Some(id);
                    continue;
                }
                (Op::LoopMerge, &[after, again, ..]) => {
                    self.loop_depths.extend([after, again].map(|target| (target, self.code.depth())));
                    continue;
                }
                (Op::Return, []) => return Ok(Exit::Returned(None)),
                (Op::ReturnValue, &[value]) => return Ok(Exit::Returned(Some(self.get(value)?))),
                (Op::Branch, &[target]) => target,
                (Op::BranchConditional, &[condition, yes, no]) => match self.get(condition)? {
                    Value { form: Form::Known(0), .. } => no,
                    Value { form: Form::Known(_), .. } => yes,
                    condition => {
                        let merge = next_merge.ok_or("the constants do not decide when a loop ends")?;
                        self.run_both(&condition, label, [yes, no], merge, is_entry)?;
                        position = self.position(merge)?;
                        continue;
                    }
                },
                _ => {
                    self.step(instruction)?;
                    continue;
                }
            };
            position = self.branch(label, target)?;
            if Some(target) == merge {
                return Ok(Exit::Merged);
            }
        }
    }

    /// Gives the target's `OpPhi`s their values, and returns its position.
    fn branch(&mut self, from: Id, target: Id) -> Parsed<usize> {
        if self.loop_depths.get(&target).is_some_and(|&depth| depth != self.code.depth()) {
            return Err("the constants do not decide a `break` or a `continue`".to_owned());
        }
        let position = self.position(target)?;
        for phi in self.instructions[position + 1..].iter().take_while(|instruction| instruction.op == Op::Phi) {
            let [_, id, sources @ ..] = phi.operands else { continue };
            let source = sources.chunks_exact(2).find(|source| source[1] == from).ok_or("an `OpPhi` lacks a block")?;
            self.variables.insert(*id, self.get(source[0])?);
        }
        Ok(position)
    }

    /// Emits both arms of an `if` whose condition is known only at run time, up to the start of its `merge` block.
    fn run_both(&mut self, condition: &Value, from: Id, targets: [Id; 2], merge: Id, is_entry: bool) -> Parsed<()> {
        let (condition, before) = (self.code.id_of(condition)?, self.variables.clone());
        let mut run_arm = |target: Id| {
            self.code.open_arm();
            let position = self.branch(from, target)?;
            let exit = if target == merge { Exit::Merged } else { self.run(position, Some(merge), is_entry)? };
            let after = std::mem::replace(&mut self.variables, before.clone());
            match exit {
                Exit::Merged => Ok((self.code.close_arm(), Some(after))),
                Exit::Returned(_) if is_entry => Ok((self.code.close_arm(), None)),
                Exit::Returned(_) => Err("the constants do not decide where a function returns".to_owned()),
            }
        };
        let ((yes, after_yes), (no, after_no)) = (run_arm(targets[0])?, run_arm(targets[1])?);
        let (mut arms, goes_on) = ([yes, no], [after_yes.is_some(), after_no.is_some()]);
        let mut phis = Vec::new();
        self.variables = match (after_yes, after_no) {
            (Some(yes), Some(mut no)) => {
                // A variable that only one arm has is out of scope now.
                let both = yes.into_iter().filter_map(|(id, yes)| Some((id, [yes, no.remove(&id)?])));
                both.map(|(id, pair)| Ok((id, self.join(pair, &mut arms, &mut phis)?))).collect::<Parsed<_>>()?
            }
            (yes, no) => yes.or(no).ok_or("both arms of an `if` return")?,
        };

        let end = self.code.new_id();
        self.code.effect(Op::SelectionMerge, &[end, 0]);
        self.code.effect(Op::BranchConditional, &[condition, arms[0].first_label, arms[1].first_label]);
        for (arm, goes_on) in arms.into_iter().zip(goes_on) {
            self.code.add_arm(arm);
            if goes_on { self.code.effect(Op::Branch, &[end]) } else { self.code.effect(Op::Return, &[]) }
        }
        self.code.label(end);
        phis.into_iter().for_each(|phi| self.code.phi(phi));
        Ok(())
    }

    /// Merges the values that the two arms produced, and appends the operands of the necessary `OpPhi`s to `phis`.
    fn join(&mut self, [yes, no]: [Value; 2], arms: &mut [Block; 2], phis: &mut Vec<[Id; 6]>) -> Parsed<Value> {
        let ty = yes.ty;
        let form = if yes == no {
            yes.form
        } else if matches!(yes.form, Form::Parts(_)) || matches!(no.form, Form::Parts(_)) {
            let yes = self.code.within(&mut arms[0], |code| code.parts(yes))?;
            let no = self.code.within(&mut arms[1], |code| code.parts(no))?;
            Form::Parts(yes.into_iter().zip(no).map(|pair| self.join(pair.into(), arms, phis)).collect::<Parsed<_>>()?)
        } else {
            let (id, yes, no) = (self.code.new_id(), self.code.id_of(&yes)?, self.code.id_of(&no)?);
            phis.push([ty, id, yes, arms[0].last_label, no, arms[1].last_label]);
            Form::Computed(id)
        };
        Ok(Value { ty, form })
    }

    /// Interprets one instruction other than a branch or a return.
    fn step(&mut self, Instruction { op, operands }: Instruction) -> Parsed<()> {
        let (id, value) = match (op, operands) {
            (Op::FunctionParameter | Op::Line | Op::NoLine, _) => return Ok(()),
            (Op::Variable, &[ty, id, _]) => return self.new_variable(ty, id),
            (Op::Store, &[pointer, value]) => return self.store(self.get(pointer)?, self.get(value)?),
            (Op::FunctionCall, [_, id, function, arguments @ ..]) => return self.call(*id, *function, arguments),
            (Op::ControlBarrier, inputs) => {
                let ids = self.code.ids_of(&self.get_all(inputs)?)?;
                self.code.effect(op, &ids);
                return Ok(());
            }
            (Op::Phi, &[_, id, ..]) => (id, self.variables.remove(&id).ok_or("an `OpPhi` has no value")?),
            (Op::Load, &[ty, id, pointer]) => (id, self.load(ty, self.get(pointer)?)?),
            (Op::CompositeExtract, &[_, id, whole, index]) => {
                (id, self.code.part(&self.get(whole)?, &[index as usize])?)
            }
            (Op::ExtInst, [ty, id, set, number, inputs @ ..]) if PURE_EXTENDED.contains(number) => {
                let ids = self.code.ids_of(&self.get_all(inputs)?)?;
                (*id, self.code.pure(op, *ty, [vec![*set, *number], ids].concat()))
            }
            (_, [ty, id, inputs @ ..]) if is_pure(op) => (*id, self.compute(op, *ty, self.get_all(inputs)?)?),
            _ => return Err(format!("it has the instruction {op:?}")),
        };
        self.set(id, value)
    }

    fn compute(&mut self, op: Op, ty: Id, mut inputs: Vec<Value>) -> Parsed<Value> {
        let known: Vec<_> = inputs.iter().map(Value::known).collect();
        let folded = known.iter().copied().collect::<Option<Vec<_>>>().and_then(|bits| fold(op, &bits));
        let form = match (op, &known[..], folded) {
            (.., Some(bits)) => Form::Known(bits),
            (Op::Select, &[Some(condition), _, _], _) => inputs.swap_remove(if condition == 0 { 2 } else { 1 }).form,
            (Op::LogicalAnd, ..) if known.contains(&Some(0)) => Form::Known(0),
            (Op::LogicalOr, ..) if known.contains(&Some(1)) => Form::Known(1),
            (Op::CompositeConstruct, ..) if self.code.types.parts(ty)?.len() == inputs.len() => Form::Parts(inputs),
            (Op::AccessChain, [_, indices @ ..], _) if matches!(inputs[0].form, Form::Place(..)) => {
                let mut place = inputs.swap_remove(0).form;
                if let Form::Place(_, path) = &mut place {
                    for index in indices {
                        path.push(index.ok_or("the constants do not decide an index into a variable")? as usize);
                    }
                }
                place
            }
            _ => {
                let ids = self.code.ids_of(&inputs)?;
                self.code.pure(op, ty, ids).form
            }
        };
        Ok(Value { ty, form })
    }

    fn call(&mut self, id: Id, function: Id, arguments: &[Id]) -> Parsed<()> {
        let start = self.position(function)? + 1;
        for (parameter, &argument) in self.instructions[start..].iter().zip(arguments) {
            let (Op::FunctionParameter, &[_, parameter]) = (parameter.op, parameter.operands) else {
                return Err("a call has too many arguments".to_owned());
            };
            self.set(parameter, self.get(argument)?)?;
        }
        match self.run(start, None, false)? {
            Exit::Returned(Some(value)) => self.set(id, value),
            _ => Ok(()),
        }
    }

    fn new_variable(&mut self, ty: Id, id: Id) -> Parsed<()> {
        let Some(&Type::Pointer(_, pointee)) = self.code.types.get(ty) else { return Err(NO_VARIABLE.to_owned()) };
        self.variables.insert(id, Value { ty: pointee, form: Form::Undefined });
        self.set(id, Value { ty, form: Form::Place(id, Vec::new()) })
    }

    fn load(&mut self, ty: Id, pointer: Value) -> Parsed<Value> {
        if let Form::Place(variable, path) = &pointer.form {
            return self.code.part(self.variables.get(variable).ok_or(NO_VARIABLE)?, path);
        }
        let address = self.code.id_of(&pointer)?;
        if let Some(Type::Pointer(StorageClass::Input | StorageClass::PushConstant, _)) =
            self.code.types.get(pointer.ty)
        {
            return Ok(self.code.pure(Op::Load, ty, vec![address]));
        }
        let id = self.code.new_id();
        self.code.effect(Op::Load, &[ty, id, address]);
        Ok(Value { ty, form: Form::Computed(id) })
    }

    fn store(&mut self, pointer: Value, value: Value) -> Parsed<()> {
        if let Form::Place(variable, path) = &pointer.form {
            return self.code.set_part(self.variables.get_mut(variable).ok_or(NO_VARIABLE)?, path, value);
        }
        let ids = self.code.ids_of(&[pointer, value])?;
        self.code.effect(Op::Store, &ids);
        Ok(())
    }

    fn get(&self, id: Id) -> Parsed<Value> {
        self.values.get(id as usize).cloned().flatten().ok_or_else(|| format!("the id {id} has no value"))
    }

    fn get_all(&self, ids: &[Id]) -> Parsed<Vec<Value>> {
        ids.iter().map(|&id| self.get(id)).collect()
    }

    fn set(&mut self, id: Id, value: Value) -> Parsed<()> {
        *self.values.get_mut(id as usize).ok_or("an id is past the module's bound")? = Some(value);
        Ok(())
    }

    fn position(&self, id: Id) -> Parsed<usize> {
        self.positions.get(&id).copied().ok_or_else(|| format!("the id {id} is no function or label"))
    }
}

const NO_VARIABLE: &str = "a pointer has no variable";

/// Whether an instruction has only ids as its inputs, and a result that depends on them alone.
fn is_pure(op: Op) -> bool {
    let ranges = [Op::ConvertFToU..=Op::FConvert, Op::SNegate..=Op::VectorTimesScalar, Op::LogicalEqual..=Op::Not];
    matches!(op, Op::AccessChain | Op::CompositeConstruct | Op::CopyLogical | Op::Bitcast)
        || ranges.iter().any(|range| range.contains(&op))
}
