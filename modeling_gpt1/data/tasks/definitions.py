"""The paper's twelve tasks. To add one, add its definition."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..transformations import TRANSFORMATIONS, Transformation
from .downloads import Rows, Tsv, read_race, read_story_cloze

Reader = Callable[[Path], Rows]


@dataclass(frozen=True)
class Hub:
    """A task's copy on the Hugging Face Hub."""

    path: str
    config: str
    columns: Mapping[str, str | Callable[[Mapping[str, Any]], Any]]  # ours: theirs
    splits: Mapping[str, str] = field(default_factory=dict)  # ours: theirs, where they differ


@dataclass(frozen=True)
class Task:
    """A row of the paper's tables.

    Args:
        labels: The names of the classes or choices, in the Hub's order. None for regression.
        metric: The paper's, which also chooses the best epoch.
        paper: The paper's test score, by the suffix of our metric's split: "" for the task's main score.
        folder: The official download's name.
        files: For each split, a pattern and its reader. Of several, the first that exists is read.
        held_out: The share of the training file that becomes the validation split, and that split's seed.
    """

    transform: str
    labels: tuple[str, ...] | None
    metric: str
    paper: Mapping[str, float]
    folder: str
    files: Mapping[str, Mapping[str, Reader]]
    hub: Hub | None = None
    held_out: tuple[float, int] | None = None

    @property
    def transformation(self) -> Transformation:
        return TRANSFORMATIONS[self.transform]

    @property
    def head_config(self) -> dict[str, Any]:
        """The arguments of `from_pretrained` that set a head up for this task."""
        return self.transformation.head_config(self.labels)


def _glue_files(label: str | int, quoted: bool = False, **texts: str) -> dict[str, dict[str, Reader]]:
    labelled = Tsv({**texts, "label": label}, quoted)
    return {
        "train": {"train.tsv": labelled},
        "validation": {"dev.tsv": labelled},
        "test": {"test.tsv": Tsv(texts, quoted)},
    }


def _glue_hub(config: str, splits: Mapping[str, str] | None = None, **texts: str) -> Hub:
    return Hub("nyu-mll/glue", config, {**texts, "label": "label"}, splits or {})


_SENTENCES: dict[str, Any] = {"text": "sentence1", "text_pair": "sentence2"}
_PREMISE: dict[str, Any] = {"text": "premise", "text_pair": "hypothesis"}
_MRPC: dict[str, Any] = {"text": "#1 String", "text_pair": "#2 String"}
_THREE_WAY = ("entailment", "neutral", "contradiction")
_TWO_WAY = ("entailment", "not_entailment")
_COLA = Tsv({"text": 3, "label": 1})
_NLI = Tsv({**_SENTENCES, "label": -1})  # rows vary in length, and end with the gold label
_SCITAIL = Tsv({"text": 0, "text_pair": 1, "label": 2})

