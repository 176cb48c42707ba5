"""The docs' Python runs, with a tiny model under each name that it uses. Their links lead somewhere."""

import re
import runpy
import shutil

import pandas as pd
import pytest

from modeling_gpt1 import RELEASED_MODEL

from .tiny import ROOT, read_json, tickets

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


@pytest.fixture
def _readers_folder(base, classifier, book, tmp_path, monkeypatch):
    """A folder goes before a Hub id of the same name."""
    for name, model in {
        RELEASED_MODEL: base,
        "out/converted": base,
        "out/reviews": classifier,
        "USER/NAME": classifier,
    }.items():
        shutil.copytree(model, tmp_path / name)
    pd.DataFrame(tickets()).to_csv(tmp_path / "tickets.csv", index=False)
    shutil.copy(classifier.with_name("train.csv"), tmp_path / "reviews.csv")
    (tmp_path / "diary.txt").write_text(book.read_text()[:5000])
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("_readers_folder")
@pytest.mark.parametrize("page", [*filter(snippets, PAGES)], ids=lambda page: page.name)
def test_a_pages_python_runs(page):
    if page.name in ("ecosystem.md", "serving.md"):
        pytest.importorskip("trl", reason="the oldest libraries are installed without the ecosystem")
    names = {}
    for number, snippet in enumerate(snippets(page), 1):
        exec(compile(snippet, f"{page.name}, snippet {number}", "exec"), names)


@pytest.mark.usefixtures("_readers_folder")
def test_the_notebook_runs_to_a_dry_upload():
    names = {}
    for cell in read_json(ROOT / "examples" / "classifier.ipynb")["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert names["upload"]["url"] is None
    assert "cooking" in names["upload"]["card"]


@pytest.mark.parametrize("script", ["make_api.py", "make_scores.py"])
def test_a_made_page_is_up_to_date(script):
    maker = runpy.run_path(str(ROOT / "docs" / script))
    assert maker["PAGE"].read_text(encoding="utf-8") == maker["make"](), "run make format"


def test_the_readme_gives_the_recorded_scores():
    maker = runpy.run_path(str(ROOT / "docs" / "make_scores.py"))
    measured = [row for row in maker["summary"]() if row["runs"]]
    assert sum(row["runs"] for row in measured) == len(pd.read_csv(maker["RUNS"]))  # a misspelt task would be left out
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    for row in (row for row in measured if not row["variant"]):
        runs = f"mean of {row['runs']} runs, {row['range']}" if row["range"] else "one run"
        assert f"| {row['score']:.1f} ({runs}) | {row['paper (test)']} in the paper" in readme


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], name
