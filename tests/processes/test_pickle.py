import copy
import os
import pickle

import pytest

import corten
import models
import peer

WIDTH = 1100
ROW = models.rows(1, WIDTH)


def test_a_copy_has_the_same_model_and_options_and_saves_nothing(tmp_path):
    saved = tmp_path / "saved.onnx"
    session = corten.Session(models.mlp(WIDTH, 2), intra_threads=3, optimized_model_path=saved)
    saved.unlink()
    for other in (pickle.loads(pickle.dumps(session)), copy.deepcopy(session)):
        peer.assert_same(other.run(ROW), session.run(ROW))
        assert other.config == {**session.config, "optimized_model_path": None, "kernels": "engine"}
    assert not saved.exists()


def test_a_small_model_travels_in_the_pickle(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(models.mlp(WIDTH, 2))
    session = corten.Session(path)
    path.unlink()
    other = pickle.loads(pickle.dumps(session))
    peer.assert_same(other.run(ROW), session.run(ROW))
    assert other.model_path == path


@pytest.mark.parametrize("external", [False, True])
def test_a_large_one_is_known_by_its_contents(tmp_path, external):
    path, weights = tmp_path / "model.onnx", tmp_path / "weights.bin"

    def write(seed):
        weights.unlink(missing_ok=True)
        model = models.mlp(WIDTH, WIDTH, seed=seed)
        models.save_with_external_weights(model, path) if external else path.write_bytes(model)
        os.utime(path, (0, 0))

    write(0)
    session = corten.Session(path)
    expected, pickled = session.run(ROW), pickle.dumps(session)
    assert len(pickled) < 2000
    write(1)
    # The session's own copy of a model can go into a pickle, but that of its external weights cannot.
    late = pickle.dumps(session)
    for stale in [pickled, late] if external else [pickled]:
        with pytest.raises(corten.ModelError, match="changed"):
            pickle.loads(stale)
    if not external:
        peer.assert_same(pickle.loads(late).run(ROW), expected)
    write(0)
    peer.assert_same(pickle.loads(pickled).run(ROW), expected)
