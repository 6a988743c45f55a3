//! The passes of the engine's optimizer that would get a model wrong. Each flaw is something that a pass assumes of
//! the nodes that it matches, and does not check.
//!
//! A test errs towards a flaw, since other passes run first and may bring a pattern to light. Where a pass only breaks
//! the load, a lower optimization level is the last resort, so the rarest of those have no test.

mod convolutions;
mod norms;
mod products;
mod quantized;
mod simplifications;

use super::flow::{Flow, Op, Value};

struct Flaw {
    /// The engine's names for the pass, as its config entry takes them.
    passes: &'static str,
    test: Test,
}

enum Test {
    /// For the operators of some types.
    Each(&'static str, fn(Op) -> bool),
    Whole(fn(&Flow) -> bool),
}

const fn flaw(passes: &'static str, kinds: &'static str, test: fn(Op) -> bool) -> Flaw {
    Flaw { passes, test: Test::Each(kinds, test) }
}

const fn flaw_of_graph(passes: &'static str, test: fn(&Flow) -> bool) -> Flaw {
    Flaw { passes, test: Test::Whole(test) }
}

/// The passes to turn off. With no `flow` to look at, those are all that have a flaw.
pub fn flawed(flow: Option<&Flow>) -> Vec<&'static str> {
    let flaws = [simplifications::FLAWS, products::FLAWS, norms::FLAWS, convolutions::FLAWS, quantized::FLAWS];
    let met = flaws.into_iter().flatten().filter(|flaw| flow.is_none_or(|flow| flaw.is_met(flow)));
    let mut passes: Vec<_> = met.flat_map(|flaw| flaw.passes.split(';')).collect();
    passes.sort_unstable();
    passes.dedup();
    passes
}

impl Flaw {
    fn is_met(&self, flow: &Flow) -> bool {
        match self.test {
            Test::Each(kinds, test) => flow.all(kinds).any(test),
            Test::Whole(test) => test(flow),
        }
    }
}

/// The `Transpose` nodes that the engine might move up to an operator that `is_at_risk`.
fn transposes_before<'f>(flow: &'f Flow, kinds: &'static str, is_at_risk: impl Fn(Op) -> bool) -> Vec<Op<'f>> {
    let inputs = flow.all(kinds).filter(|op| is_at_risk(*op)).flat_map(Op::inputs);
    // It moves them through nearly anything but these.
    let is_open = |op: &Op| !op.is("MatMul Gemm Conv ConvTranspose LayerNormalization Shape");
    let before = flow.reach(inputs, |value| value.maker().filter(is_open).into_iter().flat_map(Op::inputs));
    before.into_iter().filter_map(Value::maker).filter(|op| op.is("Transpose")).collect()
}

fn follows_transpose(flow: &Flow, kinds: &'static str, is_at_risk: fn(Op) -> bool) -> bool {
    !transposes_before(flow, kinds, is_at_risk).is_empty()
}

/// Whether it may be a constant of one element.
fn is_scalar(value: Value) -> bool {
    value.is_constant() && value.size().least <= 1
}

/// Whether broadcasting with `constant` may give `other` more axes.
fn adds_axes(constant: Value, other: Value) -> bool {
    constant.rank().least > other.rank().least
}
