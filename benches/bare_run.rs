//! The limit for `calls.py`: the engine's `Run` alone, with its input and output values made beforehand.
//!
//! Takes the engine library, a model from float32 "x" to "y", the width of "x" and a number of seconds. Prints the
//! seconds per call.

use std::{env, error::Error, ptr, time::Instant};

use ort::{
    AsPointer,
    session::{RunOptions, Session},
    value::Tensor,
};

fn main() -> Result<(), Box<dyn Error>> {
    let [_, engine, model, width, seconds] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: bare_run ENGINE MODEL WIDTH SECONDS".into());
    };
    let (width, seconds): (usize, f64) = (width.parse()?, seconds.parse()?);
    let environment = ort::init_from(engine)?.with_telemetry(false).build()?;
    let mut session = Session::builder(&environment)?.commit_from_file(model)?;
    let (input, options) = (Tensor::from_array(([1, width], vec![0.5f32; width]))?, RunOptions::new()?);
    let (api, mut output) = (ort::api(), ptr::null_mut());
    let mut run_many = || {
        for _ in 0..1000 {
            let (x, y) = (c"x".as_ptr(), c"y".as_ptr());
            // SAFETY: one live input and one output, which the first call makes and the rest write into.
            unsafe {
                let status = (api.Run)(session.ptr_mut(), options.ptr(), &x, &input.ptr(), 1, &y, 1, &mut output);
                ort::Error::result_from_status(status)?;
            }
        }
        ort::Result::<()>::Ok(())
    };
    (0..10).try_for_each(|_| run_many())?;
    let (start, mut calls) = (Instant::now(), 0.0);
    while start.elapsed().as_secs_f64() < seconds {
        run_many()?;
        calls += 1000.0;
    }
    println!("{}", start.elapsed().as_secs_f64() / calls);
    Ok(())
}
