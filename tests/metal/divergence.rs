//! Finds the barriers that only some invocations of a workgroup may reach.
//!
//! Before Metal 3.2 a memory barrier becomes a `threadgroup_barrier` too, so one that is legal in Vulkan can hang a Mac.
//!
//! A value is *varying* if it may differ among the invocations of a workgroup: an invocation's index, the result of an
//! atomic or of most subgroup operations, and whatever depends on those. A block is *divergent* if a branch on such a value decides
//! whether it runs. Both sets grow until nothing changes, for each call of a function apart. Specialization constants
//! count as uniform and unknown, so the result holds for all their values. A load from a uniform address counts as uniform.

use spirv::{BuiltIn, Decoration, Op, Scope, StorageClass};
use std::collections::{BTreeSet, HashMap, HashSet};

type Id = u32;
type Instruction<'a> = (Op, &'a [u32]);

/// A bit for each top-level member of a value, which is set if that member is varying.
type Varying = u64;
const ALL: Varying = !0;

/// The label of the block that stands for a function's return.
const EXIT: Id = 0;

pub fn instructions(words: &[u32]) -> impl Iterator<Item = Instruction<'_>> {
    let mut rest = &words[5..];
    std::iter::from_fn(move || rest.split_off(..(rest.first()? >> 16) as usize))
        .map(|words| (Op::from_u32(words[0] & 0xffff).expect("the spirv crate knows the opcode"), &words[1..]))
}

/// For each such barrier, the names of the functions that lead to it.
pub fn divergent_barriers(words: &[u32]) -> BTreeSet<String> {
    let module = Module::new(words);
    let mut found = BTreeSet::new();
    for &entry in &module.entry_points {
        let (mut analysis, mut call) = (Analysis::new(&module), Call::default());
        while std::mem::take(&mut analysis.has_changed) {
            analysis.visit(entry, &mut call, &[], false);
        }
        found.extend(analysis.found);
    }
    found
}

#[derive(Default)]
struct Module<'a> {
    entry_points: Vec<Id>,
    functions: HashMap<Id, Function<'a>>,
    names: HashMap<Id, String>,
    constants: HashMap<Id, u32>,
    aggregate_types: HashSet<Id>,
    /// The global variables of which each invocation has its own copy, and whether they start out varying.
    own_variables: HashMap<Id, Varying>,
}

#[derive(Default)]
struct Function<'a> {
    parameters: Vec<Id>,
    blocks: Vec<(Id, Vec<Instruction<'a>>)>,
    /// For each block, the blocks that run or not by the branch at its end.
    dependents: HashMap<Id, HashSet<Id>>,
}

impl<'a> Module<'a> {
    fn new(words: &'a [u32]) -> Self {
        let uniform = [BuiltIn::WorkgroupId, BuiltIn::NumWorkgroups, BuiltIn::NumSubgroups, BuiltIn::SubgroupSize];
        let (mut module, mut open) = (Self::default(), None::<(Id, Function)>);
        for (op, operands) in instructions(words) {
            match (op, operands, &mut open) {
                (Op::EntryPoint, &[_, function, ..], _) => module.entry_points.push(function),
                (Op::Name, &[id, ref text @ ..], _) => {
                    let text = String::from_utf8_lossy(bytemuck::cast_slice(text));
                    module.names.insert(id, text.split(['\0', '(']).next().unwrap().to_owned());
                }
                (Op::Decorate, &[id, decoration, built_in], _)
                    if decoration == Decoration::BuiltIn as u32
                        && !uniform.iter().any(|&known| known as u32 == built_in) =>
                {
                    module.own_variables.insert(id, ALL);
                }
                (Op::Constant, &[_, id, bits], _) => _ = module.constants.insert(id, bits),
                (Op::TypeStruct | Op::TypeArray, &[id, ..], _) => _ = module.aggregate_types.insert(id),
                // The built-in `WorkgroupSize` is a constant.
                (Op::ConstantComposite | Op::SpecConstantComposite, &[_, id, ..], _) => {
                    module.own_variables.remove(&id);
                }
                (Op::Variable, &[_, id, class, ..], None) if class == StorageClass::Private as u32 => {
                    module.own_variables.insert(id, 0);
                }
                (Op::Function, &[_, id, ..], _) => open = Some((id, Function::default())),
                (Op::FunctionParameter, &[_, id], Some((_, function))) => function.parameters.push(id),
                (Op::Label, &[id], Some((_, function))) => function.blocks.push((id, Vec::new())),
                (Op::FunctionEnd, _, Some((_, function))) => {
                    function.find_dependents();
                    module.functions.extend(open.take());
                }
                (Op::Line | Op::NoLine, ..) => {}
                (_, _, Some((_, function))) => function.blocks.last_mut().unwrap().1.push((op, operands)),
                _ => {}
            }
        }
        module
    }

