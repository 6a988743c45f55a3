//! A scoring service with no Python: many threads share one `Session` through a `Batcher`.
//!
//!     CORTEN_ENGINE=path/to/libonnxruntime.so cargo run --release --example scoring -- model.onnx
//!
//! The crate holds no engine. Take `libonnxruntime` 1.25 or newer from Microsoft's releases, or use the one in
//! corten's wheel, whose path `corten doctor` prints. The model takes one float32 input of `[batch, width]`.

use std::{env, error::Error, sync::Arc, thread};

use corten::{BatchOptions, Batcher, Options, Session, Source, Value, value::Dim};

const CLIENTS: usize = 16;
const REQUESTS: usize = 200;

fn main() -> Result<(), Box<dyn Error>> {
    let path = env::args().nth(1).ok_or("usage: scoring MODEL")?;
    // What only Rust can give the engine goes through `ort`'s own builder: operator domains, a thread manager, or this.
    let logger = |level, _: &str, _: &str, _: &str, message: &str| eprintln!("{level:?}: {message}");
    let options = Options {
        customize: Some(Arc::new(move |builder| Ok(builder.with_logger(Arc::new(logger))?))),
        ..Options::default()
    };
    let session = Arc::new(Session::new(Source::File(path.into()), options)?);
    let batcher = Batcher::new(session.clone(), BatchOptions::default())?;

    let input = session.signature().inputs().first().ok_or("the model has no input")?;
    let Some((_, Some([_, Dim::Fixed(width)]))) = input.value_type.leaf() else {
        return Err(format!("the input must be float32 [batch, width], got {}", input.value_type).into());
    };
    let client = |client: usize| {
        let mut largest_gap = 0f32;
        for request in 0..REQUESTS {
            let row: Vec<f32> =
                (0..*width).map(|column| ((client * REQUESTS + request + column) as f32).sin()).collect();
            let feed = || Value::from_slice(&[1, *width], &row).map(|value| [(input.name.as_str(), value)]);
            let score = |outputs: Vec<Value>| outputs[0].tensor()?.as_slice::<f32>().map(|scores| scores[0]);
            largest_gap = largest_gap.max((score(batcher.run(feed()?)?)? - score(session.run(feed()?)?)?).abs());
        }
        Ok::<_, corten::Error>(largest_gap)
    };
    let gaps = thread::scope(|scope| {
        let clients: Vec<_> = (0..CLIENTS).map(|number| scope.spawn(move || client(number))).collect();
        clients
            .into_iter()
            .map(|client| Ok(client.join().map_err(|_| "a client panicked")??))
            .collect::<Result<Vec<_>, Box<dyn Error>>>()
    })?;

    let (stats, gap) = (batcher.stats(), gaps.into_iter().fold(0.0, f32::max));
    println!(
        "{} requests in {} runs; the largest difference from a solo run is {gap:e}",
        stats.requests, stats.batches
    );
    Ok(())
}
