//! The way into the engine of a call that has values on a device, or whose session replays a graph.

use ort::session::RunOptions;

use super::{Call, frame::Frame};
use crate::{
    capi::{
        Outcome,
        binding::graph_id,
        session::{EngineSession, RunArguments},
    },
    engine::{Device, Streams, replay::End},
};

impl Call {
    /// Whether the engine can copy to and from `device`. It can with a provider that was given no node, too.
    pub(super) fn reaches(&self, device: &Device) -> bool {
        self.loaded.options.providers.iter().any(|provider| provider.memory_owner() == device.provider)
    }

    /// Whether the engine can also make a tensor there.
    fn allocates_on(&self, device: &Device) -> bool {
        self.loaded.options.providers.iter().any(|provider| provider.allocates_on(device))
    }

    /// # Safety
    /// As for [`EngineSession::run`], with the frame's arguments.
    #[cold]
    pub(super) unsafe fn run_on_devices(
        &mut self,
        engine: &EngineSession,
        options: Option<&RunOptions>,
    ) -> Outcome<()> {
        let place = |device: Option<&Device>| device.filter(|it| self.allocates_on(it)).map(|it| it.memory);
        let places: Vec<_> = self.frame.outputs.iter().map(|output| place(output.device)).collect();
        let Frame { arguments, inputs, selection, outputs, has_adapters, .. } = &mut **self.frame;
        let signature = &self.loaded.signature;
        let fed = signature.feeds().iter().zip(&*inputs).filter(|(_, input)| input.fed);
        let fed = fed.map(|(port, input)| End { name: &port.name, is_input: true, value: input.value.as_ref() });
        let asked = selection.iter().zip(&*outputs).map(|(&index, output)| End {
            name: &signature.outputs()[index].name,
            is_input: false,
            value: output.value.as_ref(),
        });
        let ends: Vec<_> = fed.chain(asked).collect();

        let mut devices: Vec<_> = ends.iter().filter_map(|end| end.value?.device()).collect();
        devices.dedup_by(|a, b| std::ptr::eq(*a, *b));
        devices.iter().try_for_each(|device| device.wait(Streams::All))?;

        let is_bound = self.device.is_some();
        // SAFETY: as the caller promised.
        let run = |arguments: &mut RunArguments| unsafe {
            match is_bound {
                true => engine.run_bound(options, arguments, (!*has_adapters).then_some(&places)),
                false => engine.run(options, arguments),
            }
        };
        let Some(replays) = &engine.replays else { return run(arguments) };
        let leaves_outputs = places.iter().any(Option::is_some);
        replays.run(graph_id(options), &ends, leaves_outputs, *has_adapters, || run(arguments))
    }
}
