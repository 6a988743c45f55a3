//! What only Rust can give the engine: an operator, and threads of the program's own.
//!
//!     CORTEN_ENGINE=path/to/libonnxruntime.so cargo run --example extending -- model.onnx
//!
//! The model takes float32 "x", and may use the operator `Twice` of the domain `example`.

use std::{
    env,
    error::Error,
    sync::Arc,
    thread::{self, JoinHandle},
};

use corten::{
    Options, Session, Source, Value,
    ort::{
        self,
        environment::ThreadManager,
        operator::{
            BoxedKernel, ComputeContext, KernelContext, Operator, OperatorDomain, OperatorInput, OperatorOutput,
        },
        session::builder::SessionBuilder,
        value::TensorElementType::Float32,
    },
};

/// Each run borrows a kernel mutably, so a session with operators runs one call at a time. A panic fails the run.
struct Twice;

impl Operator for Twice {
    type Kernel<'a> = BoxedKernel<'a>;

    fn name(&self) -> &str {
        "Twice"
    }

    fn inputs(&self) -> impl IntoIterator<Item = OperatorInput> {
        [OperatorInput::required(Float32)]
    }

    fn outputs(&self) -> impl IntoIterator<Item = OperatorOutput> {
        [OperatorOutput::required(Float32)]
    }

    fn create_kernel<'a>(&self, _: &KernelContext<'a>) -> ort::Result<Self::Kernel<'a>> {
        Ok(Box::new(double))
    }
}

fn double(context: &ComputeContext) -> ort::Result<()> {
    let absent = || ort::Error::new("Twice has one input and one output");
    let input = context.input(0)?.ok_or_else(absent)?;
    let (shape, numbers) = input.try_extract_tensor::<f32>()?;
    let mut output = context.output(0, shape.to_vec())?.ok_or_else(absent)?;
    output.try_extract_tensor_mut::<f32>()?.1.iter_mut().zip(numbers).for_each(|(to, from)| *to = 2.0 * from);
    Ok(())
}

struct Announced;

impl ThreadManager for Announced {
    type Thread = JoinHandle<()>;

    fn create(&self, work: impl FnOnce() + Send + 'static) -> ort::Result<Self::Thread> {
        println!("a thread starts");
        Ok(thread::spawn(work))
    }

    fn join(thread: Self::Thread) -> ort::Result<()> {
        println!("a thread ends");
        thread.join().map_err(|_| ort::Error::new("a thread panicked"))
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let path = env::args().nth(1).ok_or("usage: extending MODEL")?;
    let customize = |builder: SessionBuilder| {
        Ok(builder.with_operators(OperatorDomain::new("example")?.add(Twice)?)?.with_thread_manager(Announced)?)
    };
    let options = Options { intra_threads: 2, customize: Some(Arc::new(customize)), ..Options::default() };
    let session = Session::new(Source::File(path.into()), options)?;
    for output in session.run([("x", Value::from_slice(&[1, 3], &[1f32, 2.0, 3.0])?)])? {
        println!("{:?}", output.tensor()?.as_slice::<f32>()?);
    }
    Ok(())
}
