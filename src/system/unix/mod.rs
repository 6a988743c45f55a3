mod files;
mod process;
mod signals;
#[cfg(feature = "python")]
mod socket;

pub use files::*;
pub use process::*;
pub use signals::Relay;
#[cfg(feature = "python")]
pub use socket::*;
