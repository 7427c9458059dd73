//! Whether the device can compute a node, found by recording it over stand-in memory.
//!
//! So the answer comes from the code that would run, with this device's limits, and no second list can disagree with it.

use crate::{ffi, library, node::Node, operands::Operands, ops::Lowering, sync::lock};
use lapilli::{Error, Result, Stream};
use std::collections::HashMap;
use std::sync::Mutex;

/// More shapes than this are forgotten, so that a server's memory stays flat.
const MAX_VERDICTS: usize = 1 << 12;

/// ggml asks about every node of every new graph several times, and a model's layers are alike.
#[derive(Default)]
pub struct Verdicts(Mutex<HashMap<Vec<usize>, bool>>);

impl Verdicts {
    pub fn supports(&self, stream: &Stream, node: Node) -> Result<bool> {
        if node.is_view() {
            return Ok(true);
        }
        let roots: Vec<_> = node.sources().chain([node]).map(|tensor| tensor.root().0).collect();
        let place = |tensor: Node| {
            let (root, offset) = tensor.root();
            [roots.iter().position(|other| other.id() == root.id()).unwrap_or_default(), offset]
        };
        let mut key = Vec::with_capacity(128);
        node.describe(&mut key, place);
        if let Some(&verdict) = lock(&self.0).get(&key) {
            return Ok(verdict);
        }

        let rehearsed = rehearse(stream, |recording| {
            let stand_in = |root: &Node| {
                // SAFETY: the graph never runs.
                unsafe { recording.uninit::<u8>(root.size()) }
            };
            let mut buffers = roots.iter().map(stand_in).collect::<Result<Vec<_>>>()?;
            let views: Vec<_> = buffers.iter_mut().map(|buffer| buffer.view_mut()).collect();
            let memory = |tensor: Node| views[place(tensor)[0]].slice(place(tensor)[1]..);
            Lowering::new(recording, Operands(&memory)).compute(node)
        });
        let log = |error: &Error| library::log(ffi::log_level::DEBUG, &format!("cannot compute {node}: {error}"));
        let verdict = rehearsed?.inspect_err(log).is_ok();
        let verdicts = &mut *lock(&self.0);
        if verdicts.len() == MAX_VERDICTS {
            verdicts.clear();
        }
        verdicts.insert(key, verdict);
        Ok(verdict)
    }
}

/// Records some work and throws it away. The inner error is a refusal of the work, and the outer one any other.
pub fn rehearse(stream: &Stream, work: impl FnOnce(&Stream) -> Result<()>) -> Result<Result<()>> {
    match stream.compile(work).map(drop) {
        Err(error @ (Error::InvalidArgument { .. } | Error::Limit { .. } | Error::Unsupported { .. })) => {
            Ok(Err(error))
        }
        other => other.map(Ok),
    }
}
