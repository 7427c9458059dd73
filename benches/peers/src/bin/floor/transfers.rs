//! Transfers between host and device.

use crate::{
    gpu::Gpu,
    memory::{DEVICE, DOWNLOAD, UPLOAD},
};
use lapilli_peers::{
    PIECES, SLOTS,
    common::{self, Outcome},
};
use std::{collections::VecDeque, thread};

/// The bus alone: from and to mapped memory.
pub fn dma(gpu: &Gpu, bytes: usize) -> Outcome {
    let (up, buffer, down) = (gpu.buffer(bytes, UPLOAD)?, gpu.buffer(bytes, DEVICE)?, gpu.buffer(bytes, DOWNLOAD)?);
    let sent = common::pattern(bytes, 0);
    up.host.copy_from_slice(&sent);
    let rate = |from, to| {
        let commands = gpu.commands()?.record(|c| c.copy(from, to, bytes))?;
        common::time_transfer(bytes, || gpu.queue.run(commands))
    };
    common::report_transfers("dma", [rate(&up, &buffer)?, rate(&buffer, &down)?], &sent, down.host)
}

/// From and to ordinary memory through a staging ring, which `threads` threads fill and drain.
pub fn pageable(gpu: &Gpu, bytes: usize, threads: usize) -> Outcome {
    let (queue, piece, depth) = (&gpu.queue, bytes / PIECES, SLOTS / threads);
    let (sent, mut received) = (common::pattern(bytes, threads as u32), vec![0; bytes]);
    let buffer = gpu.buffer(bytes, DEVICE)?;
    let (up, down) = (gpu.buffer(SLOTS * piece, UPLOAD)?, gpu.buffer(SLOTS * piece, DOWNLOAD)?);
    let (mut uploads, mut downloads) = (Vec::new(), Vec::new());
    for i in 0..PIECES {
        let (slot, offset) = (i % SLOTS * piece, i * piece);
        uploads.push(gpu.commands()?.record(|c| c.copy_at(&up, slot, &buffer, offset, piece))?);
        downloads.push(gpu.commands()?.record(|c| c.copy_at(&buffer, offset, &down, slot, piece))?);
    }

    let upload = common::time_transfer(bytes, || {
        in_lanes(threads, up.host, sent.chunks(piece).zip(&uploads), |mut slots, pieces| {
            let mut tickets = vec![0; depth];
            for (i, (data, &copy)) in pieces.into_iter().enumerate() {
                queue.wait(tickets[i % depth])?;
                slots[i % depth].copy_from_slice(data);
                tickets[i % depth] = queue.submit(copy)?;
            }
            tickets.into_iter().try_for_each(|ticket| queue.wait(ticket))
        })
    })?;
    let download = common::time_transfer(bytes, || {
        in_lanes(threads, down.host, received.chunks_mut(piece).zip(&downloads), |slots, pieces| {
            let (targets, copies): (Vec<_>, Vec<_>) = pieces.into_iter().unzip();
            let mut submissions = copies.into_iter().map(|&copy| queue.submit(copy));
            let mut tickets: VecDeque<_> = submissions.by_ref().take(depth).collect();
            for (i, target) in targets.into_iter().enumerate() {
                queue.wait(tickets.pop_front().expect("a ticket for each piece")?)?;
                target.copy_from_slice(slots[i % depth]);
                tickets.extend(submissions.next());
            }
            Ok(())
        })
    })?;
    common::report_transfers(&format!("pageable_{threads}t"), [upload, download], &sent, &received)
}

/// Deals `pieces` round-robin to `threads` threads, each with the ring slots that its pieces use.
/// Piece `i` uses slot `i % SLOTS`, so no slot is shared if `threads` divides `SLOTS`.
fn in_lanes<Piece: Send>(
    threads: usize,
    ring: &mut [u8],
    pieces: impl Iterator<Item = Piece>,
    work: impl Fn(Vec<&mut [u8]>, Vec<Piece>) -> Outcome + Sync,
) -> Outcome {
    let mut lanes: Vec<_> = (0..threads).map(|_| (Vec::new(), Vec::new())).collect();
    ring.chunks_mut(ring.len() / SLOTS).enumerate().for_each(|(i, slot)| lanes[i % threads].0.push(slot));
    pieces.enumerate().for_each(|(i, piece)| lanes[i % threads].1.push(piece));
    thread::scope(|scope| {
        let running: Vec<_> = lanes.into_iter().map(|(slots, pieces)| scope.spawn(|| work(slots, pieces))).collect();
        running.into_iter().try_for_each(|lane| lane.join().map_err(|_| "a copying thread panicked")?)
    })
}
