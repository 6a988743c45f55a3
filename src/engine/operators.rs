//! Operators written in Rust. The crate calls them straight from C, so a panic must be caught in here.

use std::{
    ops::RangeInclusive,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use ort::operator::{
    ComputeContext, Kernel, KernelContext, Operator, OperatorInput, OperatorOutput, ShapeInferenceContext,
};

/// A kernel that any thread may run.
pub trait SendKernel: Kernel + Send {}

impl<K: Kernel + Send> SendKernel for K {}

pub type BoxedKernel<'a> = Box<dyn SendKernel + 'a>;

impl Kernel for BoxedKernel<'_> {
    fn compute(&mut self, context: &ComputeContext) -> ort::Result<()> {
        (**self).compute(context)
    }
}

/// The operators of one domain, for `SessionBuilder::with_operators`. A panic in one fails the load or the run.
///
/// Any thread may run a kernel, so it must be `Send`:
///
/// ```compile_fail,E0277
/// use corten::ort::operator::{BoxedKernel, ComputeContext};
///
/// let calls = std::rc::Rc::new(std::cell::Cell::new(0));
/// let kernel: BoxedKernel = Box::new(move |_: &ComputeContext| Ok(calls.set(calls.get() + 1)));
/// ```
pub struct OperatorDomain(ort::operator::OperatorDomain);

impl OperatorDomain {
    pub fn new(name: impl AsRef<str>) -> ort::Result<Self> {
        super::started().map_err(|error| ort::Error::new(error.message()))?;
        ort::operator::OperatorDomain::new(name).map(Self)
    }

    #[expect(clippy::should_implement_trait, reason = "it is the crate's name")]
    pub fn add<O: Operator + 'static>(self, operator: O) -> ort::Result<Self>
    where
        for<'a> O::Kernel<'a>: Send,
    {
        self.0.add(CaughtOperator { versions: operator.versions(), operator }).map(Self)
    }
}

impl From<OperatorDomain> for Arc<ort::operator::OperatorDomain> {
    fn from(domain: OperatorDomain) -> Self {
        domain.0.into()
    }
}

fn caught<T>(work: impl FnOnce() -> ort::Result<T>) -> ort::Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        // The crate would panic in its turn at a NUL.
        Err(ort::Error::new(format!("the operator panicked: {}", text.unwrap_or("no message").replace('\0', " "))))
    })
}

struct CaughtOperator<O> {
    operator: O,
    /// Read beforehand, since the engine's call for them cannot fail.
    versions: RangeInclusive<u32>,
}

impl<O: Operator> Operator for CaughtOperator<O> {
    type Kernel<'a> = CaughtKernel<O::Kernel<'a>>;

    const INPLACES: &[(u32, u32)] = O::INPLACES;
    const ALIASES: &[(u32, u32)] = O::ALIASES;

    fn name(&self) -> &str {
        self.operator.name()
    }

    fn versions(&self) -> RangeInclusive<u32> {
        self.versions.clone()
    }

    fn execution_provider_type(&self) -> Option<&str> {
        self.operator.execution_provider_type()
    }

    fn inputs(&self) -> impl IntoIterator<Item = OperatorInput> {
        self.operator.inputs()
    }

    fn outputs(&self) -> impl IntoIterator<Item = OperatorOutput> {
        self.operator.outputs()
    }

    fn create_kernel<'a>(&self, context: &KernelContext<'a>) -> ort::Result<Self::Kernel<'a>> {
        caught(|| self.operator.create_kernel(context)).map(|kernel| CaughtKernel(Some(kernel)))
    }

    fn infer_shape(&self, context: &mut ShapeInferenceContext) -> ort::Result<()> {
        caught(|| self.operator.infer_shape(context))
    }
}

/// Empty only while it is dropped.
struct CaughtKernel<K>(Option<K>);

impl<K: Kernel> Kernel for CaughtKernel<K> {
    fn compute(&mut self, context: &ComputeContext) -> ort::Result<()> {
        caught(|| self.0.iter_mut().try_for_each(|kernel| kernel.compute(context)))
    }
}

impl<K> Drop for CaughtKernel<K> {
    fn drop(&mut self) {
        let _already_reported = catch_unwind(AssertUnwindSafe(|| self.0 = None));
    }
}
