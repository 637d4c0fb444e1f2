//! The parts that screens are built from.

pub mod cell;
pub mod chart;
pub mod cursor;
pub mod grid;
pub mod pager;
pub mod table;
pub mod trends;
