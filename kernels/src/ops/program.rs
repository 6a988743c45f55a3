//! A chain of elementwise functions, run on a strip of some kernel's result while that is in the cache.

use std::{borrow::Cow, f32::consts::SQRT_2, ops::Range};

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

/// A value in a chain.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Term {
    /// What the chain starts from.
    Head,
    Constant(f32),
    Input(Slot),
    /// That of the call with this index.
    Result(usize),
}

/// A chain as it is being written.
#[derive(Debug, Default, Clone)]
pub struct Sketch {
    calls: Vec<(Function, SmallVec<Term, 3>)>,
    /// The highest rank among the tensors that became a [`Term::Constant`].
    pub least_rank: usize,
}

impl Sketch {
    pub fn call(&mut self, function: Function, terms: &[Term]) -> Term {
        self.calls.push((function, terms.into()));
        let result = Term::Result(self.calls.len() - 1);
        let gelu = self.as_gelu(result).map(|x| (Function::Gelu, SmallVec::from([x])));
        gelu.or_else(|| self.as_gate(result)).map_or(result, |(function, terms)| self.call(function, &terms))
    }

    pub fn is_costly(&self) -> bool {
        self.calls.iter().any(|call| {
            matches!(call.0, Function::Erf | Function::Tanh | Function::Sigmoid | Function::Gelu | Function::Swish)
        })
    }

    fn terms_of(&self, result: Term, function: Function) -> Option<&[Term]> {
        let Term::Result(index) = result else { return None };
        (self.calls[index].0 == function).then(|| &*self.calls[index].1)
    }

    /// The other term of a sum or product with `constant`.
    fn beside(&self, result: Term, function: Function, constant: f32) -> Option<Term> {
        let terms = self.terms_of(result, function)?;
        (0..2).find(|&side| terms[side] == Term::Constant(constant)).map(|side| terms[1 - side])
    }

    /// Finds x in the product of x, 0.5 and 1 + erf(x / √2). One pass does that in half the time of five.
    fn as_gelu(&self, result: Term) -> Option<Term> {
        let outer = self.terms_of(result, Function::Mul)?;
        let from_erf = |sum: Term| {
            let scaled = self.terms_of(self.beside(sum, Function::Add, 1.0)?, Function::Erf)?[0];
            let quotient = self.terms_of(scaled, Function::Div).filter(|terms| terms[1] == Term::Constant(SQRT_2));
            quotient.map(|terms| terms[0]).or(self.beside(scaled, Function::Mul, SQRT_2.recip()))
        };
        (0..2).find_map(|side| {
            let inner = self.terms_of(outer[side], Function::Mul)?;
            let factors = [inner[0], inner[1], outer[1 - side]];
            let x = factors.into_iter().find_map(from_erf)?;
            (factors.contains(&Term::Constant(0.5)) && factors.contains(&x) && !matches!(x, Term::Constant(_)))
                .then_some(x)
        })
    }

    /// Finds x times its sigmoid, or times its hard sigmoid. That may be spelt with a clamp of x + 3, and a sixth.
    fn as_gate(&self, result: Term) -> Option<(Function, SmallVec<Term, 3>)> {
        let sixfold = |term| {
            let quotient = self.terms_of(term, Function::Div).filter(|terms| terms[1] == Term::Constant(6.0));
            quotient.map(|terms| terms[0]).or(self.beside(term, Function::Mul, 1.0 / 6.0))
        };
        let factors = self.terms_of(sixfold(result).unwrap_or(result), Function::Mul)?;
        [[factors[0], factors[1]], [factors[1], factors[0]]].into_iter().find_map(|[x, gate]| {
            let of_x = |function| self.terms_of(gate, function).filter(|terms| terms[0] == x);
            let clamped = match (sixfold(result), of_x(Function::Sigmoid), of_x(Function::Ramp)) {
                (Some(_), ..) => gate,
                (_, Some(terms), _) => return Some((Function::Swish, terms.into())),
                (.., Some(terms)) => return Some((Function::Gate, terms.into())),
                _ => sixfold(gate)?,
            };
            let &[sum, Term::Constant(0.0), Term::Constant(6.0)] = self.terms_of(clamped, Function::Clamp)? else {
                return None;
            };
            let terms = SmallVec::from([x, Term::Constant(1.0 / 6.0), Term::Constant(0.5)]);
            (self.beside(sum, Function::Add, 3.0)? == x).then_some((Function::Gate, terms))
        })
    }

