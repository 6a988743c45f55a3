mod files;
mod locale;
mod process;
#[cfg(feature = "python")]
mod socket;

pub use files::*;
pub use locale::has_locale;
pub use process::*;
#[cfg(feature = "python")]
pub use socket::*;

pub const CUDA_DRIVER: &str = "nvcuda.dll";
