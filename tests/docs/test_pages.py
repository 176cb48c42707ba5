"""The docs' generated parts are up to date, and their links lead somewhere."""

import re
import runpy

import pytest

from modeling_gpt1.data import TASKS

from ..tiny import ROOT
from .pages import PAGES


@pytest.mark.parametrize("script", ["make_api.py", "make_scores.py"])
def test_a_made_page_is_up_to_date(script):
    maker = runpy.run_path(str(ROOT / "docs" / script))
    assert maker["PAGE"].read_text(encoding="utf-8") == maker["make"](), "run make format"


def test_the_readme_gives_the_recorded_scores():
    maker = runpy.run_path(str(ROOT / "docs" / "make_scores.py"))
    runs = maker["read_runs"]()
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    for task in runs.loc[runs["recipe"] == "paper", "task"].unique():
        own_runs = runs[runs["task"] == task]
        scores = [maker["describe"](own_runs.loc[own_runs["recipe"] == name, "score"]) for name in ("paper", "auto")]
        cells = [str(TASKS[task].paper[""]), *filter(None, scores)]
        assert f"| {' | '.join(cells)} |" in readme


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], name
