//! The *outline* of a module: the declarations that do not depend on specialization. These are its entry points,
//! constants, names and decorations.

#![forbid(unsafe_code)]

use super::constant::Scalar;
use super::spirv::{Decoration, Id, Instruction, Op, Parsed, Words, string};
use spirv::{BuiltIn, ExecutionMode, ExecutionModel};
use std::collections::{HashMap, HashSet};

/// The most specialization constants that a module may declare.
pub const MAX_CONSTANTS: usize = 64;
/// The id of `LAPILLI_FOLDED` in `lapilli.glsl`. The runtime sets that constant, so an outline omits it.
pub const FOLDED_ID: u32 = 2046;
/// The id of `LAPILLI_PACK_ROUNDS` in `ieee.glsl`, which the runtime also sets.
pub const PACK_ROUNDS_ID: u32 = 2045;
const MAX_ENTRY_POINTS: usize = 4096;

// Enumerants as `u32`s, so that patterns can match them against operands.
const COMPUTE: u32 = ExecutionModel::GLCompute as u32;
const LOCAL_SIZE: u32 = ExecutionMode::LocalSize as u32;
const LOCAL_SIZE_ID: u32 = ExecutionMode::LocalSizeId as u32;

pub struct EntryPoint {
    pub name: String,
    pub function: Id,
    pub interface: Vec<Id>,
    pub workgroup_size: Option<WorkgroupSize>,
}

#[derive(Clone, Copy)]
pub enum WorkgroupSize {
    Literals([u32; 3]),
    Constants([Id; 3]),
}

pub struct SpecConstant {
    pub spec_id: u32,
    /// Several declarations may share one id.
    pub names: Vec<String>,
    pub scalar: Scalar,
    pub default: u32,
}

impl SpecConstant {
    pub fn name(&self) -> String {
        self.names.first().cloned().unwrap_or_else(|| format!("constant_id {}", self.spec_id))
    }
}

#[derive(Default)]
pub struct Outline {
    pub capabilities: Vec<u32>,
    pub entry_points: Vec<EntryPoint>,
    pub constants: Vec<SpecConstant>,
    /// Whether the module declares `LAPILLI_PACK_ROUNDS`.
    pub has_pack_rounds: bool,
    /// Keyed by target and member.
    names: HashMap<(Id, Option<u32>), String>,
    /// Keyed by target, member and decoration. The value is the first operand, or 0 without one.
    decorations: HashMap<(Id, Option<u32>, u32), u32>,
    /// For each function, the functions that it calls and the pointers that it uses.
    references: HashMap<Id, HashSet<Id>>,
}

impl Outline {
    pub fn new(words: &Words) -> Parsed<Self> {
        let mut outline = Self::default();
        outline.read_annotations(words)?;
        outline.read_functions(words)?;
        outline.read_constants(words)?;
        Ok(outline)
    }

    pub fn name(&self, id: Id) -> Option<&str> {
        self.name_of(id, None)
    }

    /// The name of an id, or of one of its members.
    pub fn name_of(&self, id: Id, member: Option<u32>) -> Option<&str> {
        self.names.get(&(id, member)).map(String::as_str).filter(|name| !name.is_empty())
    }

    pub fn decoration(&self, id: Id, decoration: Decoration) -> Option<u32> {
        self.decorations.get(&(id, None, decoration as u32)).copied()
    }

    pub fn member_decoration(&self, id: Id, member: u32, decoration: Decoration) -> Option<u32> {
        self.decorations.get(&(id, Some(member), decoration as u32)).copied()
    }

    /// The ids of the variables that an entry point may use, or `None` for all variables. The only entry point of a
    /// module gets all of them, so that variants of one source take the same arguments.
    pub fn variables_of(&self, entry: &EntryPoint) -> Option<HashSet<Id>> {
        if self.entry_points.len() == 1 {
            return None;
        }
        // Before SPIR-V 1.4, an entry point lists only its inputs and outputs.
        let mut reached: HashSet<Id> = entry.interface.iter().copied().collect();
        let mut pending = vec![entry.function];
        while let Some(function) = pending.pop() {
            pending.extend(self.references.get(&function).into_iter().flatten().filter(|&&id| reached.insert(id)));
        }
        Some(reached)
    }

    fn read_annotations(&mut self, words: &Words) -> Parsed<()> {
        let mut sizes = HashMap::new();
        for Instruction { op, operands } in words.declarations() {
            match (op, operands) {
                (Op::Capability, &[capability]) => self.capabilities.push(capability),
                (Op::EntryPoint, &[COMPUTE, function, ref rest @ ..]) => {
                    let (name, interface) = string(rest)?;
                    self.entry_points.push(EntryPoint {
                        name,
                        function,
                        interface: interface.to_vec(),
                        workgroup_size: None,
                    });
                }
                (Op::ExecutionMode, &[function, LOCAL_SIZE, x, y, z]) => {
                    sizes.insert(function, WorkgroupSize::Literals([x, y, z]));
                }
                (Op::ExecutionModeId, &[function, LOCAL_SIZE_ID, x, y, z]) => {
                    sizes.insert(function, WorkgroupSize::Constants([x, y, z]));
                }
                (Op::Name, &[id, ref rest @ ..]) => _ = self.names.insert((id, None), string(rest)?.0),
                (Op::MemberName, &[id, member, ref rest @ ..]) => {
                    self.names.insert((id, Some(member)), string(rest)?.0);
                }
                (Op::Decorate, &[id, decoration, ref rest @ ..]) => {
                    self.decorations.insert((id, None, decoration), rest.first().copied().unwrap_or(0));
                }
                (Op::MemberDecorate, &[id, member, decoration, ref rest @ ..]) => {
                    self.decorations.insert((id, Some(member), decoration), rest.first().copied().unwrap_or(0));
                }
                (Op::DecorationGroup, _) => return Err("decoration groups are not supported".to_owned()),
                // The built-in takes precedence over every entry point's execution mode.
                (Op::ConstantComposite | Op::SpecConstantComposite, &[_, id, x, y, z])
                    if self.decoration(id, Decoration::BuiltIn) == Some(BuiltIn::WorkgroupSize as u32) =>
                {
                    sizes.insert(0, WorkgroupSize::Constants([x, y, z]));
                }
                _ => {}
            }
        }
        for entry in &mut self.entry_points {
            entry.workgroup_size = sizes.get(&0).or(sizes.get(&entry.function)).copied();
        }
        if !words.declarations().any(|instruction| instruction.op == Op::MemoryModel) {
            return Err("it declares no memory model".to_owned());
        }
        match self.entry_points.len() {
            0 => Err("it has no compute entry point".to_owned()),
            1..=MAX_ENTRY_POINTS => Ok(()),
            count => Err(format!("it has {count} entry points, and the limit is {MAX_ENTRY_POINTS}")),
        }
    }

