//! Groups the variants of a source into launchers.

use super::names::snake;
use super::signature::{Element, Signature};
use super::source::{Compiled, Variant};
use crate::compiler::Failure;

/// The variants that share one launcher.
pub struct Family<'a> {
    pub name: String,
    pub source: &'a Compiled,
    pub signature: Signature,
    /// The indices of the axes along which the members differ.
    pub axes: Vec<usize>,
    pub members: Vec<&'a Variant>,
}

impl<'a> Family<'a> {
    /// Groups a source's variants. An axis is shared if changing its word never changes the signature. There is one
    /// family for each entry point and each combination of words on the other axes.
    pub fn all_of(source: &'a Compiled) -> Result<Vec<Self>, Failure> {
        let reflected: Vec<_> = source.variants.iter().zip(signatures(source)?).collect();
        let keeps_signature = |axis: &usize| {
            reflected.iter().all(|(variant, signatures)| {
                let mut start = variant.choices.clone();
                start[*axis] = 0;
                reflected.iter().any(|(other, others)| other.choices == start && others == signatures)
            })
        };
        let (shared, split): (Vec<_>, Vec<_>) = (0..source.axes.len()).partition(keeps_signature);

        let mut families = Vec::new();
        for (first, signatures) in &reflected {
            if shared.iter().any(|&axis| first.choices[axis] > 0) {
                continue;
            }
            let is_member = |other: &&Variant| split.iter().all(|&axis| other.choices[axis] == first.choices[axis]);
            let words = split.iter().map(|&axis| &source.axes[axis].words[first.choices[axis]]);
            families.extend(signatures.iter().map(|signature| {
                let words = words.clone().chain(Some(&signature.entry).filter(|&entry| entry != "main"));
                Self {
                    name: words.fold(source.stem.clone(), |name, word| format!("{name}_{}", snake(word))),
                    source,
                    signature: signature.clone(),
                    axes: shared.clone(),
                    members: source.variants.iter().filter(is_member).collect(),
                }
            }));
        }
        Ok(families)
    }
}

/// The signatures of each variant, with the source's `@element` types applied.
fn signatures(source: &Compiled) -> Result<Vec<Vec<Signature>>, Failure> {
    let reflect = |variant: &Variant| {
        Signature::reflect(&variant.spirv).map_err(|reason| Failure::new(&source.file, None, reason))
    };
    let mut signatures: Vec<_> = source.variants.iter().map(reflect).collect::<Result<_, _>>()?;
    for stated in &source.elements {
        let buffers = signatures.iter_mut().flatten().flat_map(|signature| &mut signature.buffers);
        let named: Vec<_> = buffers.filter(|buffer| buffer.name == stated.buffer).collect();
        if named.is_empty() {
            return Err(Failure::new(
                &stated.file,
                Some(stated.line),
                format!("no buffer is named `{}`", stated.buffer),
            ));
        }
        named.into_iter().for_each(|buffer| buffer.element = stated.rust.clone().map_or(Element::Any, Element::Stated));
    }
    Ok(signatures)
}
