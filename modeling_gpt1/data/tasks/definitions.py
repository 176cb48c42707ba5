"""Defines the paper's twelve tasks. To add one, add its entry to `TASKS`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ..tables.table import PlacedRows, Row
from ..transformations import TRANSFORMATIONS, Transformation
from .downloads import TsvReader, read_race, read_story_cloze

Reader = Callable[[Path], PlacedRows]


@dataclass(frozen=True)
class HubCopy:
    """A task's copy on the Hugging Face Hub.

    Args:
        columns: For each of our columns, its name there, or a function that computes it from a row.
        splits: For each of our splits that has another name there, that name.
    """

    path: str
    config: str
    columns: Mapping[str, str | Callable[[Row], Any]]
    splits: Mapping[str, str] = field(default_factory=dict)


class HeldOut(NamedTuple):
    """The share of a training file that becomes the validation split, and the seed that draws it."""

    share: float
    seed: int


@dataclass(frozen=True)
class Task:
    """One of the tasks in the paper's tables.

    Args:
        transform: The name of its input transformation.
        labels: The names of the classes or choices, in the Hub's order, or `None` for regression.
        metric: The paper's metric, which also chooses the best epoch.
        paper: The paper's test scores. The key "" has the main one, and other keys name a part of the test
            set.
        folder: The name of the official download's folder.
        files: For each split, file patterns with their readers. The first pattern that matches is read.
        held_out: For a task with no validation file, how to make that split.
    """

    transform: str
    labels: tuple[str, ...] | None
    metric: str
    paper: Mapping[str, float]
    folder: str
    files: Mapping[str, Mapping[str, Reader]]
    hub: HubCopy | None = None
    held_out: HeldOut | None = None

    @property
    def transformation(self) -> Transformation:
        return TRANSFORMATIONS[self.transform]

    @property
    def head_config(self) -> dict[str, Any]:
        """Return the arguments of `from_pretrained` that set a head up for this task."""
        return self.transformation.head_config(self.labels)


def _glue_files(
    texts: Mapping[str, str],
    label: str,
    quoted: bool = False,
    labelled_test: Mapping[str, Reader] | None = None,
) -> dict[str, dict[str, Reader]]:
    """Describe GLUE's three files. Its test file has no labels, so a `labelled_test` file is preferred."""
    labelled = TsvReader({**texts, "label": label}, quoted)
    test_files = dict(labelled_test or {})
    test_files["test.tsv"] = TsvReader(texts, quoted)
    return {"train": {"train.tsv": labelled}, "validation": {"dev.tsv": labelled}, "test": test_files}


def _glue_hub(config: str, texts: Mapping[str, str], splits: Mapping[str, str] | None = None) -> HubCopy:
    return HubCopy("nyu-mll/glue", config, columns={**texts, "label": "label"}, splits=splits or {})


def _race_level(row: Row) -> str:
    return "middle" if row["example_id"].startswith("middle") else "high"


# Each of these maps our columns to a file's.
_SENTENCE = {"text": "sentence"}
_SENTENCE_PAIR = {"text": "sentence1", "text_pair": "sentence2"}
_QUESTION_PAIR = {"text": "question1", "text_pair": "question2"}
_QUESTION_AND_SENTENCE = {"text": "question", "text_pair": "sentence"}
_PREMISE_AND_HYPOTHESIS = {"text": "premise", "text_pair": "hypothesis"}
_MRPC_PAIR = {"text": "#1 String", "text_pair": "#2 String"}

_read_cola = TsvReader({"text": 3, "label": 1})
# The rows vary in length, and end with the gold label.
_read_nli = TsvReader({**_SENTENCE_PAIR, "label": -1})
_read_scitail = TsvReader({"text": 0, "text_pair": 1, "label": 2})

