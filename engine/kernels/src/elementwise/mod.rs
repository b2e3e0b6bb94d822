//! Elementwise arithmetic: formulas, the loop that evaluates one, and epilogues.

mod epilogue;
mod formula;
mod machine;
mod map;

pub use epilogue::Epilogue;
pub(crate) use epilogue::{Activation, Finish};
pub use formula::{Binary, Formula, Term, Unary};
pub use map::{Map, for_runs};
