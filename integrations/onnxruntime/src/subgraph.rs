//! A partition of the graph with its weights, and its programs for recent input shapes.

#![forbid(unsafe_code)]

use crate::caches::{Cache, Caches};
use crate::graph::{Graph, ValueId};
use crate::lower::{Builder, Constant, Tensor};
use crate::ops::{self, Role, Translation};
use lapilli::ml::{Program, ProgramCache, TensorType};
use lapilli::{Error, Result, Stream};
use std::{collections::HashMap, sync::Arc};

/// The most bytes of an input that a shape may depend on. They become part of a program's key.
const MAX_PARAMETER_BYTES: usize = 1 << 20;

/// Initializers by name.
pub type Weights = HashMap<String, Arc<Constant>>;

/// The part of a program's key that comes from one input.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Argument {
    pub tensor_type: TensorType,
    /// Its elements, if the subgraph [reads them on the host](Subgraph::reads_on_host).
    pub bytes: Option<Vec<u8>>,
}

struct Step {
    label: String,
    translation: Translation,
    inputs: Vec<Option<ValueId>>,
    outputs: Vec<Option<ValueId>>,
}

pub struct Subgraph {
    steps: Vec<Step>,
    constants: Vec<(ValueId, Arc<Constant>)>,
    inputs: Vec<ValueId>,
    outputs: Vec<ValueId>,
    /// For each value, whether the host needs its elements to build a program.
    is_parameter: Vec<bool>,
    pub caches: Caches,
    programs: ProgramCache<(Vec<Argument>, Vec<Cache>)>,
}

fn missing(what: &str) -> Error {
    Error::invalid_argument("a subgraph", format!("nothing in it defines {what}"))
}

impl Subgraph {
    /// Uploads the weights that `weights` lacks. `arguments` has the names of the inputs and of the outputs, in the
    /// order of a run.
    pub fn new(stream: &Stream, graph: &Graph, arguments: [Vec<String>; 2], weights: &mut Weights) -> Result<Self> {
        let (mut steps, mut constants) = (Vec::new(), HashMap::new());
        let mut is_parameter = vec![false; graph.values.len()];
        // Backwards, so that each node knows whether a later one needs its result on the host.
        for node in graph.nodes.iter().rev() {
            let label = node.to_string();
            let translation = ops::translate(Some(stream), graph, node).map_err(|error| error.in_call(&label))?;
            let must_fold = node.outputs.iter().flatten().any(|&output| is_parameter[output]);
            for (input, role) in translation.inputs(node).filter(|&(_, role)| role != Role::Packed) {
                is_parameter[input] |= role.is_on_host() || must_fold && role == Role::Data;
                let value = &graph.values[input];
                if let Some((bytes, tensor_type)) = value.constant.zip(value.static_type()) {
                    if !weights.contains_key(&value.name) {
                        weights.insert(value.name.clone(), Arc::new(Constant::new(Some(stream), tensor_type, bytes)?));
                    }
                    constants.insert(input, weights[&value.name].clone());
                }
            }
            steps.push(Step { label, translation, inputs: node.inputs.clone(), outputs: node.outputs.clone() });
        }
        steps.reverse();

        let ids: HashMap<_, _> = graph.values.iter().enumerate().map(|(id, value)| (&value.name, id)).collect();
        let [inputs, outputs] = arguments.map(|names| {
            names.iter().map(|name| ids.get(name).copied().ok_or_else(|| missing(name))).collect::<Result<Vec<_>>>()
        });
        let (inputs, outputs) = (inputs?, outputs?);
        let nodes: Vec<_> = graph.nodes.iter().zip(steps.iter().map(|step| &step.translation)).collect();
        let (caches, constants) = (Caches::new(&nodes, &inputs, &outputs), constants.into_iter().collect());
        Ok(Self { steps, constants, inputs, outputs, is_parameter, caches, programs: ProgramCache::new() })
    }

    pub fn input_count(&self) -> usize {
        self.inputs.len()
    }

    /// Whether a shape or a setting depends on the elements of an input.
    pub fn reads_on_host(&self, input: usize) -> bool {
        self.is_parameter[self.inputs[input]]
    }

    /// The program for these inputs. `report` sees each one that had to be compiled.
    ///
    /// The caches in `in_place` are the program's mutable inputs, and are left out of its other inputs and outputs.
    pub fn program(
        &self,
        stream: &Stream,
        arguments: &[Argument],
        in_place: &[Cache],
        report: impl FnOnce(&Program),
    ) -> Result<Arc<Program>> {
        let key = (arguments.to_vec(), in_place.to_vec());
        self.programs.get_or_compile(key, || self.compile(stream, arguments, in_place).inspect(report))
    }

    fn compile(&self, stream: &Stream, arguments: &[Argument], in_place: &[Cache]) -> Result<Program> {
        let b = Builder::new(stream.device(), Some(stream));
        let mut values = vec![None::<Tensor>; self.is_parameter.len()];
        for (position, (&input, Argument { tensor_type, bytes })) in self.inputs.iter().zip(arguments).enumerate() {
            let is_mutable = in_place.iter().any(|cache| cache.input == position);
            // A run passes every input, even one that only the host reads.
            let on_device = if is_mutable { b.mutable_input(*tensor_type) } else { b.input(*tensor_type) }?;
            values[input] = Some(match bytes {
                _ if is_mutable => on_device,
                Some(bytes) if bytes.len() <= MAX_PARAMETER_BYTES => b.decode(*tensor_type, bytes),
                _ => on_device,
            });
        }
        for (id, constant) in &self.constants {
            values[*id] = Some(b.constant(constant)?);
        }
        for step in &self.steps {
            b.begin(&step.label, step.outputs.iter().flatten().any(|&output| self.is_parameter[output]));
            let inputs = step.inputs.iter().map(|input| input.and_then(|input| values[input])).collect();
            let results = step.translation.lower(&b, inputs).map_err(|error| error.in_call(&step.label))?;
            for (output, result) in step.outputs.iter().zip(results) {
                output.inspect(|&output| values[output] = Some(result));
            }
        }
        let is_apart = |&(position, _): &(usize, _)| in_place.iter().all(|cache| cache.output != position);
        let outputs = self
            .outputs
            .iter()
            .enumerate()
            .filter(is_apart)
            .map(|(_, &output)| values[output].ok_or_else(|| missing("an output")));
        b.compile(stream, &outputs.collect::<Result<Vec<_>>>()?)
    }
}
