//! The elements of small constants, which are read from the file only when something asks.

use std::iter;

use half::{bf16, f16};
use prost::encoding;

use super::{MOST_STEPS, Op, Value};
use crate::{
    Element,
    model::{
        Model,
        placed::Placed,
        proto::{MOST_LISTED, Tensor},
    },
    value::Class,
};

const MOST_READ: usize = 1 << 16;

impl<'f> Value<'f> {
    /// Its elements, if it is a small constant that is stored, or only moved and cast.
    pub fn numbers(self) -> Option<&'f [f64]> {
        self.numbers_within(MOST_STEPS)
    }

    /// Its one element.
    pub fn number(self) -> Option<f64> {
        self.size().is(1).then(|| self.numbers()?.first().copied())?
    }

    fn numbers_within(self, steps: usize) -> Option<&'f [f64]> {
        let steps = steps.checked_sub(1).filter(|_| self.is_constant() && self.size().least <= MOST_READ)?;
        let read = || match (self.data().given, self.tensor()) {
            (Some(given), _) => decode(given.element(), given.data()),
            (_, Some(tensor)) => stored(self.0.model, tensor),
            _ => self.maker()?.computed(steps),
        };
        self.data().numbers.get_or_init(read).as_deref()
    }

    /// Whether it cannot be negative: it is arithmetic on sizes and on small positive constants.
    pub fn is_natural(self) -> bool {
        let (mut open, mut steps) = (vec![self], 0..MOST_STEPS * MOST_STEPS);
        while let Some(value) = open.pop() {
            let is_small = |all: &[f64]| all.iter().all(|number| (0.0..=1e6).contains(number));
            match value.maker().map(|op| (op, op.kind())) {
                _ if steps.next().is_none() => return false,
                _ if value.numbers().is_some_and(is_small) => {}
                Some((_, "Shape" | "Size")) => {}
                Some((op, "Add" | "Mul" | "Div" | "Mod" | "Min" | "Max" | "Concat")) => open.extend(op.inputs()),
                Some((op, "Identity" | "Gather" | "Slice" | "Reshape" | "Squeeze" | "Unsqueeze" | "ReduceProd")) => {
                    open.push(op.input(0));
                }
                Some((op, "Cast")) if value.element().is_some_and(|it| it.bits() >= 32) => open.push(op.input(0)),
                _ => return false,
            }
        }
        true
    }
}

impl Op<'_> {
    fn computed(self, steps: usize) -> Option<Vec<f64>> {
        let input = || self.input(0).numbers_within(steps);
        match self.kind() {
            "Constant" => self.listed_numbers(),
            "Identity" | "Reshape" | "Squeeze" | "Unsqueeze" => input().map(Vec::from),
            "Either" => input().filter(|all| self.input(1).numbers_within(steps) == Some(all)).map(Vec::from),
            "Cast" => input()?.iter().map(|&number| cast(number, self.output().element()?)).collect(),
            _ => None,
        }
    }

    /// The numbers of a `Constant` that has no tensor.
    pub(super) fn listed_numbers(self) -> Option<Vec<f64>> {
        let widen = |integers: &[i64]| integers.iter().map(|&it| it as f64).collect();
        let setting = self.data().attributes.first()?;
        match (setting.name, &*setting.attribute.integers) {
            (b"value_int", _) => Some(widen(&[setting.attribute.int.unwrap_or(0)])),
            (b"value_float", _) => Some(vec![setting.attribute.float.unwrap_or(0.0).into()]),
            (b"value_ints", all) if all.len() < MOST_LISTED => Some(widen(all)),
            (b"value_ints", _) => Some(widen(&self.lists("value_ints")?.integers)),
            (b"value_floats", _) => Some(self.lists("value_floats")?.floats.into_iter().map(f64::from).collect()),
            _ => None,
        }
    }
}

fn cast(number: f64, to: Element) -> Option<f64> {
    match to {
        Element::Float64 => Some(number),
        Element::Float32 => Some((number as f32).into()),
        Element::Float16 => Some(f16::from_f64(number).into()),
        _ => to
            .integer_range()
            .filter(|&(least, most)| (least..=most).contains(&(number as i128)))
            .map(|_| number.trunc()),
    }
}

fn stored(model: &Model, tensor: &Placed<Tensor>) -> Option<Vec<f64>> {
    let element = Element::from_onnx_code(tensor.element).filter(|element| element.is_plain())?;
    if let Some((file, range)) = model.locate(tensor) {
        return decode(element, &model.contents().nth(file)?.read(range).ok()?);
    }
    let field = match element {
        Element::Float64 => Tensor::DOUBLES,
        Element::Int64 => Tensor::INTEGERS,
        _ => Tensor::NARROW_INTEGERS,
    };
    let range = tensor.payload(field, model.content.len()).filter(|range| range.len() <= 10 * MOST_READ)?;
    let mut bytes = model.content.read(range).ok()?;
    if field != Tensor::DOUBLES {
        let mut rest = &*bytes;
        let words = iter::from_fn(|| encoding::decode_varint(&mut rest).ok());
        bytes = words.flat_map(|word| word.to_le_bytes().into_iter().take(element.byte_len(1))).collect();
    }
    decode(element, &bytes).filter(|all| Some(all.len()) == tensor.count())
}

fn decode(element: Element, bytes: &[u8]) -> Option<Vec<f64>> {
    let width = Some(element.byte_len(1)).filter(|width| element.is_plain() && *width <= 8)?;
    let number = |bytes: &[u8]| {
        let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        let spare = 64 - 8 * width;
        match (element, element.class()) {
            (Element::Float64, _) => Some(f64::from_bits(bits)),
            (Element::Float32, _) => Some(f32::from_bits(bits as u32).into()),
            (Element::Float16, _) => Some(f16::from_bits(bits as u16).into()),
            (Element::Bfloat16, _) => Some(bf16::from_bits(bits as u16).into()),
            (_, Class::Signed) => Some(((bits << spare) as i64 >> spare) as f64),
            (_, Class::Unsigned | Class::Bool) => Some(bits as f64),
            _ => None,
        }
    };
    bytes.chunks_exact(width).map(number).collect()
}
