"""Whether a graph gives the same on corten's kernels as on the engine's."""

import corten
import peer


def outcome(model, feed, **options):
    try:
        return corten.Session(model, log_level="fatal", intra_threads=1, **options).run(feed)
    except corten.Error as error:
        return error


def assert_agree(ours, theirs):
    if isinstance(ours, corten.Error) or isinstance(theirs, corten.Error):
        assert (isinstance(ours, corten.Error), isinstance(theirs, corten.Error)) == (True, True)
    else:
        peer.assert_close(ours, theirs)


def check(g, *outputs):
    """Says whether the graph is valid."""
    model = g.build(*outputs)
    ours, plain = outcome(model, g.feed), outcome(model, g.feed, optimization_level="disable")
    try:
        assert_agree(ours, plain)
    except AssertionError:
        # The engine's optimizer gets some near misses wrong, with or without the kernels.
        assert_agree(ours, outcome(model, g.feed, kernels="engine"))
    return not isinstance(plain, corten.Error)
