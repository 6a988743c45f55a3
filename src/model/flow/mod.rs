//! A model as one graph of operators and values, as the engine sees it: with a copy of a function's nodes for each
//! call, and the nodes of subgraphs linked to the values around them.

mod flatten;
mod infer;
mod numbers;

use std::{
    cell::OnceCell,
    collections::{BTreeMap, HashMap},
    ops::Range,
};

use prost::Message;

pub use self::infer::Count;
use self::infer::Known;
use super::{
    Model,
    placed::Placed,
    proto::{Attribute, Name, Node, Tensor},
};
use crate::{Element, Result, value::Constant};

/// The value of an input that is left out, or that nothing makes.
const ABSENT: usize = 0;
/// How far a search goes, so that no graph makes it slow.
const MOST_STEPS: usize = 16;

pub struct Flow<'m> {
    model: &'m Model,
    pub opset: i64,
    ops: Vec<OpData<'m>>,
    values: Vec<ValueData<'m>>,
    by_kind: HashMap<&'m str, Vec<usize>>,
}

/// A node, or one of three links: `Identity` for a function's result, `Either` for the results of an `If`'s branches,
/// and `Carried` into or out of a loop's body.
#[derive(Default)]
struct OpData<'m> {
    /// The operator's type, or nothing if it is not the engine's own.
    kind: &'m str,
    node: Option<(&'m Node, Range<usize>)>,
    attributes: Vec<Setting<'m>>,
    inputs: Vec<usize>,
    outputs: Vec<usize>,
    is_in_subgraph: bool,
}

/// An attribute, which may have come from a function's caller, and where it is in the file.
#[derive(Clone)]
struct Setting<'m> {
    name: &'m [u8],
    attribute: &'m Attribute,
    span: Range<usize>,
}

/// The fields of an attribute that may be long, and so are read only when they are needed.
#[derive(Message)]
struct Lists {
    #[prost(bytes, optional, tag = "4")]
    text: Option<Vec<u8>>,
    #[prost(float, repeated, tag = "7")]
    floats: Vec<f32>,
    #[prost(int64, repeated, tag = "8")]
    integers: Vec<i64>,
}

#[derive(Default)]
struct ValueData<'m> {
    maker: Option<usize>,
    readers: Vec<usize>,
    tensor: Option<&'m Placed<Tensor>>,
    /// What the user gave in the tensor's place.
    given: Option<&'m Constant>,
    /// Set for an input of the model.
    input_name: Option<&'m Name>,
    is_output: bool,
    known: Known,
    numbers: OnceCell<Option<Vec<f64>>>,
}

#[derive(Clone, Copy)]
pub struct Op<'f>(&'f Flow<'f>, usize);

#[derive(Clone, Copy)]
pub struct Value<'f>(&'f Flow<'f>, usize);

impl<'m> Flow<'m> {
    /// `None` for an `.ort` model, and for one whose functions call each other without end. `given` replaces weights.
    pub fn of(model: &'m Model, given: &[(&'m str, &'m Constant)]) -> Result<Option<Self>> {
        let Some(mut flow) = flatten::flatten(model, given)? else { return Ok(None) };
        flow.infer();
        Ok(Some(flow))
    }

    pub fn ops(&self) -> impl Iterator<Item = Op<'_>> {
        (0..self.ops.len()).map(|id| Op(self, id))
    }

    /// The operators of some types, which have spaces between them.
    pub fn all(&self, kinds: &'static str) -> impl Iterator<Item = Op<'_>> {
        kinds.split(' ').filter_map(|kind| self.by_kind.get(kind)).flatten().map(|&id| Op(self, id))
    }

    /// Where each node of some types is in the file, with its copies.
    pub fn nodes(&self, kinds: &'static str) -> impl Iterator<Item = (Range<usize>, Vec<Op<'_>>)> {
        let mut nodes: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for op in self.all(kinds) {
            op.data().node.iter().for_each(|(_, span)| nodes.entry((span.start, span.end)).or_default().push(op));
        }
        nodes.into_iter().map(|((start, end), copies)| (start..end, copies))
    }

    /// The values of `start`, and all that any number of steps lead to.
    pub fn reach<'f, I: Iterator<Item = Value<'f>>>(
        &'f self,
        start: impl Iterator<Item = Value<'f>>,
        step: impl Fn(Value<'f>) -> I,
    ) -> Vec<Value<'f>> {
        let mut seen = vec![false; self.values.len()];
        let mut is_new = |value: &Value| value.exists() && !std::mem::replace(&mut seen[value.1], true);
        let (mut found, mut visited): (Vec<_>, _) = (start.filter(&mut is_new).collect(), 0);
        while let Some(&value) = found.get(visited) {
            found.extend(step(value).filter(&mut is_new));
            visited += 1;
        }
        found
    }
}

impl<'f> Op<'f> {
    fn data(self) -> &'f OpData<'f> {
        &self.0.ops[self.1]
    }

    pub fn flow(self) -> &'f Flow<'f> {
        self.0
    }

