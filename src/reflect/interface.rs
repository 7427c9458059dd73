//! The interface of one specialized entry point: its bindings, push constants, workgroup size and shared memory.

#![forbid(unsafe_code)]

use super::outline::{EntryPoint, FOLDED_ID, Outline, PACK_ROUNDS_ID, WorkgroupSize};
use super::spirv::{Decoration, Id, Instruction, Op, Parsed, StorageClass, Words};
use super::values::Values;
use std::collections::BTreeMap;

/// Binding numbers are below this, so that one word has a bit for each.
pub const MAX_BINDINGS: usize = 32;

/// The most bytes of push constants on any device.
pub const MAX_PUSH_SIZE: usize = 256;

/// A [`LaunchHeader`] has an offset for each binding whose number is below this.
pub const OFFSET_BINDINGS: usize = 16;

/// The host's side of `LapilliLaunch` in `glsl/include/lapilli.glsl`.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct LaunchHeader {
    pub folded_grid: [u32; 3],
    pub bound: u32,
    pub offsets: [u8; OFFSET_BINDINGS],
}

/// How a kernel uses a binding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BindingKind {
    /// A uniform block.
    Uniform,
    /// A `readonly` storage buffer.
    Read,
    /// A storage buffer that may be written.
    Write,
}

/// One buffer that a kernel takes. See [`Kernel::bindings`](crate::Kernel::bindings).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Binding {
    /// The number in `layout(binding = …)`.
    pub number: u32,
    /// The block's instance name, or the block's own name if it has no instance name.
    pub name: String,
    /// How the kernel uses it.
    pub kind: BindingKind,
    /// Whether a launch may omit the buffer. A binding is optional if its block's name starts with `Optional`.
    pub optional: bool,
    /// The size in bytes of the block up to any runtime-sized array. A view must be at least this large.
    pub min_size: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Interface {
    /// In the order of their numbers.
    pub bindings: Vec<Binding>,
    /// Whether the push-constant block starts with a [`LaunchHeader`].
    pub has_header: bool,
    /// The size in bytes of the whole push-constant block. It is a multiple of 4.
    pub push_size: u64,
    pub workgroup_size: [u32; 3],
    /// In bytes, without the padding that the driver may add.
    pub shared_memory: u64,
    /// The first array length that is zero or negative with these constants. Such a length makes the module invalid.
    pub bad_length: Option<i32>,
}

impl Interface {
    pub fn new(words: &Words, outline: &Outline, entry: &EntryPoint, constants: &[u32]) -> Parsed<Self> {
        let values = Values::new(words, outline, constants);
        let used = outline.variables_of(entry);
        let (workgroup_size, bad_length) = (workgroup_size(entry, &values)?, values.bad_length);
        let mut interface = Self { workgroup_size, bad_length, ..Self::default() };
        let mut bindings = BTreeMap::<u32, Binding>::new();
        for Instruction { op, operands } in words.declarations() {
            let (Op::Variable, &[pointer, id, class, ..]) = (op, operands) else { continue };
            if used.as_ref().is_some_and(|used| !used.contains(&id)) {
                continue;
            }
            let kind = values.pointee(pointer).ok_or("a variable's type is not a pointer")?;
            let Some(class) = StorageClass::from_u32(class) else { continue };
            match class {
                StorageClass::Uniform | StorageClass::StorageBuffer => {
                    let new = binding(outline, &values, id, kind, class)?;
                    bindings.entry(new.number).or_insert_with(|| new.clone()).merge(&new)?;
                }
                StorageClass::PushConstant => interface.read_push_block(outline, &values, kind)?,
                StorageClass::Workgroup => {
                    interface.shared_memory = interface.shared_memory.saturating_add(values.size(kind).unwrap_or(0));
                }
                StorageClass::UniformConstant => {
                    return Err(format!(
                        "`{}` is an image or a sampler; only buffers can be bound",
                        outline.name(id).unwrap_or("?")
                    ));
                }
                _ => {}
            }
        }
        if interface.has_header && outline.constants.iter().any(|constant| constant.spec_id == FOLDED_ID) {
            return Err(format!("a kernel with a LapilliLaunch must leave constant_id {FOLDED_ID} to LAPILLI_FOLDED"));
        }
        if outline.has_pack_rounds && outline.constants.iter().any(|constant| constant.spec_id == PACK_ROUNDS_ID) {
            return Err(format!("the kernel must leave constant_id {PACK_ROUNDS_ID} to LAPILLI_PACK_ROUNDS"));
        }
        interface.bindings = bindings.into_values().collect();
        match interface.bindings.iter().find(|binding| binding.optional && !interface.has_header) {
            Some(binding) => {
                Err(format!("`{}` is optional, which needs a LapilliLaunch in the push constants", binding.name))
            }
            None => Ok(interface),
        }
    }

