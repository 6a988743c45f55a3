use std::{
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
};

/// What went wrong, in words that the engine passes on.
#[derive(Debug, Clone)]
pub struct Error(pub(crate) String);

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    #[cold]
    pub(crate) fn shortage() -> Self {
        Self("there is not enough memory".into())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

macro_rules! fail {
    ($($words:tt)+) => {
        return Err($crate::Error(format!($($words)+)))
    };
}
pub(crate) use fail;

/// Turns a panic into an error. It must not unwind into the engine.
#[inline]
pub(crate) fn contained<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let words = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        fail!("a fault in corten's kernels: {}; kernels=\"engine\" avoids them", words.unwrap_or("a panic"))
    })
}
