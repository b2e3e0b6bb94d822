//! What is left of Python's `print` and `assert`.

use crate::paddle::lower::rules::flow_rule;
use crate::paddle::lower::{Rule, rule};

pub(super) const RULES: &[Rule] = &[
    rule("print", "print(In)", |op| {
        op.ignore("first_n|message|summarize|print_phase|is_forward|print_tensor_name");
        op.ignore("print_tensor_type|print_tensor_shape|print_tensor_layout|print_tensor_lod");
        op.tensor("In")
    }),
    // Paddle's exporters drop assertions, but overlook those inside a block of PIR.
    flow_rule("", "assert(condition, data)", |_, _| Ok(())),
];