TASKS: dict[str, Task] = {
    "cola": Task(
        transform="classification",
        labels=("unacceptable", "acceptable"),
        metric="matthews_correlation",
        paper={"": 45.4},
        folder="CoLA",
        files={
            "train": {"train.tsv": _read_cola},
            "validation": {"dev.tsv": _read_cola},
            "test": {"test.tsv": TsvReader(_SENTENCE)},
        },
        hub=_glue_hub("cola", _SENTENCE),
    ),
    "sst2": Task(
        transform="classification",
        labels=("negative", "positive"),
        metric="accuracy",
        paper={"": 91.3},
        folder="SST-2",
        files=_glue_files(_SENTENCE, label="label"),
        hub=_glue_hub("sst2", _SENTENCE),
    ),
    "mrpc": Task(
        transform="similarity",
        labels=("not_equivalent", "equivalent"),
        metric="f1",
        paper={"": 82.3},
        folder="MRPC",
        files=_glue_files(
            _MRPC_PAIR,
            label="Quality",
            labelled_test={"msr_paraphrase_test.txt": TsvReader({**_MRPC_PAIR, "label": "Quality"})},
        ),
        hub=_glue_hub("mrpc", _SENTENCE_PAIR),
    ),
    "qqp": Task(
        transform="similarity",
        labels=("not_duplicate", "duplicate"),
        metric="f1",
        paper={"": 70.3},
        folder="QQP",
        files=_glue_files(_QUESTION_PAIR, label="is_duplicate", quoted=True),
        hub=_glue_hub("qqp", _QUESTION_PAIR),
    ),
    "stsb": Task(
        transform="similarity",
        labels=None,
        metric="pearson",
        paper={"": 82.0},
        folder="STS-B",
        files=_glue_files(
            _SENTENCE_PAIR,
            label="score",
            labelled_test={"original/sts-test.tsv": TsvReader({"text": 5, "text_pair": 6, "label": 4})},
        ),
        hub=_glue_hub("stsb", _SENTENCE_PAIR),
    ),
    "mnli": Task(
        transform="entailment",
        labels=("entailment", "neutral", "contradiction"),
        metric="accuracy",
        paper={"": 82.1, "mismatched": 81.4},
        folder="MNLI",
        files={
            "train": {"train.tsv": _read_nli},
            "validation": {"dev_matched.tsv": _read_nli},
            "validation_mismatched": {"dev_mismatched.tsv": _read_nli},
            "test": {"test_matched.tsv": TsvReader(_SENTENCE_PAIR)},
            "test_mismatched": {"test_mismatched.tsv": TsvReader(_SENTENCE_PAIR)},
        },
        hub=_glue_hub(
            "mnli",
            _PREMISE_AND_HYPOTHESIS,
            splits={"validation": "validation_matched", "test": "test_matched"},
        ),
    ),
    "qnli": Task(
        transform="entailment",
        labels=("entailment", "not_entailment"),
        metric="accuracy",
        paper={"": 88.1},
        folder="QNLI",
        files=_glue_files(_QUESTION_AND_SENTENCE, label="label"),
        hub=_glue_hub("qnli", _QUESTION_AND_SENTENCE),
    ),
    "rte": Task(
        transform="entailment",
        labels=("entailment", "not_entailment"),
        metric="accuracy",
        paper={"": 56.0},
        folder="RTE",
        files=_glue_files(_SENTENCE_PAIR, label="label"),
        hub=_glue_hub("rte", _SENTENCE_PAIR),
    ),
    "snli": Task(
        transform="entailment",
        labels=("entailment", "neutral", "contradiction"),
        metric="accuracy",
        paper={"": 89.9},
        folder="SNLI",
        files={
            "train": {"train.tsv": _read_nli},
            "validation": {"dev.tsv": _read_nli},
            "test": {"test.tsv": _read_nli},
        },
        hub=HubCopy("stanfordnlp/snli", "plain_text", columns={**_PREMISE_AND_HYPOTHESIS, "label": "label"}),
    ),
    "scitail": Task(
        transform="entailment",
        labels=("entails", "neutral"),
        metric="accuracy",
        paper={"": 88.3},
        folder="SciTail",
        files={
            "train": {"**/scitail_1.0_train.tsv": _read_scitail},
            "validation": {"**/scitail_1.0_dev.tsv": _read_scitail},
            "test": {"**/scitail_1.0_test.tsv": _read_scitail},
        },
        hub=HubCopy("allenai/scitail", "tsv_format", columns={**_PREMISE_AND_HYPOTHESIS, "label": "label"}),
    ),
    "race": Task(
        transform="multiple_choice",
        labels=("A", "B", "C", "D"),
        metric="accuracy",
        paper={"": 59.0, "middle": 62.9, "high": 57.4},
        folder="RACE",
        files={
            "train": {"train": read_race},
            "validation": {"dev": read_race},
            "test": {"test": read_race},
        },
        hub=HubCopy(
            "ehovy/race",
            "all",
            columns={
                "text": "article",
                "question": "question",
                "choices": "options",
                "label": "answer",
                "group": _race_level,
            },
        ),
    ),
    "story_cloze": Task(
        transform="multiple_choice",
        labels=("1", "2"),
        metric="accuracy",
        paper={"": 86.5},
        folder="StoryCloze",
        files={
            "train": {"*cloze_test_val*2016*.csv": read_story_cloze},
            "test": {"*cloze_test_test*2016*.csv": read_story_cloze},
        },
        # The authors train on the 2016 validation file, and hold out 374 of its 1,871 stories with this
        # seed.
        held_out=HeldOut(share=374 / 1871, seed=3535999445),
    ),
}
GLUE = ("cola", "sst2", "mrpc", "stsb", "qqp", "mnli", "qnli", "rte")


def get_task(name: str) -> Task:
    """Return the task of this name, or raise an error that lists the tasks."""
    if name not in TASKS:
        raise ValueError(f"There is no task {name!r}. The tasks are {', '.join(TASKS)}.")
    return TASKS[name]
