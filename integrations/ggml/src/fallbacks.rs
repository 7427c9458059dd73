//! Warns, once, when much of a model runs on the CPU because the device cannot compute it.
//!
//! A back end never sees a whole model, so the shares come from the questions that it is asked: llama.cpp asks about
//! each weight as it loads it, and ggml's scheduler about each node.

#![forbid(unsafe_code)]

use crate::{node::Node, sync::lock};
use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};
use std::sync::Mutex;

/// There is a warning if at least this share of the weights' bytes, or of a graph's nodes, falls back.
const MIN_WARNED_SHARE: f64 = 0.1;
/// A smaller share is left out of the warning.
const MIN_LISTED_SHARE: f64 = 0.01;
/// A graph with fewer nodes is no model, but a probe or an update of the cache.
const MIN_NODES: usize = 32;
/// More nodes than a graph has. It bounds the memory of a program that asks and never computes.
const MAX_NODES: usize = 1 << 16;

#[derive(Default)]
pub struct Fallbacks(Mutex<State>);

#[derive(Default)]
struct State {
    /// The answers about weights since the last review, by name.
    weights: HashMap<String, Answer>,
    /// The answers about nodes since the last review. They are keyed by id, because the scheduler asks about a node
    /// several times.
    nodes: HashMap<usize, Answer>,
    has_warned: bool,
}

struct Answer {
    /// A weight's bytes, or 1 for a node.
    amount: usize,
    /// The name of the operation, if the device does not compute it.
    refused: Option<String>,
}

impl Fallbacks {
    pub fn note(&self, node: Node, is_on_device: bool) {
        let state = &mut *lock(&self.0);
        if state.has_warned {
            return;
        }
        let refused = (!is_on_device).then(|| node.op_name());
        // To ask where a weight may go, llama.cpp gives it an empty buffer and makes up a node that uses it.
        let is_unplaced = |source: &Node| source.buffer().is_some_and(|buffer| buffer.size == 0);
        if let Some(weight) = node.sources().find(is_unplaced) {
            state.weights.insert(weight.name(), Answer { amount: weight.size(), refused });
        } else if state.nodes.len() < MAX_NODES {
            state.nodes.insert(node.id(), Answer { amount: 1, refused });
        }
    }

    /// Prints the warning if it is due, once the answers cover a model's graph.
    pub fn review(&self) {
        let state = &mut *lock(&self.0);
        let nodes = std::mem::take(&mut state.nodes);
        if nodes.len() < MIN_NODES {
            return;
        }
        let weights = std::mem::take(&mut state.weights);
        let shares = [(share(weights.values()), "the weights"), (share(nodes.values()), "the graph's nodes")];
        if shares.iter().any(|((share, _), _)| *share >= MIN_WARNED_SHARE) {
            let parts = shares.iter().filter(|((share, _), _)| *share >= MIN_LISTED_SHARE);
            let parts = parts.map(|((share, names), whole)| format!("{:.0}% of {whole} ({names})", 100.0 * share));
            let parts = parts.collect::<Vec<_>>().join(" and ");
            // Not to ggml's log, whose warnings `llama-bench` and `llama-cli` hide.
            _ = writeln!(io::stderr(), "lapilli: warning: {parts} fall back to the CPU, which is slow");
            state.has_warned = true;
        }
    }
}

/// The share that was refused, and the operations that make it up, the largest first.
fn share<'a>(answers: impl Iterator<Item = &'a Answer>) -> (f64, String) {
    let (mut total, mut refused) = (0, BTreeMap::<&str, usize>::new());
    for answer in answers {
        total += answer.amount;
        if let Some(name) = &answer.refused {
            *refused.entry(name).or_default() += answer.amount;
        }
    }
    let mut names: Vec<_> = refused.keys().copied().collect();
    names.sort_by_key(|name| std::cmp::Reverse(refused[name]));
    (refused.values().sum::<usize>() as f64 / total.max(1) as f64, names.join(", "))
}
