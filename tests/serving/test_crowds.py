"""A session with a run for every core."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import child
import corten
import models
import real_models

CALLERS = os.cpu_count() + 2
pytestmark = pytest.mark.skipif(corten._corten.allowed_cores() < 2, reason="needs two cores")


def tied_forest():
    """Noise for labels gives many rows 50 votes of 100, where the order of a sum picks the label."""
    from skl2onnx import to_onnx
    from sklearn.ensemble import RandomForestClassifier

    rows, labels = models.rows(300, 8), np.random.default_rng(0).integers(2, size=300)
    forest = RandomForestClassifier(random_state=0).fit(rows, labels)
    model = to_onnx(
        forest, rows[:1], options={"zipmap": False}, target_opset=17
    ).SerializeToString()
    return model, [*models.rows(1500, 8, 1)[:, None], models.rows(400, 8, 2)]


def long_sum():
    total = models.node("ReduceSum", ["x", "axes"], ["y"])
    axes = [models.weight("axes", [0], np.int64)]
    model = models.build([total], [models.tensor("x")], [models.tensor("y")], axes)
    return model, [models.rows(5000, 3 + seed, seed) for seed in range(40)]


def convolutions():
    return real_models.path("PP-OCR direction"), [real_models.inputs("PP-OCR direction")] * 40


@pytest.mark.parametrize("case", [tied_forest, long_sum, convolutions])
def test_an_answer_does_not_depend_on_the_load(case):
    model, requests = case()
    session = corten.Session(model)

    def answer(request):
        return [output.tobytes() for output in session.run(request).values()]

    alone = [*map(answer, requests)]
    with ThreadPoolExecutor(CALLERS) as pool:
        for _ in range(6):
            assert [*pool.map(answer, requests)] == alone
    assert [*map(answer, requests)] == alone


THREADS = """
from concurrent.futures import ThreadPoolExecutor
tasks = lambda: set(os.listdir("/proc/self/task"))
corten.Session(models.relu(), intra_threads=1).run(models.rows(1, 32))
before = tasks()
session, x = corten.Session(models.powers(), kernels="engine"), np.eye(192, dtype="f4")
own = tasks() - before
def share_of_own_threads(work):
    spent = lambda: sum(int(open(f"/proc/self/task/{id}/schedstat").read().split()[0]) for id in own) / 1e9
    start = spent(), time.process_time()
    work()
    return (spent() - start[0]) / (time.process_time() - start[1])
def crowd():
    async def all_at_once():
        await asyncio.gather(*(session.run_async(x) for _ in range(50 * os.cpu_count())))
    asyncio.run(all_at_once())
"""


@pytest.mark.linux
def test_the_sessions_threads_rest_in_a_crowd_and_work_for_a_lone_run():
    code = """
        for _ in range(2):
            assert share_of_own_threads(crowd) < 0.1
            assert share_of_own_threads(lambda: [session.run(x) for _ in range(100)]) > 0.1
    """
    child.run(code, prelude=child.PRELUDE + THREADS)


@pytest.mark.linux
def test_they_rest_through_light_runs_and_wake_for_a_heavy_one():
    code = """
        before = tasks()
        forest = corten.Session(models.classifier("forest", False))
        own, rows = tasks() - before, models.rows(4000, forest.inputs[0].shape[1])
        def light():
            for _ in range(10_000):
                forest.run(rows[:1])
        for _ in range(2):
            light()
            assert share_of_own_threads(light) < 0.05
            assert share_of_own_threads(lambda: [forest.run(rows) for _ in range(30)]) > 0.1
    """
    child.run(code, prelude=child.PRELUDE + THREADS, quiet=False)


@pytest.mark.linux
def test_a_crowd_loads_nothing_and_writes_nothing(tmp_path):
    (tmp_path / "m.onnx").write_bytes(models.mlp(2048, 4096, 8))
    code = f"""
        from concurrent.futures import ThreadPoolExecutor
        session, x = corten.Session("m.onnx", kernels="engine"), models.rows(4, 2048)
        session.run(x)
        written = lambda: int(open("/proc/self/io").read().split()[3])
        before, peak = written(), megabytes("VmRSS")
        with ThreadPoolExecutor({CALLERS}) as pool:
            end = time.time() + 1.5
            while time.time() < end:
                list(pool.map(session.run, [x] * 40))
                assert megabytes("VmRSS") < peak + 16
        assert written() - before < 1 << 20
    """
    child.run(code, cwd=tmp_path)


def test_closing_and_leaving_straight_after_a_crowd():
    child.run(f"""
        async def crowd(session):
            await asyncio.gather(*(session.run_async(np.eye(64, dtype="f4")) for _ in range({2 * CALLERS})))
        for _ in range(100):
            with corten.Session(models.powers(4)) as session:
                asyncio.run(crowd(session))
        asyncio.run(crowd(session := corten.Session(models.powers(4))))
    """)
