//! Recurrent state for one caller. Its steps run one at a time, in order, and merge with those of other streams.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use super::{Batcher, backlog::Member, layout::dims};
use crate::{
    Call, Element, Result, Value,
    error::fail,
    pool::{Job, Memory},
    process::{self, lock},
    run::Control,
    value::Dim,
};

#[derive(Clone)]
pub struct Stream(Arc<Inner>);

struct Inner {
    batcher: Batcher,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// One for each carried pair; `None` stands for zeros.
    values: Vec<Option<Arc<Value>>>,
    /// The step whose turn it is, and those behind it.
    current: Option<u64>,
    line: BTreeMap<u64, Job>,
    line_bytes: usize,
    next_number: u64,
    closed: bool,
    generation: u32,
}

/// A step's turn, which passes on when this is dropped. The state changes only if it was committed.
pub struct Step(Stream, u64);

impl Batcher {
    /// Starts a stream, with the values of any state inputs that should not start as zeros.
    pub fn stream<'a>(&self, initial: impl IntoIterator<Item = (&'a str, Value)>) -> Result<Stream> {
        self.check_open()?;
        let (carried, signature) = (&self.shared.layout.state, self.session().signature());
        if carried.is_empty() {
            fail!(Config, "a stream needs a Batcher with state={{output: input}}");
        }
        let mut values = vec![None; carried.len()];
        for (name, value) in initial {
            let index = signature.input_index(name)?;
            let Some(place) = carried.iter().position(|pair| pair.1 == index) else {
                fail!(Input, "input {name:?} is not in `state`")
            };
            value.tensor().and_then(|tensor| signature.feeds()[index].check_tensor(tensor.element, tensor.shape))?;
            values[place] = Some(Arc::new(value));
        }
        let state = Mutex::new(State { values, generation: process::generation(), ..State::default() });
        Ok(Stream(Arc::new(Inner { batcher: self.clone(), state })))
    }
}

impl Stream {
    /// Seals a call that has all but its state, and adds the carried outputs after those that it asks for.
    pub fn complete(&self, call: &mut Call, outputs: Option<&[usize]>) -> Result<()> {
        let carried = &self.0.batcher.shared.layout.state;
        if let Some(&(_, input)) = carried.iter().find(|pair| call.input(pair.1).is_some()) {
            fail!(
                Input,
                "the stream feeds {:?} itself; give its first value to stream()",
                call.signature().feeds()[input].name
            );
        } else if let Some(asked) = outputs {
            let more = carried.iter().map(|pair| pair.0).filter(|output| !asked.contains(output));
            call.select(&asked.iter().copied().chain(more).collect::<Vec<_>>())?;
        }
        let state = lock(&self.0.state);
        state.check_open()?;
        self.feed(&state, call)?;
        self.0.batcher.describe(call).map(drop)
    }

    fn feed(&self, state: &State, call: &mut Call) -> Result<()> {
        for (&(_, input), value) in self.0.batcher.shared.layout.state.iter().zip(&state.values) {
            let value = value.as_ref().map_or_else(|| self.zeros(call, input), |value| Ok(value.share()))?;
            call.feed(input, value)?;
        }
        call.seal()
    }

    /// A first state, with as many rows as the call's other inputs have.
    fn zeros(&self, call: &Call, input: usize) -> Result<Value> {
        let (layout, port) = (&self.0.batcher.shared.layout, &call.signature().feeds()[input]);
        let own =
            layout.inputs.iter().enumerate().filter(|(index, _)| layout.state.iter().all(|pair| pair.1 != *index));
        let rows =
            own.into_iter().find_map(|(index, other)| call.input(index)?.1.get(other.axis?).copied()).unwrap_or(1);
        let size = |(axis, dim): (usize, &Dim)| match dim {
            Dim::Fixed(size) => Some(*size),
            _ => (layout.inputs[input].axis == Some(axis)).then_some(rows),
        };
        let shape = dims(port).and_then(|dims| dims.iter().enumerate().map(size).collect::<Option<Vec<_>>>());
        let (Some(shape), Some(element)) = (shape, port.value_type.element()) else {
            fail!(
                Input,
                "input {:?} is {}, which does not say how large its zeros are; give it to stream(), or name its batch axis in `axes`",
                port.name,
                port.value_type
            );
        };
        let mut zeros = Value::allocate(element, &shape)?;
        if element != Element::String {
            zeros.bytes_mut()?.fill(0);
        }
        Ok(zeros)
    }

