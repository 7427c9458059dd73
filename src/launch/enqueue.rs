//! Validates a dispatch against its kernel's reflected interface, and queues it.

use super::{Arg, Grid, Launch};
use crate::buffer::Bytes;
use crate::caps::Limit;
use crate::error::{Error, Result};
use crate::memory::Region;
use crate::queue::{Action, Command, Groups};
use crate::shader::{Binding, BindingKind, LaunchHeader, MAX_BINDINGS, MAX_PUSH_SIZE};

pub enum Size<'a> {
    Direct(Grid),
    Indirect(Bytes<'a>),
}

impl<'a> Launch<'a> {
    /// # Safety
    /// As for `dispatch` or `dispatch_indirect`.
    pub(super) unsafe fn enqueue(&self, size: Size<'a>) -> Result<()> {
        let interface = &self.pipeline.interface;
        self.check_signature()?;
        let mut header = LaunchHeader::default();
        let mut regions = [Region::default(); MAX_BINDINGS];
        let regions = &mut regions[..self.args.len()];
        for ((region, binding), arg) in regions.iter_mut().zip(&interface.bindings).zip(self.args) {
            *region = self.bind(binding, arg, &mut header)?;
        }
        let (groups, grid) = match size {
            Size::Direct(grid) if grid.0.contains(&0) => return Ok(()),
            Size::Direct(grid) => (Groups::Direct(self.fit(grid, &mut header)?), None),
            Size::Indirect(grid) => (Groups::Indirect(grid.region), Some((grid, false))),
        };
        let pipeline = if header.folded_grid == [0; 3] { self.pipeline } else { self.pipeline.for_folded_grids()? };
        if !self.stream.is_compiling() {
            pipeline.load()?;
        }

        let mut push = [0; MAX_PUSH_SIZE];
        if interface.has_header {
            push[..size_of::<LaunchHeader>()].copy_from_slice(bytemuck::bytes_of(&header));
        }
        push[interface.header_size()..][..self.push.len()].copy_from_slice(self.push);
        let push = &push[..interface.push_size as usize];

        let cost = self.cost.unwrap_or_else(|| regions.iter().map(|region| region.size).sum());
        let command = Command {
            action: Action::Dispatch { pipeline, regions, push, groups, addressed: &[] },
            cost,
            effort: self.effort,
            tag: self.tag,
        };
        let bound = self.args.iter().zip(&interface.bindings);
        let memory =
            bound.filter_map(|(arg, binding)| Some((arg.bytes?, binding.kind == BindingKind::Write))).chain(grid);
        // SAFETY: the command was checked against the pipeline and the device's limits, `bind` checked that the stream
        // can use its memory, and the caller guarantees the kernel's behaviour.
        unsafe {
            if self.addressed.is_empty() {
                self.stream.enqueue(&command, memory)
            } else {
                self.enqueue_with_addressed(&command, memory)
            }
        }
    }

