"""Convolutional networks give what the engine gives, and stay on the kernels from end to end."""

import re

import numpy as np
import pytest

import corten
import networks
import peer
import real_models
from agreement import check, outcome
from spellings import Graph, fused

pytestmark = pytest.mark.usefixtures("level", "never_falls_back")
each_precision = pytest.mark.parametrize("precision", ["highest", "high", "medium"])


def run(session, pictures):
    [output] = session.run({"x": pictures}).values()
    return output


def test_random_networks():
    valid = 0
    for seed in range(600):
        g, outputs = networks.random(seed)
        ours = outcome(model := g.build(*outputs), g.feed)
        # For a map that has shrunk to nothing, some of the engine's operators make values up.
        if isinstance(ours, corten.Error) and re.search(r"invalid input shape.* 0[],]", str(ours)):
            continue
        valid += (is_valid := check(g, *outputs))
        if is_valid and seed % 6 == 0:
            peer.assert_same(outcome(model, g.feed, cache=True), ours)
    assert valid > 450


@pytest.mark.parametrize(
    ("name", "heavy"),
    [
        ("PP-OCR detection", {"Conv", "ConvTranspose", "Resize", "Concat", "Mul", "Add"}),
        ("PP-OCR recognition", {"Conv", "MatMul", "Erf", "AveragePool"}),
        ("PP-OCR direction", {"Conv", "Clip", "Mul", "MaxPool", "GlobalAveragePool"}),
        ("Piper", {"Conv", "ConvTranspose", "LeakyRelu"}),
        ("silero", {"Conv", "Gemm", "Tanh"}),
        ("magika", {"Conv", "MatMul", "Tanh", "Transpose", "GlobalMaxPool"}),
    ],
)
def test_real_models_are_claimed_and_right(name, heavy):
    path, feed = real_models.path(name), real_models.inputs(name)
    ours, theirs = corten.Session(path).run(feed), peer.outputs(path, feed)
    assert max(peer.relative_error(ours[it], theirs[it]) for it in theirs) < real_models.rounding(
        name
    )
    assert not fused(path, feed)[1] & {*heavy, "FusedConv", "ReorderInput"}


@each_precision
def test_a_pictures_bits_ignore_its_batch_the_threads_and_the_cache(precision):
    g, output = networks.classifier()
    model = g.build(output)
    assert fused(model, g.feed, precision=precision)[1] == set()
    alone = corten.Session(model, precision=precision, intra_threads=1)
    shared = corten.Session(model, precision=precision, intra_threads=3, cache=True)
    for size in [(2, 3), (9, 14), (37, 50)]:
        pictures = g.noise(5, 3, *size)
        expected = np.concatenate([run(alone, it[None]) for it in pictures])
        peer.assert_same(run(shared, pictures), expected)


@each_precision
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_nan_and_infinity_show_in_their_picture_alone(precision, bad):
    g, output = networks.classifier()
    session, pictures = corten.Session(g.build(output), precision=precision), g.noise(3, 3, 13, 11)
    expected = run(session, pictures)
    pictures[1, 0, -1, -1] = pictures[1, 2, 0, 0] = bad
    got = run(session, pictures)
    peer.assert_same(got[::2], expected[::2])
    assert not np.isfinite(got[1]).all()


def test_an_empty_batch_gives_an_empty_one():
    g, output = networks.classifier()
    assert run(corten.Session(g.build(output)), g.noise(0, 3, 8, 6)).shape == (0, 16, 8, 6)


@pytest.mark.parametrize(
    ("shape", "words"),
    [
        ((1, 5, 9, 9), r"4 channels cannot take \[1, 5, 9, 9\]"),
        ((1, 4, 9, 2), r"\[1, 4, 9, 2\] is too small for a window of \[3, 3\]"),
    ],
)
def test_a_picture_that_does_not_fit_is_named_in_the_models_own_order(shape, words):
    g = Graph()
    output = g.Conv(g.input(g.noise(1, 4, 9, 9), "x"), g.noise(64, 4, 3, 3))
    with pytest.raises(corten.Error, match=words):
        run(corten.Session(g.build(output)), g.noise(*shape))


@pytest.mark.parametrize(
    ("width", "taps", "depth", "is_claimed"),
    [(64, [1, 1], 1, False), (2, [9], 4, False), (64, [3, 3], 1, True), (192, [1, 1], 8, True)],
)
def test_convolutions_that_would_not_win_their_turning_back_are_left(
    monkeypatch, width, taps, depth, is_claimed
):
    monkeypatch.delenv("CORTEN_KERNEL_LEVEL")
    corten._corten.kernel_level() or pytest.skip("no kernels by default")
    g = Graph()
    x = networks.Map(g.input(g.noise(1, width, *[9] * len(taps))), width, len(taps))
    for _ in range(depth):
        x = networks.conv(g, x, width, taps)
    assert bool(fused(g.build(g.Elu(x.name)), g.feed)[0]) == is_claimed
