//! Turns names into links, through subgraphs and functions.

use std::{collections::HashMap, ops::Range};

use super::{ABSENT, Flow, OpData, Setting, ValueData, infer::Known};
use crate::{
    Result,
    model::{
        Model,
        placed::Placed,
        proto::{Function, Graph, Name, Node},
    },
    process::memory,
    value::Constant,
};

const ENGINE_DOMAINS: [&[u8]; 4] = [b"", b"ai.onnx", b"ai.onnx.ml", b"com.microsoft"];
/// Functions that call each other can stand for any number of nodes.
const MOST_INLINED: usize = 1_000_000;
const DEEPEST: usize = 128;
/// Memory is asked for once for this many operators or values.
const AT_A_TIME: usize = 4096;

/// The values that a node can name, and the attributes of the call that it is in.
#[derive(Default)]
struct Scope<'m, 'a> {
    names: HashMap<&'m [u8], usize>,
    outer: Option<&'a Scope<'m, 'a>>,
    call: Option<&'a [Setting<'m>]>,
    depth: usize,
    is_in_subgraph: bool,
}

impl Scope<'_, '_> {
    fn find(&self, name: &Name) -> usize {
        self.names.get(&**name).copied().or_else(|| Some(self.outer?.find(name))).unwrap_or(ABSENT)
    }
}

struct Builder<'m> {
    flow: Flow<'m>,
    functions: HashMap<[&'m Name; 3], &'m Placed<Function>>,
    can_override: bool,
    inlined: usize,
    is_endless: bool,
}

pub fn flatten<'m>(model: &'m Model, given: &[(&'m str, &'m Constant)]) -> Result<Option<Flow<'m>>> {
    let Some((structure, graph)) = model.structure().and_then(|it| Some((it, it.graph.as_ref()?))) else {
        return Ok(None);
    };
    let (opset, values) = (structure.opset().unwrap_or(0), vec![ValueData::default()]);
    let mut builder = Builder {
        flow: Flow { model, opset, ops: Vec::new(), values, by_kind: HashMap::new() },
        functions: structure.functions.iter().map(|it| ([&it.domain, &it.name, &it.overload], it)).collect(),
        // Before IR version 4 every initializer is listed as an input, and none can be overridden.
        can_override: structure.ir_version >= 4,
        inlined: 0,
        is_endless: false,
    };
    let mut scope = Scope::default();
    builder.graph(graph, &mut scope)?;
    for input in graph.fed_inputs().into_iter().filter(|input| !input.name.is_empty()) {
        builder.flow.values[scope.find(&input.name)].input_name = Some(&input.name);
    }
    for (name, constant) in given {
        scope.names.get(name.as_bytes()).iter().for_each(|&&id| builder.flow.values[id].given = Some(constant));
    }
    Ok((!builder.is_endless).then_some(builder.flow))
}

impl<'m> Builder<'m> {
    fn declare(&mut self, name: &'m Name, scope: &mut Scope<'m, '_>) -> Result<usize> {
        let id = self.flow.values.len();
        if name.is_empty() {
            return Ok(ABSENT);
        } else if id.is_multiple_of(AT_A_TIME) {
            memory::require::<[ValueData; 3]>(id + AT_A_TIME)?;
        }
        self.flow.values.push(ValueData::default());
        scope.names.insert(name, id);
        Ok(id)
    }

    fn add(&mut self, op: OpData<'m>) -> Result<()> {
        let Flow { ops, values, by_kind, .. } = &mut self.flow;
        let id = ops.len();
        if (id + 1).is_multiple_of(AT_A_TIME) {
            memory::require::<[OpData; 3]>(id + AT_A_TIME)?;
        }
        op.inputs.iter().filter(|&&input| input != ABSENT).for_each(|&input| values[input].readers.push(id));
        op.outputs.iter().filter(|&&output| output != ABSENT).for_each(|&output| values[output].maker = Some(id));
        by_kind.entry(op.kind).or_default().push(id);
        ops.push(op);
        Ok(())
    }

    fn link(&mut self, kind: &'static str, inputs: Vec<usize>, output: usize) -> Result<()> {
        self.add(OpData { kind, inputs, outputs: vec![output], ..OpData::default() })
    }

    /// Gives the graph's inputs and outputs.
    fn graph(&mut self, graph: &'m Placed<Graph>, scope: &mut Scope<'m, '_>) -> Result<[Vec<usize>; 2]> {
        let inputs = graph.inputs.iter().map(|input| self.declare(&input.name, scope)).collect::<Result<_>>()?;
        for tensor in graph.initializers.iter().filter(|tensor| !tensor.name.is_empty()) {
            let input = scope.names.get(&*tensor.name).copied();
            let id = input.map_or_else(|| self.declare(&tensor.name, scope), Ok)?;
            self.flow.values[id].tensor = Some(tensor);
            if input.is_none() || !self.can_override {
                self.flow.values[id].known = Known::of_tensor(tensor);
            }
        }
        self.nodes(&graph.nodes, graph.spans(Graph::NODES, self.flow.model.content.len()), scope)?;
        for info in graph.inputs.iter().chain(&graph.value_infos).chain(&graph.outputs) {
            if let (Some(&id), Some(declared)) = (scope.names.get(&*info.name), &info.r#type) {
                let known = &mut self.flow.values[id].known;
                *known = known.or(Known::of_type(declared));
            }
        }
        let outputs: Vec<_> = graph.outputs.iter().map(|output| scope.find(&output.name)).collect();
        outputs.iter().for_each(|&id| self.flow.values[id].is_output = id != ABSENT);
        Ok([inputs, outputs])
    }

