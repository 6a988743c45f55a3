//! Each function against a scalar reference in f64, on seeded shapes and values, at every level of this CPU.

use fastrand::Rng;

use super::*;

fn packings(depth: usize) -> impl Iterator<Item = Packing> {
    let pairs = |level: Level| (level.lanes() == 16).then_some(Format::ShortPairs);
    let formats =
        move |level: Level| [Format::Float, Format::Short].into_iter().chain(pairs(level)).chain(level.bytes());
    Level::available().flat_map(move |level| formats(level).map(move |format| Packing::new(level, format, depth)))
}

/// Noise, outliers, sparse rows, and the equal magnitudes that come nearest to overflowing an integer sum.
fn values(rng: &mut Rng, len: usize) -> Vec<f32> {
    let (kind, scale) = (rng.u8(..6), [1.0, 1.0, 1e-12, 1e12][rng.usize(..4)]);
    let mut value = || match (kind, 2.0 * rng.f32() - 1.0) {
        (0, _) => 1.0,
        (1, noise) => noise.signum(),
        (2, noise) => noise.powi(31),
        (3, noise) => f32::from(noise.abs() > 0.9),
        (_, noise) => noise,
    };
    (0..len).map(|_| scale * value()).collect()
}

fn norm(values: impl Iterator<Item = f32>) -> f64 {
    values.map(|value| f64::from(value).powi(2)).sum::<f64>().sqrt()
}

/// The rows of `left` times `right`, with no padding between them.
fn product(packing: &Packing, left: &[f32], count: usize, right: &Matrix, bias: Option<&[f32]>) -> Vec<f32> {
    let pitch = right.columns.next_multiple_of(packing.width());
    let mut panels = vec![f32::NAN; pitch / packing.width() * packing.panel_len()];
    packing.pack(right, 0, &mut panels);
    let mut words = left.to_vec();
    if packing.format != Format::Float {
        words = vec![f32::NAN; count * packing.row_len()];
        quantize_rows(packing, left, right.rows, right.rows, &mut words);
    }
    let (rows, mut out) = (Rows { words: &words, count, stride: packing.row_len() }, vec![f32::NAN; count * pitch]);
    let columns = Columns::packed(packing, &panels, 0..right.columns);
    // SAFETY: `out` has those rows of whole panels.
    unsafe { multiply_into(packing, rows, columns, Finish { bias, limits: None }, (out.as_mut_ptr(), pitch), &mut []) };
    out.chunks(pitch).flat_map(|row| &row[..right.columns]).copied().collect()
}

fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}

#[test]
fn products_are_near_the_exact_ones_and_a_row_is_the_same_alone() {
    let rng = &mut Rng::with_seed(1);
    for case in 0..120 {
        let depth = [rng.usize(..40), rng.usize(100..400), 384, rng.usize(700..900)][case % 4];
        let (count, columns) = (rng.usize(1..15), rng.usize(1..[10, 40, 150][case % 3]));
        let (left, data) = (values(rng, count * depth), values(rng, 2 * depth * columns));
        let (row_stride, column_stride) = [(columns, 1), (1, depth), (2 * columns, 2)][rng.usize(..3)];
        let right = Matrix { data: &data, rows: depth, columns, row_stride, column_stride };
        let bias = rng.bool().then(|| values(rng, columns + 2 * MOST_LANES));
        for packing in packings(depth) {
            let got = product(&packing, &left, count, &right, bias.as_deref());
            let share = match packing.format {
                Format::Float => 2e-5,
                Format::Short | Format::ShortPairs => 4e-4,
                Format::Byte | Format::ByteRuns => 3e-2,
            };
            for (at, &got) in got.iter().enumerate() {
                let row = left[at / columns * depth..][..depth].iter().copied();
                let column = (0..depth).map(|step| data[step * row_stride + at % columns * column_stride]);
                let bias = f64::from(bias.as_ref().map_or(0.0, |bias| bias[at % columns]));
                let exact =
                    bias + row.clone().zip(column.clone()).map(|(a, b)| f64::from(a) * f64::from(b)).sum::<f64>();
                let allowed = share * norm(row) * norm(column) + 3e-7 * bias.abs() + 1e-37;
                assert!((f64::from(got) - exact).abs() <= allowed, "case {case}, {packing:?}: {got}, not {exact}");
            }
            let alone = product(&packing, &left[(count - 1) * depth..], 1, &right, bias.as_deref());
            assert_eq!(bits(&alone), bits(&got[(count - 1) * columns..]), "case {case}, {packing:?}");
        }
    }
}