    /// The bit of the member at a constant index, or else those of all members.
    fn member(&self, index: Id) -> Varying {
        self.constants.get(&index).map_or(ALL, |&index| bit(index))
    }
}

fn bit(member: u32) -> Varying {
    1 << member.min(Varying::BITS - 1)
}

impl Function<'_> {
    /// A block depends on a branch if it can be reached from there before all of the branch's paths have met again.
    fn find_dependents(&mut self) {
        let targets = |block: &[Instruction]| match *block.last().unwrap() {
            (Op::Branch, &[target]) => vec![target],
            (Op::BranchConditional, &[_, yes, no, ..]) => vec![yes, no],
            (Op::Switch, [_, targets @ ..]) => targets.iter().copied().step_by(2).collect(),
            _ => vec![EXIT],
        };
        let successors: HashMap<_, _> = self.blocks.iter().map(|(label, block)| (*label, targets(block))).collect();
        // The blocks that lie on every path from a block to the exit. One with no entry has no known path yet.
        let mut post_dominators = HashMap::from([(EXIT, HashSet::from([EXIT]))]);
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for &(label, _) in self.blocks.iter().rev() {
                let sets = successors[&label].iter().filter_map(|next| post_dominators.get(next)).cloned();
                let Some(mut common) = sets.reduce(|a, b| &a & &b) else { continue };
                common.insert(label);
                let len = common.len();
                has_changed |= post_dominators.insert(label, common).is_none_or(|old| old.len() != len);
            }
        }
        for (&label, next) in successors.iter().filter(|(_, next)| next.len() > 1) {
            let (mut pending, mut reached) = (next.clone(), HashSet::new());
            while let Some(block) = pending.pop() {
                if (block == label || !post_dominators[&label].contains(&block)) && reached.insert(block) {
                    pending.extend(&successors[&block]);
                }
            }
            self.dependents.insert(label, reached);
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Value {
    /// For a pointer, whether its address is varying.
    varying: Varying,
    place: Option<Place>,
}

/// Where a pointer points within a variable of the invocation's own.
#[derive(Clone, Copy, PartialEq)]
struct Place {
    variable: usize,
    /// The members that it may point into, or `None` for the whole variable.
    members: Option<Varying>,
}

/// What is known of one call of a function.
#[derive(Default)]
struct Call {
    values: HashMap<Id, Value>,
    /// The blocks that end in a varying branch, and those that depend on one.
    forks: HashSet<Id>,
    divergent: HashSet<Id>,
    callees: HashMap<Id, Call>,
}

struct Analysis<'a> {
    module: &'a Module<'a>,
    globals: HashMap<Id, Value>,
    variables: Vec<Varying>,
    stack: Vec<&'a str>,
    found: BTreeSet<String>,
    has_changed: bool,
}

impl<'a> Analysis<'a> {
    fn new(module: &'a Module) -> Self {
        let (globals, variables, stack, found) = Default::default();
        let mut analysis = Self { module, globals, variables, stack, found, has_changed: true };
        for (&id, &varying) in &module.own_variables {
            let pointer = analysis.new_variable(varying);
            analysis.globals.insert(id, pointer);
        }
        analysis
    }

    fn new_variable(&mut self, varying: Varying) -> Value {
        self.variables.push(varying);
        Value { varying: 0, place: Some(Place { variable: self.variables.len() - 1, members: None }) }
    }

    fn get(&self, call: &Call, id: Id) -> Value {
        call.values.get(&id).or_else(|| self.globals.get(&id)).copied().unwrap_or_default()
    }

