import re
from pathlib import Path

import pytest

import child
import corten
import models
import real_models

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    (tmp_path / "model.onnx").write_bytes(models.small_mlp())
    (tmp_path / "minilm.onnx").symlink_to(real_models.path("MiniLM"))
    (tmp_path / "silero.onnx").symlink_to(real_models.path("silero"))
    child.run("\n".join(examples(page)), prelude="", cwd=tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / (path or page.name)).read_text()
        assert not anchor or re.search(f"^#+ {anchor.replace('-', ' ')}$", text, re.I | re.M), (
            anchor
        )


def test_every_option_has_a_builder_method_and_a_row():
    for option in corten.Session(models.relu()).config:
        assert hasattr(corten.SessionBuilder, f"with_{option}")
        assert f"`{option}`" in (ROOT / "docs/sessions.md").read_text()