#[test]
fn what_is_not_finite_spoils_its_own_row_or_column_and_no_other() {
    let (rng, [count, depth, columns]) = (&mut Rng::with_seed(2), [7, 450, 20]);
    for bad in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY].repeat(4) {
        let (mut left, mut data) = (values(rng, count * depth), values(rng, depth * columns));
        let (row, column) = (rng.usize(..count), rng.usize(..columns));
        left[row * depth + rng.usize(..depth)] = bad;
        data[rng.usize(..depth) * columns + column] = bad;
        let right = Matrix { data: &data, rows: depth, columns, row_stride: columns, column_stride: 1 };
        for packing in packings(depth) {
            for (at, got) in product(&packing, &left, count, &right, None).into_iter().enumerate() {
                assert_eq!(got.is_finite(), at / columns != row && at % columns != column, "{packing:?}");
            }
        }
    }
}

fn applied(level: Level, function: Function, mut inputs: [Vec<f32>; 3]) -> Vec<f32> {
    let len = inputs[0].len();
    let operands = inputs.each_mut().map(|input| {
        input.resize(len + MOST_LANES, 0.0);
        Operand { start: input.as_mut_ptr(), pitch: 0, repeats: false }
    });
    // SAFETY: each operand has the one row, padded, and the first is also the output.
    unsafe { apply(level, function, operands, operands[0], [1, len]) };
    inputs[0][..len].to_vec()
}

/// By a series that has no negative term.
fn erf(x: f64) -> f64 {
    let terms = (1..200).scan(x, |term, n| Some(std::mem::replace(term, *term * 2.0 * x * x / f64::from(2 * n + 1))));
    if x.abs() > 6.0 { x.signum() } else { std::f64::consts::FRAC_2_SQRT_PI * (-x * x).exp() * terms.sum::<f64>() }
}

const SPECIAL: [f32; 9] = [0.0, -0.0, 1e-30, 1e30, f32::MAX, f32::MIN, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];

#[test]
fn functions_are_within_a_few_units_in_the_last_place() {
    type Reference = fn(f64) -> f64;
    let rng = &mut Rng::with_seed(3);
    let xs: Vec<f32> = (0..6000).map(|at| (2.0 * rng.f32() - 1.0) * [0.01, 4.0, 12.0][at % 3]).chain(SPECIAL).collect();
    let references: [(Function, Reference); 7] = [
        (Function::Abs, f64::abs),
        (Function::Sqrt, f64::sqrt),
        (Function::Erf, erf),
        (Function::Tanh, f64::tanh),
        (Function::Sigmoid, |x| 1.0 / (1.0 + (-x).exp())),
        (Function::Swish, |x| x / (1.0 + (-x).exp())),
        (Function::Gelu, |x| 0.5 * x * (1.0 + erf(x / 2f64.sqrt()))),
    ];
    for (level, (function, reference)) in Level::available().flat_map(|level| references.map(|it| (level, it))) {
        for (&x, got) in xs.iter().zip(applied(level, function, [xs.clone(), vec![], vec![]])) {
            let exact = reference(x.into());
            // Gelu cancels below 0, as its formula does.
            let size = if function == Function::Gelu { f64::from(x).abs() } else { exact.abs() };
            let is_near = exact.is_finite() && (f64::from(got) - exact).abs() <= 6.0 * f64::from(f32::EPSILON) * size;
            assert!(is_near || f64::from(got) == exact || got.is_nan() && exact.is_nan(), "{function:?}({x}) is {got}");
            assert!(
                !matches!(function, Function::Erf | Function::Tanh | Function::Sigmoid)
                    || got.is_nan()
                    || got.abs() <= 1.0
            );
        }
    }
}

#[test]
fn the_larger_and_the_smaller_keep_nan_from_either_side() {
    let (a, b): (Vec<_>, Vec<_>) = SPECIAL.into_iter().flat_map(|a| SPECIAL.map(|b| (a, b))).unzip();
    for level in Level::available() {
        let [larger, smaller] =
            [Function::Max, Function::Min].map(|it| applied(level, it, [a.clone(), b.clone(), vec![]]));
        for at in 0..a.len() {
            match a[at].is_nan() || b[at].is_nan() {
                true => assert!(larger[at].is_nan() && smaller[at].is_nan()),
                false => assert_eq!((larger[at], smaller[at]), (a[at].max(b[at]), a[at].min(b[at]))),
            }
        }
    }
}

#[test]
fn clamps_and_gates_keep_nan() {
    type Reference = fn(f32) -> f32;
    let xs: Vec<f32> = [-7.0, -1.0, 0.25, 7.0].into_iter().chain(SPECIAL).collect();
    let references: [(Function, Reference); 4] = [
        (Function::Clamp, |x| x.clamp(0.25, 0.5)),
        (Function::Leaky, |x| if x < 0.0 { x * 0.25 } else { x }),
        (Function::Ramp, |x| (x * 0.25 + 0.5).clamp(0.0, 1.0)),
        (Function::Gate, |x| x * (x * 0.25 + 0.5).clamp(0.0, 1.0)),
    ];
    for (level, (function, reference)) in Level::available().flat_map(|level| references.map(|it| (level, it))) {
        for (&x, got) in
            xs.iter().zip(applied(level, function, [xs.clone(), vec![0.25; xs.len()], vec![0.5; xs.len()]]))
        {
            assert!(got == reference(x) || got.is_nan() && reference(x).is_nan(), "{function:?}({x}) is {got}");
        }
    }
}

