//! On x86, dividing the least int32 or int64 by -1 kills the process. Where a graph could do that, both operands are
//! negated if the divisor is -1. The quotient then wraps, as a product does, and the remainder is 0.

use prost::Message;

use super::{
    flow::{Flow, Op},
    fresh::{self, Attribute, AttributeValue},
    patch::Patch,
    proto::{Name, Node},
    splice,
};
use crate::{
    Element, Result,
    value::{Class, Constant},
};

const FIRST_WITH_CAST_LIKE: i64 = 15;

/// Has `patch` guard each `Div` and `Mod` that could overflow.
pub fn guard(flow: &Flow, patch: &mut Patch) -> Result<()> {
    for (span, calls) in flow.nodes("Div Mod") {
        let Some(&op) = calls.iter().find(|op| may_overflow(**op)) else { continue };
        let (Some([dividend, divisor]), Some(own)) = (op.input_names().and_then(|it| it.first_chunk()), element(op))
        else {
            continue;
        };
        // A function may be called with several types.
        let is_generic = calls.iter().any(|call| element(*call) != Some(own));
        let has_sign = |call: &Op| element(*call).is_none_or(|it| it.class() != Class::Unsigned);
        if is_generic && (flow.opset < FIRST_WITH_CAST_LIKE || !calls.iter().all(has_sign)) {
            continue;
        }
        let mut guard = Guard { place: span.start, divisor, element: (!is_generic).then_some(own), nodes: Vec::new() };
        let sign = guard.sign()?;
        let dividend = if op.is("Div") { guard.add("Mul", &[dividend, &sign], None) } else { dividend.clone() };
        let operands = [dividend, guard.add("Mul", &[divisor, &sign], None)];
        guard.nodes.push(splice::exchange(&patch.encoded(&span)?, Node::INPUTS, |_| true, &operands));
        patch.replace(&span, guard.nodes);
    }
    Ok(())
}

fn element(op: Op) -> Option<Element> {
    op.input(0).element().or(op.output().element())
}

/// Narrower integers are divided as int32, which has room.
fn may_overflow(op: Op) -> bool {
    let never = |place, risky: fn(f64) -> bool| {
        op.input(place).is_natural() || op.input(place).numbers().is_some_and(|all| !all.iter().copied().any(risky))
    };
    matches!(element(op), Some(Element::Int32 | Element::Int64))
        && !never(1, |divisor| divisor == -1.0)
        && !never(0, |dividend| dividend <= i32::MIN.into())
}

/// The encoded nodes that go before one division.
struct Guard<'a> {
    /// Where the division is in the file, which makes the new names unique.
    place: usize,
    divisor: &'a Name,
    element: Option<Element>,
    nodes: Vec<Vec<u8>>,
}

impl Guard<'_> {
    /// -1 where the divisor is, and 1 elsewhere.
    fn sign(&mut self) -> Result<Name> {
        let (minus_two, minus_one, one) = (self.constant(-2)?, self.constant(-1)?, self.constant(1)?);
        let is_minus_one = self.add("Equal", &[self.divisor, &minus_one], None);
        let flag = self.cast(&is_minus_one);
        let step = self.add("Mul", &[&flag, &minus_two], None);
        Ok(self.add("Add", &[&step, &one], None))
    }

    fn constant(&mut self, number: i64) -> Result<Name> {
        let tensor = Constant::new(Element::Int64, Vec::new(), number.to_le_bytes().to_vec().into())?;
        let wide = self.add("Constant", &[], Some(Attribute::new("value", AttributeValue::Tensor(tensor))));
        Ok(self.cast(&wide))
    }

    fn cast(&mut self, value: &Name) -> Name {
        match self.element.map(|element| AttributeValue::Integer(element.onnx_code().into())) {
            Some(to) => self.add("Cast", &[value], Some(Attribute::new("to", to))),
            None => self.add("CastLike", &[value, self.divisor], None),
        }
    }

    fn add(&mut self, op_type: &str, inputs: &[&Name], attribute: Option<Attribute>) -> Name {
        let name = Name::from(format!("corten_division_{}_{}", self.place, self.nodes.len()));
        let (inputs, outputs) = (inputs.iter().copied().cloned().collect(), vec![name.clone()]);
        let attributes = attribute.into_iter().collect();
        let node = fresh::Node { op_type: op_type.into(), inputs, outputs, attributes, ..Default::default() };
        self.nodes.push(node.encode_to_vec());
        name
    }
}
