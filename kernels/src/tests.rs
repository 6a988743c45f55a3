//! Windows against a scalar reference in f64, from matching to running, at every level of this CPU.

use std::cell::OnceCell;

use fastrand::Rng;

use crate::{
    Bits, Level, Target,
    matching::{
        self,
        graph::{Attribute, Element, Graph, Node, Value},
    },
    ops::{Context, Data, Output, Tensor},
    store::{Content, Request, Spawned, Store, cast},
};

#[derive(Clone, Debug)]
struct Array(Vec<usize>, Vec<f32>);

impl Array {
    fn noise(rng: &mut Rng, shape: &[usize]) -> Self {
        Self(shape.into(), (0..shape.iter().product()).map(|_| 2.0 * rng.f32() - 1.0).collect())
    }

    fn at(&self, place: [usize; 4]) -> f64 {
        self.1[place.iter().zip(&self.0).fold(0, |index, (at, size)| index * size + at)].into()
    }
}

#[derive(Debug)]
struct Case {
    op: &'static str,
    groups: usize,
    /// Those of one group, in and out.
    channels: [usize; 2],
    size: [usize; 2],
    taps: [usize; 2],
    strides: [usize; 2],
    dilations: [usize; 2],
    pads: [usize; 4],
}

impl Case {
    fn any(rng: &mut Rng, number: usize) -> Self {
        let mut pick = |choices: &[usize]| choices[rng.usize(..choices.len())];
        let (op, groups, channels) = match number % 6 {
            0 | 1 => ("Conv", 1, [pick(&[16, 19, 48]), pick(&[16, 21, 70])]),
            2 => ("Conv", pick(&[1, 1, 3]), [pick(&[1, 3, 40]), pick(&[2, 8, 50])]),
            3 | 4 => ("Conv", pick(&[1, 3, 8, 20, 48]), [1, 1]),
            _ => ("ConvTranspose", 1, [pick(&[1, 5, 32]), pick(&[1, 8, 25])]),
        };
        // The first two kinds suit Winograd's method.
        let [strides, dilations] = [[1, 1, 2, 3], [1, 1, 1, 2]].map(|it| [0; 2].map(|_| pick(&it)));
        let line = pick(&[3, 5, 7]);
        let (taps, strides, dilations) = match number % 6 {
            0 => ([3, 3], [1, 1], [1, dilations[1]]),
            1 => ([[1, line], [line, 1]][pick(&[0, 1])], [1, 1], [1, pick(&[1, 1, 3])]),
            _ => ([pick(&[1, 2, 3, 5]), pick(&[1, 2, 3, 3, 5, 7])], strides, dilations),
        };
        let pads =
            [0, 1, 0, 1].map(|axis| pick(&[0, 1, 2, 3]).min(if op == "Conv" { taps[axis] } else { taps[axis] / 2 }));
        let size = [0, 1].map(|axis| taps[axis] * dilations[axis] + pick(&[0, 1, 4, 17]) + usize::from(op != "Conv"));
        let strides = if op == "Conv" { strides } else { [0, 1].map(|axis| strides[axis].min(taps[axis])) };
        Self {
            op,
            groups,
            channels,
            size,
            taps,
            strides,
            dilations: if op == "Conv" { dilations } else { [1, 1] },
            pads,
        }
    }

    fn weights_shape(&self) -> [usize; 4] {
        let ([inputs, outputs], [height, width]) = (self.channels, self.taps);
        if self.op == "Conv" {
            [self.groups * outputs, inputs, height, width]
        } else {
            [inputs, outputs, height, width]
        }
    }

    fn exact(&self, [x, weights, bias]: &[Array; 3], [picture, output, y, across]: [usize; 4]) -> f64 {
        let (mut sum, [inputs, outputs]) = (f64::from(bias.1[output]), self.channels);
        for taps in (0..self.taps[0]).flat_map(|down| (0..self.taps[1]).map(move |across| [down, across])) {
            let input = |axis: usize, at: usize| {
                let (reach, stride) = (taps[axis] * self.dilations[axis], self.strides[axis]);
                let input = match self.op {
                    "Conv" => (at * stride + reach).checked_sub(self.pads[axis]),
                    _ => (at + self.pads[axis]).checked_sub(reach).filter(|it| it % stride == 0).map(|it| it / stride),
                };
                input.filter(|&input| input < self.size[axis])
            };
            let (Some(y), Some(across)) = (input(0, y), input(1, across)) else { continue };
            for channel in 0..inputs {
                let [a, b] = if self.op == "Conv" { [output, channel] } else { [channel, output] };
                sum += x.at([picture, output / outputs * inputs + channel, y, across])
                    * weights.at([a, b, taps[0], taps[1]]);
            }
        }
        sum
    }

