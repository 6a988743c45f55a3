//! Where the rows and the padding are in each input and output, from the options and the model's signature.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock},
};

use super::BatchOptions;
use crate::{
    Element, Result, Value,
    error::fail,
    session::{Port, Signature},
    value::{Dim, ValueType},
    words::suggestion,
};

pub struct Input {
    /// `None` for a value that merged requests share.
    pub axis: Option<usize>,
    pub fill: Option<Arc<Value>>,
    /// The axes that may be padded.
    pub padded: Vec<usize>,
}

pub struct Output {
    pub axis: Option<usize>,
    /// Each axis to cut, with the input and the axis there that give its length.
    pub trims: Vec<(usize, (usize, usize))>,
    /// Whether its batch axis is declared with a fixed size. Exports often declare that of their example, so runs decide.
    pub is_doubted: bool,
    /// Why it cannot be split among requests.
    pub obstacle: OnceLock<String>,
}

pub struct Layout {
    /// By place in the signature's feeds and outputs.
    pub inputs: Vec<Input>,
    pub outputs: Vec<Output>,
    /// Each carried output's place, with its input's.
    pub state: Vec<(usize, usize)>,
    /// Why no requests can be merged.
    pub obstacle: Option<String>,
}

pub fn dims(port: &Port) -> Option<&[Dim]> {
    port.value_type.element().and(port.value_type.leaf()?.1)
}

fn place(option: &str, name: &str, ports: &[Port]) -> Result<usize> {
    match ports.iter().position(|port| port.name == name) {
        Some(place) => Ok(place),
        None => fail!(
            Config,
            "{option} has {name:?}, which the model lacks there; {}",
            suggestion(name, ports.iter().map(|port| &*port.name))
        ),
    }
}

fn axis_of(option: &str, port: &Port, axis: isize) -> Result<usize> {
    let rank = dims(port).map(<[Dim]>::len);
    match (usize::try_from(axis), rank) {
        (Ok(axis), _) if rank.is_none_or(|rank| axis < rank) => Ok(axis),
        (Err(_), Some(rank)) if axis.unsigned_abs() <= rank => Ok(rank - axis.unsigned_abs()),
        _ => fail!(Config, "{option} gives {:?} the axis {axis}, but it is {}", port.name, port.value_type),
    }
}

/// The batch axis of a port, and why that cannot hold the rows of several requests.
fn batch_axis(
    given: &HashMap<&str, Option<isize>>,
    port: &Port,
    shared_by_default: bool,
) -> Result<(Option<usize>, Option<String>)> {
    let axis = match given.get(&*port.name) {
        Some(axis) => axis.map(|axis| axis_of("axes", port, axis)).transpose()?,
        None => (!shared_by_default).then_some(0),
    };
    let is_tensor = port.labels.is_some()
        || matches!(port.value_type.element(), Some(element) if element.is_plain() || element == Element::String);
    let (name, declared) = (&port.name, &port.value_type);
    let obstacle = match (axis, dims(port)) {
        _ if !is_tensor => Some(format!("{name:?} is {declared}, which has no rows to merge")),
        (Some(axis), Some(dims)) if matches!(dims.get(axis), None | Some(Dim::Fixed(_))) => Some(format!(
            "{name:?} is {declared}, whose batch axis is fixed; if its rows are along another, name that in `axes`"
        )),
        _ => None,
    };
    Ok((axis, obstacle))
}

impl Layout {
    pub fn new(signature: &Signature, options: &BatchOptions) -> Result<Self> {
        let (feeds, outputs) = (signature.feeds(), signature.outputs());
        let all: Vec<_> = feeds.iter().chain(outputs).cloned().collect();
        let axes: HashMap<_, _> = options.axes.iter().map(|(name, axis)| (&**name, *axis)).collect();
        let names: HashSet<_> = all.iter().map(|port| &*port.name).collect();
        if let Some((unknown, _)) = options.axes.iter().find(|(name, _)| !names.contains(&**name)) {
            place("axes", unknown, &all)?;
        }
        options.pad.iter().try_for_each(|(name, _)| place("pad", name, feeds).map(drop))?;
        options.trim.iter().try_for_each(|(name, _)| place("trim", name, outputs).map(drop))?;

        let mut layout = Self { inputs: Vec::new(), outputs: Vec::new(), state: Vec::new(), obstacle: None };
        for (index, port) in feeds.iter().enumerate() {
            let is_weight = index >= signature.inputs().len();
            let (axis, obstacle) = batch_axis(&axes, port, is_weight || dims(port).is_some_and(<[Dim]>::is_empty))?;
            layout.obstacle = layout.obstacle.or(obstacle.filter(|_| port.required));
            layout.inputs.push(input(options, port, axis)?);
        }
        if layout.inputs.iter().all(|input| input.axis.is_none()) {
            layout.obstacle.get_or_insert_with(|| "no input has a batch axis".into());
        }
        for port in outputs {
            let (axis, obstacle) = batch_axis(&axes, port, false)?;
            let declared = axis.and_then(|axis| dims(port)?.get(axis));
            // Without checks, a size other than 1 could match the rows of a batch by chance.
            let is_doubted = matches!(declared, Some(&Dim::Fixed(size)) if size == 1 || options.verify);
            let (trims, obstacle) = match (layout.trims(signature, options, port, axis), obstacle) {
                (Ok(trims), _) if is_doubted => (trims, OnceLock::new()),
                (_, Some(why)) => (Vec::new(), why.into()),
                (trims, None) => (trims?, OnceLock::new()),
            };
            layout.outputs.push(Output { axis, trims, is_doubted, obstacle });
        }
        if layout.outputs.iter().all(|output| output.obstacle.get().is_some()) {
            layout.obstacle =
                layout.obstacle.or(layout.outputs.first().and_then(|output| output.obstacle.get().cloned()));
        }
        for (output, input) in &options.state {
            let (from, to) = (place("state", output, outputs)?, place("state", input, feeds)?);
            let (gives, takes) = (&outputs[from].value_type, &feeds[to].value_type);
            if !matches!(gives, ValueType::Tensor { element, .. } if takes.element() == Some(*element)) {
                fail!(Config, "state carries {output:?}, which is {gives}, to {input:?}, which is {takes}");
            }
            layout.state.push((from, to));
        }
        Ok(layout)
    }

