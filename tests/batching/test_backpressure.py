"""The Batcher's limits hold for any size of request and any pace of caller."""

import asyncio
import itertools
import time

import pytest

import child
import corten
import models
from batching.crowd import gather


def warm(model, width, **options):
    batcher = corten.Batcher(corten.Session(model), **options)
    for seed in range(300):
        batcher.run(models.rows(1, width, seed))
    return batcher


@pytest.mark.parametrize(("model", "width"), [(models.relu, 32), (models.large_mlp, 512)])
def test_no_answer_comes_after_its_timeout(model, width):
    batcher = warm(model(), width)

    async def main():
        rows = models.rows(200, width)[:, None]
        tasks = [asyncio.create_task(batcher.run_async(row, timeout=0.05)) for row in rows]
        await asyncio.sleep(0)
        # As a flood of other requests would.
        time.sleep(0.1)
        return await asyncio.gather(*tasks, return_exceptions=True)

    assert {type(it) for it in asyncio.run(main())} == {corten.RunTimeout}


@pytest.mark.parametrize("limit", [{"max_queue": 100}, {"max_queue_bytes": 12_800}], ids=str)
def test_the_queue_limits_hold_for_tiny_requests(limit):
    batcher, rows = warm(models.relu(), 32, **limit), models.rows(5000, 32)[:, None]
    kinds = [type(it) for it in gather(batcher, rows, return_exceptions=True)]
    assert (kinds.count(dict), kinds.count(corten.Overloaded)) == (101, 4899)


def test_map_waits_for_room_for_tiny_requests():
    rows = models.rows(500, 32)[:, None]
    answers = warm(models.relu(), 32, max_queue=3).map(rows)
    assert all((it["y"] == row.clip(0)).all() for it, row in zip(answers, rows, strict=True))


@pytest.mark.parametrize(
    "case",
    [
        # The size of an answer follows from that of its request, from its square, or from a value.
        "node('Tile', ['x', 'times'], ['y']), lambda long: np.ones((1, 1000 if long else 8), 'f4')",
        "node('Einsum', ['x', 'x'], ['y'], equation='bi,bj->bij'), "
        "lambda long: np.ones((1, 450 if long else 8), 'f4')",
        "node('ConstantOfShape', ['sizes'], ['y']), "
        "lambda long: np.array([[1, 200_000 if long else 8]], 'f4')",
    ],
    ids=["linear", "square", "by value"],
)
def test_map_bounds_its_memory_when_answers_grow(case):
    child.run(
        f"""
        from onnx.helper import make_node as node
        last, request = {case}
        nodes = [node("Cast", ["x"], ["whole"], to=7), node("Reshape", ["whole", "flat"], ["sizes"])]
        weights = [models.weight("times", [1, 200]), models.weight("flat", [-1])]
        ends = [models.tensor("x", shape=["batch", "length"])], [models.tensor("y")]
        batcher = corten.Batcher(corten.Session(models.build([*nodes, last], *ends, weights)), max_delay=1e-4)
        before, peak = megabytes(), 0
        for at, answer in enumerate(batcher.map(request(at >= 1500) for at in range(2500))):
            if at >= 1000 and at % 50 == 0:
                time.sleep(0.02)
                peak = max(peak, megabytes())
        # All the answers are 800 MB. Beside the 64 MiB, each worker's heap keeps some that it has freed.
        assert (at, peak - before < 320) == (2499, True), peak - before
    """,
        quiet=False,
    )


@pytest.mark.parametrize(("model", "width"), [(models.relu, 32), (models.large_mlp, 512)])
def test_map_keeps_up_with_a_slow_source(model, width):
    read = []

    def source():
        for seed in itertools.count():
            time.sleep(0.02)
            read.append(seed)
            yield models.rows(1, width, seed)

    answers = zip(range(15), warm(model(), width).map(source()), strict=False)
    assert max(len(read) - answered for answered, _ in answers) <= 4


def test_a_step_costs_the_same_in_a_long_line():
    batcher = corten.Batcher(corten.Session(models.accumulator()), state={"total": "state"})

    async def seconds_for_a_thousand(waiting):
        with batcher.stream() as stream:
            steps = [asyncio.create_task(stream.run_async({"x": [[0]]})) for _ in range(waiting)]
            await steps[0]
            times = []
            for last in range(200, 1001, 200):
                start = time.thread_time()
                await steps[last]
                times.append(time.thread_time() - start)
            for step in steps:
                step.cancel()
        return min(times)

    def is_level():
        short, long = (asyncio.run(seconds_for_a_thousand(it)) for it in (1001, 95_000))
        return long < 2 * short

    # A busy machine can spoil one comparison.
    assert any(is_level() for _ in range(5))
