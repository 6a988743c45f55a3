use pyo3::prelude::*;

use crate::{Error, ErrorKind, python::errors::caused_by, session::Port, words::bracketed};

/// Why a value cannot be fed, before it is known for which input.
pub enum Refusal {
    /// It is the wrong kind of thing: the end of "must be ..., got".
    Got(String),
    Core(Error),
    Python(PyErr),
}

pub type Fed<T> = Result<T, Refusal>;

impl From<PyErr> for Refusal {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Core(error)
    }
}

impl Refusal {
    /// One element, at `flat` in row-major order, is wrong.
    #[cold]
    pub fn element(got: impl std::fmt::Display, shape: &[usize], mut flat: usize) -> Self {
        let mut index = vec![0; shape.len()];
        for (place, size) in index.iter_mut().zip(shape).rev() {
            (*place, flat) = (flat % size, flat / size);
        }
        Self::Got(if index.is_empty() { got.to_string() } else { format!("{got} at index {}", bracketed(index)) })
    }

    /// Says that this is about the element at `flat`.
    #[cold]
    pub fn at(self, shape: &[usize], flat: usize) -> Self {
        match self {
            Self::Got(got) => Self::element(got, shape, flat),
            other => other,
        }
    }

    #[cold]
    pub fn within(self, part: impl std::fmt::Display) -> Self {
        match self {
            Self::Got(got) => Self::Got(format!("{got} in {part}")),
            other => other,
        }
    }

    #[cold]
    pub fn raise(self, py: Python<'_>, port: &Port) -> PyErr {
        let subject = format!("input {:?}", port.name);
        match self {
            Self::Got(got) => port.refuse(got).into(),
            Self::Core(error) if error.message().starts_with(&subject) => error.into(),
            Self::Core(error) => error.about(subject).into(),
            Self::Python(cause) => {
                caused_by(py, ErrorKind::Input.error(format_args!("{subject}: {}", cause.value(py))), cause)
            }
        }
    }
}
