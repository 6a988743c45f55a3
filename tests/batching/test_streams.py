import asyncio

import numpy as np
import pytest

import corten
import models
import real_models


@pytest.fixture
def batcher():
    return corten.Batcher(corten.Session(models.accumulator()), state={"total": "state"})


def test_two_hundred_silero_streams_each_get_their_own_probabilities():
    session = corten.Session(real_models.path("silero"))
    batcher, steps = corten.Batcher(session, **real_models.SILERO), 8
    tones = np.sin(np.arange(steps * 576) * np.linspace(0.02, 0.3, 200)[:, None]).astype("f4")
    audio = (tones * np.linspace(0.01, 0.9, 200, dtype="f4")[:, None]).reshape(200, steps, 1, 576)

    async def call(chunks):
        with batcher.stream() as stream:
            return [
                (await stream.run_async({"input": it, "sr": 16000}, ["output"]))["output"]
                for it in chunks
            ]

    async def main():
        return await asyncio.gather(*map(call, audio))

    for chunks, got in zip(audio, asyncio.run(main()), strict=True):
        state = np.zeros((2, 1, 128), "f4")
        for chunk, probability in zip(chunks, got, strict=True):
            expected, state = session.run({"input": chunk, "state": state, "sr": 16000}).values()
            np.testing.assert_allclose(probability, expected, atol=1e-4)
    assert batcher.stats().merging_off is None
    assert batcher.stats().batches < 400


def test_steps_that_are_started_together_run_in_order(batcher):
    async def main():
        stream = batcher.stream({"state": [[1000]]})
        steps = [stream.run_async({"x": [[index]]}, ["negated"]) for index in (0, 1, 9, 2)]
        return await asyncio.gather(*steps, return_exceptions=True), stream.state

    (first, second, failed, last), state = asyncio.run(main())
    assert [first, second, last] == [{"negated": -1001}, {"negated": -1011}, {"negated": -1111}]
    assert isinstance(failed, corten.RunError)
    assert state == {"state": 1111}


@pytest.mark.parametrize("turns", range(4))
def test_a_cancelled_step_leaves_the_state(batcher, turns):
    async def main():
        stream, expected = batcher.stream(), 0
        for _ in range(200):
            task = asyncio.create_task(stream.run_async({"x": [[2]]}))
            for _ in range(turns):
                await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task])
            expected += 1 + 100 * (not task.cancelled())
            with pytest.raises(corten.RunTimeout):
                await stream.run_async({"x": [[1]]}, timeout=0)
            answer = await stream.run_async({"x": [[0]]})
            assert answer["total"] == expected
            answer["total"][:] = -1

    asyncio.run(main())


def test_zeros_have_the_rows_of_the_first_step_and_mistakes_are_named(batcher):
    with batcher.stream() as stream:
        assert [stream.run({"x": [[0], [1]]})["total"].tolist() for _ in range(2)] == [
            [[1], [10]],
            [[2], [20]],
        ]
        with pytest.raises(corten.InputError, match='feeds "state" itself'):
            stream.run({"x": [[0]], "state": [[0]]})
    with pytest.raises(corten.Closed):
        stream.run({"x": [[0]]})
    with pytest.raises(corten.InputError, match="not in `state`"):
        batcher.stream({"x": [[0]]})
    with pytest.raises(corten.ConfigError, match="state="):
        corten.Batcher(batcher.session).stream()
