import shutil

import pytest

from modeling_gpt1.data import load_task
from modeling_gpt1.data.tasks import dprd

RACE = '{{"article": {}, "questions": ["q"], "options": [{}], "answers": ["A"]}}'


@pytest.mark.parametrize(
    ("task", "pattern", "content", "message"),
    [
        ("rte", "RTE/dev.tsv", "café", "is not UTF-8"),
        ("story_cloze", "StoryCloze/*_val*", "café", "has no column"),
        ("dprd", "DPRD/test.c.txt", "café", "is not UTF-8"),
        ("race", "RACE/dev/*/*.txt", "café", "is not a RACE passage: 'utf-8'"),
        ("race", "RACE/dev/*/*.txt", "{}", "it has no 'questions'"),
        ("race", "RACE/dev/*/*.txt", "[" * 5000, "limit of 100 levels"),
        ("race", "RACE/dev/*/*.txt", RACE.format("{}", '["a"]'), "'article' holds a nested object"),
        ("race", "RACE/dev/*/*.txt", RACE.format('"a"', "null"), "options are not a list"),
    ],
    ids=lambda value: value[:20],
)
def test_a_damaged_download_is_named(task, pattern, content, message, data_dir, tmp_path):
    name, _, pattern = pattern.partition("/")
    folder = shutil.copytree(data_dir / name, tmp_path / name)
    path = next(folder.glob(pattern))
    path.write_text(content, encoding="cp1252")
    with pytest.raises(ValueError, match=f"{path.name}.*{message}"):
        dprd.load_dprd(folder) if task == "dprd" else load_task(task, folder)


def test_dprd_without_the_hub_names_the_flag(monkeypatch):
    def unreachable(*_, **__):
        raise ConnectionError("no network")

    monkeypatch.setattr(dprd, "load_dataset", unreachable)
    with pytest.raises(OSError, match=r"no network.*--data_dir"):
        dprd.load_dprd(None)
