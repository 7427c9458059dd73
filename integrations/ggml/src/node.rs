//! Safe readers of ggml's tensors and graphs.

use crate::ffi::{self, kind, op};
use lapilli::ml::DType;
use std::{fmt, ptr, slice};

/// One of ggml's tensors. Two are equal if they are the same one.
#[derive(Clone, Copy)]
pub struct Node<'a>(&'a ffi::Tensor);

impl<'a> Node<'a> {
    /// # Safety
    /// The tensor, those that it leads to and their buffers are valid, and do not change during `'a`.
    pub unsafe fn new(tensor: *const ffi::Tensor) -> Self {
        // SAFETY: by the caller's promise.
        Self(unsafe { &*tensor })
    }

    fn follow(self, tensor: *mut ffi::Tensor) -> Option<Self> {
        // SAFETY: the promise of `new` covers the tensors that this one leads to.
        unsafe { tensor.as_ref() }.map(Self)
    }

    /// What tells it from the other tensors that exist now.
    pub fn id(self) -> usize {
        ptr::from_ref(self.0).addr()
    }

    pub fn op(self) -> i32 {
        self.0.op
    }

    pub fn kind(self) -> i32 {
        self.0.kind
    }

    pub fn source(self, index: usize) -> Option<Self> {
        self.follow(self.0.src[index])
    }

    pub fn sources(self) -> impl Iterator<Item = Self> {
        self.0.src.iter().filter_map(move |&source| self.follow(source))
    }

    pub fn int(self, index: usize) -> i32 {
        self.0.op_params[index]
    }

    pub fn float(self, index: usize) -> f32 {
        f32::from_bits(self.int(index) as u32)
    }

    pub fn has(self, flag: i32) -> bool {
        self.0.flags & flag != 0
    }

    /// The tensor whose memory this one is in, which may be itself, and the offset in it.
    pub fn root(self) -> (Self, usize) {
        self.follow(self.0.view_src).map_or((self, 0), |root| (root, self.0.view_offs))
    }

    pub fn buffer(self) -> Option<&'a ffi::Buffer> {
        // SAFETY: the promise of `new` covers buffers.
        unsafe { self.root().0.0.buffer.as_ref() }
    }

    pub fn address(self) -> usize {
        self.0.data.addr()
    }

    /// The outermost axis first, as lapilli has it.
    pub fn shape(self) -> [usize; 4] {
        let [a, b, c, d] = self.0.ne.map(|len| len as usize);
        [d, c, b, a]
    }

    /// In bytes, and in the order of [`shape`](Self::shape).
    pub fn strides(self) -> [usize; 4] {
        let [a, b, c, d] = self.0.nb;
        [d, c, b, a]
    }

    /// A 64-bit integer is seen as its low half.
    pub fn dtype(self) -> Option<DType> {
        Some(match self.kind() {
            kind::F32 => DType::F32,
            kind::F16 => DType::F16,
            kind::BF16 => DType::Bf16,
            kind::I32 | kind::I64 => DType::I32,
            kind::Q4_0 => DType::Q4_0,
            kind::Q4_1 => DType::Q4_1,
            kind::Q5_0 => DType::Q5_0,
            kind::Q5_1 => DType::Q5_1,
            kind::Q8_0 => DType::Q8_0,
            kind::Q4_K => DType::Q4K,
            kind::Q5_K => DType::Q5K,
            kind::Q6_K => DType::Q6K,
            kind::Q2_K => DType::Q2K,
            kind::Q3_K => DType::Q3K,
            kind::IQ2_XXS => DType::Iq2Xxs,
            kind::IQ2_XS => DType::Iq2Xs,
            kind::IQ3_XXS => DType::Iq3Xxs,
            kind::IQ1_S => DType::Iq1S,
            kind::IQ4_NL => DType::Iq4Nl,
            kind::IQ3_S => DType::Iq3S,
            kind::IQ2_S => DType::Iq2S,
            kind::IQ4_XS => DType::Iq4Xs,
            kind::IQ1_M => DType::Iq1M,
            kind::TQ1_0 => DType::Tq1_0,
            kind::TQ2_0 => DType::Tq2_0,
            kind::MXFP4 => DType::Mxfp4,
            kind::NVFP4 => DType::Nvfp4,
            kind::Q1_0 => DType::Q1_0,
            _ => return None,
        })
    }

    /// The bytes from its first element to the end of its last, if we know its type.
    pub fn size(self) -> Option<usize> {
        let (dtype, mut blocks) = (self.dtype()?, self.shape());
        blocks[3] /= dtype.block_len();
        let last = if self.kind() == kind::I64 { 8 } else { dtype.block_bytes() };
        let reach = blocks.iter().zip(self.strides()).map(|(len, stride)| Some(len.checked_sub(1)? * stride));
        Some(reach.sum::<Option<usize>>().map_or(0, |reach| reach + last))
    }

    /// Whether it only gives another shape to memory that is there already.
    pub fn is_view(self) -> bool {
        matches!(self.op(), op::NONE | op::RESHAPE | op::VIEW | op::PERMUTE | op::TRANSPOSE)
    }

    /// Whether its elements, which are not quantized, are in row-major order with no gaps.
    pub fn is_contiguous(self) -> bool {
        let axes = self.shape().into_iter().zip(self.strides()).rev().filter(|&(len, _)| len != 1);
        let follows = |inner: usize, (len, stride)| (stride == inner).then(|| inner * len);
        self.dtype().and_then(|dtype| { axes }.try_fold(dtype.block_bytes(), follows)).is_some()
    }

    pub fn is_empty(self) -> bool {
        self.shape().contains(&0)
    }

    /// Appends all that decides which commands compute it. `place` says where a tensor is.
    pub fn describe(self, words: &mut Vec<usize>, place: impl Fn(Self) -> [usize; 2]) {
        words.push(self.op() as usize);
        words.extend(self.0.op_params.map(|param| param as usize));
        for (slot, &tensor) in [ptr::from_ref(self.0).cast_mut()].iter().chain(&self.0.src).enumerate() {
            if let Some(tensor) = self.follow(tensor) {
                words.extend([slot, tensor.kind() as usize]);
                words.extend(tensor.shape().into_iter().chain(tensor.strides()).chain(place(tensor)));
            }
        }
        words.push(usize::MAX);
    }
}

