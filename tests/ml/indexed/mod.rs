//! Indexing, rearranging, filling and sorting.

mod along;
mod bits;
mod fill;
mod rearrange;
mod rows;
mod sort;
