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


@pytest.mark.parametrize(
    ("width", "external", "cached"),
    [
        (8, False, False),
        (1100, False, False),
        (1100, False, True),
        (1100, True, False),
        (64, True, True),
    ],
    ids=["small", "large", "cached", "external", "external and cached"],
)
def test_a_child_serves_the_model_that_was_loaded(tmp_path, width, external, cached):
    code = f"""
        import glob, onnx, shutil
        def write(folder, seed):
            os.makedirs(folder, exist_ok=True)
            model = onnx.load_from_string(models.mlp({width}, {width}, seed=seed))
            onnx.save(model, folder + "/m.onnx", save_as_external_data={external}, location="w.bin")
        def deploy(put):
            shutil.rmtree("new", ignore_errors=True)
            write("new", 1)
            for name in os.listdir("new"):
                put("new/" + name, "live/" + name)
        def each(change):
            for name in glob.glob("live/*"):
                change(name)
        changes = [
            lambda: each(os.utime),
            lambda: each(lambda name: os.chmod(name, 0o600)),
            lambda: deploy(shutil.copyfile),
            lambda: deploy(os.replace),
            lambda: shutil.rmtree("live"),
            lambda: shutil.rmtree(os.environ["CORTEN_CACHE"], ignore_errors=True),
        ]
        write("live", 0)
        session, x = corten.Session("live/m.onnx", intra_threads=2, cache={cached}), models.rows(1, {width})
        y = session.run(x)["y"]
        same = lambda: np.testing.assert_array_equal(session.run(x)["y"], y)
        for change in changes:
            change()
            in_fork(same)
        in_fork(lambda: (same(), in_fork(same)))
        if not {external} and not {cached}:
            np.testing.assert_array_equal(pickle.loads(pickle.dumps(session)).run(x)["y"], y)
        assert not glob.glob(os.environ["CORTEN_CACHE"] + "/scratch/*")
    """
    run(code, cwd=tmp_path)


def test_a_child_that_closes_its_descriptors_still_has_the_model(tmp_path):
    (tmp_path / "m.onnx").write_bytes(models.mlp(1100, 1100))
    code = """
        session, x = corten.Session("m.onnx", intra_threads=2), models.rows(1, 1100)
        y = session.run(x)["y"]
        os.remove("m.onnx")
        in_fork(lambda: (os.closerange(3, 1000), np.testing.assert_array_equal(session.run(x)["y"], y)))
    """
    run(code, cwd=tmp_path)


@pytest.mark.parametrize(
    "first_run",
    [
        "await session.run_async(x, timeout=limit)",
        "await corten.Batcher(session).run_async(x, timeout=limit)",
        "session.run(x, timeout=limit)",
    ],
)
def test_a_timeout_holds_while_a_child_loads_the_model(first_run):
    run(f"""
        start = time.perf_counter()
        session, x = corten.Session(models.powers(6000), intra_threads=2), np.eye(2, dtype="f4")
        load = time.perf_counter() - start
        async def first(limit):
            return {first_run}
        def in_child():
            start = time.perf_counter()
            raises(corten.RunTimeout, asyncio.run, first(load / 50))
            assert time.perf_counter() - start < load / 2
            assert np.array_equal(asyncio.run(first(60))["y"], x)
        in_fork(in_child)
    """)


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
