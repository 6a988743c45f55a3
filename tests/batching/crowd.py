"""Many requests at once, and the answers that they should get."""

import asyncio

import numpy as np

import models

RAGGED = ["batch", "length"]


def gather(batcher, requests, **options):
    async def main():
        return await asyncio.gather(*map(batcher.run_async, requests), **options)

    return asyncio.run(main())


def ragged(count):
    return [{"x": models.rows(1, 200 + seed, seed)} for seed in range(count)]


def assert_close(got, expected):
    assert list(got) == list(expected)
    for ours, theirs in zip(got.values(), expected.values(), strict=True):
        if isinstance(theirs, list):
            ours, theirs = (np.array([[*row.items()] for row in it]) for it in (ours, theirs))
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=2e-5)


def assert_each_as_alone(session, requests, answers):
    for request, answer in zip(requests, answers, strict=True):
        assert_close(answer, session.run(request))
