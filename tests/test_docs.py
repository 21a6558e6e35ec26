"""The Python in the README, the docs and the notebooks runs as written."""

import json
import re
import sys
from pathlib import Path
from unittest import mock

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def code_of(path):
    text = path.read_text("utf-8")
    if path.suffix == ".md":
        return re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return ["".join(cell["source"]) for cell in json.loads(text)["cells"] if cell["cell_type"] == "code"]


@pytest.mark.parametrize(
    "path",
    [path for path in [*PAGES, *sorted(ROOT.glob("notebooks/*.ipynb"))] if code_of(path)],
    ids=lambda path: path.name,
)
def test_examples_run(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setitem(sys.modules, "wandb", wandb := mock.MagicMock())
    names = {"__name__": __name__}
    for block in code_of(path):
        exec(block, names)
    assert "jaxrl" in names or "check_algorithm" in names
    if "wandb" in names:
        assert "episode_return" in wandb.init().__enter__().log.call_args.args[0]


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for target, anchor in re.findall(r"\]\((?!http)([\w./-]+)(?:#([\w-]+))?\)", path.read_text("utf-8")):
        assert (path.parent / target).exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", (path.parent / target).read_text("utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
