//! One session's provider. The engine asks it what it can run of each graph, and then to compile those groups.

use std::{collections::HashMap, sync::Arc};

use ort_sys::{OrtGraph, OrtNode, OrtStatusPtr};

use super::{
    SUCCESS,
    abi::{ComputeInfo, Ep, FusionOptions, Opaque, VERSION},
    answer, check,
    compute::{Compiled, Feed},
    factory, plugin_api,
    read::{self, Ref},
    reserve::Registry,
    slice,
};
use crate::{
    Fused, Result, Role, Setup,
    error::fail,
    matching::{self, Input, Plan, graph::Graph},
    store::Request,
};

#[repr(C)]
pub struct Provider {
    interface: Ep,
    setup: Option<Arc<Setup>>,
    registry: Option<Registry>,
    /// The graph that was last asked about, and by the name of its output, each plan with the names of its nodes.
    graph: Graph,
    plans: HashMap<Vec<u8>, (Plan, Vec<String>)>,
}

impl Provider {
    pub fn new() -> Result<Self> {
        let interface = Ep {
            version: VERSION,
            name: factory::name,
            capability,
            compile,
            release_compute_infos,
            layouts_runs_and_memory: [None; 8],
            kernel_registry,
            supports_concurrent_runs: None,
        };
        let setup = Setup::current();
        let registry =
            setup.as_ref().filter(|setup| setup.role == Role::Reserve).map(|_| Registry::new()).transpose()?;
        Ok(Self { interface, setup, registry, graph: Graph::default(), plans: HashMap::new() })
    }

    /// # Safety
    /// `claims` is the engine's record of what is claimed of `graph`.
    unsafe fn claim(&mut self, graph: Ref<OrtGraph>, claims: Opaque) -> Result<()> {
        let Some(setup) = &self.setup else { return Ok(()) };
        let nodes = graph.nodes()?;
        (self.graph, self.plans) =
            (read::graph(&nodes, setup.state().folder.as_deref())?.unwrap_or_default(), HashMap::new());
        for plan in matching::plans(&self.graph, setup.target) {
            setup.state().has_claimed = true;
            if setup.role == Role::Reserve {
                for &id in &plan.nodes {
                    // SAFETY: as the caller promised.
                    unsafe { check((plugin_api().add_single_node)(claims, nodes[id].0)) }?;
                }
                continue;
            }
            let group: Vec<_> = plan.nodes.iter().map(|&id| nodes[id].0).collect();
            let options = FusionOptions { version: VERSION, drop_constant_initializers: true };
            // SAFETY: as the caller promised; the engine copies the list and the options.
            unsafe { check((plugin_api().add_nodes_to_fuse)(claims, group.as_ptr(), group.len(), &options)) }?;
            let names = plan.nodes.iter().map(|&id| nodes[id].label()).collect::<Result<_>>()?;
            self.plans.insert(self.graph.values[plan.output].name.clone(), (plan, names));
        }
        Ok(())
    }

