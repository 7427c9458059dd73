//! Every kernel on the data that noise around zero does not stand for: values that are constant, of one sign or offset,
//! whose rounding errors add up, and values near the ends of f32's range.

mod attention;
mod matmul;
mod rows;