    fn nodes(
        &mut self,
        nodes: &'m [Placed<Node>],
        spans: impl Iterator<Item = Range<usize>>,
        scope: &mut Scope<'m, '_>,
    ) -> Result<()> {
        self.inlined += if scope.call.is_some() { nodes.len() + 1 } else { 0 };
        self.is_endless |= self.inlined > MOST_INLINED || scope.depth > DEEPEST;
        if self.is_endless {
            return Ok(());
        }
        // The engine takes nodes in any order.
        for name in nodes.iter().flat_map(|node| &node.outputs) {
            self.declare(name, scope)?;
        }
        nodes.iter().zip(spans).try_for_each(|(node, span)| self.node(node, span, scope))
    }

    fn node(&mut self, node: &'m Placed<Node>, span: Range<usize>, scope: &Scope<'m, '_>) -> Result<()> {
        let spans = node.spans(Node::ATTRIBUTES, self.flow.model.content.len());
        let attributes = node.attributes().zip(spans).filter_map(|(attribute, span)| match &*attribute.refers_to {
            b"" => Some(Setting { name: &attribute.name, attribute, span }),
            name => Some(Setting { name: &attribute.name, ..scope.call?.iter().find(|it| it.name == name)?.clone() }),
        });
        let find = |names: &[Name]| names.iter().map(|name| scope.find(name)).collect();
        let kind = match str::from_utf8(&node.op_type) {
            Ok("CastLike") if node.is_standard() => "Cast",
            Ok(kind) if ENGINE_DOMAINS.contains(&&*node.domain) => kind,
            _ => "",
        };
        let (inputs, outputs) = (find(&node.inputs), find(&node.outputs));
        let mut op = OpData {
            kind,
            node: Some((node, span)),
            attributes: attributes.collect(),
            inputs,
            outputs,
            is_in_subgraph: scope.is_in_subgraph,
        };
        if let Some(function) = self.functions.get(&[&node.domain, &node.op_type, &node.overload]) {
            return self.call(function, op, scope.depth);
        }
        let mut bodies = Vec::new();
        for graph in op.attributes.iter().flat_map(|setting| setting.attribute.subgraphs()) {
            let mut inner = Scope {
                outer: Some(scope),
                call: scope.call,
                depth: scope.depth + 1,
                is_in_subgraph: true,
                ..Scope::default()
            };
            bodies.push(self.graph(graph, &mut inner)?);
        }
        if !bodies.is_empty() {
            self.link_bodies(&op, &bodies)?;
            op.outputs.clear();
        } else if let ("Constant", Some(&id @ 1..), [setting]) = (kind, op.outputs.first(), &*op.attributes) {
            self.flow.values[id].tensor = setting.attribute.tensor.as_deref();
        }
        self.add(op)
    }

    fn link_bodies(&mut self, op: &OpData, bodies: &[[Vec<usize>; 2]]) -> Result<()> {
        // A loop's body also gives the condition to go on.
        let (kind, skipped) = if op.kind == "If" { ("Either", 0) } else { ("Carried", usize::from(op.kind == "Loop")) };
        for (place, &output) in op.outputs.iter().enumerate() {
            let results = bodies.iter().filter_map(|[_, results]| results.get(place + skipped).copied());
            self.link(kind, results.collect(), output)?;
        }
        for [parameters, results] in bodies.iter().filter(|_| op.kind != "If") {
            op.inputs.iter().zip(parameters).try_for_each(|(&given, &own)| self.link(kind, vec![given], own))?;
            // The next turn reads these.
            self.link(kind, results.clone(), ABSENT)?;
        }
        Ok(())
    }

    fn call(&mut self, function: &'m Placed<Function>, mut op: OpData<'m>, depth: usize) -> Result<()> {
        let len = self.flow.model.content.len();
        let defaults = function.defaults.iter().zip(function.spans(Function::DEFAULTS, len));
        op.attributes.extend(defaults.map(|(attribute, span)| Setting { name: &attribute.name, attribute, span }));
        let names = function.inputs.iter().map(|name| &**name).zip(op.inputs).collect();
        let mut scope = Scope {
            names,
            outer: None,
            call: Some(&op.attributes),
            depth: depth + 1,
            is_in_subgraph: op.is_in_subgraph,
        };
        self.nodes(&function.nodes, function.spans(Function::NODES, len), &mut scope)?;
        let mut results = function.outputs.iter().zip(op.outputs);
        results.try_for_each(|(name, output)| self.link("Identity", vec![scope.find(name)], output))
    }
}
