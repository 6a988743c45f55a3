//! Finds the values for which 1e-40 and 0 can give answers that are far apart, as they do in a `Log`. An operator that
//! is not listed here is taken to tell them apart.

use super::flow::{Flow, Op, Value};
use crate::{Element, value::Class};

/// Operators whose outputs change about as little as their inputs.
const STEADY: &str = "Abs Add AveragePool BatchNormalization Celu Clip Concat Conv ConvTranspose CumSum DepthToSpace \
    Dropout Either Elu Erf Expand Flatten Gather GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalMaxPool \
    GroupNormalization HardSwish Identity InstanceNormalization LayerNormalization LeakyRelu MatMul Max MaxPool Mean \
    Min Mish Mul Neg PRelu Pad RMSNormalization ReduceMax ReduceMean ReduceMin ReduceSum Relu Reshape Resize Selu Sin \
    Slice Softsign SpaceToDepth Split Squeeze Sub Sum Tanh Tile Transpose Unsqueeze Upsample Where";

/// Operators that round a tiny change away, or never see it.
const BLIND: &str = "Cos Exp HardSigmoid LogSoftmax Shape Sigmoid Size Softmax Softplus";

/// A constant is of ordinary size between this and its inverse.
const LARGE: f64 = 1e9;
/// A sum with a term of this size has no digits left for a subnormal.
const ABSORBING: f64 = 1e-20;

pub fn magnified<'f>(flow: &'f Flow<'f>) -> impl Iterator<Item = Value<'f>> {
    let read = flow.ops().filter(|op| !is_blind(*op)).flat_map(|op| {
        op.inputs().enumerate().filter(move |(place, _)| !is_steady(op, *place)).map(|(_, value)| value)
    });
    flow.reach(read, |value| value.maker().filter(|op| !is_blind(*op)).into_iter().flat_map(Op::inputs)).into_iter()
}

/// The magnitudes in a bias or a scale. Reading whole matrices would slow the load.
fn magnitudes(value: Value<'_>) -> Option<impl Iterator<Item = f64>> {
    Some((value.size().least <= 4096).then(|| value.numbers())??.iter().map(|number| number.abs()))
}

fn is_blind(op: Op) -> bool {
    let absorbs = |value| magnitudes(value).is_some_and(|mut all| all.all(|it| it > ABSORBING));
    op.is(BLIND) || op.is("Add Sub") && op.inputs().any(absorbs)
}

fn is_steady(op: Op, place: usize) -> bool {
    let has = |value, test: fn(f64) -> bool| magnitudes(value).is_some_and(|mut all| all.any(test));
    let others = || op.inputs().enumerate().filter(|(other, _)| *other != place).map(|(_, value)| value);
    match op.kind() {
        "Mul" | "MatMul" | "Gemm" | "Conv" => !others().any(|factor| has(factor, |it| it > LARGE)),
        "Div" => place == 0 && !has(op.input(1), |it| it < 1.0 / LARGE),
        "Pow" => place == 0 && op.input(1).number().is_some_and(|exponent| exponent >= 1.0),
        "Cast" => op.output().element().map(Element::class) == Some(Class::Float),
        // The indices of its second output show which of two values is greater.
        "MaxPool" => op.outputs().count() == 1,
        _ => {
            op.is(STEADY)
                && op.attribute("epsilon").and_then(|it| it.float).is_none_or(|epsilon| f64::from(epsilon) > ABSORBING)
        }
    }
}