    /// Keeps the calls that `result` needs, and gives each value a register that nothing else needs by then.
    pub fn finish(&self, result: Term) -> Program {
        let mut last_reads = vec![(result, usize::MAX)];
        let is_read = |last_reads: &[(Term, usize)], term| last_reads.iter().find(|it| it.0 == term).map(|it| it.1);
        for (index, (_, terms)) in self.calls.iter().enumerate().rev() {
            if is_read(&last_reads, Term::Result(index)).is_some() {
                last_reads.extend(terms.iter().map(|&term| (term, index)));
            }
        }
        let mut program = Program { least_rank: self.least_rank, ..Program::default() };
        let mut held = vec![Term::Head];
        let take = |held: &mut Vec<Term>, term, now: usize| {
            // An input is loaded in rows of the strip's pitch, which the head may not have.
            let mut registers = usize::from(matches!(term, Term::Input(_)))..held.len();
            let free = registers.find(|&register| is_read(&last_reads, held[register]).is_none_or(|last| last < now));
            held.resize(held.len() + usize::from(free.is_none()), term);
            let register = free.unwrap_or(held.len() - 1);
            held[register] = term;
            register
        };
        for (index, (function, terms)) in self.calls.iter().enumerate() {
            if is_read(&last_reads, Term::Result(index)).is_none() {
                continue;
            }
            let mut arguments = [Argument::Constant([0.0; MOST_LANES]); 3];
            for (argument, &term) in arguments.iter_mut().zip(terms) {
                *argument = match (term, held.iter().position(|&it| it == term)) {
                    (Term::Constant(value), _) => Argument::Constant([value; MOST_LANES]),
                    (Term::Input(slot), None) => {
                        let register = take(&mut held, term, index);
                        program.instructions.push(Instruction::Load(register, program.inputs.len()));
                        program.inputs.push(slot);
                        Argument::Register(register)
                    }
                    (_, register) => Argument::Register(register.unwrap_or_default()),
                };
            }
            let register = take(&mut held, Term::Result(index), index + 1);
            program.instructions.push(Instruction::Call(register, *function, Box::new(arguments)));
        }
        Program { spare_registers: held.len() - 1, ..program }
    }
}

#[derive(Debug, Clone, Copy)]
enum Argument {
    Register(usize),
    Constant([f32; MOST_LANES]),
}

/// Each starts with the register that it writes. Register 0 is the strip itself.
#[derive(Debug)]
enum Instruction {
    /// With a place among the program's inputs.
    Load(usize, usize),
    Call(usize, Function, Box<[Argument; 3]>),
}

/// The last call gives the result. With none, it is the head.
#[derive(Debug, Default)]
pub struct Program {
    instructions: Vec<Instruction>,
    inputs: Vec<Slot>,
    least_rank: usize,
    spare_registers: usize,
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
    /// Gives what it keeps its head between, if that is all that it does, and the rest of it. Kernels do that much in
    /// their registers, since it is the commonest tail, and the shallowest products would feel a pass.
    #[inline]
    pub fn without_limits(&'a self) -> (Option<[f32; 2]>, Cow<'a, Self>) {
        static NOTHING: Program =
            Program { instructions: Vec::new(), inputs: Vec::new(), least_rank: 0, spare_registers: 0 };
        if let [Instruction::Call(_, Function::Clamp, arguments)] = &self.program.instructions[..]
            && let [Argument::Register(0), Argument::Constant(least), Argument::Constant(most)] = **arguments
        {
            return (
                Some([least[0], most[0]]),
                Cow::Owned(Self { program: &NOTHING, level: self.level, inputs: SmallVec::new() }),
            );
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
