"""What a released corten wrote still opens. Each sample holds `models.mlp(4, 3)`."""

import pickle
import shutil
from pathlib import Path

import corten
import models
import peer

SAMPLES, ROW = Path(__file__).with_name("0.1.0"), {"x": models.rows(2, 4)}
EXPECTED = peer.outputs(models.mlp(4, 3), ROW)


def test_a_pickled_session():
    session = pickle.loads((SAMPLES / "session.pickle").read_bytes())
    peer.assert_close(session.run(ROW), EXPECTED)
    assert [session.config[it] for it in ("max_queue", "precision")] == [7, "highest"]


def test_the_download_cache(cache):
    shutil.copytree(SAMPLES / "cache", cache)
    for path in (cache, *cache.rglob("*")):
        path.chmod(0o700)
    # Its server is gone.
    peer.assert_close(corten.Session("http://127.0.0.1:37873/m.onnx").run(ROW), EXPECTED)
