//! Decides whether the shapes of a graph's inputs settle what a run costs and the shapes of its outputs.
//!
//! Only then does a measured time say anything about the next run. An operator not listed here counts against it.

use std::collections::HashSet;

use super::{Model, content::Content, proto::Graph};

/// Operators whose cost and output shapes follow from the shapes of their inputs.
const BY_SHAPE: &str = "Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization \
    BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast CastLike Ceil Celu Clip Concat Conv ConvInteger \
    ConvTranspose Cos Cosh CumSum DepthToSpace DequantizeLinear Div DynamicQuantizeLinear Einsum Elu Equal Erf Exp \
    Flatten Floor GRU Gather GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual \
    GroupNormalization HardSigmoid HardSwish Hardmax Identity InstanceNormalization IsInf IsNaN LRN LSTM \
    LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax LpNormalization MatMul MatMulInteger Max MaxPool Mean \
    Min Mish Mod Mul Neg Not Or PRelu Pow QLinearConv QLinearMatMul QuantizeLinear RNN Reciprocal Relu Round \
    ScatterElements ScatterND Selu Sigmoid Sign Sin Sinh Softmax Softplus Softsign SpaceToDepth Sqrt Sub Sum Tan Tanh \
    ThresholdedRelu Transpose Trilu Where Xor \
    ArrayFeatureExtractor Binarizer CategoryMapper FeatureVectorizer Imputer LabelEncoder LinearClassifier \
    LinearRegressor Normalizer OneHotEncoder SVMClassifier SVMRegressor Scaler TreeEnsemble TreeEnsembleClassifier \
    TreeEnsembleRegressor ZipMap";

/// The same, so long as only the first input carries the caller's data: the others give sizes or axes.
const BY_SHAPE_OF_FIRST: &str = "Dropout Expand OneHot Pad ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax \
    ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Reshape Resize Slice Split Squeeze Tile TopK Unsqueeze";

/// The same, so long as no input does.
const BY_VALUE: &str = "Constant ConstantOfShape EyeLike NonZero Range";

impl Model {
    /// Whether input shapes settle the cost of a run, and its output shapes.
    pub(crate) fn is_predictable(&self) -> bool {
        let alone = self.structure().filter(|structure| structure.functions.is_empty());
        alone.and_then(|structure| structure.graph.as_deref()).is_some_and(follows_from_shapes)
    }

    /// Whether a run can repeat nodes, and so go on without end.
    pub(crate) fn may_loop(&self) -> bool {
        // How the `.ort` format spells the attribute that holds the nodes of a Loop or a Scan.
        const BODY: &[u8] = b"\x04\0\0\0body\0";
        match &self.content {
            _ if !self.is_ort_format() => {
                self.nodes().iter().any(|node| node.op_type != b"If" && node.subgraphs().next().is_some())
            }
            Content::Memory(bytes) if !self.is_large() => bytes.windows(BODY.len()).any(|window| window == BODY),
            _ => true,
        }
    }
}

fn follows_from_shapes(graph: &Graph) -> bool {
    let names = |list: &'static str| list.split(' ').map(str::as_bytes).collect::<HashSet<_>>();
    let (by_shape, by_first, by_value) = (names(BY_SHAPE), names(BY_SHAPE_OF_FIRST), names(BY_VALUE));

    // Values known not to depend on the caller's data. One that is used before it is made is not among them.
    let mut settled: HashSet<&[u8]> = graph.initializers.iter().map(|tensor| &*tensor.name).chain([&b""[..]]).collect();
    for input in &graph.inputs {
        settled.remove(&*input.name);
    }
    graph.nodes().all(|node| {
        let op = &*node.op_type;
        let settled_from = |first: usize| node.inputs.iter().skip(first).all(|name| settled.contains(&**name));
        let reads_only_shape = matches!(op, b"Shape" | b"Size");
        let allowed = reads_only_shape
            || by_shape.contains(op)
            || by_first.contains(op) && settled_from(1)
            || by_value.contains(op) && settled_from(0);
        // Dropout is random in training mode.
        if reads_only_shape || settled_from(0) && op != b"Dropout" {
            settled.extend(node.outputs.iter().map(Vec::as_slice));
        }
        allowed && (node.is_standard() || node.domain == b"ai.onnx.ml")
    })
}

#[cfg(test)]
mod tests {
    use super::{
        super::proto::{Node, ValueInfo},
        *,
    };

    fn graph(nodes: &[(&str, &[&str], &str)]) -> Graph {
        let node = |&(op, inputs, output): &(&str, &[&str], &str)| Node {
            op_type: op.into(),
            inputs: inputs.iter().map(|&name| name.into()).collect(),
            outputs: vec![output.into()],
            ..Node::default()
        };
        let inputs = vec![ValueInfo { name: "x".into(), r#type: None }];
        Graph { nodes: nodes.iter().map(node).map(Into::into).collect(), inputs, ..Graph::default() }
    }

    #[test]
    fn sizes_may_come_from_a_shape_but_not_from_data() {
        assert!(follows_from_shapes(&graph(&[("Shape", &["x"], "s"), ("Expand", &["x", "s"], "y")])));
        assert!(!follows_from_shapes(&graph(&[("Abs", &["x"], "s"), ("Expand", &["x", "s"], "y")])));
        assert!(!follows_from_shapes(&graph(&[("ConstantOfShape", &["x"], "y")])));
    }

    #[test]
    fn loops_and_unknown_operators_count_against() {
        assert!(!follows_from_shapes(&graph(&[("Loop", &[], "y")])));
        assert!(!follows_from_shapes(&graph(&[("Novel", &["x"], "y")])));
    }
}
