use super::*;
#[test]
fn speed() {
    let level = Level::available().next().unwrap();
    for format in [Format::Float, Format::Short, Format::Byte] {
        for (m, k, n, copies) in [
            (96, 384, 1536, 1),
            (96, 768, 3072, 20),
            (96, 3072, 768, 20),
            (64, 768, 3072, 20),
            (16, 384, 1536, 20),
            (1, 768, 3072, 20),
        ] {
            let p = Packing::new(level, format, k);
            let w: Vec<f32> = (0..k * n).map(|_| fastrand::f32() - 0.5).collect();
            let x: Vec<f32> = (0..k * m).map(|_| fastrand::f32() - 0.5).collect();
            let len = p.panel_len() * n / 16;
            let mut map = memmap2::MmapMut::map_anon(len * copies * 4 + (1 << 20)).unwrap();
            map.advise(memmap2::Advice::HugePage).unwrap();
            let all = unsafe { map.align_to_mut::<f32>().1 };
            let (out, all) = all.split_at_mut(1 << 18);
            let t = std::time::Instant::now();
            for c in all.chunks_exact_mut(len) {
                for (i, c) in c.chunks_mut(p.panel_len() * 8).enumerate() {
                    p.pack(&Matrix { data: &w, rows: k, columns: n, row_stride: n, column_stride: 1 }, i * 8, c);
                }
            }
            let pack = (k * n * copies * 4) as f64 / t.elapsed().as_secs_f64() / 1e9;
            let mut q = vec![0.0; p.row_len() * m];
            let mut qt = 0.0;
            if format != Format::Float {
                let t = std::time::Instant::now();
                for _ in 0..100 {
                    quantize_rows(&p, &x, k, k, &mut q);
                }
                qt = t.elapsed().as_secs_f64() / 100.0 / (m * k) as f64 * 1e9;
            }
            let rows = Rows { words: if format == Format::Float { &x } else { &q }, count: m, stride: p.row_len() };
            let mut best = 9f64;
            for _ in 0..(if copies == 1 { 200 } else { 8 }) {
                let t = std::time::Instant::now();
                for c in all.chunks_exact(len) {
                    for g in (0..n / 16).step_by(4) {
                        multiply(&p, rows, Columns::packed(&p, c, g..g + 4), None, out, 64);
                    }
                }
                best = best.min(t.elapsed().as_secs_f64());
            }
            let (mut e, mut s) = (0f64, 0f64);
            for r in 0..m {
                for c in 0..64 {
                    let t: f64 = (0..k).map(|i| x[r * k + i] as f64 * w[i * n + n - 64 + c] as f64).sum();
                    e += (t - out[r * 64 + c] as f64).powi(2);
                    s += t * t;
                }
            }
            println!(
                "{format:?} {m}x{k}x{n}: {:.1} GF  {:.1} GB/s err {:.1e} pack {pack:.1} GB/s quant {qt:.3} ns",
                (2 * m * k * n * copies) as f64 / best / 1e9,
                (len * copies * 4) as f64 / best / 1e9,
                (e / s).sqrt()
            );
        }
    }
}
