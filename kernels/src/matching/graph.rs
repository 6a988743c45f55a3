//! What the matchers know of a graph: a plain copy, free of the engine.

/// A place in [`Graph::nodes`], and one in [`Graph::values`].
pub type NodeId = usize;
pub type ValueId = usize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Element {
    Float,
    Bool,
    Int32,
    Int64,
    #[default]
    Other,
}

#[derive(Debug, Default)]
pub struct Value {
    pub name: Vec<u8>,
    pub element: Element,
    /// `None` for an unknown rank, or an unknown size.
    pub shape: Option<Vec<Option<usize>>>,
    /// Whether it is an initializer that no input can replace.
    pub is_constant: bool,
    /// The element of a constant that has only one.
    pub scalar: Option<f64>,
    /// The elements of a short constant of integers.
    pub integers: Option<Vec<i64>>,
    pub is_output: bool,
    pub producer: Option<NodeId>,
    /// Once for each use, the uses in a node's subgraphs included.
    pub readers: Vec<NodeId>,
    /// Whether it is a feature map. Those are held in a layout of their own, by the engine too.
    pub follows_convolution: bool,
    /// As [`Graph::area`] gives it, for a value that a node makes.
    pub area: f32,
}

#[derive(Debug)]
pub enum Attribute {
    Integers(Vec<i64>),
    Float(f32),
    Text(Vec<u8>),
    Other,
}

#[derive(Debug, Default)]
pub struct Node {
    /// With its domain in front, unless that is ONNX's own: `com.microsoft.Gelu`.
    pub op: String,
    /// The opset in which the operator last changed.
    pub version: i32,
    pub inputs: Vec<Option<ValueId>>,
    pub outputs: Vec<ValueId>,
    pub attributes: Vec<(String, Attribute)>,
}

/// The nodes are in an order in which they could run.
#[derive(Debug, Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    pub values: Vec<Value>,
}

const KEEP_RANK: &str = "Softmax LayerNormalization BatchNormalization InstanceNormalization Cast Slice Split Pad Resize \
    Neg Sqrt Exp Erf Tanh Sigmoid HardSigmoid HardSwish Relu LeakyRelu PRelu Gelu Clip \
    MaxPool AveragePool GlobalMaxPool GlobalAveragePool";

impl Node {
    pub fn input(&self, place: usize) -> Option<ValueId> {
        *self.inputs.get(place)?
    }

    /// The other input, if there are two and one is `value`.
    pub fn beside(&self, value: ValueId) -> Option<ValueId> {
        match self.inputs[..] {
            [Some(a), Some(b)] if a == value => Some(b),
            [Some(a), Some(b)] if b == value => Some(a),
            _ => None,
        }
    }

    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|it| it.0 == name).map(|it| &it.1)
    }

    pub fn integers(&self, name: &str) -> Option<&[i64]> {
        if let Attribute::Integers(integers) = self.attribute(name)? { Some(integers) } else { None }
    }

    pub fn integer(&self, name: &str) -> Option<i64> {
        self.integers(name)?.first().copied()
    }

    pub fn text(&self, name: &str) -> Option<&[u8]> {
        self.attribute(name).map(|it| if let Attribute::Text(text) = it { &text[..] } else { &[] })
    }

    pub fn float(&self, name: &str) -> Option<f32> {
        if let Attribute::Float(float) = self.attribute(name)? { Some(*float) } else { None }
    }
}

impl Graph {
    /// Adds a node, and the nodes of its subgraphs as readers of `captured`.
    pub fn push(&mut self, node: Node, captured: &[ValueId]) {
        let (id, inputs) = (self.nodes.len(), || node.inputs.iter().flatten());
        inputs().chain(captured).for_each(|&input| self.values[input].readers.push(id));
        let follows_convolution = match &*node.op {
            "Transpose" | "Reshape" | "Flatten" | "Squeeze" | "Shape" | "MatMul" | "Gemm" => false,
            op => op.contains("Conv") || inputs().any(|&input| self.values[input].follows_convolution),
        };
        let strides: f32 = node.integers("strides").unwrap_or_default().iter().map(|&it| it.max(1) as f32).product();
        let area = inputs().map(|&input| self.area(input)).fold(0.0, f32::max)
            * match &*node.op {
                op if op.starts_with("Global") || op.starts_with("Reduce") || op == "Shape" => 0.0,
                "ConvTranspose" => strides,
                "Resize" => 4.0,
                _ => strides.recip(),
            };
        let rank = self.infer_rank(&node);
        for &output in &node.outputs {
            let value = &mut self.values[output];
            (value.producer, value.follows_convolution, value.area) = (Some(id), follows_convolution, area.min(1e9));
            value.shape = value.shape.take().or(rank.map(|rank| vec![None; rank]));
        }
        self.nodes.push(node);
    }

