use std::{collections::HashMap, ffi::CString, fmt::Display};

use crate::{
    Element, Error, ErrorKind, Result,
    capi::{session::EngineSession, signature::Side},
    error::{Blame, fail},
    model::{Labels, zipmap::Unzipped},
    value::ValueType,
    words::{bracketed, suggestion},
};

const LONGEST_QUOTED: usize = 500;

/// What a model says of itself.
#[derive(Debug, Clone)]
pub struct Metadata {
    pub name: String,
    pub description: String,
    pub graph_description: String,
    pub producer: String,
    pub domain: String,
    pub version: i64,
    pub custom: Vec<(String, String)>,
}

/// An input, output or overridable initializer.
#[derive(Debug, Clone)]
pub struct Port {
    pub name: String,
    pub value_type: ValueType,
    /// Set on a `ZipMap` output that a run gives as a tensor of scores, with a column for each label.
    pub labels: Option<Labels>,
    pub(crate) engine_name: CString,
    pub(crate) required: bool,
    /// An output that is also an input, which the engine hands back as it came.
    pub(crate) passes_through: bool,
}

impl Port {
    /// The error for an input that is not what this port takes.
    pub fn refuse(&self, got: impl Display) -> Error {
        ErrorKind::Input.error(format_args!("input {:?} must be {}, got {got}", self.name, self.value_type))
    }

    pub(crate) fn check_tensor(&self, element: Element, shape: &[usize]) -> Result<()> {
        if self.value_type.element() == Some(element) && self.value_type.allows_shape(shape) {
            return Ok(());
        }
        Err(self.refuse(format_args!("{element} {}", bracketed(shape))))
    }
}

#[derive(Debug)]
pub struct Signature {
    /// The inputs, then the overridable initializers.
    feeds: Vec<Port>,
    input_count: usize,
    outputs: Vec<Port>,
    feed_indices: HashMap<String, usize>,
    output_indices: HashMap<String, usize>,
}

impl Signature {
    pub(super) fn read(engine: &EngineSession, unzipped: Option<Unzipped>) -> Result<Self> {
        let ports = |side| -> Result<Vec<Port>> {
            let ports = engine.ports(side).blame(ErrorKind::Model, "cannot read the model's signature")?;
            let port = |(engine_name, value_type): (CString, ValueType)| Port {
                name: engine_name.to_string_lossy().into_owned(),
                required: matches!(side, Side::Inputs) && !matches!(value_type, ValueType::Optional(_)),
                labels: None,
                passes_through: false,
                engine_name,
                value_type,
            };
            Ok(ports.into_iter().map(port).collect())
        };
        let indices = |ports: &[Port]| ports.iter().map(|port| port.name.clone()).zip(0..).collect::<HashMap<_, _>>();

        let (mut feeds, mut outputs) = (ports(Side::Inputs)?, ports(Side::Outputs)?);
        let input_count = feeds.len();
        feeds.extend(ports(Side::Initializers)?);
        let feed_indices = indices(&feeds);
        for output in &mut outputs {
            output.passes_through = feed_indices.contains_key(&output.name);
        }
        if let Some(unzipped) = unzipped {
            restore_zipmaps(&mut outputs, unzipped);
        }
        Ok(Self { output_indices: indices(&outputs), feeds, input_count, outputs, feed_indices })
    }

    pub fn inputs(&self) -> &[Port] {
        &self.feeds[..self.input_count]
    }

    pub fn overridable_initializers(&self) -> &[Port] {
        &self.feeds[self.input_count..]
    }

    /// All that a run may be fed: the inputs, then the overridable initializers.
    #[inline]
    pub fn feeds(&self) -> &[Port] {
        &self.feeds
    }

    #[inline]
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// A place in [`Self::feeds`].
    pub fn input_index(&self, name: &str) -> Result<usize> {
        find("input", name, &self.feed_indices, &self.feeds)
    }

    pub fn output_index(&self, name: &str) -> Result<usize> {
        find("output", name, &self.output_indices, &self.outputs)
    }
}

fn find(side: &str, name: &str, indices: &HashMap<String, usize>, ports: &[Port]) -> Result<usize> {
    match indices.get(name) {
        Some(&index) => Ok(index),
        None => {
            let name: String = name.chars().take(LONGEST_QUOTED).collect();
            fail!(Input, "the model has no {side} {name:?}; {}", suggestion(&name, ports.iter().map(|p| &*p.name)))
        }
    }
}

/// Gives the outputs the order and types that the user's model declares.
fn restore_zipmaps(outputs: &mut [Port], mut unzipped: Unzipped) {
    let places: HashMap<_, _> = unzipped.output_order.into_iter().zip(0..).collect();
    outputs.sort_by_key(|output| places.get(output.engine_name.as_bytes()).copied());
    for output in outputs {
        output.labels = unzipped.labels.remove(output.engine_name.as_bytes());
        let key = match output.labels {
            Some(Labels::Integers(_)) => Element::Int64,
            Some(Labels::Strings(_)) => Element::String,
            None => continue,
        };
        let value = Box::new(ValueType::Tensor { element: Element::Float32, shape: None });
        output.value_type = ValueType::Sequence(Box::new(ValueType::Map { key, value }));
    }
}