    /// Queues a dispatch together with the views that it accesses through buffer addresses.
    ///
    /// # Safety
    /// As for `Stream::enqueue`, except that `bound` need not include those views.
    #[cold]
    unsafe fn enqueue_with_addressed(
        &self,
        command: &Command,
        bound: impl Iterator<Item = (Bytes<'a>, bool)> + Clone,
    ) -> Result<()> {
        let (name, views) =
            (&self.pipeline.name, self.addressed.iter().filter_map(|arg| Some((arg.bytes?, arg.writable))));
        let (mut command, mut accesses) = (*command, Vec::with_capacity(self.addressed.len()));
        for (bytes, writes) in views.clone() {
            let region = self.stream.check_usable(bytes, name)?.placed(name)?;
            accesses.extend((region.size > 0).then(|| region.access(writes)));
            command.cost = self.cost.unwrap_or(command.cost.saturating_add(region.size));
        }
        if let Action::Dispatch { addressed, .. } = &mut command.action {
            *addressed = &accesses;
        }
        // SAFETY: the caller guarantees the command, and the loop above checked the addressed views.
        unsafe { self.stream.enqueue(&command, bound.chain(views)) }
    }

    #[inline]
    fn check_signature(&self) -> Result<()> {
        let interface = &self.pipeline.interface;
        let push_size = interface.caller_push_size();
        if self.is_foreign {
            Err(self.invalid("the kernel belongs to another device".to_owned()))
        } else if self.args.len() != interface.bindings.len() {
            let names: Vec<_> = interface.bindings.iter().map(|binding| binding.name.as_str()).collect();
            Err(self.invalid(format!(
                "it takes {} buffers ({}), but got {}",
                names.len(),
                names.join(", "),
                self.args.len()
            )))
        } else if self.push.len().next_multiple_of(4) != push_size {
            Err(self.invalid(format!("it takes {push_size} bytes of push constants, but got {}", self.push.len())))
        } else {
            Ok(())
        }
    }

    /// The region to bind for an argument. Normally that is its view. If the kernel takes offsets in a `LapilliLaunch`,
    /// the region is widened to start at an aligned offset and to end on a whole word.
    #[inline]
    fn bind(&self, binding: &Binding, arg: &Arg, header: &mut LaunchHeader) -> Result<Region> {
        let (device, name) = (self.stream.device(), &binding.name);
        let written = binding.kind == BindingKind::Write;
        let placeholder = || Ok(device.shared.memory.placeholder(written.then_some(self.stream.index)));
        let view = match arg.bytes {
            Some(bytes) => self.stream.check_usable(bytes, &self.pipeline.name)?.region,
            None if binding.optional => return placeholder(),
            None => return Err(self.invalid(format!("`{name}` is not optional"))),
        };
        if written && !arg.writable {
            return Err(self.invalid(format!("`{name}` is not `readonly`, so it takes `Arg::write`")));
        } else if view.size < binding.min_size {
            return Err(self.invalid(format!("`{name}` needs {} bytes, but got {}", binding.min_size, view.size)));
        }
        header.bound |= 1 << binding.number;
        if view.size == 0 {
            return placeholder();
        }

        let (alignment, limit, offset) = match binding.kind {
            BindingKind::Uniform => (device.shared.gpu.physical.uniform_alignment, Limit::UniformBufferRange, None),
            _ => {
                let offset =
                    header.offsets.get_mut(binding.number as usize).filter(|_| self.pipeline.interface.has_header);
                (device.caps().limit(Limit::OffsetAlignment), Limit::StorageBufferRange, offset)
            }
        };
        let remainder = view.offset & (alignment - 1);
        let size = match offset {
            Some(offset) => {
                *offset = remainder as u8;
                (remainder + view.size).next_multiple_of(4)
            }
            None if remainder == 0 => view.size,
            None => {
                let reason =
                    format!("`{name}` must start at a multiple of {alignment} bytes, but is {remainder} past one");
                return Err(self.invalid(
                    reason + "; only storage bindings 0 to 15 of a kernel with a LapilliLaunch may start at any offset",
                ));
            }
        };
        let allowed = device.caps().limit(limit);
        if size > allowed {
            return Err(Error::Limit {
                operation: format!("`{name}` of {}", self.pipeline.name),
                limit,
                asked: size,
                allowed,
            });
        }
        Ok(Region { buffer: view.buffer, offset: view.offset - remainder, size })
    }

    /// The grid to dispatch, which is folded if it exceeds the device's limits.
    #[inline]
    fn fit(&self, grid: Grid, header: &mut LaunchHeader) -> Result<[u32; 3]> {
        let limits = self.stream.device().caps().workgroup_count;
        let Some((side, limit)) = grid.excess(limits) else { return Ok(grid.0) };
        header.folded_grid = grid.0;
        grid.fold(limits).filter(|_| self.pipeline.interface.has_header).ok_or_else(|| Error::Limit {
            operation: format!("the grid {:?} of {}", grid.0, self.pipeline.name),
            limit: Limit::WorkgroupCount,
            asked: side.into(),
            allowed: limit.into(),
        })
    }

    #[cold]
    pub(super) fn invalid(&self, reason: String) -> Error {
        Error::invalid_argument(&self.pipeline.name, reason)
    }
}