# fmt: off
TASKS: dict[str, Task] = {
    "cola": Task(
        "classification", ("unacceptable", "acceptable"), "matthews_correlation", {"": 45.4}, "CoLA",
        {"train": {"train.tsv": _COLA}, "validation": {"dev.tsv": _COLA},
         "test": {"test.tsv": Tsv({"text": "sentence"})}},
        _glue_hub("cola", text="sentence"),
    ),
    "sst2": Task(
        "classification", ("negative", "positive"), "accuracy", {"": 91.3}, "SST-2",
        _glue_files("label", text="sentence"),
        _glue_hub("sst2", text="sentence"),
    ),
    "mrpc": Task(
        "similarity", ("not_equivalent", "equivalent"), "f1", {"": 82.3}, "MRPC",
        _glue_files("Quality", **_MRPC)
        | {"test": {"msr_paraphrase_test.txt": Tsv({**_MRPC, "label": "Quality"}), "test.tsv": Tsv(_MRPC)}},
        _glue_hub("mrpc", **_SENTENCES),
    ),
    "qqp": Task(
        "similarity", ("not_duplicate", "duplicate"), "f1", {"": 70.3}, "QQP",
        _glue_files("is_duplicate", quoted=True, text="question1", text_pair="question2"),
        _glue_hub("qqp", text="question1", text_pair="question2"),
    ),
    "stsb": Task(
        "similarity", None, "pearson", {"": 82.0}, "STS-B",
        _glue_files("score", **_SENTENCES)
        | {"test": {"original/sts-test.tsv": Tsv({"text": 5, "text_pair": 6, "label": 4}),
                    "test.tsv": Tsv(_SENTENCES)}},
        _glue_hub("stsb", **_SENTENCES),
    ),
    "mnli": Task(
        "entailment", _THREE_WAY, "accuracy", {"": 82.1, "mismatched": 81.4}, "MNLI",
        {"train": {"train.tsv": _NLI},
         "validation": {"dev_matched.tsv": _NLI}, "validation_mismatched": {"dev_mismatched.tsv": _NLI},
         "test": {"test_matched.tsv": Tsv(_SENTENCES)}, "test_mismatched": {"test_mismatched.tsv": Tsv(_SENTENCES)}},
        _glue_hub("mnli", {"validation": "validation_matched", "test": "test_matched"}, **_PREMISE),
    ),
    "qnli": Task(
        "entailment", _TWO_WAY, "accuracy", {"": 88.1}, "QNLI",
        _glue_files("label", text="question", text_pair="sentence"),
        _glue_hub("qnli", text="question", text_pair="sentence"),
    ),
    "rte": Task(
        "entailment", _TWO_WAY, "accuracy", {"": 56.0}, "RTE",
        _glue_files("label", **_SENTENCES),
        _glue_hub("rte", **_SENTENCES),
    ),
    "snli": Task(
        "entailment", _THREE_WAY, "accuracy", {"": 89.9}, "SNLI",
        {"train": {"train.tsv": _NLI}, "validation": {"dev.tsv": _NLI}, "test": {"test.tsv": _NLI}},
        Hub("stanfordnlp/snli", "plain_text", {**_PREMISE, "label": "label"}),
    ),
    "scitail": Task(
        "entailment", ("entails", "neutral"), "accuracy", {"": 88.3}, "SciTail",
        {"train": {"**/scitail_1.0_train.tsv": _SCITAIL}, "validation": {"**/scitail_1.0_dev.tsv": _SCITAIL},
         "test": {"**/scitail_1.0_test.tsv": _SCITAIL}},
        Hub("allenai/scitail", "tsv_format", {**_PREMISE, "label": "label"}),
    ),
    "race": Task(
        "multiple_choice", ("A", "B", "C", "D"), "accuracy", {"": 59.0, "middle": 62.9, "high": 57.4}, "RACE",
        {"train": {"train": read_race}, "validation": {"dev": read_race}, "test": {"test": read_race}},
        Hub("ehovy/race", "all", {
            "text": "article", "question": "question", "choices": "options", "label": "answer",
            "group": lambda row: "middle" if row["example_id"].startswith("middle") else "high",
        }),
    ),
    # The authors train on the 2016 validation file, and hold out 374 of its 1,871 stories with this seed.
    "story_cloze": Task(
        "multiple_choice", ("1", "2"), "accuracy", {"": 86.5}, "StoryCloze",
        {"train": {"*cloze_test_val*2016*.csv": read_story_cloze},
         "test": {"*cloze_test_test*2016*.csv": read_story_cloze}},
        held_out=(374 / 1871, 3535999445),
    ),
}
# fmt: on
GLUE = ("cola", "sst2", "mrpc", "stsb", "qqp", "mnli", "qnli", "rte")


def get_task(name: str) -> Task:
    if name not in TASKS:
        raise ValueError(f"There is no task {name!r}. The tasks are {', '.join(TASKS)}.")
    return TASKS[name]
