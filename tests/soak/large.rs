//! All of a device's memory, and buffers above 4 GiB.

use crate::common::{device, device_with, setting};
use crate::fixtures::{MIB, affine, affine_on_cpu};
use crate::{alone, report};
use lapilli::{Buffer, Error, Limit, Result, Stream};
use std::time::Instant;

/// Takes buffers of ever smaller sizes until not even 64 KiB is left. Each is filled with its index.
fn fill_memory(stream: &Stream) -> Result<Vec<Buffer<u32>>> {
    let caps = stream.device().caps();
    let mut size = 1 << (caps.limit(Limit::HeapSize) / 5).min(caps.limit(Limit::AllocationSize)).ilog2();
    let mut buffers = Vec::new();
    while size >= 64 << 10 {
        // SAFETY: it is filled at once.
        match unsafe { stream.uninit::<u32>(size / 4) } {
            Ok(mut buffer) => {
                stream.fill(&mut buffer, buffers.len() as u32)?;
                buffers.push(buffer);
            }
            Err(Error::OutOfMemory { on_device: true, asked, .. }) if asked == Some(size as u64) => size /= 4,
            Err(error) => return Err(error),
        }
    }
    Ok(buffers)
}

fn words_at(stream: &Stream, buffer: &Buffer<u32>, start: usize) -> Result<[u32; 4]> {
    let mut words = [0; 4];
    stream.read_into(buffer.slice(start..start + 4)?, &mut words).map(|()| words)
}

#[test]
fn memory_that_is_filled_to_the_end_keeps_its_contents_and_comes_back() -> Result<()> {
    let _alone = alone();
    let heap = if setting("LAPILLI_TEST_FILL") == Some(1) { u64::MAX } else { 64 << 20 };
    let device = device_with(|builder| builder.limit(Limit::HeapSize, heap));
    let (stream, start) = (device.stream(), Instant::now());
    let bytes = |buffers: &[Buffer<u32>]| buffers.iter().map(|buffer| 4 * buffer.len() as u64).sum::<u64>();
    // Other programs, and the driver itself, may take a little meanwhile.
    let nearly = |bytes: u64| bytes - bytes / 16;
    let free = device.memory().free;

    let mut buffers = fill_memory(&stream)?;
    let (filled, left) = (bytes(&buffers), device.memory().free);
    report(format_args!("fill: {filled} of {free} bytes taken and {left} left after {:.1?}", start.elapsed()));
    assert!(filled >= nearly(free));

    // A full device still compiles a kernel, runs it, and reads back.
    for (index, buffer) in (0..).zip(&mut buffers) {
        let len = buffer.len();
        let end = buffer.slice_mut(len - 2..)?;
        affine(&stream, end.view(), 1, None, end)?;
        assert_eq!([words_at(&stream, buffer, 0)?, words_at(&stream, buffer, len / 2)?], [[index; 4]; 2]);
        assert_eq!(words_at(&stream, buffer, len - 4)?, [index, index, 3 * index + 1, 3 * index + 1]);
    }

    // Half of the first buffer fits only once the whole, which a fill still uses, has gone back to the driver.
    let half = buffers[0].len() / 2;
    assert!(matches!(stream.zeros::<u32>(half), Err(Error::OutOfMemory { .. })));
    stream.fill(&mut buffers.swap_remove(0), 7)?;
    assert_eq!(words_at(&stream, &stream.zeros(half)?, half - 4)?, [0; 4]);

    drop(buffers);
    device.trim()?;
    let memory = device.memory();
    report(format_args!("fill: {} bytes free again after {:.1?}", memory.free, start.elapsed()));
    assert!(memory.in_use + memory.pooled + memory.retiring == 0 && memory.free >= nearly(free), "{memory:?}");
    let mut again = stream.zeros::<u32>(2 * half)?;
    stream.fill(again.slice_mut(half..)?, 5)?;
    assert_eq!(words_at(&stream, &again, half - 2)?, [0, 0, 5, 5]);
    Ok(())
}

/// Fills, copies and runs a kernel on two buffers that are a little longer than `edge` words.
fn work_past(stream: &Stream, edge: usize) -> Result<()> {
    let len = edge + 1000;
    let (mut source, mut target) = (stream.zeros::<u32>(len)?, stream.zeros::<u32>(len)?);
    // The ranges are longer than `edge` too, and an index that wrapped would land on the first words.
    stream.fill(source.slice_mut(2..len - 2)?, 7)?;
    stream.write(&[1, 2, 3, 4], source.slice_mut(edge - 2..edge + 2)?)?;
    stream.copy(source.slice(..len - 1)?, target.slice_mut(1..)?)?;
    affine(stream, source.slice(edge..edge + 3)?, 5, None, target.slice_mut(edge + 501..edge + 504)?)?;
    stream.fill(target.slice_mut(edge + 600..edge + 604)?.cast::<u8>()?.slice(7..9)?, 0)?;

    let [a, b, c] = [3, 4, 7].map(|word| affine_on_cpu(word, 5));
    let expected = [
        (0, [0, 0, 0, 7]),
        (500, [7; 4]),
        (600, [7; 4]),
        (edge / 2 - 2, [7; 4]),
        (edge - 1, [1, 2, 3, 4]),
        (edge + 500, [7, a, b, c]),
        (edge + 600, [7, 7, 0, 7]),
        (len - 4, [7, 7, 7, 0]),
    ];
    for (start, words) in expected {
        assert_eq!(words_at(stream, &target, start)?, words, "at word {start}");
    }
    let whole = affine(stream, source.view(), 0, None, target.view_mut());
    assert!(matches!(whole, Err(Error::Limit { limit: Limit::StorageBufferRange, .. })), "{whole:?}");
    Ok(())
}

#[test]
fn a_buffer_above_four_gibibytes_works_or_is_refused_by_name() -> Result<()> {
    let _alone = alone();
    // The same in small, so that a device which refuses still runs every line.
    let small = device_with(|builder| builder.limit(Limit::StorageBufferRange, MIB as u64));
    work_past(&small.stream(), MIB / 4)?;

    match work_past(&device().stream(), 1 << 30) {
        Ok(()) => report(format_args!("a buffer above 4 GiB works")),
        Err(
            error @ (Error::Limit { limit: Limit::AllocationSize, asked, allowed: room, .. }
            | Error::OutOfMemory { on_device: true, asked: Some(asked), free: Some(room), .. }),
        ) if asked > room => {
            report(format_args!("a buffer above 4 GiB is refused: {error}"));
        }
        Err(error) => return Err(error),
    }
    Ok(())
}