impl PartialEq for Node<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl fmt::Display for Node<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name: Vec<_> = self.0.name.iter().map(|&byte| byte as u8).take_while(|&byte| byte != 0).collect();
        write!(f, "the tensor `{}`", String::from_utf8_lossy(&name))
    }
}

/// One of ggml's graphs, or a run of its nodes.
#[derive(Clone, Copy)]
pub struct Graph<'a>(&'a ffi::Graph);

impl<'a> Graph<'a> {
    /// # Safety
    /// The graph and its tensors are valid, and do not change during `'a`.
    pub unsafe fn new(graph: *const ffi::Graph) -> Self {
        // SAFETY: by the caller's promise.
        Self(unsafe { &*graph })
    }

    pub fn uid(self) -> Option<u64> {
        Some(self.0.uid).filter(|&uid| uid != 0)
    }

    /// The nodes to compute, in order. Views are among them.
    pub fn nodes(self) -> impl Iterator<Item = Node<'a>> {
        let count = self.0.n_nodes as usize;
        // SAFETY: the graph has that many nodes, which the promise of `new` covers.
        let nodes = if count == 0 { &[] } else { unsafe { slice::from_raw_parts(self.0.nodes, count) } };
        // SAFETY: as above.
        nodes.iter().map(|&node| unsafe { Node::new(node) }).filter(|node| node.has(ffi::flag::COMPUTE))
    }

    /// How often a node is a source in the whole graph, of which this may be a part.
    pub fn uses(self, node: Node) -> Option<usize> {
        let ffi::HashSet { size, used, keys } = self.0.visited_hash_set;
        // ggml's set is open-addressed, with linear probing from the address less its low bits.
        let first = (node.id() >> 4).checked_rem(size).filter(|_| !self.0.use_counts.is_null())?;
        // SAFETY: the three arrays have `size` entries, and a key and its count are set where its bit is.
        unsafe {
            let mut slots =
                (first..size).chain(0..first).take_while(|slot| *used.add(slot / 32) >> (slot % 32) & 1 != 0);
            slots.find(|&slot| (*keys.add(slot)).addr() == node.id()).map(|slot| *self.0.use_counts.add(slot) as usize)
        }
    }
}
