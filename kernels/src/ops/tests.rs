//! What the Python tests cannot reach. They compare whole kernels with the engine.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fastrand::Rng;

use super::{layout::Layout, *};
use crate::store::Spawned;

#[test]
fn each_task_is_done_once_even_if_a_worker_never_comes() {
    struct Absent;
    impl Threads for Absent {
        fn count(&self) -> usize {
            3
        }

        fn run(&self, _: usize, work: &(dyn Fn(usize) + Sync)) -> Result<()> {
            work(1);
            Ok(())
        }
    }
    for (threads, len) in
        [&Absent as &dyn Threads, &Spawned(3)].into_iter().flat_map(|it| (0..20).map(move |len| (it, len)))
    {
        let done: Vec<_> = (0..len).map(|_| AtomicUsize::new(0)).collect();
        share(threads, 3, len, [], |tasks, []| tasks.for_each(|task| _ = done[task].fetch_add(1, Relaxed))).unwrap();
        assert!(done.iter().all(|count| count.load(Relaxed) == 1));
    }
}

#[test]
fn a_panic_or_a_shortage_on_any_thread_is_an_error() {
    for workers in [1, 3] {
        let panicked =
            share(&Spawned(3), workers, 9, [], |mut tasks, []| assert!(tasks.all(|task| task != 8), "a slip"));
        assert!(panicked.unwrap_err().to_string().contains("a fault in corten's kernels: a slip"));
        let starved = share(&Spawned(3), workers, 9, [usize::MAX], |_, _| ());
        assert_eq!(starved.unwrap_err().to_string(), "there is not enough memory");
    }
}

#[test]
fn a_layout_finds_each_element_where_moving_them_would_put_it() {
    let (rng, mut followed) = (&mut Rng::with_seed(1), 0);
    'cases: for _ in 0..500 {
        let mut layout = Layout::dense(&[0; 4].map(|_| [1, 2, 3, 4, 6][rng.usize(..5)]));
        let mut moved: Vec<usize> = (0..tensor::count(&layout.shape)).collect();
        for _ in 0..3 {
            // A reshape, and then a transposition or a broadcast.
            rng.shuffle(&mut layout.shape);
            let (old, mut order) = (layout.shape.clone(), [0, 1, 2, 3]);
            let next = match rng.bool() {
                true => layout.broadcast(&old.iter().map(|&size| if size == 1 { 2 } else { size }).collect::<Shape>()),
                false => {
                    rng.shuffle(&mut order);
                    layout.transposed(&order)
                }
            };
            let Some(next) = next else { continue 'cases };
            let source = |index: usize| -> usize {
                let place = |axis: usize| index / tensor::count(&next.shape[axis + 1..]) % next.shape[axis];
                (0..4).map(|axis| place(axis) % old[order[axis]] * tensor::count(&old[order[axis] + 1..])).sum()
            };
            moved = (0..tensor::count(&next.shape)).map(|index| moved[source(index)]).collect();
            assert!(moved.iter().enumerate().all(|(index, &offset)| next.walk.offset(index) == offset));
            (layout, followed) = (next, followed + 1);
        }
    }
    assert!(followed > 1000);
}
