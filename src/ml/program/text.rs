//! How errors and a program's text name its nodes.

#![forbid(unsafe_code)]

use super::Program;
use super::memory::Home;
use super::place::Place;
use super::refusal::Refusal;
use crate::ml::Op;
use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;

/// The operation and the label of each of the caller's nodes.
#[derive(Debug, Default)]
pub struct Origins {
    nodes: Vec<(Cow<'static, str>, Option<usize>)>,
    labels: Vec<String>,
}

impl Origins {
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn set_label(&mut self, label: &str) {
        if self.labels.last().is_none_or(|last| last != label) {
            self.labels.push(label.to_owned());
        }
    }

    pub fn push(&mut self, op: &Op) {
        self.nodes.push((op.static_name(), self.labels.len().checked_sub(1)));
    }

    /// A node's label, with that label's number. Consecutive nodes with the same label have the same number.
    pub fn label(&self, node: usize) -> Option<(usize, &str)> {
        let number = self.nodes[node].1?;
        Some((number, &*self.labels[number])).filter(|(_, label)| !label.is_empty())
    }

    pub fn title(&self, node: usize) -> String {
        title(node, &self.nodes[node].0, self.label(node).map_or("", |(_, label)| label))
    }

    pub fn next_title(&self, name: &str) -> String {
        title(self.len(), name, self.labels.last().map_or("", String::as_str))
    }

    fn name(&self, node: usize) -> impl fmt::Display {
        self.nodes[node].0.escape_debug()
    }
}

fn title(node: usize, name: &str, label: &str) -> String {
    let name = name.escape_debug();
    if label.is_empty() { format!("node {node} ({name})") } else { format!("node {node} ({name} in {label:?})") }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (steps, origins) = (&self.plan.steps, &self.origins);
        write!(f, "{} nodes in {} steps", origins.len(), steps.len())?;
        let (mut names, mut label) = (HashMap::new(), None);
        for (number, step) in steps.iter().enumerate() {
            let own = origins.label(step.origin()).map(|(_, label)| label);
            if own != label {
                write!(f, "\n{:?}:", own.unwrap_or_default())?;
                label = own;
            }
            let reads: Vec<_> = step.reads().map(|read| self.name(&read.place, &mut names)).collect();
            let typed = |place: &Place| format!("{}: {}", self.name(place, &mut names), place.tensor_type());
            let writes: Vec<_> = step.outputs.iter().map(|output| &output.place).map(typed).collect();
            write!(f, "\n{number:>4}  {} = {}({})", writes.join(", "), step.name().escape_debug(), reads.join(", "))?;
            match &step.origins[..] {
                [node] => write!(f, "  # node {node}")?,
                nodes => {
                    let names: Vec<_> = nodes.iter().map(|&node| format!("{node} {}", origins.name(node))).collect();
                    write!(f, "\n      fuses nodes {}", names.join(", "))?;
                }
            }
            let of = |&node: &usize| {
                let first = self.refusals.partition_point(|refusal| refusal.consumer < node);
                self.refusals[first..].iter().take_while(move |refusal| refusal.consumer == node)
            };
            // Another fusion may have joined two nodes after one was refused.
            let open = step.origins.iter().flat_map(of).filter(|refusal| !step.origins.contains(&refusal.producer));
            for Refusal { producer, obstacle, .. } in open {
                write!(f, "\n      not fused with node {producer} ({}): {obstacle}", origins.name(*producer))?;
            }
        }
        Ok(())
    }
}

impl Program {
    /// Memories other than arguments are numbered as they first appear.
    fn name(&self, place: &Place, numbers: &mut HashMap<usize, usize>) -> String {
        let mut number = || {
            let next = numbers.len();
            *numbers.entry(place.memory).or_insert(next)
        };
        let name = match self.plan.memories[place.memory].home {
            Home::Input(number) => format!("input{number}"),
            Home::Output(number) => format!("output{number}"),
            Home::Constant(_) | Home::Scalar { .. } => format!("constant{}", number()),
            Home::Variable(_) => format!("variable{}", number()),
            Home::Temporary => format!("temporary{}", number()),
        };
        if place.offset == 0 { name } else { format!("{name}+{}", place.offset) }
    }
}
