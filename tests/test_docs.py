"""The Python in the README, the docs and the notebooks runs as written, and the reference is complete."""

import json
import re
import sys
from pathlib import Path
from unittest import mock

import matplotlib.pyplot as plt
import pytest

import jaxrl

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))

# These replace the values in a notebook's cell that is tagged "parameters".
SMALL = {"SEEDS": 1, "STEPS": 4096, "VINE_STEPS": 40_000, "LAKE_STEPS": 20_000, "CHECKED_ACTIONS": "discrete"}
SMALL_BY_NOTEBOOK = {
    "4-off-policy": {"STEPS": 600, "TRAINED": ("SAC", "SAC with gSDE")},
    "7-a-paper": {"STEPS": 2048, "SEEDS": 1},
    "5-cem": {"STEPS": 20_000, "SEARCHES": ("parameters",)},
}


def blocks_of(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def cells_of(notebook):
    return [cell for cell in json.loads(notebook.read_text("utf-8"))["cells"] if cell["cell_type"] == "code"]


def has_tag(cell, tag):
    return tag in cell["metadata"].get("tags", ())


@pytest.fixture
def names(tmp_path, monkeypatch):
    """The globals of an example, which runs in a scratch folder with no display."""
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield {"__name__": __name__}
    plt.close("all")


@pytest.mark.parametrize("page", list(filter(blocks_of, PAGES)), ids=lambda path: path.name)
def test_examples_run(page, names, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", wandb := mock.MagicMock())
    # An example that leaves its budget to a preset gets a small one.
    train = jaxrl.train
    monkeypatch.setattr(
        jaxrl, "train", lambda algo, steps=1024, **options: train(algo, steps, **options), False
    )
    for block in blocks_of(page):
        exec(block, names)
    if "wandb" in names:
        assert "episode_return" in wandb.init().__enter__().log.call_args.args[0]


@pytest.mark.slow
@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebooks_run_at_a_small_size(notebook, names):
    for cell in cells_of(notebook):
        exec("".join(cell["source"]), names)
        if has_tag(cell, "parameters"):
            sizes = SMALL | SMALL_BY_NOTEBOOK.get(notebook.stem, {})
            assert {name for name in names if name.isupper()} <= sizes.keys()
            names |= sizes


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebooks_are_stored_with_their_pictures(notebook):
    cells, text = cells_of(notebook), notebook.read_text("utf-8")
    assert has_tag(cells[0], "parameters")
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [output for cell in cells for output in cell["outputs"]]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not any(output["output_type"] == "error" or output.get("name") == "stderr" for output in outputs)
    assert "widget-view" not in text and len(text) < 200_000


def test_a_new_algorithm_takes_at_most_60_lines_of_public_parts():
    (cell,) = [cell for cell in cells_of(ROOT / "notebooks/6-your-own.ipynb") if has_tag(cell, "algorithm")]
    assert len(cell["source"]) <= 60
    for package, name in re.findall(r"\b(collectors|learners|networks|ops)\.(\w+)", "".join(cell["source"])):
        assert name in getattr(jaxrl, package).__all__


@pytest.mark.parametrize(
    "package", ["", "collectors", "envs", "learners", "networks", "ops", "testing", "wrappers"]
)
def test_the_reference_covers_every_public_name(package):
    reference = (ROOT / "docs" / "api.md").read_text("utf-8")
    heading = f"jaxrl.{package}" if package else "jaxrl"
    section = reference.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    public = set((getattr(jaxrl, package) if package else jaxrl).__all__)
    assert public - set(re.findall(r"`(\w+)[`(]", section)) == set()
    first_column = " ".join(re.findall(r"^\| ([^|]*)\|", section, re.MULTILINE))
    assert set(re.findall(r"`(\w+)[`(]", first_column)) - public == set()


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    prose = re.sub(r"^```.*?^```", "", path.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)
    for target, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", prose):
        file = path.parent / target if target else path
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