    fn run(&self, given: &[Array; 3], target: Target, threads: usize) -> Array {
        let value = |shape: Option<&Array>, is_constant| Value {
            element: Element::Float,
            shape: shape.map(|it| it.0.iter().copied().map(Some).collect()),
            is_constant,
            is_output: shape.is_none(),
            ..Value::default()
        };
        let values = (0..4).map(|place| value(given.get(place), place == 1 || place == 2)).collect();
        let lists: [(_, &[usize]); 4] = [
            ("group", &[self.groups]),
            ("strides", &self.strides),
            ("dilations", &self.dilations),
            ("pads", &self.pads),
        ];
        let attributes = lists.map(|it| (it.0.into(), Attribute::Integers(it.1.iter().map(|&it| it as i64).collect())));
        let (mut graph, inputs) = (Graph { nodes: Vec::new(), values }, vec![Some(0), Some(1), Some(2)]);
        graph.push(
            Node { op: self.op.into(), version: 11, inputs, outputs: vec![3], attributes: attributes.into() },
            &[],
        );
        let plan = matching::plans(&graph, target).pop().unwrap_or_else(|| panic!("{self:?} was not claimed"));

        let request = |input: &matching::Input| {
            let Array(shape, floats) = &given[input.value];
            // SAFETY: floats are bytes.
            let read = Box::new(move || Ok(Box::new(unsafe { floats.align_to::<u8>() }.1) as Content));
            Request { form: input.form, shape, len: size_of_val(&floats[..]), offset: None, read }
        };
        let stored = Store::default().get(&Vec::from_iter(plan.inputs.iter().map(request)), 1).unwrap();
        let tensors = plan.inputs.iter().zip(&stored).map(|(input, stored)| Tensor {
            shape: &given[input.value].0,
            data: Data::Floats(if input.value == 0 { &given[0].1 } else { cast(stored.bytes()).unwrap() }),
        });
        let made = OnceCell::new();
        let output = |shape: &[usize]| {
            let floats = vec![f32::NAN; shape.iter().product()].leak();
            made.set((shape.to_vec(), &raw const *floats)).unwrap();
            Ok(Output::new(floats))
        };
        let (inputs, threads) = (&Vec::from_iter(tensors), &Spawned(threads));
        plan.kernel.run(&Context { level: target.level, inputs, threads, output: &output }).unwrap();
        let (shape, floats) = made.get().unwrap();
        // SAFETY: they were leaked, and the kernel is done with them.
        Array(shape.clone(), unsafe { &**floats }.to_vec())
    }
}

#[test]
fn convolutions_are_near_the_exact_ones_and_a_picture_is_the_same_alone() {
    let rng = &mut Rng::with_seed(1);
    for number in 0..360 {
        let case = Case::any(rng, number);
        let [inputs, outputs] = case.channels.map(|channels| channels * case.groups);
        let shapes = [&[2, inputs, case.size[0], case.size[1]][..], &case.weights_shape(), &[outputs]];
        let given = shapes.map(|shape| Array::noise(rng, shape));
        let mut last = given.clone();
        last[0] = Array([&[1], &given[0].0[1..]].concat(), given[0].1[given[0].1.len() / 2..].into());
        let mut exact = Vec::new();
        for level in Level::available() {
            for (bits, allowed) in [(Bits::Float32, 3e-6), (Bits::Sixteen, 2e-3), (Bits::Eight, 3e-2)] {
                let Array(shape, got) = case.run(&given, Target { level, bits, is_forced: true }, 3);
                let place = |index: usize| {
                    [0, 1, 2, 3].map(|axis| index / shape[axis + 1..].iter().product::<usize>() % shape[axis])
                };
                exact.extend((exact.len()..got.len()).map(|index| case.exact(&given, place(index))));
                let squares: f64 = got.iter().zip(&exact).map(|(&got, exact)| (f64::from(got) - exact).powi(2)).sum();
                let error = (squares / exact.iter().map(|it| it * it).sum::<f64>()).sqrt();
                assert!(error < allowed, "{case:?} is off by {error} with {bits:?} at {level:?}");
                assert!(
                    case.run(&last, Target { level, bits, is_forced: true }, 1).1 == got[got.len() / 2..],
                    "{case:?} at {level:?}"
                );
            }
        }
    }
}
