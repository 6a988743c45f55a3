"""Models that could blind the checks, and honest ones that must pass them."""

import asyncio

import numpy as np
import pytest

import corten
import models
import real_models
from batching import text_models
from batching.crowd import assert_each_as_alone, gather
from batching.text_models import CHANGED, HONEST, PAD, built, texts

# The first checks see little padding, which hides the most.
TRAFFIC = texts(200, (200, 202)) + texts(600, seed=1) + texts(200, (2, 12), seed=2)


def serve(model, requests, outputs=None, pad=PAD, **options):
    """Give the Batcher's stats, and how many of its answers are wrong."""
    session = corten.Session(model, **options)
    batcher = corten.Batcher(session, pad=pad, max_batch_size=8)

    async def main():
        answers = []
        for first in range(0, len(requests), 16):
            wave = requests[first : first + 16]
            answers += await asyncio.gather(*(batcher.run_async(it, outputs) for it in wave))
        return answers

    def is_right(request, answer):
        return all(map(agree, answer.values(), session.run(request, outputs).values(), strict=True))

    right = sum(map(is_right, requests, asyncio.run(main()), strict=True))
    return batcher.stats(), len(requests) - right


def agree(ours, theirs):
    if ours.dtype.kind != "f":
        return np.array_equal(ours, theirs)
    return ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=2e-3, atol=1e-5)


@pytest.mark.parametrize("name", CHANGED)
def test_padding_that_changes_answers_gets_none_wrong(name):
    stats, wrong = serve(built(CHANGED[name]), TRAFFIC)
    assert wrong == 0
    assert stats.padding_off
    assert stats.merging_off is None


@pytest.mark.parametrize("precision", ["highest", "high", "medium"])
def test_precision_does_not_loosen_the_checks(precision):
    def barely_changed(g):
        pooled = g.Add(g.masked_mean(), g.Mul(g.mean(), 0.01))
        wide = g.Relu(g.dense(pooled, 128))
        return text_models.scores(g.MatMul(wide, g.rng.normal(size=(128, 64)) / 11), 64)

    stats, _ = serve(built(barely_changed), texts(300), precision=precision)
    assert (stats.padding_waste, "when padded" in stats.padding_off) == (0, True)


@pytest.mark.parametrize("outputs", [text_models.both, text_models.label])
def test_the_scores_behind_a_label_are_checked_though_nobody_asks_for_them(outputs):
    # So little padding changes about one label in a hundred.
    requests = texts(1500, (100, 130))
    stats, wrong = serve(built(lambda g: outputs(g, g.dense(g.mean()))), requests, ["label"])
    assert (wrong, stats.padding_waste, "when padded" in stats.padding_off) == (0, 0, True)


def test_rows_that_mix_behind_a_label_are_found():
    def mixing(g):
        scores = g.dense(g.masked_mean())
        return text_models.label(g, g.Add(scores, g.Mul(g.CumSum(scores, 0, exclusive=1), 0.01)))

    stats, wrong = serve(built(mixing), texts(1000, (9, 10)), pad=None)
    assert (wrong, "when merged" in stats.merging_off) == (0, True)


def test_a_little_padding_earns_no_trust_for_much():
    model = built(lambda g: text_models.scores(text_models.attention(g, -9.0)))
    stats, wrong = serve(model, TRAFFIC)
    assert (wrong, bool(stats.padding_off)) == (0, True)


@pytest.mark.parametrize("kernels", ["auto", "engine"])
@pytest.mark.parametrize("name", HONEST)
def test_honest_models_are_padded(name, kernels):
    stats, wrong = serve(built(HONEST[name]), texts(600), kernels=kernels)
    assert (wrong, stats.merging_off, stats.padding_off) == (0, None, None)
    assert stats.padding_waste > 0


def test_large_values_that_cancel_are_not_taken_for_mixing():
    session = corten.Session(models.mlp(512, 512, 64), kernels="engine")
    batcher = corten.Batcher(session, max_batch_size=8)
    gather(batcher, [{"x": models.rows(1, 512, seed) * 1e4} for seed in range(2000)])
    assert batcher.stats().merging_off is None


@pytest.mark.parametrize(
    "options", [{"precision": "high"}, {"precision": "medium"}, {"kernels": "engine"}], ids=str
)
def test_minilm_is_padded_whatever_the_arithmetic(options):
    session = corten.Session(real_models.path("MiniLM"), **options)
    batcher = corten.Batcher(session, pad=real_models.PAD, max_batch_size=8)
    requests = [real_models.tokens(4 + seed % 24, seed=seed) for seed in range(72)]
    assert_each_as_alone(session, requests, list(batcher.map(requests)))
    stats = batcher.stats()
    assert (stats.merging_off, stats.padding_off) == (None, None)
    assert stats.padding_waste > 0


def test_one_payload_is_merged_and_earns_no_trust():
    def mixing(g):
        return text_models.scores(g.CumSum(g.dense(g.masked_mean()), 0))

    repeated = texts(1) * 800
    stats, wrong = serve(built(HONEST["scores"]), repeated)
    assert (wrong, stats.merging_off) == (0, None)
    assert stats.batches + stats.checks < 300

    # A maximum over equal rows changes none of them.
    def hidden_by_equal_rows(g):
        scores = g.dense(g.masked_mean())
        return text_models.scores(g.Sub(scores, g.ReduceMax(scores, [-2])))

    for make in (mixing, hidden_by_equal_rows):
        stats, wrong = serve(built(make), repeated + texts(200, (9, 10)))
        assert (wrong, "when merged" in stats.merging_off) == (0, True)
