use super::reference;
use crate::array::{Form::*, *};
use crate::data::{BIASED, Data};
use crate::harness::*;
use fastrand::Rng;
use lapilli::ml::{self, DType::*, DeltaNet, DeltaNetInputs, RecurrentState, ScanInputs, Tensor, TensorMut};
use lapilli::{Result, Stream};
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Layer {
    DeltaNet,
    /// With a gate for each column.
    KimiDelta,
    /// With a rate for each column.
    Mamba1,
    Mamba2,
}

const LAYERS: [Layer; 4] = [Layer::DeltaNet, Layer::KimiDelta, Layer::Mamba1, Layer::Mamba2];

impl Layer {
    fn is_scan(self) -> bool {
        matches!(self, Self::Mamba1 | Self::Mamba2)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Store {
    Nothing,
    InPlace,
    Snapshots(usize),
}

#[derive(Clone, Debug)]
struct Case {
    layer: Layer,
    sequences: usize,
    tokens: usize,
    heads: usize,
    key_heads: usize,
    rows: usize,
    columns: usize,
    /// Of the query, the key, the value, the gate, beta and the output, or of what the scan has in their places.
    kinds: [Kind; 6],
    state_form: Form,
    data: Data,
    gates: Range<f64>,
    steps: Range<f64>,
    /// The length of the table, and the indices into it.
    indices: Option<(usize, &'static [u32])>,
    lengths: Option<&'static [u32]>,
    store: Store,
    has_out: bool,
    tiled_heads: bool,
    oldest_first: bool,
}

/// The tensors that a case reads.
struct Inputs {
    /// In the order of [`Case::kinds`].
    arrays: [Array; 5],
    initial: Array,
}

fn uniform(stream: &Stream, rng: &mut Rng, kind: Kind, shape: &[usize], range: Range<f64>) -> Array {
    let values: Vec<_> =
        (0..shape.iter().product()).map(|_| range.start + rng.f64() * (range.end - range.start)).collect();
    Array::new(stream, kind, shape, &values)
}

impl Case {
    fn new(layer: Layer) -> Self {
        let is_mamba1 = layer == Layer::Mamba1;
        Self {
            layer,
            sequences: 2,
            tokens: 19,
            heads: if is_mamba1 { 70 } else { 6 },
            key_heads: 2,
            rows: if is_mamba1 { 1 } else { 37 },
            columns: 16,
            kinds: [PLAIN; 6],
            state_form: Packed,
            data: Data::Noise,
            gates: -0.3..0.0,
            steps: -4.0..1.0,
            indices: None,
            lengths: None,
            store: Store::Snapshots(1),
            has_out: true,
            tiled_heads: false,
            oldest_first: false,
        }
    }

    fn inputs(&self, stream: &Stream) -> Inputs {
        let (&Self { layer, sequences, tokens, heads, key_heads, rows, columns, kinds, .. }, rng) =
            (self, &mut Rng::with_seed(1));
        let gate_width = if matches!(layer, Layer::KimiDelta | Layer::Mamba1) { columns } else { 1 };
        let gate_shape = [sequences, tokens, heads, gate_width];
        // Keys of about unit length keep the delta rule stable.
        let squares = if matches!(self.data, Data::Noise) { 3.0 } else { 1.0 };
        let bound = (squares / columns as f64).sqrt().min(1.0);
        let arrays = [
            Array::of(stream, self.data, rng, kinds[0], &[sequences, tokens, key_heads, columns], bound),
            Array::of(stream, self.data, rng, kinds[1], &[sequences, tokens, key_heads, columns], bound),
            Array::of(stream, self.data, rng, kinds[2], &[sequences, tokens, heads, rows], 1.0),
            uniform(stream, rng, kinds[3], &gate_shape[if layer.is_scan() { 2 } else { 0 }..], self.gates.clone()),
            uniform(
                stream,
                rng,
                kinds[4],
                &gate_shape[..3],
                if layer.is_scan() { self.steps.clone() } else { 0.0..1.0 },
            ),
        ];
        let count = self.indices.map_or(sequences, |(count, _)| count);
        Inputs {
            arrays,
            initial: Array::of(stream, self.data, rng, (F32, self.state_form), &[count, heads, rows, columns], 1.0),
        }
    }

    /// The output and the snapshots. What must stay unwritten is NaN, as poison is.
    fn expected(&self, inputs: &Inputs, count: usize) -> [Vec<f64>; 2] {
        let &Self { layer, sequences, tokens, heads, key_heads, rows, columns, .. } = self;
        let ([query, key, value, gate, beta], len) = (&inputs.arrays, rows * columns);
        let row = |array: &Array, index: usize| {
            let width = *array.shape.last().unwrap();
            array.values[index * width..][..width].to_vec()
        };
        let mut out = vec![0.0; sequences * tokens * heads * rows];
        let mut snapshots = vec![f64::NAN; count * sequences * heads * len];
        for (sequence, head) in (0..sequences * heads).map(|at| (at / heads, at % heads)) {
            let first = (self.indices.map_or(sequence, |(_, indices)| indices[sequence] as usize) * heads + head) * len;
            let mut state = inputs.initial.values.get(first..first + len).map_or(vec![f64::NAN; len], <[f64]>::to_vec);
            let mut keep = |age: usize, state: &[f64]| {
                if age < count {
                    let snapshot = if self.oldest_first { count - 1 - age } else { age };
                    snapshots[((snapshot * sequences + sequence) * heads + head) * len..][..len].copy_from_slice(state);
                }
            };
            keep(0, &state);
            let key_head = if self.tiled_heads { head % key_heads } else { head / (heads / key_heads) };
            for token in 0..tokens {
                if self.lengths.is_none_or(|lengths| token < lengths[sequence] as usize) {
                    let (at, key_at) = [(heads, head), (key_heads, key_head)]
                        .map(|(heads, head)| (sequence * tokens + token) * heads + head)
                        .into();
                    let gate = row(gate, if layer.is_scan() { head } else { at });
                    let vectors = [row(query, key_at), row(key, key_at), row(value, at), gate];
                    let vectors = vectors.each_ref().map(Vec::as_slice);
                    let results = if layer.is_scan() {
                        reference::scan_step(&mut state, vectors, beta.values[at])
                    } else {
                        reference::delta_step(&mut state, vectors, beta.values[at], (columns as f64).powf(-0.5))
                    };
                    out[at * rows..][..rows].copy_from_slice(&results);
                }
                keep(tokens - 1 - token, &state);
            }
        }
        [out, snapshots]
    }

    fn call(&self, stream: &Stream, inputs: [Tensor; 5], state: RecurrentState, out: TensorMut) -> Result<()> {
        let [query, key, value, gate, beta] = inputs;
        if self.layer.is_scan() {
            return ml::selective_scan(
                stream,
                ScanInputs { x: value, dt: beta, a: gate, b: key, c: query },
                state,
                out,
            );
        }
        let options = DeltaNet::new().tiled_heads(self.tiled_heads).oldest_first(self.oldest_first);
        let inputs = DeltaNetInputs { query, key, value, gate, beta };
        ml::gated_delta_net(stream, inputs, state, self.has_out.then_some(out), options)
    }

    #[track_caller]
    fn check(&self, stream: &Stream) {
        let (&Self { sequences, tokens, heads, rows, columns, .. }, mut inputs) = (self, self.inputs(stream));
        let count = if let Store::Snapshots(count) = self.store { count } else { 1 };
        let expected = self.expected(&inputs, count);
        let mut out = Array::dirty(stream, self.kinds[5], &[sequences, tokens, heads, rows]);
        let mut snapshots = Array::dirty(stream, (F32, self.state_form), &[count, sequences, heads, rows, columns]);
        let lists = [self.indices.map(|(_, indices)| indices), self.lengths];
        let [indices, lengths] =
            lists.map(|list| Some(Array::new(stream, (U32, self.kinds[4].1), &[sequences], list?)));

        let initial = inputs.initial.tensor_mut();
        let mut state = match self.store {
            Store::Nothing => RecurrentState::new(initial),
            Store::InPlace => RecurrentState::new(initial).store(initial),
            Store::Snapshots(_) => RecurrentState::new(initial).store(snapshots.tensor_mut()),
        };
        state = indices.as_ref().map_or(state, |indices| state.indices(indices.tensor()));
        state = lengths.as_ref().map_or(state, |lengths| state.lengths(lengths.tensor()));
        self.call(stream, inputs.arrays.each_ref().map(Array::tensor), state, out.tensor_mut()).unwrap();

        let stored = match self.store {
            Store::Nothing => None,
            Store::InPlace => Some(&inputs.initial),
            Store::Snapshots(_) => Some(&snapshots),
        };
        // Where the state hardly decays, the rounding errors of the decays add up.
        let tolerance = 1e-5 + 1e-7 * tokens as f64;
        for (array, expected) in [self.has_out.then_some(&out), stored].into_iter().zip(&expected) {
            let largest = expected.iter().fold(0.0, |largest, value| value.abs().max(largest));
            array.inspect(|array| array.assert_close(expected, 0.0, tolerance * largest, self));
        }
    }
}

#[test]
fn each_layer_matches_the_reference_at_any_size_of_state() {
    let test = |stream: &Stream| {
        let sizes = [128, 1, 256, 16, 30, 64, 96];
        let cases = sizes.into_iter().flat_map(|columns| LAYERS.map(|layer| Case { columns, ..Case::new(layer) }));
        for case in sampled(stream, cases, 5) {
            for tokens in [1, 19] {
                Case { tokens, ..case.clone() }.check(stream);
            }
        }
    };
    // A sample leaves the portable path to the runs that imitate a weaker device.
    on_the_device(|stream| if is_sampling(stream) { test(stream) } else { on_a_full_and_a_weak_device(test) });
}

#[test]
fn the_bound_holds_on_biased_data() {
    on_the_device(|stream| {
        for layer in sampled(stream, LAYERS, 3) {
            BIASED
                .into_iter()
                .for_each(|data| Case { data, tokens: 200, gates: -0.01..0.0, ..Case::new(layer) }.check(stream));
        }
    });
}

#[test]
fn heads_share_keys_in_either_order() {
    on_the_device(|stream| {
        for key_heads in [1, 3, 6] {
            for tiled_heads in [false, true] {
                Case { key_heads, tiled_heads, ..Case::new(Layer::DeltaNet) }.check(stream);
            }
            for layer in sampled(stream, [Layer::Mamba2, Layer::Mamba1], 2) {
                Case { heads: 6, key_heads, rows: 5, ..Case::new(layer) }.check(stream);
            }
        }
    });
}

#[test]
fn each_operand_has_its_own_type_and_strides() {
    on_the_device(|stream| {
        let mixed = [(F16, Padded), (Bf16, Shifted), (F16, Shifted), (Bf16, Padded), (F16, Sparse), (Bf16, Shifted)];
        for layer in sampled(stream, [Layer::KimiDelta, Layer::DeltaNet, Layer::Mamba1, Layer::Mamba2], 3) {
            for tokens in [1, 11] {
                Case { tokens, kinds: mixed, state_form: Shifted, lengths: Some(&[9, 1]), ..Case::new(layer) }
                    .check(stream);
                Case { tokens, kinds: [(F32, Padded); 6], ..Case::new(layer) }.check(stream);
            }
        }
    });
}

#[test]
fn gates_and_steps_may_be_huge_or_tiny() {
    on_the_device(|stream| {
        for layer in sampled(stream, LAYERS, 3) {
            for (gates, steps) in [(-1e30..-1e3, 0.0..1.0), (-1e-30..0.0, -200.0..-20.0), (-20.0..0.0, 50.0..1e6)] {
                Case { gates, steps, ..Case::new(layer) }.check(stream);
            }
        }
    });
}

#[test]
fn snapshots_hold_the_last_states_and_the_rest_are_left_alone() {
    on_the_device(|stream| {
        let cases =
            [(Layer::DeltaNet, true), (Layer::KimiDelta, false), (Layer::Mamba1, false), (Layer::Mamba2, false)];
        for (layer, oldest_first) in sampled(stream, cases, 3) {
            for (tokens, count) in [(0, 2), (1, 3), (2, 5), (4, 4), (19, 10)] {
                Case { tokens, store: Store::Snapshots(count), oldest_first, ..Case::new(layer) }.check(stream);
            }
        }
    });
}

#[test]
fn indices_choose_initial_states_and_one_out_of_range_gives_nan() {
    on_the_device(|stream| {
        for layer in sampled(stream, LAYERS, 3) {
            Case { sequences: 5, indices: Some((3, &[2, 3, 0, u32::MAX, 2])), ..Case::new(layer) }.check(stream);
        }
        Case { indices: Some((0, &[0, 1])), ..Case::new(Layer::Mamba2) }.check(stream);
    });
}

#[test]
fn padding_leaves_the_state_alone() {
    on_the_device(|stream| {
        let lengths: Option<&[u32]> = Some(&[0, 8, 11, 19, u32::MAX]);
        for layer in sampled(stream, LAYERS, 2) {
            Case { sequences: 5, lengths, store: Store::InPlace, ..Case::new(layer) }.check(stream);
        }
        Case { sequences: 5, lengths, has_out: false, ..Case::new(Layer::DeltaNet) }.check(stream);
    });
}

#[test]
fn empty_axes_are_allowed_and_no_tokens_copy_the_state() {
    on_the_device(|stream| {
        for case in sampled(stream, LAYERS.map(Case::new), 2) {
            Case { tokens: 0, ..case.clone() }.check(stream);
            Case { sequences: 0, ..case.clone() }.check(stream);
            Case { heads: 0, ..case.clone() }.check(stream);
            Case { rows: 0, ..case }.check(stream);
        }
    });
}

#[test]
fn the_state_is_carried_over_thousands_of_tokens() {
    on_the_device(|stream| {
        let long =
            |layer| Case { tokens: 4099, heads: 2, key_heads: 1, rows: 3, gates: -0.02..0.0, ..Case::new(layer) };
        Case { store: Store::Snapshots(6), ..long(Layer::DeltaNet) }.check(stream);
        Case { store: Store::InPlace, lengths: Some(&[4097, 700]), ..long(Layer::Mamba1) }.check(stream);
        Case { store: Store::Nothing, indices: Some((3, &[2, 0])), ..long(Layer::Mamba2) }.check(stream);
        // This has the most loop iterations for each token.
        Case { sequences: 1, tokens: 600, heads: 1, columns: 256, ..long(Layer::KimiDelta) }.check(stream);
    });
}

#[test]
fn tokens_sequences_and_snapshots_are_split_between_bindings() {
    on_a_cramped_device(|stream| {
        for (layer, oldest_first) in [(Layer::KimiDelta, true), (Layer::Mamba2, false)] {
            let case = Case { sequences: 3, tokens: 70, heads: 4, rows: 17, oldest_first, ..Case::new(layer) };
            Case { store: Store::Snapshots(7), lengths: Some(&[70, 66, 3]), ..case.clone() }.check(stream);
            Case { sequences: 9, tokens: 1, ..case.clone() }.check(stream);

            let case = Case { sequences: 1, tokens: 1, rows: 100, ..case };
            let (inputs, mut out) = (case.inputs(stream), Array::dirty(stream, PLAIN, &[4, 100]));
            let (tensors, state) = (inputs.arrays.each_ref().map(Array::tensor), inputs.initial.tensor());
            assert_past_limit(case.call(stream, tensors, RecurrentState::new(state), out.tensor_mut()));
        }
    });
}

#[test]
fn the_output_and_the_state_may_share_a_buffer() {
    on_the_device(|stream| {
        let case = Case::new(Layer::DeltaNet);
        let inputs = case.inputs(stream);
        let expected = case.expected(&inputs, 1);
        let mut packed = Guarded::<f32>::dirty(stream, expected[0].len() + expected[1].len(), 0);
        let (all, middle) = (packed.view_mut(), expected[0].len());
        let out = TensorMut::new(all.slice(..middle).unwrap(), &inputs.arrays[2].shape).unwrap();
        let last = TensorMut::new(all.slice(middle..).unwrap(), &inputs.initial.shape).unwrap();
        let state = RecurrentState::new(inputs.initial.tensor()).store(last);
        case.call(stream, inputs.arrays.each_ref().map(Array::tensor), state, out).unwrap();
        assert_close(&packed.read(), &expected.concat(), 0.0, 1e-5, &case);
    });
}

#[test]
fn bad_arguments_are_named() {
    on_the_device(|stream| {
        let case = Case::new(Layer::DeltaNet);
        let (mut inputs, mut out) = (case.inputs(stream), Array::dirty(stream, PLAIN, &[2, 19, 6, 37]));
        let (tensors, initial) = (inputs.arrays.each_ref().map(Array::tensor), inputs.initial.tensor_mut());
        let (state, out) = (RecurrentState::new(initial), out.tensor_mut());
        for (at, kind, shape, cause) in [
            (0, PLAIN, [2, 19, 2, 8], "`query` has the shape [2, 19, 2, 8], and must have [2, 19, 2, 16]"),
            (0, (U32, Packed), [2, 19, 2, 16], "`query` is U32"),
            (0, (F32, Sparse), [2, 19, 2, 16], "`query` must have a contiguous last axis"),
            (1, PLAIN, [2, 19, 4, 16], "`key` has 4 heads, which must divide the 6 of `value`"),
            (1, PLAIN, [2, 19, 0, 16], "`key` has 0 heads"),
            (1, PLAIN, [2, 19, 2, 257], "must be from 1 to 256"),
            (3, PLAIN, [2, 19, 6, 2], "`gate` has the shape"),
            (4, PLAIN, [2, 19, 6, 1], "`beta` has the shape [2, 19, 6, 1]: more than 3 axes"),
        ] {
            let (array, mut tensors) = (Array::dirty(stream, kind, &shape), tensors);
            tensors[at] = array.tensor();
            assert_invalid(case.call(stream, tensors, state, out), cause);
        }
        assert_invalid(Case::new(Layer::Mamba2).call(stream, tensors, state, out), "`a` has the shape");

        let refuse = |state, cause| assert_invalid(case.call(stream, tensors, state, out), cause);
        let [half, padded] = [(F16, Packed), (F32, Padded)].map(|kind| Array::dirty(stream, kind, initial.shape()));
        let [two, three] = [2, 3].map(|len| Array::dirty(stream, (U32, Packed), &[len]));
        let mut none = Array::dirty(stream, PLAIN, &[0, 2, 6, 37, 16]);
        refuse(RecurrentState::new(half.tensor()), "`initial` is F16");
        refuse(RecurrentState::new(padded.tensor()), "`initial` must be contiguous within a sequence");
        refuse(RecurrentState::new(initial.slice(0, ..1).unwrap()), "must have [2, 6, 37, 16]");
        refuse(state.store(none.tensor_mut()), "must have [1, 2, 6, 37, 16]");
        refuse(state.lengths(three.tensor()), "`lengths` has the shape [3], and must have [2]");
        refuse(state.indices(tensors[4]), "`indices` is F32");
        refuse(state.indices(two.tensor()).store(initial), "`initial` overlaps `snapshots`");
        let [query, key, _, gate, beta] = tensors;
        assert_invalid(
            case.call(stream, [query, key, out.view(), gate, beta], state, out),
            "`value` overlaps the output",
        );
    });
}
