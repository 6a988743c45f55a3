//! What can be told of each value without its shape: its element type, and bounds on its rank and size.

use super::{ABSENT, Flow, Op, Value};
use crate::{
    Element,
    model::proto::{MOST_LISTED, Tensor, Type},
    value::Class,
};

/// A number that is known, or only known not to be less.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Count {
    pub least: usize,
    is_exact: bool,
}

impl Count {
    fn exactly(least: usize) -> Self {
        Self { least, is_exact: true }
    }

    fn at_least(least: usize) -> Self {
        Self { least, is_exact: false }
    }

    pub fn exact(self) -> Option<usize> {
        self.is_exact.then_some(self.least)
    }

    pub fn is(self, number: usize) -> bool {
        self.exact() == Some(number)
    }

    fn plus(self, other: Self) -> Self {
        Self { least: self.least.saturating_add(other.least), is_exact: self.is_exact && other.is_exact }
    }

    fn minus(self, other: Self) -> Self {
        other.exact().map_or(Self::default(), |taken| Self { least: self.least.saturating_sub(taken), ..self })
    }

    fn max(self, other: Self) -> Self {
        Self { least: self.least.max(other.least), is_exact: self.is_exact && other.is_exact }
    }

    fn or(self, other: Self) -> Self {
        if self.is_exact || !other.is_exact && self.least > other.least { self } else { other }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Known {
    /// Of a tensor, or of the tensors in a sequence or an optional.
    pub element: Option<Element>,
    pub rank: Count,
    pub size: Count,
    pub is_constant: bool,
}

impl Known {
    pub fn of_tensor(tensor: &Tensor) -> Self {
        let (rank, size) =
            (Count::exactly(tensor.integers.len()), tensor.count().map(Count::exactly).unwrap_or_default());
        Self { element: Element::from_onnx_code(tensor.element), rank, size, is_constant: true }
    }

    pub fn of_type(declared: &Type) -> Self {
        let Some(tensor) = &declared.tensor else {
            let inner = declared.sequence.as_ref().or(declared.optional.as_ref()).and_then(|it| it.inner.as_ref());
            return Self { element: inner.and_then(|inner| Self::of_type(inner).element), ..Self::default() };
        };
        let mut known = Self { element: Element::from_onnx_code(tensor.element), ..Self::default() };
        if let Some(shape) = &tensor.shape {
            let size = shape.dims.iter().try_fold(1usize, |size, dim| size.checked_mul(dim.size?.try_into().ok()?));
            (known.rank, known.size) = (Count::exactly(shape.dims.len()), size.map(Count::exactly).unwrap_or_default());
        }
        known
    }

    pub fn or(self, other: Self) -> Self {
        Self {
            element: self.element.or(other.element),
            rank: self.rank.or(other.rank),
            size: self.size.or(other.size),
            is_constant: self.is_constant || other.is_constant,
        }
    }
}

impl Flow<'_> {
    /// Visits each operator after those that it reads from.
    pub(super) fn infer(&mut self) {
        let is_made = |input: &&usize| self.values[**input].maker.is_some();
        let mut awaited: Vec<_> = self.ops.iter().map(|op| op.inputs.iter().filter(is_made).count()).collect();
        let mut ready: Vec<_> = (0..awaited.len()).filter(|&id| awaited[id] == 0).collect();
        while let Some(id) = ready.pop() {
            for place in 0..self.ops[id].outputs.len() {
                let output = self.ops[id].outputs[place];
                if output == ABSENT || self.values[output].maker != Some(id) {
                    continue;
                }
                self.values[output].known = self.values[output].known.or(known(Op(self, id), place));
                for &reader in &self.values[output].readers {
                    awaited[reader] = awaited[reader].wrapping_sub(1);
                    ready.extend((awaited[reader] == 0).then_some(reader));
                }
            }
        }
    }
}

impl<'f> Op<'f> {
    /// The inputs whose shape its result has, but for broadcasting.
    pub fn shape_givers(self) -> impl Iterator<Item = Value<'f>> {
        let takes_all = broadcasts(self.kind()) || self.kind() == "Either";
        self.inputs().take(if takes_all { usize::MAX } else { keeps_shape(self.kind()).into() })
    }
}

fn known(op: Op, place: usize) -> Known {
    if op.kind() == "Constant" {
        return op.output().tensor().map_or_else(|| listed(op), |tensor| Known::of_tensor(tensor));
    }
    let rank = rank(op, place);
    let read = if op.kind() == "Cast" { 1 } else { usize::MAX };
    Known {
        element: element(op, place),
        rank,
        size: if rank.is(0) { Count::exactly(1) } else { size(op) },
        is_constant: !matches!(op.kind(), "" | "Carried" | "RandomNormal" | "RandomUniform")
            && op.inputs().take(read).all(|input| input.is_constant() || !input.exists()),
    }
}

