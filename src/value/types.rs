use std::fmt;

use super::Element;
use crate::words::{bracketed, printable};

/// One axis of a declared shape.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Dim {
    Fixed(usize),
    Named(String),
    Unknown,
}

impl Dim {
    pub(crate) fn new(size: i64, name: &str) -> Self {
        match (usize::try_from(size), name) {
            (Ok(size), _) => Self::Fixed(size),
            (_, "") => Self::Unknown,
            _ => Self::Named(name.into()),
        }
    }

    /// A name that says which axes are equal. Paddle's exporter calls every free axis "?", which does not.
    pub fn name(&self) -> Option<&str> {
        if let Self::Named(name) = self { Some(name.as_str()).filter(|name| *name != "?") } else { None }
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => size.fmt(f),
            Self::Named(name) => f.write_str(&printable(name)),
            Self::Unknown => f.write_str("?"),
        }
    }
}

/// The declared type of an input or output.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ValueType {
    /// No `shape` means that the rank is unknown.
    Tensor {
        element: Element,
        shape: Option<Vec<Dim>>,
    },
    Sequence(Box<ValueType>),
    Map {
        key: Element,
        value: Box<ValueType>,
    },
    Optional(Box<ValueType>),
    /// A sparse tensor, an opaque value, or an element type newer than corten.
    Unsupported,
}

impl ValueType {
    /// The type that a value has when it is present.
    #[inline]
    pub fn present(&self) -> &ValueType {
        match self {
            Self::Optional(inner) => inner,
            other => other,
        }
    }

    /// The element type and shape of the tensors innermost in this type.
    pub fn leaf(&self) -> Option<(Element, Option<&[Dim]>)> {
        match self {
            Self::Tensor { element, shape } => Some((*element, shape.as_deref())),
            Self::Sequence(inner) | Self::Optional(inner) | Self::Map { value: inner, .. } => inner.leaf(),
            Self::Unsupported => None,
        }
    }

    /// The element type, if this is a tensor or an optional one.
    #[inline]
    pub fn element(&self) -> Option<Element> {
        match self.present() {
            Self::Tensor { element, .. } => Some(*element),
            _ => None,
        }
    }

    /// Whether this is a tensor type that allows the given sizes.
    pub fn allows_shape(&self, sizes: &[usize]) -> bool {
        match self.present() {
            Self::Tensor { shape: Some(dims), .. } => {
                dims.len() == sizes.len()
                    && dims.iter().zip(sizes).all(|(dim, size)| !matches!(dim, Dim::Fixed(fixed) if fixed != size))
            }
            other => matches!(other, Self::Tensor { .. }),
        }
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Tensor { .. } => "tensor",
            Self::Sequence(_) => "sequence",
            Self::Map { .. } => "map",
            Self::Optional(_) => "optional",
            Self::Unsupported => "unsupported",
        }
    }
}

impl fmt::Display for ValueType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tensor { element, shape: None } => element.fmt(f),
            Self::Tensor { element, shape: Some(dims) } => write!(f, "{element} {}", bracketed(dims)),
            Self::Sequence(inner) | Self::Optional(inner) => write!(f, "{}<{inner}>", self.kind()),
            Self::Map { key, value } => match value.element() {
                Some(element) => write!(f, "map<{key}, {element}>"),
                None => write!(f, "map<{key}, {value}>"),
            },
            Self::Unsupported => f.write_str(self.kind()),
        }
    }
}