    /// An axis is cut where `trim` says so, or where it has a padded axis's name. Equal sizes decide nothing.
    fn trims(
        &self,
        signature: &Signature,
        options: &BatchOptions,
        port: &Port,
        batch: Option<usize>,
    ) -> Result<Vec<(usize, (usize, usize))>> {
        let feeds = signature.feeds();
        let given = options.trim.iter().find(|(name, _)| *name == port.name).map(|(_, trim)| trim);
        let (mut trims, mut settled) = (Vec::new(), Vec::from_iter(batch));
        for (axis, source) in given.into_iter().flatten() {
            let axis = axis_of("trim", port, *axis)?;
            if batch == Some(axis) {
                fail!(Config, "trim cuts the axis {axis} of {:?}, which is its batch axis", port.name);
            }
            settled.push(axis);
            let Some(source) = source else { continue };
            let input = place("trim", source, feeds)?;
            match self.inputs[input].padded[..] {
                [only] => trims.push((axis, (input, only))),
                ref several if several.contains(&axis) => trims.push((axis, (input, axis))),
                _ => fail!(
                    Config,
                    "trim takes a length from {source:?}, which must be in `pad`, and padded along one axis or along {axis}"
                ),
            }
        }
        if options.pad.is_empty() || port.labels.is_some() {
            return Ok(trims);
        }
        let (name, declared, example) = (&port.name, &port.value_type, &options.pad[0].0);
        let Some(axes) = dims(port).or(given.map(|_| &[][..])) else {
            fail!(
                Config,
                "output {name:?} has no known shape, so padding may lengthen it; pass trim={{{name:?}: {{axis: {example:?}}}}}, or trim={{{name:?}: {{}}}} if it does not"
            );
        };
        for (axis, dim) in
            axes.iter().enumerate().filter(|(axis, dim)| !settled.contains(axis) && !matches!(dim, Dim::Fixed(_)))
        {
            let alike = feeds.iter().enumerate().flat_map(|(input, port)| {
                let dims = dims(port).unwrap_or_default().iter().enumerate();
                dims.filter(|(_, theirs)| *theirs == dim && dim.name().is_some()).map(move |(axis, _)| (input, axis))
            });
            let (padded, unpadded): (Vec<_>, Vec<_>) =
                alike.partition(|(input, axis)| self.inputs[*input].padded.contains(axis));
            match (padded.first(), unpadded.is_empty()) {
                (Some(&source), _) => trims.push((axis, source)),
                (None, false) => {}
                (None, true) if given.is_some_and(Vec::is_empty) => {}
                (None, true) => fail!(
                    Config,
                    "output {name:?} is {declared}, and its names do not say whether padding lengthens the axis {axis}; \
                    pass trim={{{name:?}: {{{axis}: {example:?}}}}}, or trim={{{name:?}: {{{axis}: None}}}} if it does not"
                ),
            }
        }
        Ok(trims)
    }
}

fn input(options: &BatchOptions, port: &Port, axis: Option<usize>) -> Result<Input> {
    let Some((name, fill)) = options.pad.iter().find(|(name, _)| *name == port.name) else {
        return Ok(Input { axis, fill: None, padded: Vec::new() });
    };
    let declared = &port.value_type;
    if !fill.tensor().is_ok_and(|fill| Some(fill.element) == declared.element() && fill.count() == 1) {
        fail!(Config, "pad[{name:?}] must be one value that suits {declared}");
    }
    let is_free =
        |(place, dim): &(usize, &Dim)| axis.is_some_and(|axis| axis != *place) && !matches!(dim, Dim::Fixed(_));
    // Of an unknown rank, the axis after the rows is taken for the length.
    let unknown = [Dim::Unknown, Dim::Unknown];
    let padded: Vec<_> =
        dims(port).unwrap_or(&unknown).iter().enumerate().filter(is_free).map(|(place, _)| place).collect();
    if padded.is_empty() {
        fail!(Config, "pad has {name:?}, which is {declared}, and so has no free axis besides its batch axis");
    }
    Ok(Input { axis, fill: Some(fill.clone()), padded })
}
