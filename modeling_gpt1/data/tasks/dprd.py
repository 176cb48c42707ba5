"""Reads DPRD, the Winograd schemas of Rahman and Ng (2012), which the paper uses only zero-shot."""

import re
from pathlib import Path

from datasets import Dataset, load_dataset
from datasets.exceptions import DatasetsError

from ..tables.table import Row
from .downloads import expecting_utf8

_HUB_ID = "community-datasets/definite_pronoun_resolution"
_LINES_PER_ITEM = 4


def load_dprd(data_dir: str | None, split: str = "test") -> Dataset:
    """Load a split from its download, or without `data_dir` from the Hub.

    The columns are the text `before` and `after` the pronoun, its two `candidates`, and the right one's
    index, `label`.
    """
    if data_dir is None:
        return Dataset.from_list(_read_from_hub(split))
    folder = Path(data_dir).expanduser()
    if (folder / "DPRD").is_dir():
        folder = folder / "DPRD"
    path = folder / f"{split}.c.txt"
    if not path.is_file():
        raise FileNotFoundError(f"{folder} has no {path.name}, DPRD's {split} data.")
    return Dataset.from_list(_read_download(path))


def _read_from_hub(split: str) -> list[Row]:
    try:
        rows = load_dataset(_HUB_ID, split=split)
    except (OSError, DatasetsError) as error:
        raise OSError(
            f"Could not load {_HUB_ID} from the Hub ({error}). Pass --data_dir to read a download."
        ) from error
    return [_make_row(_HUB_ID, **row) for row in rows]


def _read_download(path: Path) -> list[Row]:
    with expecting_utf8(path):
        text = path.read_text(encoding="utf-8-sig")
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if not lines or len(lines) % _LINES_PER_ITEM != 0:
        raise ValueError(f"{path} must have four lines for each item: sentence, pronoun, candidates and answer.")

    rows = []
    for number, start in enumerate(range(0, len(lines), _LINES_PER_ITEM), start=1):
        place = f"{path}, item {number}"
        sentence, pronoun, candidate_list, answer = lines[start : start + _LINES_PER_ITEM]
        candidates = [candidate.strip() for candidate in candidate_list.split(",")]
        if len(candidates) != 2 or answer not in candidates:
            raise ValueError(f"{place}: the answer {answer!r} is not one of two candidates in {candidate_list!r}.")
        rows.append(_make_row(place, sentence, pronoun, candidates, label=candidates.index(answer)))
    return rows


def _make_row(place: str, sentence: str, pronoun: str, candidates: list[str], label: int) -> Row:
    """Split a sentence at its pronoun. Of several, take the first that follows both candidates."""
    # The pronoun is a whole word, so that `he` is not found in `the`.
    matches = list(re.finditer(rf"\b{re.escape(pronoun)}\b", sentence, re.IGNORECASE))
    if not matches:
        raise ValueError(f"{place}: {sentence!r} lacks its pronoun {pronoun!r}.")
    end_of_candidates = max(sentence.lower().find(name.lower()) + len(name) for name in candidates)
    later_matches = [match for match in matches if match.start() >= end_of_candidates]
    match = later_matches[0] if later_matches else matches[0]
    return {
        "before": sentence[: match.start()],
        "after": sentence[match.end() :],
        "candidates": candidates,
        "label": label,
    }