    /// Each group comes as a graph of its nodes, and the node that replaces them.
    fn compile(&mut self, groups: &[(Ref<OrtGraph>, Ref<OrtNode>)]) -> Result<Vec<Compiled>> {
        let Some(setup) = &self.setup else { fail!("nothing was claimed") };
        let (graph, mut plans) = (std::mem::take(&mut self.graph), std::mem::take(&mut self.plans));
        let shapes: Vec<_> = (0..graph.values.len()).map(|value| graph.sizes(value).unwrap_or_default()).collect();
        let folder = setup.state().folder.clone();
        let folder = folder.as_deref();
        let (mut state, mut requests, mut planned) = (setup.state(), Vec::new(), Vec::new());
        for (group, fused) in groups {
            let [Some(output)] = fused.outputs()?[..] else { fail!("a fused node has more than one output") };
            let Some((plan, names)) = plans.remove(output.name()?) else {
                fail!("the engine fused a group that was not claimed")
            };
            let mut read = HashMap::new();
            for node in group.nodes()? {
                for input in node.inputs()?.into_iter().flatten() {
                    read.insert(input.name()?, input);
                }
            }
            state
                .fused
                .insert(fused.name()?.to_string_lossy().into(), Fused { kernel: plan.kernel.name(), nodes: names });
            for &Input { value, form } in plan.inputs.iter().filter(|input| graph.values[input.value].is_constant) {
                let Some(&constant) = read.get(&*graph.values[value].name) else { fail!("a constant is missing") };
                let (shape, offset) = (&shapes[value], constant.place()?.map(|place| place.1));
                let len = shape.iter().product::<usize>() * graph.values[value].element.size();
                requests.push(Request {
                    form,
                    shape,
                    len,
                    offset,
                    read: Box::new(move || constant.content(len, folder)),
                });
            }
            let given = fused.inputs()?.into_iter().flatten().map(|input| input.name()).collect::<Result<Vec<_>>>()?;
            planned.push((plan, given));
        }
        // Each group counts on the others to hold their feature maps as it does.
        if plans.values().any(|it| it.0.is_turned()) {
            fail!("the engine left out a group that was claimed");
        }
        let mut stored = state.store.get(&requests, setup.threads)?.into_iter();
        let mut compiled = Vec::new();
        for (Plan { inputs, kernel, .. }, given) in planned {
            let feed = |&Input { value: id, .. }: &Input| match &graph.values[id] {
                value if value.is_constant => Some(Feed::Constant(value.element, shapes[id].clone(), stored.next()?)),
                value => given.iter().position(|name| *name == value.name).map(Feed::Given),
            };
            let Some(feeds) = inputs.iter().map(feed).collect() else { fail!("a fused node lacks an input") };
            compiled.push(Compiled::new(kernel, feeds, setup.target.level, setup.threads));
        }
        Ok(compiled)
    }
}

unsafe extern "system" fn capability(this: *mut Ep, graph: *const OrtGraph, claims: Opaque) -> OrtStatusPtr {
    // SAFETY: the engine passes the provider that the factory made, on one thread, and a live graph with its claims.
    answer(|| unsafe { (*this.cast::<Provider>()).claim(Ref::new(graph), claims) })
}

unsafe extern "system" fn compile(
    this: *mut Ep,
    graphs: *const *const OrtGraph,
    fused: *const *const OrtNode,
    count: usize,
    out: *mut *mut ComputeInfo,
    _context_nodes: Opaque,
) -> OrtStatusPtr {
    // SAFETY: as above, with `count` live graphs and nodes, and room for as many results. Each starts with its interface.
    answer(|| unsafe {
        let groups = slice(graphs, count).iter().zip(slice(fused, count));
        let groups: Vec<_> = groups.map(|(&graph, &node)| (Ref::new(graph), Ref::new(node))).collect();
        for (place, compiled) in (*this.cast::<Provider>()).compile(&groups)?.into_iter().enumerate() {
            *out.add(place) = Box::into_raw(Box::new(compiled)).cast();
        }
        Ok(())
    })
}

unsafe extern "system" fn release_compute_infos(_: *mut Ep, infos: *mut *mut ComputeInfo, count: usize) {
    // SAFETY: they came from `compile`, and the engine is done with them.
    unsafe {
        slice(infos, count).iter().filter(|it| !it.is_null()).for_each(|it| drop(Box::from_raw(it.cast::<Compiled>())))
    }
}

unsafe extern "system" fn kernel_registry(this: *mut Ep, out: *mut Opaque) -> OrtStatusPtr {
    // SAFETY: the engine passes the provider that the factory made, and a place for the result.
    unsafe { *out = (*this.cast::<Provider>()).registry.as_ref().map_or(std::ptr::null_mut(), |registry| registry.0) };
    SUCCESS
}