/// A `Constant` that has its numbers in a plain attribute.
fn listed(op: Op) -> Known {
    let has = |names: [&str; 2]| names.iter().any(|name| op.attribute(name).is_some());
    let types = [(["value_int", "value_ints"], Element::Int64), (["value_float", "value_floats"], Element::Float32)];
    let (rank, size) = match op.listed_numbers() {
        Some(all) => (Count::exactly(has(["value_ints", "value_floats"]).into()), Count::exactly(all.len())),
        None => Default::default(),
    };
    Known { element: types.into_iter().find(|(names, _)| has(*names)).map(|it| it.1), rank, size, is_constant: true }
}

fn element(op: Op, place: usize) -> Option<Element> {
    let named = |name| Element::from_onnx_code(op.int(name)?.try_into().ok()?);
    let stored = |name| Element::from_onnx_code(op.attribute(name)?.tensor.as_ref()?.element);
    let integers = |names: &[&str]| names.iter().any(|it| op.attribute(it).is_some()).then_some(Element::Int64);
    let of = |place| op.input(place).element();
    match (op.kind(), place) {
        ("", _) => None,
        ("Cast" | "BitCast", _) => named("to").or(of(1)),
        ("Add" | "Sub" | "Mul" | "Div" | "Mod" | "Max" | "Min" | "Concat" | "Either", _) => {
            op.inputs().find_map(Value::element)
        }
        ("Where", _) => of(1).or(of(2)),
        ("OneHot", _) => of(2),
        ("DequantizeLinear", _) => named("output_dtype").or(of(1)),
        ("QuantizeLinear", _) => of(2).or(named("output_dtype")).or(Some(Element::Uint8)),
        ("DynamicQuantizeLinear", 0 | 2) => Some(Element::Uint8),
        ("ConstantOfShape", _) => stored("value").or(Some(Element::Float32)),
        ("MatMulInteger" | "ConvInteger", _) => Some(Element::Int32),
        ("Multinomial", _) => named("dtype").or(Some(Element::Int32)),
        ("Shape" | "Size" | "ArgMax" | "ArgMin" | "NonZero" | "NonMaxSuppression" | "SequenceLength", _)
        | ("TopK" | "Unique" | "MaxPool" | "StringSplit", 1..) => Some(Element::Int64),
        ("Equal" | "Less" | "LessOrEqual" | "Greater" | "GreaterOrEqual" | "IsNaN" | "IsInf", _)
        | ("OptionalHasElement" | "RegexFullMatch", _)
        | ("Dropout", 1) => Some(Element::Bool),
        ("LabelEncoder", _) => stored("values_tensor").or(integers(&["values_int64s"])),
        ("CategoryMapper", _) => (of(0)? == Element::String).then_some(Element::Int64),
        ("LinearClassifier" | "SVMClassifier" | "TreeEnsembleClassifier", 0) => {
            integers(&["classlabels_ints", "classlabels_int64s"])
        }
        ("TfIdfVectorizer" | "BlackmanWindow" | "HammingWindow" | "HannWindow" | "MelWeightMatrix", _) => None,
        _ if op.data().node.as_ref().is_none_or(|(node, _)| node.is_standard()) => named("dtype").or(of(0)),
        ("ArrayFeatureExtractor" | "Imputer" | "Binarizer", _) => of(0),
        // The engine's other operators often make floats of integers.
        _ => of(0).filter(|element| element.class() == Class::Float),
    }
}

