//! A per-thread cache of plans. Ranking a few hundred plans takes longer than running a small GEMM.

#![forbid(unsafe_code)]

use super::class::{Class, Hardware};
use super::plan::Plan;
use super::shape::Shape;
use crate::Caps;
use std::cell::RefCell;
use std::collections::HashMap;
use std::ptr;

/// A thread clears its whole cache past this many kinds of device, and one device's plans past this many shapes.
const MAX_DEVICES: usize = 8;
const MAX_SHAPES: usize = 1024;

/// One kind of device and its plans. Holding a `Device` would keep it open for as long as the thread lives.
struct Known {
    class: &'static Class,
    caps: Caps,
    plans: HashMap<Shape, Option<Plan>>,
}

thread_local! {
    static KNOWN: RefCell<Vec<Known>> = const { RefCell::new(Vec::new()) };
}

/// [`Plan::choose`], cached.
pub fn chosen(shape: &Shape, hardware: Hardware) -> Option<Plan> {
    let choose = || Plan::choose(shape, hardware);
    let remembered = KNOWN.try_with(|known| {
        let mut known = known.borrow_mut();
        let plans = plans_for(&mut known, hardware);
        if plans.len() == MAX_SHAPES {
            plans.clear();
        }
        *plans.entry(*shape).or_insert_with(choose)
    });
    // The thread is ending, and has already dropped its table.
    remembered.unwrap_or_else(|_| choose())
}

fn plans_for<'a>(known: &'a mut Vec<Known>, hardware: Hardware) -> &'a mut HashMap<Shape, Option<Plan>> {
    let Hardware { class, caps, .. } = hardware;
    let index =
        known.iter().position(|known| ptr::eq(known.class, class) && known.caps == *caps).unwrap_or_else(|| {
            if known.len() == MAX_DEVICES {
                known.clear();
            }
            known.push(Known { class, caps: caps.clone(), plans: HashMap::new() });
            known.len() - 1
        });
    &mut known[index].plans
}