    pub fn kind(self) -> &'f str {
        self.data().kind
    }

    /// Whether a run may skip it.
    pub fn is_in_subgraph(self) -> bool {
        self.data().is_in_subgraph
    }

    /// Whether it has one of some types, which have spaces between them.
    pub fn is(self, kinds: &str) -> bool {
        kinds.split(' ').any(|kind| kind == self.kind())
    }

    pub fn input(self, place: usize) -> Value<'f> {
        self.inputs().nth(place).unwrap_or(Value(self.0, ABSENT))
    }

    pub fn inputs(self) -> impl Iterator<Item = Value<'f>> {
        self.data().inputs.iter().map(move |&id| Value(self.0, id))
    }

    /// Its two inputs, in both orders.
    pub fn either_way(self) -> impl Iterator<Item = (Value<'f>, Value<'f>)> {
        [(self.input(0), self.input(1)), (self.input(1), self.input(0))].into_iter()
    }

    pub fn input_names(self) -> Option<&'f [Name]> {
        Some(&self.data().node.as_ref()?.0.inputs)
    }

    pub fn output(self) -> Value<'f> {
        self.outputs().next().unwrap_or(Value(self.0, ABSENT))
    }

    pub fn outputs(self) -> impl Iterator<Item = Value<'f>> {
        self.data().outputs.iter().map(move |&id| Value(self.0, id))
    }

    fn setting(self, name: &str) -> Option<&'f Setting<'f>> {
        self.data().attributes.iter().find(|setting| setting.name == name.as_bytes())
    }

    pub fn attribute(self, name: &str) -> Option<&'f Attribute> {
        Some(self.setting(name)?.attribute)
    }

    pub fn int(self, name: &str) -> Option<i64> {
        self.attribute(name)?.int
    }

    pub fn is_set(self, name: &str) -> bool {
        self.int(name).is_some_and(|flag| flag != 0)
    }

    /// The start of a list, or nothing if it is not given.
    pub fn ints(self, name: &str) -> &'f [i64] {
        self.attribute(name).map_or(&[], |attribute| &attribute.integers)
    }

    pub fn text(self, name: &str) -> Option<Vec<u8>> {
        self.lists(name)?.text
    }

    fn lists(self, name: &str) -> Option<Lists> {
        let span = Some(&self.setting(name)?.span).filter(|span| span.len() <= 64 << 10)?;
        Lists::decode(&*self.0.model.content.message(span).ok()?).ok()
    }

    /// The inputs that the engine's optimizer might put in the place of its output.
    fn stand_ins(self) -> impl Iterator<Item = Value<'f>> {
        let is_neutral = |value: Value, neutral| {
            value.is_constant() && value.size().least <= 1 && value.number().is_none_or(|it| it as f32 == neutral)
        };
        let passes = move |place: usize| match self.kind() {
            "Either" => true,
            "Identity" | "Cast" | "Dropout" | "Expand" | "Slice" | "Transpose" => place == 0,
            "Add" | "Sub" => place < 2 && is_neutral(self.input(1 - place), 0.0),
            "Mul" | "Div" => place < 2 && is_neutral(self.input(1 - place), 1.0),
            _ => false,
        };
        self.inputs().enumerate().filter(move |(place, _)| passes(*place)).map(|(_, value)| value)
    }
}

impl PartialEq for Value<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.1 == other.1
    }
}

impl<'f> Value<'f> {
    fn data(self) -> &'f ValueData<'f> {
        &self.0.values[self.1]
    }

    pub fn exists(self) -> bool {
        self.1 != ABSENT
    }

    pub fn maker(self) -> Option<Op<'f>> {
        Some(Op(self.0, self.data().maker?))
    }

    pub fn readers(self) -> impl Iterator<Item = Op<'f>> {
        self.data().readers.iter().map(move |&id| Op(self.0, id))
    }

    /// This value, and those that may take its place once the optimizer has removed the nodes that do nothing.
    pub fn sources(self) -> Vec<Self> {
        self.sources_through(&[])
    }

    /// The same, and also the first inputs of operators of these types.
    pub fn sources_through(self, kinds: &[&str]) -> Vec<Self> {
        let (mut found, mut visited) = (vec![self], 0);
        while let Some(&value) = found.get(visited).filter(|_| visited < MOST_STEPS) {
            match value.maker() {
                Some(op) if kinds.contains(&op.kind()) => found.push(op.input(0)),
                maker => found.extend(maker.into_iter().flat_map(Op::stand_ins)),
            }
            visited += 1;
        }
        found
    }

    pub fn is_made_by(self, kinds: &str) -> bool {
        self.maker().is_some_and(|op| op.is(kinds))
    }

    /// The operators of some types that make one of its `sources`.
    pub fn made_by(self, kinds: &'static str) -> impl Iterator<Item = Op<'f>> {
        self.sources().into_iter().filter_map(Self::maker).filter(move |op| op.is(kinds))
    }

    pub fn may_come_from(self, kinds: &'static str) -> bool {
        self.made_by(kinds).next().is_some()
    }

    pub fn input_name(self) -> Option<&'f Name> {
        self.data().input_name
    }

    /// Whether it is an output of the model or of a subgraph.
    pub fn is_output(self) -> bool {
        self.data().is_output
    }

    pub fn tensor(self) -> Option<&'f Placed<Tensor>> {
        self.data().tensor
    }

    /// Whether it is a weight that a run may give another value.
    pub fn is_overridable(self) -> bool {
        self.tensor().is_some() && !self.is_constant()
    }

    /// Whether it follows from weights alone.
    pub fn is_constant(self) -> bool {
        self.data().known.is_constant
    }

    pub fn element(self) -> Option<Element> {
        self.data().known.element
    }

    pub fn rank(self) -> Count {
        self.data().known.rank
    }

    /// How many elements it has.
    pub fn size(self) -> Count {
        self.data().known.size
    }
}
