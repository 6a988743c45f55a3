//! Any bytes give an answer or an error, from all that reads a model without the engine.

#![no_main]

use corten::{
    Source,
    model::{Editor, Model},
};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(model) = Model::open(Source::Memory(bytes.to_vec().into())) {
        let _ = (model.facts(), model.weights(), model.to_dot(), model.estimated_memory(&[]), model.subnormal_count());
        let _ = Editor::new(model).and_then(|editor| editor.finish());
    }
});
