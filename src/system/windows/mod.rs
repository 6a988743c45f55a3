mod files;
mod process;
#[cfg(feature = "python")]
mod socket;

pub use files::*;
pub use process::*;
#[cfg(feature = "python")]
pub use socket::*;

pub const CUDA_DRIVER: &str = "nvcuda.dll";
