//! Writes a chain of elementwise functions, and compiles it to a program.

use std::f32::consts::SQRT_2;

use smallvec::SmallVec;

use super::{
    Program, Slot,
    program::{Argument, Instruction},
};
use crate::math::{Function, MOST_LANES};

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

    /// What is divided by `divisor`, or multiplied by its reciprocal.
    fn over(&self, result: Term, divisor: f32) -> Option<Term> {
        let quotient = self.terms_of(result, Function::Div).filter(|terms| terms[1] == Term::Constant(divisor));
        quotient.map(|terms| terms[0]).or(self.beside(result, Function::Mul, divisor.recip()))
    }

    /// Finds x in the product of x, 0.5 and 1 + erf(x / √2). One pass does that in half the time of five.
    fn as_gelu(&self, result: Term) -> Option<Term> {
        let outer = self.terms_of(result, Function::Mul)?;
        let from_erf = |sum: Term| {
            let scaled = self.terms_of(self.beside(sum, Function::Add, 1.0)?, Function::Erf)?[0];
            self.over(scaled, SQRT_2)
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
        let sixfold = |term| self.over(term, 6.0);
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
