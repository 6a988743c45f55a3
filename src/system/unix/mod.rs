mod files;
mod locale;
mod process;
#[cfg(feature = "python")]
mod socket;
mod telemetry;

pub use files::*;
pub use locale::has_locale;
pub use process::*;
#[cfg(feature = "python")]
pub use socket::*;
pub use telemetry::turn_telemetry_off;

pub const CUDA_DRIVER: &str = "libcuda.so.1";