    /// Returns what is varying of the function's result.
    fn visit(&mut self, id: Id, call: &mut Call, arguments: &[Value], is_call_divergent: bool) -> Varying {
        let (function, mut result) = (&self.module.functions[&id], 0);
        self.stack.push(self.module.names.get(&id).map_or("?", String::as_str));
        call.values.extend(function.parameters.iter().copied().zip(arguments.iter().copied()));
        for (label, block) in &function.blocks {
            let is_divergent = is_call_divergent || call.divergent.contains(label);
            for &(op, operands) in block {
                match (op, operands) {
                    (Op::BranchConditional | Op::Switch, &[condition, ..]) => {
                        if self.get(call, condition).varying != 0 && call.forks.insert(*label) {
                            call.divergent.extend(function.dependents.get(label).into_iter().flatten());
                            self.has_changed = true;
                        }
                    }
                    (Op::ReturnValue, &[value]) => result |= self.get(call, value).varying | all_if(is_divergent),
                    (Op::ControlBarrier | Op::MemoryBarrier, &[scope, ..]) => {
                        if is_divergent && self.module.constants[&scope] != Scope::Subgroup as u32 {
                            self.found.insert(self.stack.join(" > "));
                        }
                    }
                    (Op::Store, &[pointer, value, ..]) => {
                        self.store(self.get(call, pointer), self.get(call, value).varying | all_if(is_divergent));
                    }
                    (Op::Branch | Op::Return | Op::Unreachable | Op::SelectionMerge | Op::LoopMerge, _) => {}
                    (Op::AtomicStore | Op::CooperativeMatrixStoreKHR, _) => {}
                    (_, &[ty, id, ref inputs @ ..]) => {
                        let value = self.evaluate(call, op, [ty, id], inputs, is_divergent);
                        self.has_changed |= call.values.insert(id, value).unwrap_or_default().varying != value.varying;
                    }
                    _ => panic!("{op:?} is not known"),
                }
            }
        }
        self.stack.pop();
        result
    }

    fn store(&mut self, pointer: Value, varying: Varying) {
        let Some(Place { variable, members }) = pointer.place else { return };
        let added = members.map_or(varying, |members| members & all_if(varying | pointer.varying != 0));
        self.has_changed |= added & !self.variables[variable] != 0;
        self.variables[variable] |= added;
    }

    fn evaluate(&mut self, call: &mut Call, op: Op, [ty, id]: [Id; 2], inputs: &[u32], is_divergent: bool) -> Value {
        let varying_of = |id: &Id| self.get(call, *id).varying;
        let any = |ids: &[Id]| all_if(ids.iter().any(|id| varying_of(id) != 0));
        let varying = match (op, inputs) {
            (Op::Variable, _) => return call.values.get(&id).copied().unwrap_or_else(|| self.new_variable(0)),
            (Op::AccessChain, &[base, first, ..]) => {
                let narrow =
                    |place: Place| Place { members: place.members.or(Some(self.module.member(first))), ..place };
                return Value { varying: any(inputs), place: self.get(call, base).place.map(narrow) };
            }
            (Op::Load, &[pointer, ..]) => {
                let Value { varying, place } = self.get(call, pointer);
                let read = |Place { variable, members }| {
                    members.map_or(self.variables[variable], |members| all_if(self.variables[variable] & members != 0))
                };
                varying | place.map_or(0, read)
            }
            (Op::FunctionCall, [function, arguments @ ..]) => {
                let arguments: Vec<_> = arguments.iter().map(|&id| self.get(call, id)).collect();
                self.visit(*function, call.callees.entry(id).or_default(), &arguments, is_divergent)
            }
            (Op::Phi, _) => inputs.chunks(2).fold(0, |varying, source| {
                varying
                    | varying_of(&source[0])
                    | all_if(call.forks.contains(&source[1]) || call.divergent.contains(&source[1]))
            }),
            (Op::CompositeConstruct, _) if self.module.aggregate_types.contains(&ty) => {
                (0..).zip(inputs).filter(|(_, part)| varying_of(part) != 0).fold(0, |all, (index, _)| all | bit(index))
            }
            (Op::CompositeExtract, [whole, index, ..]) => all_if(varying_of(whole) & bit(*index) != 0),
            (Op::CopyLogical | Op::CopyObject, [value]) => varying_of(value),
            // The other operands of these are literals.
            (Op::CompositeInsert | Op::VectorShuffle, _) => any(&inputs[..2]),
            (Op::ExtInst, _) => any(&inputs[2..]),
            (Op::ArrayLength, _) => 0,
            (Op::GroupNonUniformAll | Op::GroupNonUniformAny | Op::GroupNonUniformBroadcastFirst, _) => any(inputs),
            _ if (Op::AtomicLoad..=Op::AtomicXor).contains(&op) => ALL,
            _ if (Op::GroupNonUniformElect..=Op::GroupNonUniformQuadSwap).contains(&op) => ALL,
            _ if (Op::CooperativeMatrixLoadKHR..=Op::CooperativeMatrixMulAddKHR).contains(&op) => ALL,
            _ => any(inputs),
        };
        Value { varying, place: None }
    }
}

fn all_if(condition: bool) -> Varying {
    if condition { ALL } else { 0 }
}