    /// Runs a completed call when its turn comes, as [`Batcher::submit`] does.
    pub fn submit(
        &self,
        call: Call,
        control: Control,
        deliver: impl FnOnce(Result<Call>) + Send + 'static,
    ) -> Result<Step> {
        control.check()?;
        let (job, mut state) = (Job::new(call, control, deliver), lock(&self.0.state));
        state.check_open()?;
        if state.generation != process::generation() {
            // The steps that were under way belong to the parent.
            (state.generation, state.current, state.line_bytes) = (process::generation(), None, 0);
            std::mem::forget(std::mem::take(&mut state.line));
        }
        let number = state.next_number;
        state.next_number += 1;
        if state.current.is_none() {
            state.current = Some(number);
            drop(state);
            self.start(job);
            return Ok(Step(self.clone(), number));
        }
        self.0.batcher.shared.room.check(state.line.len(), state.line_bytes, job.call.input_bytes())?;
        // Listening starts before the job can move on, or this would replace the listener of the Batcher's queue.
        drop(state);
        let stream = Arc::downgrade(&self.0);
        job.watch().answer_on_stop(Memory::Own, move || lock(&stream.upgrade()?.state).leave_line(number));
        let mut state = lock(&self.0.state);
        state.line_bytes += job.call.input_bytes();
        state.line.insert(number, job);
        drop(state);
        self.pass_turn(None);
        Ok(Step(self.clone(), number))
    }

    fn start(&self, mut job: Job) {
        let fed = self.feed(&lock(&self.0.state), &mut job.call);
        let refused = match fed.and_then(|()| self.0.batcher.describe(&job.call)) {
            Ok(request) => self.0.batcher.shared.enqueue(Member::new(job, request)).err(),
            Err(error) => Some((job, error)),
        };
        refused.into_iter().for_each(|(job, error)| job.answer(Err(error)));
    }

    /// Starts the next step, if it is the turn of `from`.
    fn pass_turn(&self, from: Option<u64>) {
        let mut state = lock(&self.0.state);
        if state.current == from && state.generation == process::generation() {
            state.current = state.line.keys().next().copied();
            let next = state.current.and_then(|number| state.leave_line(number));
            drop(state);
            next.into_iter().for_each(|job| self.start(job));
        }
    }

    /// Runs one step on named inputs, and gives all its outputs in order.
    pub fn run<'a>(&self, inputs: impl IntoIterator<Item = (&'a str, Value)>) -> Result<Vec<Value>> {
        let session = self.0.batcher.session();
        let mut call = session.call()?;
        inputs.into_iter().try_for_each(|(name, value)| call.feed(session.signature().input_index(name)?, value))?;
        self.complete(&mut call, None)?;
        let (step, mut call) = super::wait_for(|deliver| self.submit(call, Control::new(None, None)?, deliver))?;
        step.commit(&call)?;
        call.take_outputs()
    }

    /// The state inputs that are not still zeros, by their place in the signature.
    pub fn values(&self) -> Vec<(usize, Arc<Value>)> {
        let (carried, state) = (&self.0.batcher.shared.layout.state, lock(&self.0.state));
        carried.iter().zip(&state.values).filter_map(|(pair, value)| Some((pair.1, value.clone()?))).collect()
    }

    /// Refuses the steps that wait, and all later ones.
    pub fn close(&self) {
        let mut state = lock(&self.0.state);
        let line = std::mem::take(&mut state.line);
        (state.closed, state.line_bytes) = (true, 0);
        drop(state);
        line.into_values().for_each(|job| job.refuse_as_closed("stream"));
    }
}

impl State {
    fn check_open(&self) -> Result<()> {
        if self.closed {
            fail!(Closed, "the stream is closed");
        }
        Ok(())
    }

    fn leave_line(&mut self, number: u64) -> Option<Job> {
        self.line.remove(&number).inspect(|job| self.line_bytes -= job.call.input_bytes())
    }
}

impl Step {
    /// Takes the new state from the step's finished call.
    pub fn commit(&self, call: &Call) -> Result<()> {
        let carry = |&(output, _): &(usize, usize)| {
            let position = call.selection().iter().position(|&index| index == output).unwrap_or_default();
            Ok(Some(Arc::new(call.output(position)?.copy_to(None)?)))
        };
        let values = self.0.0.batcher.shared.layout.state.iter().map(carry).collect::<Result<_>>()?;
        lock(&self.0.0.state).values = values;
        Ok(())
    }
}

impl Drop for Step {
    fn drop(&mut self) {
        let _dropped_after_unlocking = lock(&self.0.0.state).leave_line(self.1);
        self.0.pass_turn(Some(self.1));
    }
}
