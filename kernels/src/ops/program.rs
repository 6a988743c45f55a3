//! A chain of elementwise functions, run on a strip of some kernel's result while that is in the cache.

use std::{borrow::Cow, ops::Range};

use smallvec::SmallVec;

use super::{
    Data, Output, Slot, Tensor,
    layout::{Layout, Walk, raise_rank, widen},
    tensor::Shape,
};
use crate::{
    Result,
    error::fail,
    math::{self, Function, Level, MOST_LANES, Matrix, Operand, Wanted},
};

#[derive(Debug, Clone, Copy)]
pub(super) enum Argument {
    Register(usize),
    Constant([f32; MOST_LANES]),
}

/// Each starts with the register that it writes. Register 0 is the strip itself.
#[derive(Debug)]
pub(super) enum Instruction {
    /// With a place among the program's inputs.
    Load(usize, usize),
    Call(usize, Function, Box<[Argument; 3]>),
}

/// The last call gives the result. With none, it is the head.
#[derive(Debug, Default)]
pub struct Program {
    pub(super) instructions: Vec<Instruction>,
    pub(super) inputs: Vec<Slot>,
    pub(super) least_rank: usize,
    pub(super) spare_registers: usize,
}

/// A tensor that is broadcast to a result, and seen as its rows.
#[derive(Clone)]
pub struct Broadcast<'a> {
    data: Data<'a>,
    rows: Walk,
    /// Whether a row is one value.
    repeats: bool,
}

impl<'a> Broadcast<'a> {
    /// `None` if rows of this width would be scattered. Those of the last axis never are.
    #[inline]
    pub fn new(tensor: &Tensor<'a>, shape: &[usize], width: usize) -> Option<Self> {
        let (rows, [stride]) = Layout::dense(tensor.shape).broadcast(shape)?.blocks([width])?;
        (stride <= 1).then_some(Self { data: tensor.data, rows, repeats: stride == 0 })
    }

    /// The strip's floats, if its rows are evenly spaced. They are only for reading.
    #[inline]
    fn in_place(&self, strip: &Strip) -> Option<Operand> {
        let (Data::Floats(data), false) = (self.data, self.repeats) else { return None };
        let (start, pitch) = (self.rows.offset(strip.rows.start), self.rows.pitch(&strip.rows)?);
        let data =
            &data[start + strip.columns.start..start + strip.rows.len().saturating_sub(1) * pitch + strip.columns.end];
        Some(Operand { start: data.as_ptr().cast_mut(), pitch, repeats: false })
    }

    #[inline]
    pub fn load(&self, level: Level, strip: &Strip, out: &mut [f32]) {
        let ([rows, columns], out) =
            ([strip.rows.len(), strip.columns.len()], &mut out[..strip.rows.len() * strip.pitch]);
        if let Some(Operand { start, pitch, .. }) = self.in_place(strip).filter(|_| rows > 0 && columns <= strip.pitch)
        {
            // SAFETY: those are the rows that `in_place` has checked, and `out` has as many.
            return unsafe {
                let data = std::slice::from_raw_parts(start, (rows - 1) * pitch + columns);
                math::copy(level, &Matrix::dense(data, [rows, columns], pitch), out.as_mut_ptr(), strip.pitch)
            };
        }
        for (row, out) in strip.rows.clone().zip(out.chunks_exact_mut(strip.pitch)) {
            let (start, out) = (self.rows.offset(row), &mut out[..strip.columns.len()]);
            match (self.data, self.repeats) {
                (Data::Floats(data), false) => out.copy_from_slice(&data[start..][strip.columns.clone()]),
                (Data::Floats(data), true) => out.fill(data[start]),
                (Data::Booleans(data), false) => {
                    out.iter_mut().zip(&data[start..][strip.columns.clone()]).for_each(|(out, &it)| *out = it.into());
                }
                (Data::Booleans(data), true) => out.fill(data[start].into()),
                (Data::Integers(_) | Data::Int32s(_), _) => unreachable!("no chain reads integers"),
            }
        }
    }
}

/// A rectangle of a result, held in rows that are `pitch` apart.
pub struct Strip {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    pub pitch: usize,
}

impl Strip {
    /// Where it starts in an output whose rows have this width.
    #[inline]
    pub fn within(&self, out: &Output, width: usize) -> *mut f32 {
        out.span(self.rows.start * width + self.columns.start..(self.rows.end - 1) * width + self.columns.end)
    }

    #[inline]
    fn held_in(&self, floats: &mut [f32]) -> Operand {
        Operand { start: floats[..self.rows.len() * self.pitch].as_mut_ptr(), pitch: self.pitch, repeats: false }
    }
}

/// A program with the inputs of one run.
#[derive(Clone)]
pub struct Bound<'a> {
    program: &'a Program,
    level: Level,
    inputs: SmallVec<Broadcast<'a>, 2>,
}

impl Program {
    /// Whether it reads no tensor, and so suits any head of this rank or more.
    pub fn is_closed(&self, rank: usize) -> bool {
        self.inputs.is_empty() && self.least_rank <= rank
    }

    pub fn shape(&self, head: &[usize], inputs: &[Tensor]) -> Result<Shape> {
        let mut shape = Shape::from(head);
        raise_rank(&mut shape, self.least_rank);
        self.inputs.iter().try_for_each(|&slot| widen(&mut shape, inputs[slot].shape)).map(|()| shape)
    }

