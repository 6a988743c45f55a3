//! Finds the groups that work on feature maps, and decides which maps stay turned between them.

use std::collections::BTreeMap;

use super::{
    Claims, MOVES, Matcher, chain, convolution,
    graph::{Graph, ValueId},
    group::{Form, Group, Plan},
    maps, moves, norm,
    worth::worth,
};
use crate::ops::{Kernel, Map, Source, Turned};

impl Claims<'_> {
    pub fn add_maps(&mut self) {
        let graph = self.graph;
        for node in 0..graph.nodes.len() {
            [convolution::plain, convolution::transposed].into_iter().for_each(|it| self.try_group(node, it, None));
        }
        // The rest pays only on a map that is turned already.
        for (id, node) in graph.nodes.iter().enumerate() {
            let is_ours =
                |&input: &ValueId| graph.values[graph.origin(input, &MOVES)].producer.is_some_and(|it| self.turned[it]);
            let rank = node.inputs.iter().flatten().copied().find(is_ours).and_then(|input| graph.rank(input));
            let matchers: [Matcher; 5] = [maps::pool, maps::resize, maps::concat, norm::any, chain::alone];
            for matcher in matchers.into_iter().filter(|_| matches!(rank, Some(3 | 4))) {
                self.try_group(id, matcher, rank);
            }
        }
        for (id, node) in graph.nodes.iter().enumerate().rev() {
            if let [output] = node.outputs[..]
                && let rank @ Some(3 | 4) = graph.rank(output)
                && self.is_private(output)
            {
                self.try_group(id, maps::moved, rank);
            }
        }
    }

    /// Whether nothing needs a value's elements but kernels that turn it.
    fn is_private(&self, value: ValueId) -> bool {
        let value = &self.graph.values[value];
        let mut readers = value.readers.iter().filter(|&&reader| self.graph.nodes[reader].op != "Shape").peekable();
        !value.is_output && readers.peek().is_some() && readers.all(|&reader| self.turned[reader])
    }

    fn is_held_turned(&self, value: ValueId) -> bool {
        self.graph.values[value].producer.is_some_and(|id| self.turned[id]) && self.is_private(value)
    }

    /// Once the plans are final. One that has no products, and would turn all that it touches, is dropped.
    pub fn settle_maps(&mut self) {
        let (graph, mut plans) = (self.graph, std::mem::take(&mut self.plans));
        plans.retain(|plan| {
            let mut values = plan.inputs.iter().map(|input| input.value).chain([plan.output]);
            let has_use = plan.weights(graph) > 0 || !plan.is_turned() || values.any(|it| self.is_held_turned(it));
            if !has_use {
                self.mark(plan, false);
            }
            has_use
        });
        for plan in &mut plans {
            let Kernel::Turned(turned) = &mut plan.kernel else { continue };
            for map in &mut turned.maps {
                map.is_held_turned = self.is_held_turned(plan.inputs[map.source.slot].value);
            }
            turned.exit = (!self.is_held_turned(plan.output)).then(Vec::new);
        }
        plans.iter_mut().for_each(|plan| self.add_exit(plan));
        self.plans = plans;
        if !self.target.is_forced {
            self.keep_best_regions();
        }
    }

    /// A region is the groups that pass turned maps among them. The engine keeps one that would not win its turning
    /// back. In a large graph, it also keeps those that would do the least for what their groups add to a load.
    fn keep_best_regions(&mut self) {
        const FREE_STEPS: usize = 200_000;
        let (graph, mut leaders) = (self.graph, Vec::from_iter(0..self.graph.values.len()));
        let leader = |leaders: &mut [ValueId], mut value: ValueId| {
            while leaders[value] != value {
                (leaders[value], value) = (leaders[leaders[value]], leaders[value]);
            }
            value
        };
        for plan in &self.plans {
            let Kernel::Turned(turned) = &plan.kernel else { continue };
            for map in turned.maps.iter().filter(|map| map.is_held_turned) {
                let [one, other] = [plan.output, plan.inputs[map.source.slot].value].map(|it| leader(&mut leaders, it));
                leaders[one] = other;
            }
        }
        let mut regions = BTreeMap::<ValueId, (f32, usize)>::new();
        for plan in self.plans.iter().filter(|plan| plan.is_turned()) {
            let region = regions.entry(leader(&mut leaders, plan.output)).or_default();
            *region = (region.0 + worth(graph, plan, self.target.level), region.1 + 1);
        }
        let mut best: Vec<_> =
            regions.iter().map(|(&id, &(worth, groups))| (worth / groups as f32, groups, id)).collect();
        best.sort_by(|one, other| other.0.total_cmp(&one.0));
        let weights: usize = self.plans.iter().map(|plan| plan.weights(graph)).sum();
        let (most, mut kept) = ((FREE_STEPS + weights / 128) / graph.nodes.len(), 0);
        for (worth, groups, id) in best {
            if worth >= 0.0 && (kept == 0 || kept + groups <= most) {
                kept += groups;
            } else {
                regions.remove(&id);
            }
        }
        self.plans.retain(|plan| !plan.is_turned() || regions.contains_key(&leader(&mut leaders, plan.output)));
    }

    /// A result that is to be turned back takes the moves after it along. They may undo the need.
    fn add_exit(&self, plan: &mut Plan) {
        let Kernel::Turned(turned) = &mut plan.kernel else { return };
        let Some(exit) = &mut turned.exit else { return };
        let mut group = Group::new(self.graph, &self.claimed, self.target, Some(turned.rank));
        group.inputs = std::mem::take(&mut plan.inputs);
        *exit = moves::after(&mut group, plan.output);
        plan.output = group.nodes.last().map_or(plan.output, |&last| self.graph.nodes[last].outputs[0]);
        plan.nodes.extend(group.nodes);
        plan.inputs = group.inputs;
    }
}

impl Group<'_> {
    /// Wraps a kernel on maps of this rank, and adds the moves before them.
    pub fn turn(&mut self, kernel: Kernel, rank: usize) -> Kernel {
        let slots: Vec<_> =
            (0..self.inputs.len()).filter(|&slot| matches!(self.inputs[slot].form, Form::Map)).collect();
        let map = |slot: usize| {
            let (mut steps, origin) = moves::before(self, self.inputs[slot].value);
            steps.extend(self.steps.extract_if(.., |it| it.0 == slot).map(|it| it.1));
            self.inputs[slot].value = origin;
            Map { source: Source { slot, steps }, is_held_turned: false }
        };
        let maps = slots.into_iter().map(map).collect();
        Kernel::Turned(Box::new(Turned { kernel, rank, maps, norms: std::mem::take(&mut self.norms), exit: None }))
    }
}

impl Plan {
    pub fn is_turned(&self) -> bool {
        matches!(self.kernel, Kernel::Turned(_))
    }

    pub fn weights(&self, graph: &Graph) -> usize {
        let packed = self.inputs.iter().filter(|input| matches!(input.form, Form::Packed { .. } | Form::Filter(..)));
        packed.filter_map(|input| graph.sizes(input.value)).map(|sizes| sizes.iter().product::<usize>()).sum()
    }
}
