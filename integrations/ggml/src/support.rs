//! Whether the device can compute a node, found by adding it to a program that is never compiled.

#![forbid(unsafe_code)]

use crate::node::{Digest, Digester, Node};
use crate::{boundary::refuse, ffi, library, operands::Operands, ops, sync::lock};
use lapilli::ml::{DType, Op, Program, TensorType, Value};
use lapilli::{Device, Limit};
use std::collections::HashMap;
use std::sync::Mutex;

/// The cache of verdicts is cleared when it has this many, so that a server's memory stays bounded.
const MAX_VERDICTS: usize = 1 << 12;

/// No type asks for a larger alignment, so only an offset's remainder by this matters.
const ALIGNMENT: usize = 16;

/// ggml asks about every node of every new graph several times, and a model's layers are alike.
#[derive(Default)]
pub struct Verdicts(Mutex<HashMap<Digest, bool>>);

impl Verdicts {
    pub fn supports(&self, device: &Device, node: Node) -> bool {
        let offset = |tensor: Node| tensor.root().1 % ALIGNMENT;
        let mut digester = Digester::new();
        digester.add(node, |tensor| [0, offset(tensor)]);
        let verdicts = &mut *lock(&self.0);
        if verdicts.len() == MAX_VERDICTS {
            verdicts.clear();
        }
        *verdicts.entry(digester.finish()).or_insert_with(|| {
            let p = Program::builder(device);
            let stand_in = |tensor: Node| {
                if tensor.size() as u64 > device.caps().limit(Limit::AllocationSize) {
                    return refuse(format!("{tensor} is larger than the device's largest buffer"));
                }
                let result = TensorType::new(DType::U8, &[offset(tensor) + tensor.size()])?;
                Ok((p.apply(Op::Fill { result, value: 0.into() }, [] as [Value; 0])?, offset(tensor)))
            };
            let lowered = ops::lower(Operands { p: &p, memory: &stand_in }, node);
            let log = |error| library::log(ffi::log_level::DEBUG, &format!("cannot compute {node}: {error}"));
            lowered.map_err(|error| log(error.in_call(&node.op_name()))).is_ok()
        })
    }
}