#[test]
fn norms_are_near_the_exact_ones_even_far_from_zero() {
    let rng = &mut Rng::with_seed(4);
    for case in 0..200 {
        let (centers, offset) = (rng.bool(), [0.0, 100.0][case % 2]);
        let row: Vec<f32> = (0..rng.usize(1..400)).map(|_| offset + 4.0 * rng.f32()).collect();
        let mean = if centers { row.iter().copied().map(f64::from).sum::<f64>() / row.len() as f64 } else { 0.0 };
        let variance = row.iter().map(|&it| (f64::from(it) - mean).powi(2)).sum::<f64>() / row.len() as f64;
        for level in Level::available() {
            let mut got = vec![f32::NAN; row.len()];
            normalize(level, &row, centers, 0.01, &mut got);
            for (&value, got) in row.iter().zip(got) {
                let exact = (f64::from(value) - mean) / (variance + 0.01).sqrt();
                assert!((f64::from(got) - exact).abs() < 2e-6 + 1e-6 * f64::from(offset), "case {case}");
            }
        }
    }
}

/// One query's softmax times `values`, with `before` and `after` masked keys around them, whose values are huge.
fn attend(level: Level, format: Format, scores: &[f32], values: &[f32], [before, after]: [usize; 2]) -> Vec<f32> {
    let (size, len) = (values.len() / scores.len(), before + scores.len() + after);
    let packing = Packing::one_block(level, format, len);
    let (pitch, across) = (len.next_multiple_of(packing.width()), size.next_multiple_of(packing.width()));
    let mut weights = [vec![-1e4; before], scores.to_vec(), vec![f32::MIN; after]].concat();
    weights.resize(pitch, f32::NAN);
    let mut sum = [f32::NAN];
    let data = [vec![1e20; before * size], values.to_vec(), vec![-1e20; after * size]].concat();
    let values = Matrix { data: &data, rows: len, columns: size, row_stride: size, column_stride: 1 };
    let mut panels = vec![f32::NAN; across / packing.width() * packing.panel_len()];
    if format == Format::Float {
        packing.pack(&values, 0, &mut panels);
        exponentiate(level, &mut weights, pitch, |_| len, &mut sum, None);
    } else {
        let (mut scales, mut words) = (vec![f32::NAN; pitch], vec![f32::NAN; packing.row_len()]);
        pack_values(&packing, &values, &mut scales, &mut panels);
        exponentiate(
            level,
            &mut weights,
            pitch,
            |_| len,
            &mut sum,
            Some(Quantized { scales: &scales, words: &mut words }),
        );
        weights = words;
    }
    let (rows, mut out) = (Rows { words: &weights, count: 1, stride: 0 }, vec![f32::NAN; across]);
    multiply(&packing, rows, Columns::packed(&packing, &panels, 0..size), &mut out, across, &mut []);
    out[..size].iter().map(|value| value / sum[0]).collect()
}

#[test]
fn attention_is_near_the_exact_one_and_masked_keys_change_no_bit() {
    let rng = &mut Rng::with_seed(5);
    for case in 0..100 {
        let (len, size, spread) = (rng.usize(1..[20, 600][case % 2]), rng.usize(1..40), [0.0, 3.0, 200.0][case % 3]);
        let (scores, values) = ((0..len).map(|_| spread * rng.f32()).collect::<Vec<_>>(), values(rng, len * size));
        let weights: Vec<_> = scores.iter().map(|&score| f64::from(score).exp()).collect();
        let largest = f64::from(values.iter().fold(0f32, |most, value| most.max(value.abs())));
        for (level, (format, share)) in
            Level::available().flat_map(|it| [(it, (Format::Float, 2e-5)), (it, (Format::Short, 2e-3))])
        {
            let got = attend(level, format, &scores, &values, [0, 0]);
            for (column, &got) in got.iter().enumerate() {
                let terms =
                    weights.iter().zip(values.chunks(size)).map(|(weight, row)| weight * f64::from(row[column]));
                let exact = terms.sum::<f64>() / weights.iter().sum::<f64>();
                assert!(
                    (f64::from(got) - exact).abs() <= share * largest,
                    "case {case}, {format:?}: {got}, not {exact}"
                );
            }
            let padded = attend(level, format, &scores, &values, [rng.usize(..70), rng.usize(..70)]);
            assert_eq!(bits(&padded), bits(&got), "case {case}, {format:?}");
        }
    }
}
