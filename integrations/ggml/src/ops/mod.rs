//! The table from ggml's nodes to lapilli's operations.
//!
//! Shapes, strides and types are left to lapilli to check. What is refused here is only what it would take for
//! something else, and `Node::read` refuses a node with a source or a parameter that is not read here.

#![forbid(unsafe_code)]

mod attention;
mod elementwise;
mod hyper_connections;
mod images;
mod matmul;
mod movement;
mod recurrent;

use crate::boundary::refuse;
use crate::ffi::sort_order;
use crate::names::op;
use crate::node::{Node, Reader};
use crate::operands::Operands;
use lapilli::Result;
use lapilli::ml::{Activation, Binary, Cumsum, DType, Op, Padding, ProgramBuilder, Reduction, SortOrder, Unary, Value};

/// ggml gives every tensor four axes, and its rows lie along this one.
const ROW: usize = 3;

/// Adds a node to a program.
pub fn lower(operands: Operands, node: Node) -> Result<()> {
    let Some(op) = node.op() else { return unsupported(node) };
    node.read(|reader| Lowering { p: operands.p, operands, reader, node, out: operands.value(node)? }.lower(op))
}

fn unsupported<T>(node: Node) -> Result<T> {
    refuse(format!("the operation {} is not supported", node.op_name()))
}

#[derive(Clone, Copy)]
struct Lowering<'a> {
    p: &'a ProgramBuilder,
    operands: Operands<'a>,
    reader: &'a Reader<'a>,
    node: Node<'a>,
    out: Value,
}