    /// Records what each function references. It also detects a module that was truncated between two instructions.
    fn read_functions(&mut self, words: &Words) -> Parsed<()> {
        let mut open: Option<(Id, HashSet<Id>)> = None;
        let mut called: Vec<Id> = self.entry_points.iter().map(|entry| entry.function).collect();
        for Instruction { op, operands } in words.instructions() {
            match (op, operands, &mut open) {
                (Op::Function, &[_, id, ..], None) => open = Some((id, HashSet::new())),
                (Op::FunctionEnd, _, Some(_)) => self.references.extend(open.take()),
                (Op::Function | Op::FunctionEnd, ..) => return Err("its functions are not well formed".to_owned()),
                (_, _, Some((_, references))) => {
                    references.extend(pointer_operands(op, operands));
                    called.extend(operands.get(2).filter(|_| op == Op::FunctionCall));
                }
                _ => {}
            }
        }
        let whole = open.is_none() && called.iter().all(|function| self.references.contains_key(function));
        if whole { Ok(()) } else { Err("it is cut short: a function is missing or has no end".to_owned()) }
    }

    fn read_constants(&mut self, words: &Words) -> Parsed<()> {
        let mut axes = HashMap::new();
        for entry in &self.entry_points {
            if let Some(WorkgroupSize::Constants(ids)) = entry.workgroup_size {
                axes.extend(ids.into_iter().zip(["workgroup_size_x", "workgroup_size_y", "workgroup_size_z"]));
            }
        }
        let mut scalars = HashMap::new();
        for Instruction { op, operands } in words.declarations() {
            let (kind, id, default) = match (op, operands) {
                (Op::SpecConstantTrue, &[kind, id]) => (kind, id, 1),
                (Op::SpecConstantFalse, &[kind, id]) => (kind, id, 0),
                (Op::SpecConstant, &[kind, id, bits]) => (kind, id, bits),
                _ => {
                    scalars.extend(scalar_type(op, operands));
                    continue;
                }
            };
            // Constants of other widths keep their defaults.
            let (Some(spec_id), Some(&scalar)) = (self.decoration(id, Decoration::SpecId), scalars.get(&kind)) else {
                continue;
            };
            if spec_id == FOLDED_ID && self.name(id) == Some("LAPILLI_FOLDED") {
                continue;
            }
            if spec_id == PACK_ROUNDS_ID && self.name(id) == Some("LAPILLI_PACK_ROUNDS") {
                self.has_pack_rounds = true;
                continue;
            }
            let names: Vec<_> = self.name(id).into_iter().chain(axes.get(&id).copied()).map(str::to_owned).collect();
            match self.constants.iter_mut().find(|constant| constant.spec_id == spec_id) {
                // glslang gives `local_size_x_id` a default of 1, which a named constant with the same id overrides.
                Some(known) if axes.contains_key(&id) => known.names.extend(names),
                Some(known) => {
                    *known = SpecConstant { spec_id, names: [names, known.names.clone()].concat(), scalar, default }
                }
                None => self.constants.push(SpecConstant { spec_id, names, scalar, default }),
            }
            if self.constants.len() > MAX_CONSTANTS
                || self.constants.iter().any(|known| known.names.len() > MAX_CONSTANTS)
            {
                return Err(format!("it has more than {MAX_CONSTANTS} specialization constants"));
            }
        }
        Ok(())
    }
}

fn scalar_type(op: Op, operands: &[u32]) -> Option<(Id, Scalar)> {
    match (op, operands) {
        (Op::TypeBool, &[id]) => Some((id, Scalar::Bool)),
        (Op::TypeInt, &[id, 32, 0]) => Some((id, Scalar::U32)),
        (Op::TypeInt, &[id, 32, 1]) => Some((id, Scalar::I32)),
        (Op::TypeFloat, &[id, 32]) => Some((id, Scalar::F32)),
        _ => None,
    }
}

/// The operands of an instruction that may name a global variable or a function.
fn pointer_operands(op: Op, operands: &[u32]) -> &[Id] {
    let range = match op {
        Op::Store | Op::AtomicStore => 0..1,
        Op::CopyMemory => 0..2,
        Op::Load | Op::CopyObject | Op::AtomicFAddEXT | Op::AtomicFMinEXT | Op::AtomicFMaxEXT => 2..3,
        _ if (Op::AccessChain..=Op::ArrayLength).contains(&op) || (Op::AtomicLoad..=Op::AtomicXor).contains(&op) => {
            2..3
        }
        Op::FunctionCall => 2..operands.len(),
        Op::ExtInst => 4..operands.len(),
        _ => 0..0,
    };
    operands.get(range).unwrap_or_default()
}
