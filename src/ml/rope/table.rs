//! A model's RoPE settings, and the table of frequencies that is built from them on the device.

use super::scaling::{RopeScaling, is_positive};
use super::sections::{COORDINATES, RopeSections};
use crate::ml::call::{Call, groups};
use crate::ml::{DType, Tensor, lane_group::PORTABLE_WORKGROUP};
use crate::{Buffer, Result, Stream, View};
use std::sync::Arc;

/// The largest head size. It is far above any model's, and keeps a mistaken size from allocating a huge table.
const MAX_HEAD_SIZE: usize = 1 << 16;

/// Which two elements of a head are rotated as a pair.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum RopePairing {
    /// `i` and `i + rotated / 2`, as in GPT-NeoX, and in Llama as Hugging Face's transformers stores it.
    #[default]
    Halves,
    /// `2i` and `2i + 1`, as in GPT-J, and in Llama as GGUF files store it.
    Adjacent,
}

/// The settings of a [`Rope`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct RopeBuilder<'a> {
    head_size: usize,
    rotated: Option<usize>,
    offset: usize,
    sections: Option<RopeSections>,
    base: f64,
    pairing: RopePairing,
    scaling: RopeScaling,
    factors: Option<Tensor<'a>>,
    attention_factor: f64,
}

impl<'a> RopeBuilder<'a> {
    /// The number of elements of each head that are rotated. The rest are unchanged. By default, all the elements from
    /// the [`offset`](Self::offset) on are rotated.
    pub fn rotated(self, rotated: usize) -> Self {
        Self { rotated: Some(rotated), ..self }
    }

    /// The index of the first rotated element of each head. The default is 0.
    ///
    /// ```
    /// use lapilli::{Device, ml::{self, Rope}};
    ///
    /// let stream = Device::builder().allow_software(true).build()?.stream();
    /// let rope = Rope::builder(3).offset(1).build(&stream)?;
    /// let (x, mut out) = (stream.upload(&[7.0f32, 1.0, 0.0])?, stream.zeros::<f32>(3)?);
    /// ml::rope(&stream, &x, &stream.upload(&[1u32])?, &mut out, &rope)?;
    /// let out = stream.to_vec(&out)?;
    /// assert!(out[0] == 7.0 && (out[2] - 1f32.sin()).abs() < 1e-5);
    /// # Ok::<(), lapilli::Error>(())
    /// ```
    pub fn offset(self, offset: usize) -> Self {
        Self { offset, ..self }
    }

    /// Gives each token four coordinates, and assigns each pair to one of them. The positions then have a leading axis
    /// of length 4.
    ///
    /// ```
    /// use lapilli::{Device, ml::{self, Rope, RopeSections}};
    ///
    /// let stream = Device::builder().allow_software(true).build()?.stream();
    /// let rope = Rope::builder(4).sections(RopeSections::Vision([1, 1, 0, 0])).build(&stream)?;
    /// let (x, mut out) = (stream.upload(&[1.0f32, 1.0, 0.0, 0.0])?, stream.zeros::<f32>(4)?);
    /// // The patch in row 2 and column 3 of an image.
    /// ml::rope(&stream, &x, &stream.upload(&[2u32, 3, 0, 0])?, &mut out, &rope)?;
    /// let out = stream.to_vec(&out)?;
    /// assert!((out[0] - 2f32.cos()).abs() < 1e-5 && (out[1] - 3f32.cos()).abs() < 1e-5);
    /// # Ok::<(), lapilli::Error>(())
    /// ```
    pub fn sections(self, sections: RopeSections) -> Self {
        Self { sections: Some(sections), ..self }
    }

    /// Pair `i` is rotated by `base^(−2i / rotated)` radians per position. Models call the base `rope_theta`. The
    /// default is 10,000.
    pub fn base(self, base: f64) -> Self {
        Self { base, ..self }
    }

    /// Sets which elements are paired. The default is [`RopePairing::Halves`].
    pub fn pairing(self, pairing: RopePairing) -> Self {
        Self { pairing, ..self }
    }

    /// Sets the context scaling. The default is [`RopeScaling::None`].
    pub fn scaling(self, scaling: RopeScaling) -> Self {
        Self { scaling, ..self }
    }

