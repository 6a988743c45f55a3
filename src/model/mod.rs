//! Model files, read and changed without the engine.

mod allowance;
pub(crate) mod content;
mod cost;
pub(crate) mod decisions;
pub(crate) mod division;
pub(crate) mod dot;
mod edit;
pub(crate) mod external;
mod facts;
pub(crate) mod file;
pub(crate) mod flow;
pub(crate) mod fresh;
mod hub;
mod listed;
pub(crate) mod locale;
mod magnified;
pub(crate) mod memory;
mod mixing;
pub(crate) mod passes;
pub(crate) mod patch;
pub(crate) mod placed;
pub(crate) mod pools;
pub(crate) mod proto;
pub(crate) mod reader;
pub(crate) mod sniff;
mod source;
mod splice;
pub(crate) mod subnormal;
pub(crate) mod zipmap;

pub use edit::{Editor, NewNode};
pub use external::External;
pub use facts::{Facts, Weight};
pub use fresh::AttributeValue;
pub use memory::Shapes;
pub use source::{Model, Source};
pub use zipmap::Labels;
