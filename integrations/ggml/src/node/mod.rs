//! Safe readers of ggml's tensors and graphs.

mod digest;
mod graph;
mod reader;

pub use digest::{Digest, Digester};
pub use graph::Graph;
pub use reader::Reader;

use crate::ffi::{self, kind};
use crate::library::{ggml, text};
use crate::names::op::{self, Op};
use lapilli::ml::DType;
use std::ffi::c_void;
use std::{fmt, ptr};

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

    /// The tensor's address, which identifies it among the tensors that exist now.
    pub fn id(self) -> usize {
        ptr::from_ref(self.0).addr()
    }

    /// `None` for an operation that the plug-in does not know.
    pub fn op(self) -> Option<Op> {
        ggml().ops.get(self.0.op)
    }

    /// ggml's name for the operation, or for the function of a unary or gated one.
    pub fn op_name(self) -> String {
        // SAFETY: the tensor is valid, and the names are static.
        unsafe { text((ggml().base.op_desc)(self.0)) }
    }

    pub fn name(self) -> String {
        let name: Vec<_> = self.0.name.iter().map(|&byte| byte as u8).take_while(|&byte| byte != 0).collect();
        String::from_utf8_lossy(&name).into_owned()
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

    pub fn has(self, flag: i32) -> bool {
        self.0.flags & flag != 0
    }

    /// The tensor whose memory this one is in, which may be itself, and the offset in it.
    pub fn root(self) -> (Self, usize) {
        self.follow(self.0.view_src).map_or((self, 0), |root| (root, self.0.view_offs))
    }

    pub fn buffer(self) -> Option<&'a ffi::BufferFields> {
        let buffer = self.root().0.0.buffer;
        // SAFETY: the promise of `new` covers buffers.
        (!buffer.is_null()).then(|| unsafe { &*ggml().buffer_fields(buffer) })
    }

    /// Whether its buffer belongs to ggml's back end for tensor parallelism. `None` if it has none, or one on the host.
    pub fn is_sharded(self) -> Option<bool> {
        let (kind, base) = (self.buffer()?.buft, &ggml().base);
        // SAFETY: a buffer's type is alive.
        unsafe {
            if (base.backend_buft_is_meta)(kind) {
                Some(true)
            } else {
                (!(base.backend_buft_is_host)(kind)).then_some(false)
            }
        }
    }

    pub fn is_weight(self) -> bool {
        self.buffer().is_some_and(|buffer| buffer.usage == ffi::usage::WEIGHTS)
    }

    /// A copy of the struct that has its elements at `data`, and refers to no buffer and no other tensor.
    pub fn detached(self, data: *mut c_void) -> ffi::Tensor {
        ffi::Tensor {
            buffer: ptr::null_mut(),
            src: [ptr::null_mut(); ffi::MAX_SOURCES],
            view_src: ptr::null_mut(),
            view_offs: 0,
            data,
            extra: ptr::null_mut(),
            ..self.0.clone()
        }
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

    pub fn dtype(self) -> Option<DType> {
        kind::dtype(self.kind())
    }

    /// The bytes from its first element to the end of its last.
    pub fn size(self) -> usize {
        // SAFETY: the tensor is valid.
        unsafe { (ggml().base.nbytes)(self.0) }
    }

    /// Whether the node computes nothing: it is a leaf, or a view of another tensor.
    pub fn is_view(self) -> bool {
        matches!(self.op(), Some(op::NONE | op::RESHAPE | op::VIEW | op::PERMUTE | op::TRANSPOSE))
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
}

impl PartialEq for Node<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl fmt::Display for Node<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the tensor `{}`", self.name())
    }
}
