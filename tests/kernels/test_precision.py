"""How near each precision comes, and what a row's bits may depend on."""

import asyncio
import functools

import numpy as np
import pytest

import corten
import models
import peer
import real_models
import spellings

PRECISIONS = ["highest", "high", "medium"]
WIDTH = 4 * 40

pytestmark = pytest.mark.usefixtures("level")
each_precision = pytest.mark.parametrize("precision", PRECISIONS)


@functools.cache
def encoder(seed):
    g, output = spellings.encoder(seed, heads=4, size=40, layers=2)
    return g.build(output)


def sentence(length, seed=0):
    return {"x": models.rows(length, WIDTH, seed)[None], "mask": np.ones((1, length), "f4")}


def run(session, feed):
    [output] = session.run(feed).values()
    return output


@pytest.mark.parametrize(
    ("precision", "least", "most"),
    [("highest", 0, 2e-5), ("high", 2e-5, 1e-3), ("medium", 2e-5, 0.07)],
)
def test_minilm_is_as_near_as_its_precision_says(precision, least, most):
    path, feed = real_models.path("MiniLM"), real_models.tokens(40, rows=2)
    [expected] = peer.outputs(path, feed).values()
    assert (
        least
        < peer.relative_error(run(corten.Session(path, precision=precision), feed), expected)
        < most
    )


@pytest.mark.parametrize("options", [{"kernels": "engine"}, {"optimization_level": "extended"}])
def test_the_engines_kernels_at_any_precision(options):
    feed = sentence(9)
    assert spellings.fused(encoder(0), feed, precision="medium", **options)[0] == []
    ours = corten.Session(encoder(0), precision="medium", **options).run(feed)
    (peer.assert_same if "kernels" in options else peer.assert_close)(
        ours, peer.outputs(encoder(0), feed)
    )


@each_precision
@pytest.mark.parametrize("seed", range(5))
def test_a_rows_bits_ignore_its_batch_its_padding_and_the_threads(precision, seed):
    rng = np.random.default_rng(seed)
    sessions = [
        corten.Session(encoder(seed), precision=precision, intra_threads=n) for n in (1, 2, 5)
    ]
    lengths, room = [1, 2, 3, 17, 49, 60], 130
    batch = {
        "x": 100 * models.rows(6 * room, WIDTH).reshape(6, room, -1),
        "mask": np.zeros((6, room), "f4"),
    }
    places = [slice(start := rng.choice([0, rng.integers(70)]), start + it) for it in lengths]
    for row, (length, place) in enumerate(zip(lengths, places, strict=True)):
        for name, array in sentence(length, row).items():
            batch[name][row, place] = array[0]
    # A mask of -10,000 is soft: it hides only keys whose scores are far smaller than that.
    batch["x"][batch["mask"] == 0] /= 20
    for together in (run(session, batch) for session in sessions):
        for row, (length, place) in enumerate(zip(lengths, places, strict=True)):
            peer.assert_same(together[row, place], run(sessions[row % 3], sentence(length, row))[0])


@each_precision
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_nan_and_infinity_show_in_their_row_alone(precision, bad):
    feed = {"x": models.rows(3 * 8, WIDTH).reshape(3, 8, -1), "mask": np.ones((3, 8), "f4")}
    for model, given in [
        (encoder(1), feed),
        (models.mlp(WIDTH, 256, 128, 3), {"x": feed["x"][:, 7]}),
    ]:
        session, feed["x"][1, 7, 5] = corten.Session(model, precision=precision), 0
        clean, feed["x"][1, 7, 5] = run(session, given), bad
        spoilt = run(session, given)
        peer.assert_same(spoilt[::2], clean[::2])
        assert not np.isfinite(spoilt[1]).all()


@each_precision
def test_the_batcher_merges_and_pads(precision):
    session = corten.Session(encoder(3), precision=precision)
    batcher = corten.Batcher(
        session, pad={"x": 0, "mask": 0}, trim={session.output_names[0]: {1: "x"}}
    )
    # Few requests have one length, so there is little to merge without padding.
    requests = [sentence(1 + seed % 60, seed) for seed in range(120)]

    async def crowd():
        return await asyncio.gather(*map(batcher.run_async, requests))

    expected = [session.run(it) for it in requests]
    peer.assert_same([*batcher.map(requests)], expected)
    peer.assert_same(asyncio.run(crowd()), expected)
    stats = batcher.stats()
    assert (stats.merging_off, stats.padding_off) == (None, None)
    assert stats.padding_waste > 0


@each_precision
def test_a_decoder_gives_the_same_bits_step_by_step_as_all_at_once(precision):
    g = spellings.Graph()
    x, past = g.input(g.noise(1, 1, WIDTH), "x"), g.input(g.noise(1, 0, WIDTH), "past")
    g.inputs[1] = models.tensor("past", shape=[1, "past", WIDTH])
    present = g.Concat(past, spellings.linear(g, x, WIDTH, WIDTH), axis=1)
    mask = g.input(g.noise(1, 1), "mask")
    y = spellings.attention(
        g, [spellings.linear(g, x, WIDTH, WIDTH), present, present], 5, 32, mask
    )
    session, tokens = (
        corten.Session(g.build(y, present), precision=precision),
        g.noise(1, 70, WIDTH),
    )
    causal = np.triu(np.full((70, 70), -np.inf, "f4"), 1)
    whole, cache = (
        session.run({"x": tokens, "past": g.feed["past"], "mask": causal})[y],
        g.feed["past"],
    )
    for at in range(70):
        feed = {"x": tokens[:, at : at + 1], "past": cache, "mask": np.zeros((1, at + 1), "f4")}
        step, cache = session.run(feed).values()
        peer.assert_same(step[:, 0], whole[:, at])
