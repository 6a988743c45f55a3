//! Passes over the `QuantizeLinear` and `DequantizeLinear` nodes of a quantized model.

use super::{Flaw, flaw};
use crate::{
    Element,
    model::flow::{Op, Value},
    value::Class,
};

const TO_INTEGER_KERNELS: &str = "QDQSelectorActionTransformer";

pub(super) const FLAWS: &[Flaw] = &[
    // It replaces two roundings with a third, which is neither.
    flaw("DoubleQDQPairsRemover", "QuantizeLinear", rounds_again),
    // It rounds weights that the model keeps as floats.
    flaw("WeightBiasQuantization", "Conv ConvTranspose Gemm", |op| {
        op.input(0).may_come_from("DequantizeLinear") && (!is_quantized(op.input(1)) || has_coarse_bias(op))
    }),
    // They know the least value of only 8 and 16-bit integers, and take the scale to be positive.
    flaw("ReluQuantRewrite;ClipQuantRewrite", "QuantizeLinear", |op| {
        let is_known = op.output().element().is_some_and(|it| it.class() != Class::Float && it.bits() >= 8);
        op.input(0).may_come_from("Relu Clip") && (!is_known || is_negative(op.input(1)))
    }),
    // It takes the one node that the Clip reads from to give the data.
    flaw("ClipQuantRewrite", "Clip", |op| op.input(0).maker().is_none() && op.inputs().any(is_quantized)),
    // It makes int8 values unsigned, and leaves an attribute that says int8. The other pass adds such attributes.
    flaw("QDQS8ToU8Transformer", "QuantizeLinear", |op| {
        op.int("output_dtype") == Some(Element::Int8.onnx_code().into())
    }),
    flaw("QDQPropagationTransformer", "MaxPool Reshape Transpose Squeeze Unsqueeze Slice", |op| {
        let is_signed = |it: Op| it.input(0).element() == Some(Element::Int8) && !it.input(0).is_constant();
        op.flow().opset >= 21
            && op.input(0).made_by("DequantizeLinear").any(is_signed)
            && (op.output().is_output() || !op.output().readers().all(|reader| reader.is("QuantizeLinear")))
    }),
    flaw(TO_INTEGER_KERNELS, "QuantizeLinear DequantizeLinear", is_unusual_activation),
    flaw(TO_INTEGER_KERNELS, "Conv Gemm MatMul", has_scales_along_sum),
    flaw(TO_INTEGER_KERNELS, "Conv Gemm", has_bias_of_another_scale),
];

fn is_quantized(value: Value) -> bool {
    value.may_come_from("DequantizeLinear")
}

fn is_negative(scale: Value) -> bool {
    scale.number().is_some_and(|scale| scale <= 0.0)
}

fn scales<'f>(value: Value<'f>) -> Option<&'f [f64]> {
    value.made_by("DequantizeLinear").next()?.input(1).numbers()
}

fn rounds_again(second: Op) -> bool {
    // Other passes move a pair through these.
    let before = second.input(0).sources_through(&["MaxPool", "Reshape", "Squeeze", "Unsqueeze"]);
    before.into_iter().filter_map(Value::maker).filter(|op| op.is("DequantizeLinear")).any(|first| {
        let is_same = |place| {
            let (one, other) = (first.input(place), second.input(place));
            one == other || one.number().is_some() && one.number() == other.number()
        };
        !is_same(1) || !is_same(2)
    })
}

/// Whether a float bias would lose more than the output's own rounding hides, or overflow, as an int32.
fn has_coarse_bias(op: Op) -> bool {
    let bias = op.input(2);
    if !bias.exists() || is_quantized(bias) {
        return false;
    }
    let readers = || op.output().readers();
    let after = readers().chain(readers().filter(|it| it.is("Relu Clip")).flat_map(|it| it.output().readers()));
    after.filter(|it| it.is("QuantizeLinear")).any(|output| {
        let (Some([x]), Some(weights), Some(biases), Some(step)) =
            (scales(op.input(0)), scales(op.input(1)), bias.numbers(), output.input(1).number())
        else {
            return true;
        };
        let mut units = biases.iter().zip(weights.iter().cycle().map(|weight| (x * weight).abs()));
        is_unusual_activation(output) || units.any(|(bias, unit)| unit > step || bias.abs() / unit >= i32::MAX.into())
    })
}

/// The integer kernels take one positive scale for data, and integers of 8 bits or more.
fn is_unusual_activation(op: Op) -> bool {
    let element = if op.is("QuantizeLinear") { op.output() } else { op.input(0) }.element();
    let is_unusual_data =
        || element.is_some_and(|it| it.bits() < 8) || op.input(1).size().least > 1 || is_negative(op.input(1));
    element.is_some_and(|element| element.class() == Class::Float) || !op.input(0).is_constant() && is_unusual_data()
}

/// They take a list of scales to be for the channels of the output.
fn has_scales_along_sum(op: Op) -> bool {
    let lists = |place| op.input(place).made_by("DequantizeLinear").filter(|it| it.input(1).size().least > 1);
    lists(0).next().is_some()
        || lists(1).filter(|weights| !weights.is_set("block_size")).any(|weights| {
            let rank = weights.input(0).rank().least.max(2) as i64;
            let channels = if op.is("Conv") || op.is_set("transB") { 0 } else { rank - 1 };
            let is_turned = op.input(1).may_come_from("Transpose");
            (weights.int("axis").unwrap_or(1).rem_euclid(rank) == channels) == is_turned
        })
}

/// They add the bias's integers to those of the product.
fn has_bias_of_another_scale(op: Op) -> bool {
    op.inputs().take(2).all(is_quantized)
        && op.input(2).made_by("DequantizeLinear").any(|bias| {
            let is_shifted = bias.input(2).numbers().is_some_and(|zeros| zeros.iter().any(|zero| *zero != 0.0));
            let (Some([x]), Some(weights), Some(own)) =
                (scales(op.input(0)), scales(op.input(1)), bias.input(1).numbers())
            else {
                return true;
            };
            let mut pairs = own.iter().cycle().zip(weights.iter().cycle()).take(own.len().max(weights.len()));
            is_shifted || pairs.any(|(own, weight)| (own / (x * weight) - 1.0).abs() > 1e-3)
        })
}