    /// Where the caller's push constants start.
    pub fn header_size(&self) -> usize {
        if self.has_header { size_of::<LaunchHeader>() } else { 0 }
    }

    /// The bytes of push constants that the caller supplies.
    #[inline]
    pub fn caller_push_size(&self) -> usize {
        self.push_size as usize - self.header_size()
    }

    fn read_push_block(&mut self, outline: &Outline, values: &Values, block: Id) -> Parsed<()> {
        let size = values.size(block).and_then(|size| size.checked_next_multiple_of(4));
        self.push_size = size.ok_or("the size of the push constants cannot be worked out")?;
        self.has_header = false;
        for (index, &member) in (0..).zip(values.members(block).unwrap_or_default()) {
            // Some compilers add a suffix for the layout.
            if outline.name(member).is_some_and(|name| name.starts_with("LapilliLaunch")) {
                let offset = outline.member_decoration(block, index, Decoration::Offset);
                if offset != Some(0) || values.size(member) != Some(size_of::<LaunchHeader>() as u64) {
                    return Err(
                        "LapilliLaunch must come first in the push constants, as lapilli.glsl declares it".to_owned()
                    );
                }
                self.has_header = true;
            }
        }
        Ok(())
    }
}

impl Binding {
    /// Merges another declaration of this binding, such as one that reads the buffer as vectors.
    fn merge(&mut self, other: &Self) -> Parsed<()> {
        if (self.kind == BindingKind::Uniform) != (other.kind == BindingKind::Uniform) {
            return Err(format!("binding {} is both a uniform and a storage buffer", self.number));
        }
        if other.kind == BindingKind::Write {
            self.kind = BindingKind::Write;
        }
        self.optional |= other.optional;
        self.min_size = self.min_size.max(other.min_size);
        Ok(())
    }
}

fn binding(outline: &Outline, values: &Values, variable: Id, block: Id, class: StorageClass) -> Parsed<Binding> {
    let number = outline.decoration(variable, Decoration::Binding).ok_or("a buffer has no binding number")?;
    let name =
        outline.name(variable).or(outline.name(block)).map_or_else(|| format!("binding {number}"), str::to_owned);
    let members =
        values.members(block).ok_or_else(|| format!("`{name}` is an array of buffers, which cannot be bound"))?;
    if outline.decoration(variable, Decoration::DescriptorSet).unwrap_or(0) != 0 {
        return Err(format!("`{name}` is not in descriptor set 0"));
    }
    if number as usize >= MAX_BINDINGS {
        return Err(format!("`{name}` has the binding number {number}; numbers must be below {MAX_BINDINGS}"));
    }
    let read_only = outline.decoration(variable, Decoration::NonWritable).is_some()
        || (0..members.len() as u32)
            .all(|index| outline.member_decoration(block, index, Decoration::NonWritable).is_some());
    // Before SPIR-V 1.3, storage buffers were uniforms with a decoration.
    let kind =
        match class == StorageClass::StorageBuffer || outline.decoration(block, Decoration::BufferBlock).is_some() {
            false => BindingKind::Uniform,
            true if read_only => BindingKind::Read,
            true => BindingKind::Write,
        };
    let optional = outline.name(block).is_some_and(|name| name.starts_with("Optional"));
    Ok(Binding { number, name, kind, optional, min_size: values.size(block).unwrap_or(0) })
}

fn workgroup_size(entry: &EntryPoint, values: &Values) -> Parsed<[u32; 3]> {
    let size = entry.workgroup_size.and_then(|size| match size {
        WorkgroupSize::Literals(size) => Some(size),
        WorkgroupSize::Constants([x, y, z]) => Some([values.scalar(x)?, values.scalar(y)?, values.scalar(z)?]),
    });
    size.ok_or_else(|| format!("the workgroup size of `{}` cannot be worked out", entry.name))
}