    /// An additional divisor for the frequency of each pair, as in LongRoPE and the `rope_freqs` of GGUF files. The
    /// factors must be contiguous `F32`, positive and finite. They are stored among a model's weights, so `build` reads
    /// them on the device.
    pub fn factors(self, factors: impl Into<Tensor<'a>>) -> Self {
        Self { factors: Some(factors.into()), ..self }
    }

    /// A multiplier for the rotated elements. The default is 1.
    pub fn attention_factor(self, attention_factor: f64) -> Self {
        Self { attention_factor, ..self }
    }

    /// Computes the frequencies and uploads them.
    pub fn build(self, stream: &Stream) -> Result<Rope> {
        let Self { head_size, offset, sections, base, pairing, scaling, factors, .. } = self;
        Call::new(stream, "ml::Rope").run(|call| {
            let pairs = self.checked_pairs().map_err(|reason| call.invalid(reason))?;
            call.ensure(
                factors.is_none_or(|all| all.len() == pairs && all.dtype() == DType::F32 && all.is_contiguous()),
                format_args!("there must be {pairs} factors, contiguous and of F32"),
            )?;
            let magnitude = self.magnitude();

            let frequency = |pair: usize| {
                let (index, series) = match sections {
                    Some(sections) if sections.is_vision() => (sections.index_in_section(pair), pairs as f64 / 2.0),
                    _ => (pair, pairs as f64),
                };
                let turns = scaling.frequency(base, pair as f64, index as f64, series);
                // The table drops whole rotations from a frequency, which is correct only if no factor divides it
                // later.
                let is_valid = if factors.is_some() { turns < 1.0 } else { turns.is_finite() };
                call.ensure(is_valid, format_args!("the settings give pair {pair} a frequency of {turns}"))?;
                let fixed = (turns.fract() * 2f64.powi(64)) as u64;
                Ok([fixed as u32, (fixed >> 32) as u32])
            };
            let mut frequencies = stream.upload(&(0..pairs).map(frequency).collect::<Result<Vec<_>>>()?)?;
            if let Some(factors) = factors {
                divide(call, &mut frequencies, factors)?;
            }
            let coordinates = sections.map(|all| Vec::from_iter((0..pairs).map(|pair| all.coordinate(pair) as u32)));
            let coordinates = coordinates.map(|coordinates| stream.upload(&coordinates)).transpose()?;
            Ok(Rope { tables: Arc::new(Tables { frequencies, coordinates }), head_size, offset, pairing, magnitude })
        })
    }

    /// The number of rotated pairs in a head, or the reason why a setting is out of range.
    pub(in crate::ml) fn checked_pairs(&self) -> Result<usize, String> {
        let Self { head_size, offset, base, scaling, attention_factor, .. } = *self;
        let rotated = self.rotated.unwrap_or(head_size.saturating_sub(offset));
        Err(if !(2..=MAX_HEAD_SIZE).contains(&head_size) {
            format!("the head size is {head_size}, and must be from 2 to {MAX_HEAD_SIZE}")
        } else if offset > 0 && offset.saturating_add(rotated.max(2)) > head_size {
            format!("the offset {offset} puts rotated elements past the head size, {head_size}")
        } else if !(rotated.is_multiple_of(2) && (2..=head_size).contains(&rotated)) {
            format!("`rotated` is {rotated}, but must be even and from 2 to the head size, {head_size}")
        } else if let Some((sections, flaw)) = self.sections.and_then(|all| Some((all, all.flaw(head_size)?))) {
            format!("the sections are {sections:?}, and {flaw}")
        } else if !is_positive(base) {
            format!("the base is {base}, and must be positive and finite")
        } else if !scaling.is_valid() {
            format!("{scaling:?} must be positive and finite, with low below high")
        } else if !self.magnitude().is_finite() {
            format!("the attention factor {attention_factor} must be finite")
        } else {
            return Ok(rotated / 2);
        })
    }

    fn magnitude(&self) -> f32 {
        (self.attention_factor * self.scaling.magnitude()) as f32
    }

    pub(in crate::ml) fn head_size(&self) -> usize {
        self.head_size
    }

    pub(in crate::ml) fn has_factors(&self) -> bool {
        self.factors.is_some()
    }

    /// As [`Rope::position_rows`].
    pub(in crate::ml) fn position_rows(&self) -> usize {
        if self.sections.is_some() { COORDINATES } else { 1 }
    }

