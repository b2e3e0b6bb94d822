//! Which lowering serves which op.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::{Call, Lowered, activation, arithmetic, create, gradient, image, index};
use super::{matrix, normalize, reduce, shape};
use crate::graph::ValueId;
use crate::paddle::program::{Format, Operation, VariableId};

/// The tables of rules, each under its heading in the manual.
const FAMILIES: [(&str, &[Rule]); 10] = [
    ("Activations", activation::RULES),
    ("Arithmetic and logic", arithmetic::RULES),
    ("Constants", create::RULES),
    ("Gradients", gradient::RULES),
    ("Images", image::RULES),
    ("Indexing", index::RULES),
    ("Matrices", matrix::RULES),
    ("Normalisation", normalize::RULES),
    ("Reductions", reduce::RULES),
    ("Shapes", shape::RULES),
];

/// An op, as each format spells it, and its lowering.
pub(super) struct Rule {
    /// Its names in ProgramDesc, between spaces.
    names: &'static str,
    /// Its name in PIR, and the names by which the lowering knows its operands, which PIR only
    /// numbers: `concat(X, axis)`. Empty if PIR lacks the op.
    signature: &'static str,
    body: Body,
}

enum Body {
    Tensor(fn(&mut Call) -> Lowered),
    List(fn(&mut Call) -> Lowered<Vec<ValueId>>),
}

/// A rule for an op that gives one tensor.
pub(super) const fn rule(
    names: &'static str,
    signature: &'static str,
    lower: fn(&mut Call) -> Lowered,
) -> Rule {
    Rule { names, signature, body: Body::Tensor(lower) }
}

/// A rule for an op that gives a list of tensors.
pub(super) const fn list_rule(
    names: &'static str,
    signature: &'static str,
    lower: fn(&mut Call) -> Lowered<Vec<ValueId>>,
) -> Rule {
    Rule { names, signature, body: Body::List(lower) }
}

impl Rule {
    pub fn apply(&self, call: &mut Call) -> Lowered<Vec<ValueId>> {
        match self.body {
            Body::Tensor(lower) => Ok(vec![lower(call)?]),
            Body::List(lower) => lower(call),
        }
    }

    fn program_desc_names(&self) -> Vec<&'static str> {
        self.names.split_whitespace().collect()
    }

    fn pir_names(&self) -> Vec<&'static str> {
        self.signature_words().take(1).collect()
    }

    fn signature_words(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.signature.split(['(', ',', ' ', ')']).filter(|word| !word.is_empty())
    }
}

pub(super) struct Match {
    pub rule: &'static Rule,
    in_place: bool,
}

/// The rule for an op. In PIR, `NAME_` is `NAME` in place, unless it has a rule of its own.
pub(super) fn find(format: Format, kind: &str) -> Option<Match> {
    type Index = LazyLock<HashMap<&'static str, &'static Rule>>;
    static PROGRAM_DESC: Index = LazyLock::new(|| index_by(Rule::program_desc_names));
    static PIR: Index = LazyLock::new(|| index_by(Rule::pir_names));

    let look_up = |index: &Index, kind, in_place| Some(Match { rule: index.get(kind)?, in_place });
    match format {
        Format::ProgramDesc { .. } => look_up(&PROGRAM_DESC, kind, false),
        Format::Pir { .. } => {
            look_up(&PIR, kind, false).or_else(|| look_up(&PIR, kind.strip_suffix('_')?, true))
        }
    }
}

fn index_by(names: fn(&Rule) -> Vec<&'static str>) -> HashMap<&'static str, &'static Rule> {
    let rules = FAMILIES.iter().flat_map(|&(_, rules)| rules);
    rules.flat_map(|rule| names(rule).into_iter().map(move |name| (name, rule))).collect()
}

impl Match {
    /// The op's operands by name, whichever format it came in.
    pub fn operands<'p>(
        &self,
        operation: &'p Operation,
    ) -> impl Iterator<Item = (&'p str, &'p [VariableId])> + use<'p> {
        let mut positional = self.rule.signature_words().skip(1);
        operation.inputs.iter().map(move |slot| match &*slot.name {
            "" => (positional.next().unwrap_or("an extra operand"), &slot.variables[..]),
            name => (name, &slot.variables[..]),
        })
    }

    /// The variable that an in-place op writes its result to.
    pub fn overwritten(&self, operation: &Operation) -> Option<VariableId> {
        if !self.in_place {
            return None;
        }
        let (_, variables) = self.operands(operation).find(|&(name, _)| name == "X")?;
        variables.first().copied()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::fs;
    use std::path::Path;

    use super::*;
    use crate::paddle::Export;

    fn in_crate(path: &str) -> std::path::PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
    }

    #[test]
    fn every_op_has_one_rule_and_occurs_in_a_fixture() {
        let mut recorded = HashSet::new();
        for entry in fs::read_dir(in_crate("tests/fixtures")).unwrap() {
            let folder = entry.unwrap().path();
            if folder.join("cases.safetensors").exists() {
                let program = Export::open(&folder).unwrap().program;
                let is_pir = matches!(program.format, Format::Pir { .. });
                recorded.extend(program.blocks.into_iter().flatten().map(|op| (is_pir, op.kind)));
            }
        }
        let mut lacking = Vec::new();
        for rule in FAMILIES.iter().flat_map(|&(_, rules)| rules) {
            for (is_pir, names) in [(false, rule.program_desc_names()), (true, rule.pir_names())] {
                let ops = names.into_iter().map(|name| (is_pir, name.to_owned()));
                lacking.extend(ops.filter(|op| !recorded.remove(op)));
            }
        }
        assert!(lacking.is_empty(), "listed twice or in no fixture, as (in PIR, op): {lacking:?}");
    }

    #[test]
    fn the_manual_lists_the_ops() {
        let mut table = "| Family | ProgramDesc | PIR |\n|---|---|---|\n".to_owned();
        for (family, rules) in FAMILIES {
            let [program_desc, pir] = [Rule::program_desc_names, Rule::pir_names].map(|names| {
                let mut names: Vec<_> = rules.iter().flat_map(names).collect();
                names.sort_unstable();
                names.join("`, `")
            });
            table += &format!("| {family} | `{program_desc}` | `{pir}` |\n");
        }
        let manual = fs::read_to_string(in_crate("../docs/models.md")).unwrap();
        assert!(manual.contains(&format!("{table}\n")), "docs/models.md should hold:\n\n{table}");
    }
}
