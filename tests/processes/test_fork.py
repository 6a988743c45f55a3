import pytest

import child
import models

WORK = """
model, row = models.mlp(256, 512, 256), models.rows(64, 256)
expected = corten.Session(model, intra_threads=1).run(row)["y"]
def work():
    for _ in range(20):
        assert np.array_equal(session.run(row, timeout=60)["y"], expected)
    assert np.array_equal(asyncio.run(session.run_async(row))["y"], expected)
"""
THREADS = pytest.mark.parametrize("threads", [None, 1, 4])


def run(code, **options):
    return child.run(code, prelude=child.PRELUDE + WORK, **options)


@THREADS
def test_fork_before_and_after_runs(threads):
    run(f"""
        session = corten.Session(model, intra_threads={threads})
        for _ in range(2):
            for task in (work, lambda: None, session.close, lambda: (work(), in_fork(work), work())):
                in_fork(task)
            work()
    """)


@THREADS
def test_fork_during_runs_and_loads(threads):
    run(f"""
        session, done = corten.Session(model, intra_threads={threads}), threading.Event()
        def repeat(task):
            while not done.is_set():
                task()
        tasks = [work, work, lambda: corten.Session(model).run(row)]
        others = [threading.Thread(target=repeat, args=[task]) for task in tasks]
        for thread in others:
            thread.start()
        try:
            for _ in range(15):
                in_fork(work)
        finally:
            done.set()
    """)


def test_a_child_keeps_outputs_and_options_and_hears_ctrl_c():
    run("""
        session, options = corten.Session(models.counter()), corten.RunOptions()
        kept = [corten.Session(model).run(row)["y"]]
        endless = lambda: raises(corten.RunTerminated, session.run, ENDLESS, options=options)
        (thread := threading.Thread(target=endless)).start()
        time.sleep(0.05)
        def in_child():
            assert np.array_equal(kept.pop(), expected)
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            raises(KeyboardInterrupt, session.run, ENDLESS, options=options)
            options.terminate()
        in_fork(in_child)
        assert thread.is_alive()
        options.terminate()
    """)


def test_a_one_thread_session_shares_its_weights_with_the_child():
    run("""
        session = corten.Session(models.mlp(4096, 4096, 1), intra_threads=1)
        x = models.rows(1, 4096)
        y = session.run(x)["y"]
        def in_child():
            assert session.run(x)["y"] == y
            assert megabytes("Private_Dirty", "smaps_rollup") < 30
        in_fork(in_child)
    """)


@pytest.mark.parametrize("width", [8, 1100], ids=["small", "large"])
def test_a_child_never_serves_a_file_that_has_changed(tmp_path, width):
    code = f"""
        def write(seed):
            with open("model.onnx", "wb") as file:
                file.write(models.mlp({width}, {width}, seed=seed))
            os.utime("model.onnx", (0, 0))
        write(0)
        session, x = corten.Session("model.onnx", intra_threads=2), models.rows(1, {width})
        y = session.run(x)["y"]
        same = lambda: np.testing.assert_array_equal(session.run(x)["y"], y)
        os.chdir("/"); in_fork(same); os.chdir({str(tmp_path)!r})
        write(1)
        in_fork(same if {width} == 8 else lambda: raises(corten.ModelError, same))
        same()
    """
    run(code, cwd=tmp_path)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_process_pools(method):
    run(f"""
        import multiprocessing
        session = corten.Session(model)
        work()
        with multiprocessing.get_context("{method}").Pool(2) as pool:
            results = pool.starmap(corten.Session.run, [(session, row)] * 4)
            assert all(np.array_equal(result["y"], expected) for result in results)
            raises(corten.InputError, pool.apply, session.run, [{{}}])
    """)


def test_threads_work_in_a_multiprocessing_child():
    run("""
        import multiprocessing
        session = corten.Session(model)
        def in_child():
            from concurrent.futures import ThreadPoolExecutor
            ThreadPoolExecutor().submit(work).result()
        (process := multiprocessing.get_context("fork").Process(target=in_child)).start()
        process.join()
        assert process.exitcode == 0
    """)


@pytest.mark.parametrize(
    "use",
    [
        "session.run, x",
        "session.run, types.MappingProxyType({'x': x})",
        "session.allocator.empty, [1]",
        "getattr, session, 'model_path'",
        "corten.RunOptions, config_entries={'a': np.True_}",
        "session.run, x, timeout='soon'",
    ],
)
def test_fork_while_another_thread_makes_a_first_use(use, tmp_path):
    (tmp_path / "m.onnx").write_bytes(models.relu())
    code = f"""
        import contextlib, functools, operator, types
        session, x = corten.Session("m.onnx", intra_threads=1), models.rows(1, 32)
        def use(busy=0):
            # With no Python between the two, a waiting thread gets the GIL only if the use gives it up.
            with contextlib.suppress(TypeError):
                list(map(operator.call, [functools.partial(sum, range(busy)), functools.partial({use})]))
        threading.Thread(target=use, args=[3_000_000]).start()
        sum(range(100_000))
        in_fork(lambda: (signal.alarm(5), use()))
    """
    child.run(code, cwd=tmp_path)