    /// As [`Rope::is_fusable`].
    pub(in crate::ml) fn is_fusable(&self) -> bool {
        self.sections.is_none() && self.has_no_offset()
    }

    pub(in crate::ml) fn has_no_offset(&self) -> bool {
        self.offset == 0
    }
}

/// Divides each frequency by its factor, on the device. `factors` must hold one `f32` for each frequency.
fn divide(call: Call, frequencies: &mut Buffer<[u32; 2]>, factors: Tensor) -> Result<()> {
    use crate::ml::shaders::rope_factors::{Buffers, Constants, Kernel, Push};
    let kernel = Kernel::new(call.device(), Constants { workgroup_size_x: PORTABLE_WORKGROUP })?;
    let (pairs, buffers) =
        (factors.len(), Buffers { factors: factors.bytes().cast()?, frequencies: frequencies.view_mut() });
    // SAFETY: the kernel accesses `pairs` elements of each view, and both have that many.
    unsafe {
        kernel.launch(call.stream, buffers, Push { pairs: pairs as u32 }).dispatch(groups(pairs, PORTABLE_WORKGROUP))
    }
}

/// The frequencies of a rotary embedding, in device memory. One `Rope` serves every layer of a model, and its clones
/// share that memory.
///
/// The frequencies are stored as 64-bit fractions of a full rotation, so an angle is as accurate at position 2³¹ − 1 as
/// at position 1.
///
/// ```
/// use lapilli::{Device, ml::{self, Rope, RopePairing}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let rope = Rope::builder(2).pairing(RopePairing::Adjacent).build(&stream)?;
/// let (mut head, position) = (stream.upload(&[1.0f32, 0.0])?, stream.upload(&[3u32])?);
///
/// // The first pair of a head is rotated by one radian per position.
/// let head = head.view_mut();
/// ml::rope(&stream, head, &position, head, &rope)?;
/// let rotated = stream.to_vec(head)?;
/// assert!((rotated[0] - 3f32.cos()).abs() < 1e-5 && (rotated[1] - 3f32.sin()).abs() < 1e-5);
/// # Ok::<(), lapilli::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Rope {
    tables: Arc<Tables>,
    head_size: usize,
    offset: usize,
    pairing: RopePairing,
    magnitude: f32,
}

/// The tables on the device. Each has one entry for each pair.
#[derive(Debug)]
struct Tables {
    frequencies: Buffer<[u32; 2]>,
    coordinates: Option<Buffer<u32>>,
}

impl Rope {
    /// Returns a builder for heads of `head_size` elements.
    pub fn builder<'a>(head_size: usize) -> RopeBuilder<'a> {
        RopeBuilder {
            head_size,
            rotated: None,
            offset: 0,
            sections: None,
            base: 10_000.0,
            pairing: RopePairing::default(),
            scaling: RopeScaling::default(),
            factors: None,
            attention_factor: 1.0,
        }
    }

    pub(in crate::ml) fn frequencies(&self) -> View<'_, [u32; 2]> {
        self.tables.frequencies.view()
    }

    /// With sections, the index of the coordinate that rotates each pair.
    pub(in crate::ml) fn coordinates(&self) -> Option<View<'_, u32>> {
        self.tables.coordinates.as_ref().map(Buffer::view)
    }

    /// The number of positions that a token has: 4 with sections, and otherwise 1.
    pub(in crate::ml) fn position_rows(&self) -> usize {
        if self.tables.coordinates.is_some() { COORDINATES } else { 1 }
    }

    /// Whether the GEMV's epilogue can apply this embedding. The epilogue supports one position for each token, and no
    /// offset.
    pub(in crate::ml) fn is_fusable(&self) -> bool {
        self.position_rows() == 1 && self.offset == 0
    }

    /// The first element of a head that is rotated.
    pub(in crate::ml) fn offset(&self) -> usize {
        self.offset
    }

    pub(in crate::ml) fn head_size(&self) -> usize {
        self.head_size
    }

    /// The number of elements of a head that are rotated.
    pub(in crate::ml) fn rotated(&self) -> usize {
        2 * self.tables.frequencies.len()
    }

    /// The multiplier of the rotated elements.
    pub(in crate::ml) fn magnitude(&self) -> f32 {
        self.magnitude
    }

    pub(in crate::ml) fn is_adjacent(&self) -> bool {
        self.pairing == RopePairing::Adjacent
    }
}
