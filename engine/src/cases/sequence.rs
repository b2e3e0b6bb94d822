//! Cases for the sequence ops.