fn rank(op: Op, place: usize) -> Count {
    let of = |place| op.input(place).rank();
    let count = |list: &[i64]| Count { least: list.len(), is_exact: list.len() < MOST_LISTED };
    let axes = || match op.ints("axes") {
        [] => Some(op.input(1).size()).filter(|size| size.least > 0).unwrap_or_default(),
        axes => count(axes),
    };
    let is_reduction = op.kind().starts_with("Reduce");
    match op.kind() {
        "DynamicQuantizeLinear" if place > 0 => Count::exactly(0),
        "Size" => Count::exactly(0),
        "Shape" | "Range" => Count::exactly(1),
        "Gemm" | "Flatten" | "NonZero" => Count::exactly(2),
        "Transpose" if !op.ints("perm").is_empty() => count(op.ints("perm")),
        "Conv" | "ConvTranspose" | "ConvInteger" => of(0).or(of(1)).or(Count::at_least(3)),
        "LSTM" | "GRU" | "RNN" | "Attention" | "MultiHeadAttention" | "GroupQueryAttention" => Count::at_least(3),
        "EmbedLayerNormalization" if place == 0 => Count::exactly(3),
        "MatMul" | "MatMulInteger" => match (of(0), of(1)) {
            (left, right) if left.least.min(right.least) >= 2 => left.max(right),
            (left, right) if left.is(1) || right.is(1) => left.max(right).minus(Count::exactly(1)),
            (left, right) => Count::at_least(left.max(right).least.saturating_sub(1)),
        },
        "Reshape" => op.input(1).size(),
        "ConstantOfShape" => op.input(0).size(),
        "Expand" => of(0).max(op.input(1).size()),
        "Gather" => of(0).or(Count::at_least(1)).plus(of(1)).minus(Count::exactly(1)),
        "Unsqueeze" => of(0).plus(axes()),
        "Squeeze" => of(0).minus(axes()),
        "ArgMax" | "ArgMin" => of(0).minus(Count::exactly((op.int("keepdims") == Some(0)).into())),
        _ if is_reduction && op.int("keepdims") == Some(0) => of(0).minus(axes()),
        "Concat" => op.inputs().map(Value::rank).fold(Count::at_least(1), |known, rank| rank.or(known)),
        "Either" if of(0) == of(1) => of(0),
        "Either" => Count::at_least(of(0).least.min(of(1).least)),
        kind if broadcasts(kind) => op.inputs().map(Value::rank).fold(Count::exactly(0), Count::max),
        "Split" | "TopK" => of(0),
        kind if is_reduction || place == 0 && (keeps_shape(kind) || keeps_rank(kind)) => of(0),
        _ => Count::default(),
    }
}

fn size(op: Op) -> Count {
    let sizes = || op.inputs().map(Value::size);
    match op.kind() {
        "Concat" => sizes().fold(Count::exactly(0), Count::plus),
        "Shape" => match (op.int("start").unwrap_or(0), op.int("end"), op.input(0).rank()) {
            (0, None, rank) => rank,
            (start @ 0.., Some(end @ 0..), rank) if end as usize <= rank.least => {
                Count::exactly((end - start).max(0) as usize)
            }
            _ => Count::default(),
        },
        "Gather" if op.input(0).rank().is(1) => op.input(1).size(),
        "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze" | "Transpose" => op.input(0).size(),
        "Either" if op.input(0).size() == op.input(1).size() => op.input(0).size(),
        kind if keeps_shape(kind) => op.input(0).size(),
        kind if broadcasts(kind) => {
            let mut larger = sizes().filter(|size| !size.is(1));
            let first = larger.next().unwrap_or(Count::exactly(1));
            larger.next().map_or(first, |_| Count::at_least(first.least))
        }
        _ => Count::default(),
    }
}

#[rustfmt::skip]
fn broadcasts(kind: &str) -> bool {
    matches!(kind, "Add" | "And" | "Div" | "Equal" | "Greater" | "GreaterOrEqual" | "Less" | "LessOrEqual" | "Max"
        | "Mean" | "Min" | "Mod" | "Mul" | "Or" | "PRelu" | "Pow" | "Sub" | "Sum" | "Where" | "Xor")
}

#[rustfmt::skip]
fn keeps_shape(kind: &str) -> bool {
    matches!(kind, "Abs" | "BatchNormalization" | "BiasGelu" | "Cast" | "Ceil" | "Celu" | "Clip" | "Cos" | "CumSum"
        | "DequantizeLinear" | "Dropout" | "DynamicQuantizeLinear" | "Elu" | "Erf" | "Exp" | "FastGelu" | "Floor"
        | "Gelu" | "GroupNormalization" | "HardSigmoid" | "HardSwish" | "Identity" | "InstanceNormalization" | "IsNaN"
        | "LayerNormalization" | "LeakyRelu" | "Log" | "LogSoftmax" | "LpNormalization" | "Mish" | "Neg" | "Not"
        | "QuantizeLinear" | "QuickGelu" | "RMSNormalization" | "Reciprocal" | "Relu" | "RotaryEmbedding" | "Round"
        | "ScatterElements" | "ScatterND" | "Selu" | "Sigmoid" | "Sign" | "SimplifiedLayerNormalization" | "Sin"
        | "SkipLayerNormalization" | "SkipSimplifiedLayerNormalization" | "Softmax" | "Softplus" | "Softsign" | "Sqrt"
        | "Swish" | "Tanh" | "Trilu")
}

#[rustfmt::skip]
fn keeps_rank(kind: &str) -> bool {
    matches!(kind, "AveragePool" | "DepthToSpace" | "GatherElements" | "GlobalAveragePool" | "GlobalMaxPool"
        | "MatMulNBits" | "MaxPool" | "Pad" | "Resize" | "Slice" | "SpaceToDepth" | "Tile" | "Transpose" | "Upsample")
}
