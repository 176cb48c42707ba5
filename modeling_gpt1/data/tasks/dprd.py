"""Reads DPRD, the Winograd schemas of Rahman and Ng (2012), which the paper uses only zero-shot."""

import re
from pathlib import Path
from typing import Any

from datasets import Dataset, load_dataset
from datasets.exceptions import DatasetsError

from .downloads import expecting_utf8

_ON_THE_HUB = "community-datasets/definite_pronoun_resolution"


def load_dprd(data_dir: str | None, split: str = "test") -> Dataset:
    """The columns are `before` and `after` the pronoun, `candidates` and `label`."""
    if data_dir is None:
        try:
            rows = load_dataset(_ON_THE_HUB, split=split)
        except (OSError, DatasetsError) as error:
            raise OSError(
                f"Could not load {_ON_THE_HUB} from the Hub ({error}). Pass --data_dir to read a download."
            ) from error
        return Dataset.from_list([_item(_ON_THE_HUB, **row) for row in rows])
    folder = Path(data_dir).expanduser()
    path = (folder / "DPRD" if (folder / "DPRD").is_dir() else folder) / f"{split}.c.txt"
    if not path.is_file():
        raise FileNotFoundError(f"{path.parent} has no {path.name}, DPRD's {split} data.")
    with expecting_utf8(path):
        lines = [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
    if not lines or len(lines) % 4:
        raise ValueError(f"{path} must have four lines for each item: sentence, pronoun, candidates and answer.")
    items = []
    for start in range(0, len(lines), 4):
        sentence, pronoun, listed, answer = lines[start : start + 4]
        place, candidates = f"{path}, item {start // 4 + 1}", [name.strip() for name in listed.split(",")]
        if len(candidates) != 2 or answer not in candidates:
            raise ValueError(f"{place}: the answer {answer!r} is not one of two candidates in {listed!r}.")
        items.append(_item(place, sentence, pronoun, candidates, candidates.index(answer)))
    return Dataset.from_list(items)


def _item(place: str, sentence: str, pronoun: str, candidates: list[str], label: int) -> dict[str, Any]:
    """The pronoun is a whole word: `he` is not in `the`. Of several, it is the first that follows both candidates."""
    matches = list(re.finditer(rf"\b{re.escape(pronoun)}\b", sentence, re.IGNORECASE))
    if not matches:
        raise ValueError(f"{place}: {sentence!r} lacks its pronoun {pronoun!r}.")
    introduced = max(sentence.lower().find(name.lower()) + len(name) for name in candidates)
    match = next((match for match in matches if match.start() >= introduced), matches[0])
    return {
        "before": sentence[: match.start()],
        "after": sentence[match.end() :],
        "candidates": candidates,
        "label": label,
    }
