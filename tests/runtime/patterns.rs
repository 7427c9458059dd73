//! Long sequences of commands whose patterns of access are hard to plan in linear time. The runtime benchmark uses them too.

use lapilli::{Arg, Buffer, Kernel, Result, Stream, View, ViewMut};

/// The words in a row. Its 256 bytes are aligned for every device, so that no binding takes in a neighbour.
const ROW: usize = 64;
/// A prime, so that a walk with this stride reaches every row, in an order that is not that of their addresses.
const STRIDE: usize = 7919;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pattern {
    /// Each command reads the whole table, and writes the next row of it.
    Rows,
    /// Each command reads the whole table and the last command's temporary, and writes a temporary of its own.
    Temporaries,
    /// Half of the commands each write a temporary. The others then each read one, and write a scattered row.
    Wide,
    /// Each command writes a buffer of its own, in a scattered order.
    Buffers,
}

/// The commands of a pattern, with the memory that they work on.
pub struct Job {
    pattern: Pattern,
    commands: usize,
    /// `affine`, with its default multiplier of 1.
    kernel: Kernel,
    /// A row for each command, after a first row that stays zero.
    table: Buffer<u32>,
    buffers: Vec<Buffer<u32>>,
}

impl Pattern {
    pub const ALL: [Self; 4] = [Self::Rows, Self::Temporaries, Self::Wide, Self::Buffers];

    /// `commands` is even.
    pub fn job(self, stream: &Stream, affine: &Kernel, commands: usize) -> Result<Job> {
        let buffer_count = if self == Self::Buffers { commands } else { 0 };
        // SAFETY: only the first word of each is read, after the job has written it.
        let buffers = (0..buffer_count).map(|_| unsafe { stream.uninit(1) }).collect::<Result<_>>()?;
        Ok(Job { pattern: self, commands, kernel: affine.clone(), table: stream.zeros((commands + 1) * ROW)?, buffers })
    }
}

impl Job {
    pub fn enqueue(&mut self, stream: &Stream) -> Result<()> {
        let (commands, table) = (self.commands, self.table.view_mut());
        let row = |index: usize| table.slice(index * ROW..(index + 1) * ROW);
        // SAFETY: only the first word of each is read, after a command has written it.
        let temporary = || unsafe { stream.uninit::<u32>(1) };
        // On the first word of each view, `result = source + addend + bias`.
        let add = |source: View<u32>, addend: usize, bias: Option<View<u32>>, result: ViewMut<u32>| {
            let args = [Arg::read(source), bias.map_or(Arg::none(), Arg::read), Arg::write(result)];
            // SAFETY: the kernel touches one word of each view, and none is empty.
            unsafe { stream.launch(&self.kernel).args(&args).push(&[1, addend as u32]).cost(12).dispatch(1) }
        };
        let zero = row(0)?.view();
        match self.pattern {
            Pattern::Rows => {
                (0..commands).try_for_each(|index| add(table.view(), 1, Some(row(index)?.view()), row(index + 1)?))
            }
            Pattern::Temporaries => {
                let mut last: Option<Buffer<u32>> = None;
                for _ in 1..commands {
                    let mut next = temporary()?;
                    add(table.view(), 1, last.as_ref().map(Buffer::view), next.view_mut())?;
                    last = Some(next);
                }
                add(table.view(), 1, last.as_ref().map(Buffer::view), row(commands)?)
            }
            Pattern::Wide => {
                let mut values = (0..commands / 2).map(|_| temporary()).collect::<Result<Vec<_>>>()?;
                values.iter_mut().zip(1..).try_for_each(|(value, number)| add(zero, number, None, value.view_mut()))?;
                scattered(values.len()).try_for_each(|index| add(values[index].view(), 0, None, row(index + 1)?))
            }
            Pattern::Buffers => {
                scattered(commands).try_for_each(|index| add(zero, index + 1, None, self.buffers[index].view_mut()))
            }
        }
    }

    /// Whether the memory holds what one or more runs of the commands leave there.
    pub fn has_run(&mut self, stream: &Stream) -> Result<bool> {
        let commands = self.commands;
        // The step is how many rows lie between those that hold their own number. Of the buffers, a sample is checked.
        let (step, last) = match self.pattern {
            Pattern::Rows => (1, commands),
            Pattern::Temporaries => (commands, commands),
            Pattern::Wide => (1, commands / 2),
            Pattern::Buffers => (commands.div_ceil(1000), commands),
        };
        let numbers = (step..=last).step_by(step);
        for number in numbers.clone() {
            if let Some(buffer) = self.buffers.get(number - 1) {
                stream.copy(buffer, self.table.slice_mut(number * ROW..=number * ROW)?)?;
            }
        }
        let table = stream.to_vec(&self.table)?;
        Ok(numbers.into_iter().all(|number| table[number * ROW] as usize == number))
    }
}

fn scattered(len: usize) -> impl Iterator<Item = usize> {
    (0..len).map(move |index| index * STRIDE % len)
}
