//! What safe Rust must not be able to do. `test_soundness.py` gives it the engine, and a folder of models in `MODELS`.

use std::{
    env,
    error::Error,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use corten::{
    ErrorKind, Options, Session, Source, Value,
    ort::{
        self,
        operator::{
            BoxedKernel, ComputeContext, KernelContext, Operator, OperatorDomain, OperatorInput, OperatorOutput,
        },
        session::builder::SessionBuilder,
        value::TensorElementType::Float32,
    },
};

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

fn session(model: &str, options: Options) -> Outcome<Session> {
    Ok(Session::new(Source::File(Path::new(&env::var("MODELS")?).join(model)), options)?)
}

fn number(value: f32) -> corten::Result<Value> {
    Value::from_slice(&[1], &[value])
}

#[test]
fn a_value_keeps_all_that_it_was_given() -> Outcome {
    let (original, first, second) = (Arc::new(number(7.0)?), Arc::new(()), Arc::new(()));
    let value = original.share().keeping(first.clone()).keeping(second.clone());
    assert_eq!([Arc::strong_count(&original), Arc::strong_count(&first), Arc::strong_count(&second)], [2; 3]);
    drop(original);
    assert_eq!(value.tensor()?.as_slice::<f32>()?, [7.0]);
    Ok(())
}

#[test]
fn a_run_writes_only_into_what_nothing_else_can_read() -> Outcome {
    let (negate, pass_through) = (session("neg", Options::default())?, session("pass_through", Options::default())?);
    let write = |target| {
        let mut call = negate.call_with([("x", number(1.0)?)])?;
        call.write_into(0, target).and_then(|()| call.run(None)).and_then(|()| call.take_output(0))
    };
    assert_eq!(write(number(0.0)?)?.tensor()?.as_slice::<f32>()?, [-1.0]);

    let [shared, item, input] = [number(0.0)?, number(0.0)?, number(0.0)?].map(Arc::new);
    let _sequence = Value::sequence(&[item.share()])?;
    let mut call = pass_through.call_with([("x", input.share())])?;
    call.run(None)?;
    call.feed(0, number(0.0)?)?;
    let alone = |value| Arc::into_inner(value).ok_or("it is still shared");
    for target in [shared.share(), alone(item)?, alone(input)?] {
        assert_eq!(write(target).err().map(|error| error.kind()), Some(ErrorKind::Input));
    }
    Ok(())
}

/// Gives its input back. It fails if runs overlap, and panics at a negative number, or at the load if told to.
struct Wary {
    panics_at_load: bool,
}

impl Operator for Wary {
    type Kernel<'a> = BoxedKernel<'a>;

    fn name(&self) -> &str {
        "Wary"
    }

    fn inputs(&self) -> impl IntoIterator<Item = OperatorInput> {
        [OperatorInput::required(Float32)]
    }

    fn outputs(&self) -> impl IntoIterator<Item = OperatorOutput> {
        [OperatorOutput::required(Float32)]
    }

    fn create_kernel<'a>(&self, _: &KernelContext<'a>) -> ort::Result<Self::Kernel<'a>> {
        assert!(!self.panics_at_load, "no kernel today");
        let is_running = Arc::new(AtomicBool::new(false));
        Ok(Box::new(move |context: &ComputeContext| {
            let absent = || ort::Error::new("Wary has one input and one output");
            let x = context.input(0)?.ok_or_else(absent)?.try_extract_tensor::<f32>()?.1[0];
            assert!(x >= 0.0, "a negative number");
            if is_running.swap(true, SeqCst) {
                return Err(ort::Error::new("two runs have the kernel"));
            }
            thread::sleep(Duration::from_millis(2));
            is_running.store(false, SeqCst);
            context.output(0, vec![1i64])?.ok_or_else(absent)?.try_extract_tensor_mut::<f32>()?.1[0] = x;
            Ok(())
        }))
    }
}

fn wary_session(panics_at_load: bool) -> Outcome<Session> {
    let customize = move |builder: SessionBuilder| {
        Ok(builder.with_operators(OperatorDomain::new("example")?.add(Wary { panics_at_load })?)?.clone())
    };
    session("wary", Options { customize: Some(Arc::new(customize)), ..Options::default() })
}

#[test]
fn runs_take_turns_at_a_rust_kernel() -> Outcome {
    let session = wary_session(false)?;
    let client = || (0..10).try_for_each(|_| session.call_with([("x", number(1.0)?)])?.run(None));
    let outcomes = thread::scope(|scope| [(); 4].map(|()| scope.spawn(client)).map(|thread| thread.join()));
    outcomes.into_iter().try_for_each(|outcome| Ok(outcome.map_err(|_| "a client panicked")??))
}

#[test]
fn an_operators_panic_is_an_error() -> Outcome {
    assert!(wary_session(true).is_err_and(|error| error.to_string().contains("no kernel today")));
    let session = wary_session(false)?;
    assert!(session.run([("x", number(-1.0)?)]).is_err_and(|error| error.message().contains("a negative number")));
    assert_eq!(session.run([("x", number(3.0)?)])?[0].tensor()?.as_slice::<f32>()?, [3.0]);
    Ok(())
}

/// The name puts it first, before any test has started the engine.
#[test]
#[cfg(unix)]
fn a_program_starts_with_telemetry_off() -> Outcome {
    let before: Vec<_> = env::vars_os().collect();
    assert!(corten::engine::running().is_none());
    assert_eq!(env::var("ORT_DISABLE_TELEMETRY")?, "1");
    session("neg", Options::default())?;
    assert!(env::vars_os().eq(before));
    Ok(())
}