    /// For a result of this `shape`, seen as rows of this `width`.
    #[inline]
    pub fn bind<'a>(&'a self, level: Level, inputs: &[Tensor<'a>], shape: &[usize], width: usize) -> Option<Bound<'a>> {
        let inputs =
            self.inputs.iter().map(|&slot| Broadcast::new(&inputs[slot], shape, width)).collect::<Option<_>>()?;
        Some(Bound { program: self, level, inputs })
    }

    /// For one that reads no tensor.
    #[inline]
    pub fn bind_closed(&self, level: Level) -> Result<Bound<'_>> {
        if !self.inputs.is_empty() {
            fail!("a chain lacks its inputs");
        }
        Ok(Bound { program: self, level, inputs: SmallVec::new() })
    }
}

impl<'a> Bound<'a> {
    /// One that leaves its head as it is.
    #[inline]
    pub fn nothing(level: Level) -> Self {
        static NOTHING: Program =
            Program { instructions: Vec::new(), inputs: Vec::new(), least_rank: 0, spare_registers: 0 };
        Self { program: &NOTHING, level, inputs: SmallVec::new() }
    }

    /// Gives what it keeps its head between, if that is all that it does, and the rest of it. Kernels do that much in
    /// their registers, since it is the commonest tail, and the shallowest products would feel a pass.
    #[inline]
    pub fn without_limits(&'a self) -> (Option<[f32; 2]>, Cow<'a, Self>) {
        if let [Instruction::Call(_, Function::Clamp, arguments)] = &self.program.instructions[..]
            && let [Argument::Register(0), Argument::Constant(least), Argument::Constant(most)] = **arguments
        {
            return (Some([least[0], most[0]]), Cow::Owned(Self::nothing(self.level)));
        }
        (None, Cow::Borrowed(self))
    }

    /// The room that a run needs beside a strip of `len` floats.
    pub fn spare(&self, len: usize) -> usize {
        self.program.spare_registers * len
    }

    /// The part of an input that `strip` will read, for the first that has a row for each of the strip's.
    #[inline]
    pub fn wanted(&self, strip: &Strip) -> Wanted {
        let mut operands = self.inputs.iter().filter_map(|input| input.in_place(strip));
        operands.find(|operand| operand.pitch > 0).map_or(Wanted::NOTHING, |Operand { start, pitch, .. }| Wanted {
            start,
            rows: strip.rows.len(),
            len: strip.columns.len(),
            pitch,
        })
    }

    /// Runs on `head`, and leaves the result there.
    pub fn run_in_place(&self, strip: &Strip, head: &mut [f32], spare: &mut [f32]) {
        let head = strip.held_in(head);
        // SAFETY: `head` is padded, and is this thread's own.
        unsafe { self.run_between(strip, head, spare, head) }
    }

    /// Runs on `head`, and writes the result to its place in an output whose rows have this width. Without a head,
    /// that is in the same place, in rows of whole vectors.
    ///
    /// # Safety
    /// No other thread uses that rectangle of the output.
    pub unsafe fn run(&self, strip: &Strip, head: Option<&mut [f32]>, spare: &mut [f32], out: &Output, width: usize) {
        assert!(head.is_some() || strip.columns.len().is_multiple_of(self.level.lanes()));
        let place = Operand { start: strip.within(out, width), pitch: width, repeats: false };
        // SAFETY: as the caller promised, and as was checked.
        unsafe { self.run_between(strip, head.map_or(place, |head| strip.held_in(head)), spare, place) }
    }

    /// # Safety
    /// `head` and `place` are the same or apart, and have the strip's rows, padded to whole vectors in `head`. Nothing
    /// else uses them.
    unsafe fn run_between(&self, strip: &Strip, head: Operand, spare: &mut [f32], place: Operand) {
        if self.program.instructions.is_empty() && head.start == place.start {
            return;
        }
        let ([rows, columns], lanes) = ([strip.rows.len(), strip.columns.len()], self.level.lanes());
        let len = rows * strip.pitch;
        assert!(strip.pitch >= columns.next_multiple_of(lanes) && spare.len() >= self.spare(len));
        let spare = spare.as_mut_ptr();
        let register = |index: usize| match index {
            0 => head,
            _ => Operand { start: spare.wrapping_add((index - 1) * len), pitch: strip.pitch, repeats: false },
        };
        // Rows of whole vectors are read and written where they are. Others go by way of the padded registers.
        let is_whole = columns.is_multiple_of(lanes);
        let last = if is_whole { place } else { head };
        let mut held: SmallVec<_, 8> = (0..=self.program.spare_registers).map(register).collect();
        for (index, instruction) in self.program.instructions.iter().enumerate() {
            match instruction {
                &Instruction::Load(to, input) => {
                    held[to] = self.inputs[input].in_place(strip).filter(|_| is_whole).unwrap_or_else(|| {
                        // SAFETY: a register that is loaded is `len` floats of `spare`, apart from the others.
                        self.inputs[input].load(self.level, strip, unsafe {
                            std::slice::from_raw_parts_mut(register(to).start, len)
                        });
                        register(to)
                    });
                }
                Instruction::Call(to, function, arguments) => {
                    let operands = arguments.each_ref().map(|argument| match argument {
                        Argument::Register(index) => held[*index],
                        Argument::Constant(vector) => {
                            Operand { start: vector.as_ptr().cast_mut(), pitch: 0, repeats: true }
                        }
                    });
                    held[*to] = if index + 1 == self.program.instructions.len() { last } else { register(*to) };
                    // SAFETY: registers are as above, a constant fills the widest vector, and the rest has been checked.
                    unsafe { math::apply(self.level, *function, operands, held[*to], [rows, columns]) };
                }
            }
        }
        if head.start != place.start && (self.program.instructions.is_empty() || !is_whole) {
            // SAFETY: the result is in `head`, and the caller has its place in the output to itself.
            unsafe {
                let data = std::slice::from_raw_parts(head.start, rows * head.pitch);
                math::copy(self.level, &Matrix::dense(data, [rows, columns], head.pitch), place.start, place.pitch);
            }
        }
    }
}
