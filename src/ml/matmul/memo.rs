//! The plans that a thread chose lately. Ranking a few hundred takes the host longer than a small GEMM takes the device.

#![forbid(unsafe_code)]

use super::class::{Class, Hardware};
use super::plan::Plan;
use super::shape::Shape;
use crate::Caps;
use std::cell::RefCell;
use std::collections::HashMap;
use std::ptr;

/// A thread forgets everything when it has met more kinds of device than this, and a device's plans when it has more shapes.
const MAX_DEVICES: usize = 8;
const MAX_SHAPES: usize = 1024;

/// It holds no `Device`, which would stay open for as long as the thread lives.
struct Known {
    class: &'static Class,
    caps: Caps,
    plans: HashMap<Shape, Option<Plan>>,
}

thread_local! {
    static KNOWN: RefCell<Vec<Known>> = const { RefCell::new(Vec::new()) };
}

/// What [`Plan::choose`] gives.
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
