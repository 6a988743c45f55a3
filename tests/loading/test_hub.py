"""The Hugging Face Hub's settings, with servers on loopback for the Hub and its mirror."""

import os
import ssl

import pytest
import trustme

import corten
import models
import web

FILE = "/me/model/resolve/main/m.onnx"
URL, MODEL = f"https://huggingface.co{FILE}", models.small_mlp()


@pytest.fixture
def outside(monkeypatch, tmp_path):
    """The proxy for https, where whatever is meant for the real Hub ends."""
    for name in [*os.environ]:
        if name.startswith(("HF_", "HUGGING_FACE_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    with web.serve() as proxy:
        monkeypatch.setenv("https_proxy", proxy.url)
        yield proxy


@pytest.fixture
def hub(monkeypatch, outside):
    with web.serve() as hub:
        monkeypatch.setenv("HF_ENDPOINT", f"{hub.url}/mirror/")
        hub.routes[f"/mirror{FILE}"] = MODEL
        yield hub
        assert outside.requests == []


def sent(server):
    return [headers["Authorization"] for _, headers in server.requests]


@pytest.mark.linux
def test_the_token_goes_to_the_hub_and_not_to_its_storage(outside, monkeypatch, tmp_path):
    authority, outside.tunnel = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("hf.co", "huggingface.co", "cdn.hf.co").configure_cert(outside.tunnel)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    monkeypatch.setenv("HF_TOKEN", "hunter2")
    outside.routes["/short"] = lambda it: it.reply(status=307, Location=URL)
    outside.routes[FILE] = lambda it: it.reply(status=302, Location="https://cdn.hf.co/blob")
    outside.routes["/blob"] = MODEL
    assert corten.Session("https://hf.co/short").input_names == ["x"]
    assert [(path, headers["Authorization"]) for path, headers in outside.requests] == [
        ("CONNECT hf.co:443", None),
        ("/short", "Bearer hunter2"),
        ("CONNECT huggingface.co:443", None),
        (FILE, "Bearer hunter2"),
        ("CONNECT cdn.hf.co:443", None),
        ("/blob", None),
    ]


def test_the_token_goes_to_the_endpoint_and_no_further(hub, monkeypatch, tmp_path, cache):
    monkeypatch.setenv("HF_TOKEN", "hunter2\n")
    path = models.save_with_external_weights(MODEL, tmp_path / "m.onnx", "w.bin")
    with web.serve() as store:
        store.routes.update({"/blob": (tmp_path / "w.bin").read_bytes(), "/m.onnx": MODEL})
        hub.routes[f"/mirror{FILE}"] = lambda it: it.reply(status=307, Location="/api/m")
        hub.routes["/api/m"], hub.routes["/other.onnx"] = path.read_bytes(), MODEL
        hub.routes[f"/mirror{FILE}".replace("m.onnx", "w.bin")] = lambda it: it.reply(
            status=302, Location=f"{store.url}/blob"
        )
        assert corten.Session(URL).input_names == ["x"]
        corten.download(f"{store.url}/m.onnx")
        corten.download(f"{hub.url}/other.onnx")
    assert (sent(hub), sent(store)) == ([*["Bearer hunter2"] * 3, None], [None, None])
    assert not any(b"hunter2" in it.read_bytes() for it in cache.rglob("*") if it.is_file())


def test_where_the_token_comes_from(hub, monkeypatch, tmp_path):
    def authorization(url=URL, **options):
        corten.download(url, refresh=True, **options)
        return sent(hub)[-1]

    assert authorization() is None
    (tmp_path / "token").write_text("saved\n")
    assert authorization() == "Bearer saved"
    monkeypatch.setenv("HF_TOKEN", "given")
    for url in (URL, f"https://hf.co{FILE}", f"{hub.url}/mirror{FILE}"):
        assert authorization(url) == "Bearer given"
    assert authorization(headers={"authorization": "Bearer mine"}) == "Bearer mine"
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "true")
    assert authorization() is None


def test_an_expired_token_does_not_keep_a_public_model_away(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "expired")
    hub.routes[f"/mirror{FILE}"] = lambda it: it.reply(
        MODEL, 401 if "Authorization" in it.headers else 200
    )
    assert corten.download(URL).read_bytes() == MODEL


def test_the_cache_does_not_depend_on_the_endpoint(hub, monkeypatch):
    path = corten.download(URL)
    monkeypatch.delenv("HF_ENDPOINT")
    assert corten.download(URL) == path


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("HF_TOKEN", "", "HF_ENDPOINT.* 401 .*set HF_TOKEN"),
        ("HF_TOKEN", "hunter2", "401 .*is valid"),
        ("HF_TOKEN", "hunter2\nb", "characters"),
        ("HF_ENDPOINT", "//me:hunter2@mirror", "HF_ENDPOINT: the URL is not valid"),
    ],
)
def test_a_failure_names_the_setting_but_not_its_secret(hub, monkeypatch, name, value, message):
    hub.routes[f"/mirror{FILE}"] = lambda it: it.reply(status=401)
    monkeypatch.setenv(name, value)
    with pytest.raises(corten.DownloadError, match=message) as raised:
        corten.download(URL)
    assert "hunter2" not in str(raised.value)