    /// The engine loses the rank at a Reshape to computed sizes, which is how most exports split their heads.
    fn infer_rank(&self, node: &Node) -> Option<usize> {
        let ranks = || node.inputs.iter().flatten().map(|&input| self.rank(input));
        let listed = || self.values[node.input(1)?].shape.as_ref()?.first().copied()?.filter(|&rank| rank <= 64);
        let is_whole_shape =
            |it: &&Node| it.op == "Shape" && it.integer("start").unwrap_or(0) == 0 && it.attribute("end").is_none();
        match &*node.op {
            "Transpose" => node.integers("perm").map(<[_]>::len),
            "Reshape" => listed(),
            "Expand" => Some(listed()?.max(ranks().next()??)),
            "Concat" => ranks().flatten().next(),
            "MatMul" => ranks().try_fold(2, |most, rank| Some(most.max(rank.filter(|&rank| rank >= 2)?))),
            "Add" | "Sub" | "Mul" | "Div" | "Where" | "Pow" | "Max" | "Min" => {
                ranks().try_fold(0, |most, rank| Some(most.max(rank?)))
            }
            "Conv" | "ConvTranspose" => ranks().nth(1)?,
            "Unsqueeze" => Some(ranks().next()?? + self.listed(node, "axes", 1)?.len()),
            "Squeeze" => ranks().next()??.checked_sub(self.listed(node, "axes", 1).filter(|it| !it.is_empty())?.len()),
            "ConstantOfShape" => self.rank(self.producer(node.input(0)?).filter(is_whole_shape)?.input(0)?),
            op if KEEP_RANK.split(' ').any(|it| it == op) => ranks().next()?,
            "ReduceMean" if node.integer("keepdims") != Some(0) => ranks().next()?,
            _ => None,
        }
    }

    /// A guess at a value's pixels, for each of an input's. It is 0 for a constant, and after a pool of whole pictures.
    pub fn area(&self, value: ValueId) -> f32 {
        let value = &self.values[value];
        if value.producer.is_none() && !value.is_constant { 1.0 } else { value.area }
    }

    pub fn rank(&self, value: ValueId) -> Option<usize> {
        self.values[value].shape.as_ref().map(Vec::len)
    }

    /// The shape, if all of it is known.
    pub fn sizes(&self, value: ValueId) -> Option<Vec<usize>> {
        self.values[value].shape.as_ref()?.iter().copied().collect()
    }

    /// Whether neither of two values seems to be broadcast to the other.
    pub fn look_alike(&self, one: ValueId, other: ValueId) -> bool {
        let (Some(sizes), Some(others)) = (&self.values[one].shape, &self.values[other].shape) else { return false };
        sizes.iter().map(|&size| size == Some(1)).eq(others.iter().map(|&size| size == Some(1)))
            && (self.area(one) == 0.0) == (self.area(other) == 0.0)
    }

    pub fn is_last_axis(&self, value: ValueId, axis: i64) -> bool {
        axis == -1 || self.rank(value).is_some_and(|rank| axis + 1 == rank as i64)
    }

    pub fn is_float(&self, value: ValueId) -> bool {
        self.values[value].element == Element::Float
    }

    /// A float constant's shape.
    pub fn weights(&self, value: ValueId) -> Option<Vec<usize>> {
        self.sizes(value).filter(|_| self.values[value].is_constant && self.is_float(value))
    }

    /// The one element of a constant that cannot raise the rank of anything but a scalar.
    pub fn number(&self, value: ValueId) -> Option<f64> {
        self.values[value].scalar.filter(|_| self.rank(value) <= Some(1))
    }

    pub fn integers(&self, value: ValueId) -> Option<&[i64]> {
        self.values[value].integers.as_deref()
    }

    /// Integers that are an attribute in older opsets, and in newer ones the input at this place.
    pub fn listed<'a>(&'a self, node: &'a Node, name: &str, place: usize) -> Option<&'a [i64]> {
        node.integers(name).or_else(|| self.integers(node.input(place)?))
    }

    pub fn producer(&self, value: ValueId) -> Option<&Node> {
        Some(&self.nodes[self.values[value].producer?])
    }

    /// The first value that `value` comes from by way of these operators' first inputs.
    pub fn origin(&self, mut value: ValueId, through: &[&str]) -> ValueId {
        // A limit keeps the matching linear in the size of any graph.
        for _ in 0..16 {
            let Some(before) =
                self.producer(value).filter(|node| through.contains(&&*node.op)).and_then(|it| it.input(0))
            else {
                break;
            };
            value = before;
        }
        value
    }
}

impl Element {
    /// In bytes. Nothing is read of other types.
    pub fn size(self) -> usize {
        match self {
            Self::Float | Self::Int32 => 4,
            Self::Bool => 1,
            Self::Int64 => 8,
            Self::Other => 0,
        }
    }
}
