//! Finds subnormal weights that can be zeroed. Intel CPUs multiply them very slowly, and beside a weight of ordinary
//! size they add nothing to a sum. A sum may have no other term, so they stay if the graph could magnify it.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
};

use super::{
    Model,
    content::{Content, Opened},
    external,
    flow::Flow,
    magnified::magnified,
    placed::Placed,
    proto::{self, Name, Tensor},
};
use crate::{Element, Result, system::vectorized, value::Constant};

/// The bits of the least normal magnitude, and of 2^-30, the least that counts as ordinary.
const LEAST_NORMAL: u32 = 1 << 23;
const LEAST_ORDINARY: u32 = (127 - 30) << 23;

/// A tensor that has subnormals to zero.
pub struct Find {
    /// A place among the model's contents: 0 for the model, and then its weight files.
    pub file: usize,
    pub range: Range<usize>,
    pub count: usize,
}

#[inline]
fn magnitude(bytes: &[u8; 4]) -> u32 {
    u32::from_le_bytes(*bytes) & !(1 << 31)
}

#[inline]
fn is_subnormal(bytes: &[u8; 4]) -> bool {
    magnitude(bytes).wrapping_sub(1) < LEAST_NORMAL - 1
}

/// Zeroes the subnormals among float32 `weights`, and keeps their signs.
pub fn zero(weights: &mut [u8]) {
    for weight in weights.as_chunks_mut().0.iter_mut().filter(|weight| is_subnormal(weight)) {
        *weight = [0, 0, 0, weight[3] & 0x80];
    }
}

/// The tensors that only serve as weights of a product, and that nothing can replace.
fn eligible(structure: &proto::Model) -> Vec<(&Name, &Placed<Tensor>)> {
    let (mut multiplied, mut spared) = (HashSet::new(), HashSet::new());
    for node in structure.all_nodes() {
        let factors = match &*node.op_type {
            b"Conv" | b"ConvTranspose" if node.is_standard() => 1..2,
            b"MatMul" | b"Gemm" if node.is_standard() => 0..2,
            _ => 0..0,
        };
        for (place, name) in node.inputs.iter().enumerate() {
            if factors.contains(&place) { &mut multiplied } else { &mut spared }.insert(name);
        }
    }
    for graph in structure.all_graphs() {
        // Before IR version 4 every initializer is listed as an input, and none can be overridden.
        let inputs = graph.inputs.iter().filter(|_| structure.ir_version >= 4);
        spared.extend(inputs.chain(&graph.outputs).map(|end| &end.name));
    }
    let mut tensors: Vec<_> = structure.named_tensors().collect();
    tensors.retain(|(name, tensor)| {
        tensor.element == Element::Float32.onnx_code() && multiplied.contains(name) && !spared.contains(name)
    });
    tensors
}

impl Model {
    /// Where a tensor's data is: a place among [`Self::contents`], and a range there of the right size.
    pub(crate) fn locate(&self, tensor: &Placed<Tensor>) -> Option<(usize, Range<usize>)> {
        let element = Element::from_onnx_code(tensor.element)?;
        let size = element.byte_len(tensor.count()?);
        let Some(location) = tensor.external_location().map(external::tidy) else {
            let payload = |field| tensor.payload(field, self.content.len());
            let range =
                payload(Tensor::RAW).or_else(|| payload(Tensor::FLOATS).filter(|_| element == Element::Float32))?;
            return (range.len() == size).then_some((0, range));
        };
        let file = self.weight_files.iter().position(|file| file.location == location)?;
        let (start, len) = (tensor.external_offset()?, self.weight_files[file].content.len());
        Some((file + 1, start..start.checked_add(size).filter(|&end| end <= len)?))
    }

    /// Scans the eligible tensors, but for those that `given` replaces.
    pub(crate) fn find_subnormals(&self, given: &[(&str, &Constant)]) -> Result<Vec<Find>> {
        let Some(structure) = self.structure() else { return Ok(Vec::new()) };
        // Two tensors may name the same bytes of an external file, and the other may be read by anything.
        let mut places: Vec<_> = structure.all_tensors().into_iter().filter_map(|tensor| self.locate(tensor)).collect();
        places.sort_by_key(|(file, range)| (*file, range.start));
        let mut shared = HashSet::new();
        let mut furthest: HashMap<usize, &Range<usize>> = HashMap::new();
        for (file, range) in places.iter().filter(|(_, range)| !range.is_empty()) {
            let before = furthest.entry(*file).or_insert(&(0..0));
            if range.start < before.end {
                shared.extend([(*file, before.start), (*file, range.start)]);
            }
            *before = if range.end > before.end { range } else { *before };
        }

        let is_replaced = |name: &Name| given.iter().any(|(given, _)| given.as_bytes() == name);
        let candidates = eligible(structure).into_iter().filter(|(name, _)| !is_replaced(name));
        let mut places: Vec<_> = candidates.filter_map(|(_, tensor)| self.locate(tensor)).collect();
        places.retain(|(file, range)| !shared.contains(&(*file, range.start)));
        let mut finds = Vec::new();
        for (file, content) in self.contents().enumerate() {
            let ranges: Vec<_> = places.iter().filter(|place| place.0 == file).map(|place| place.1.clone()).collect();
            finds.extend(scan(content, ranges)?.into_iter().map(|(range, count)| Find { file, range, count }));
        }
        if !finds.is_empty() {
            let Some(flow) = Flow::of(self, given)? else { return Ok(Vec::new()) };
            let kept: HashSet<_> = magnified(&flow).filter_map(|value| self.locate(value.tensor()?)).collect();
            finds.retain(|find| !kept.contains(&(find.file, find.range.clone())));
        }
        Ok(finds)
    }

    /// How many weights a session at optimization level "all" sets to zero; `None` if they cannot all be read.
    pub fn subnormal_count(&self) -> Option<usize> {
        self.structure()?;
        let whole = if self.weight_files.is_empty() { &self.clone().with_weight_files(&[]).ok()? } else { self };
        Some(whole.find_subnormals(&[]).ok()?.iter().map(|find| find.count).sum())
    }
}

fn scan(content: &Content, ranges: Vec<Range<usize>>) -> Result<Vec<(Range<usize>, usize)>> {
    content.with(|opened| {
        let counted = ranges.into_iter().map(|range| Ok((range.clone(), count(opened, range)?)));
        counted.filter(|outcome| !matches!(outcome, Ok((_, 0)))).collect()
    })
}

/// The subnormals in a tensor, or 0 if it has no weight of ordinary size.
fn count(opened: &Opened, range: Range<usize>) -> std::io::Result<usize> {
    let (mut subnormals, mut any_ordinary) = (0, false);
    opened.each_piece(range, |_, piece| {
        let weights = piece.as_chunks().0;
        // A count of the weights' own width takes the fewest instructions.
        let count =
            |part: &[[u8; 4]]| vectorized(|| part.iter().map(|weight| u32::from(is_subnormal(weight))).sum::<u32>());
        subnormals += weights.chunks(1 << 20).map(|part| count(part) as usize).sum::<usize>();
        any_ordinary = any_ordinary || weights.iter().any(|weight| magnitude(weight) >= LEAST_ORDINARY);
        Ok(())
    })?;
    Ok(if any_ordinary { subnormals } else { 0 })
}
