//! Programs that keep state: a startup program creates variables, and a main program reads and
//! updates them in every run.
//!
//! There is no second way to run things. The variables that a program reads are more inputs of an
//! ordinary [`Model`](crate::Model), and those that it writes are more outputs, which take their
//! places in the [`Scope`] once the run has succeeded.

mod executor;
mod scope;

pub use executor::Executor;
pub use scope::Scope;