impl Lowering<'_> {
    fn lower(self, op: op::Op) -> Result<()> {
        let Self { p, reader, node, out, .. } = self;
        let unary = |function| self.of_first(Op::Unary(function));
        let reduce = |reduction, axes: &[usize]| Op::Reduce { reduction, axes: axes.to_vec() };
        let ranks = |order| Op::ArgTopK { k: node.shape()[ROW], axis: ROW, order, indices: DType::I32 };
        match op {
            op::NONE | op::RESHAPE | op::VIEW | op::PERMUTE | op::TRANSPOSE => Ok(()),

            op::ADD => self.binary(Binary::Add),
            op::SUB => self.binary(Binary::Sub),
            op::MUL => self.binary(Binary::Mul),
            op::DIV => self.binary(Binary::Div),
            op::SQR => unary(Unary::Square),
            op::SQRT => unary(Unary::Sqrt),
            op::LOG => unary(Unary::Log),
            op::SIN => unary(Unary::Sin),
            op::COS => unary(Unary::Cos),
            op::SCALE => unary(Unary::Scale { factor: reader.float(0), bias: reader.float(1) }),
            op::CLAMP => unary(Unary::Clamp { min: reader.float(0), max: reader.float(1) }),
            op::LEAKY_RELU => unary(Unary::LeakyRelu { slope: reader.float(0) }),
            op::UNARY => self.unary(),
            op::GLU => self.gated(),

            // ggml defines it only for dense rows: its CPU code ignores the stride along them.
            op::SUM if reader.source(0)?.strides()[ROW] > size_of::<f32>() => refuse("its rows have gaps"),
            op::SUM => self.of_first(reduce(Reduction::Sum, &[0, 1, 2, ROW])),
            op::SUM_ROWS => self.of_first(reduce(Reduction::Sum, &[ROW])),
            op::MEAN => self.of_first(reduce(Reduction::Mean, &[ROW])),
            op::CUMSUM => self.of_first(Op::Cumsum(Cumsum::new(ROW))),
            op::ARGMAX => p.apply_into(reduce(Reduction::ArgMax, &[ROW]), [self.source(0)?], p.transpose(out, 2, ROW)?),
            op::COUNT_EQUAL => {
                let equal = p.apply(Op::Binary(Binary::Equal), [self.source(0)?, self.source(1)?])?;
                p.apply_into(reduce(Reduction::Sum, &[0, 1, 2, ROW]), [equal], out)
            }
            op::ARGSORT => match reader.int(0) {
                sort_order::ASC => self.of_first(ranks(SortOrder::Ascending)),
                sort_order::DESC => self.of_first(ranks(SortOrder::Descending)),
                _ => reader.unknown(0),
            },
            op::TOP_K => self.of_first(ranks(SortOrder::Descending)),
            op::NORM => self.of_first(Op::LayerNorm { epsilon: reader.float(0) }),
            op::RMS_NORM => self.of_first(Op::RmsNorm { epsilon: reader.float(0) }),
            op::L2_NORM => self.of_first(Op::L2Norm { epsilon: reader.float(0), axis: ROW }),
            op::GROUP_NORM => {
                let (groups, epsilon) = (reader.count(0)?, reader.float(1));
                self.of_first(Op::GroupNorm { groups, epsilon, activation: Activation::Identity })
            }

            op::DUP | op::CONT => self.copy(),
            op::CPY => {
                // The destination, which the node is a view of.
                reader.skip_source(1);
                self.copy()
            }
            op::SET => p.assign(self.window()?, self.source(1)?),
            op::ACC => {
                let window = self.window()?;
                p.apply_into(Op::Binary(Binary::Add), [window, self.source(1)?], window)
            }
            op::REPEAT => self.repeat(),
            op::CONCAT => {
                let Some(axis) = ROW.checked_sub(reader.count(0)?) else { return reader.unknown(0) };
                p.apply_into(Op::Concat { axis }, [self.source(0)?, self.source(1)?], out)
            }
            op::PAD if reader.int(8) == 0 => self.pad(4, Padding::Constant(0.into())),
            op::PAD => self.pad(4, Padding::Wrap),
            op::PAD_REFLECT_1D => self.pad(1, Padding::Reflect),
            op::ROLL => self.roll(),
            op::GET_ROWS => p.apply_into(Op::Gather, [self.source(0)?, self.last_axes(1, 3)?], out),
            op::SET_ROWS => self.set_rows(),
            op::FILL => {
                // The source gives only the shape.
                reader.skip_source(0);
                p.apply_into(Op::Fill { result: p.type_of(out)?, value: reader.float(0).into() }, None::<Value>, out)
            }
            op::ARANGE => {
                // The end of the range follows from the shape.
                let (out, [start, _, step]) = (self.result(1)?, [0, 1, 2].map(|index| reader.float(index).into()));
                p.apply_into(Op::Arange { result: p.type_of(out)?, start, step }, None::<Value>, out)
            }
            op::TRI => self.triangle(),
            op::DIAG => self.diagonal(),

            op::MUL_MAT => self.mul_mat(),
            op::MUL_MAT_ID => self.mul_mat_id(),
            op::ADD_ID => self.add_id(),
            op::OUT_PROD => self.out_prod(),
            op::ROPE => self.rope(self.source(1)?),
            op::ROPE_BACK => self.rope(p.unary(self.source(1)?, Unary::Neg)?),
            op::SOFT_MAX => self.softmax(),
            op::FLASH_ATTN_EXT => self.attention(),
            op::LIGHTNING_INDEXER => self.indexer(),
            op::DSV4_HC_PRE => self.merge_streams(),
            op::DSV4_HC_POST => self.update_streams(),
            op::DSV4_HC_COMB => self.mixing_matrices(),

            op::SSM_CONV => self.short_conv(),
            op::SSM_SCAN => self.selective_scan(),
            op::GATED_DELTA_NET => self.gated_delta_net(),

            op::IM2COL => self.im2col(),
            op::CONV_2D => self.conv2d(1),
            op::CONV_2D_DW => self.conv2d(node.shape()[1]),
            op::POOL_1D => self.pool1d(),
            op::POOL_2D => self.pool2d(),
            op::UPSCALE => self.resize(),
        }
    }

    fn source(self, index: usize) -> Result<Value> {
        self.operands.value(self.reader.source(index)?)
    }

    /// A source with only its last `count` axes.
    fn last_axes(self, index: usize, count: usize) -> Result<Value> {
        self.operands.last_axes(self.reader.source(index)?, count)
    }

    /// The node's result with only its last `count` axes.
    fn result(self, count: usize) -> Result<Value> {
        self.operands.last_axes(self.node, count)
    }

    fn of_first(self, op: Op) -> Result<()> {
        self.p.apply_into(op, [self.source(0)?], self.out)
    }
}
