"""Writes made-up rows in the layouts of the tasks' official downloads."""

import json

from .tiny import sentences, write_csv

ROWS = 20

TWO_WAY = ["entailment", "not_entailment"]
THREE_WAY = ["entailment", "neutral", "contradiction"]
PAIR_HEADER = ["index", "sentence1", "sentence2"]
MRPC_HEADER = ["#1 ID", "#2 ID", "#1 String", "#2 String"]


def write_downloads(root):
    """Write every task's files under `root`, and return it."""
    first = sentences(ROWS, seed=1)
    second = sentences(ROWS, seed=2)
    # Between these two quotes, CSV's rules would merge three rows.
    first[1] = '"An open quote'
    second[3] = 'a closing quote"'
    pairs = list(zip(range(ROWS), first, second, strict=True))

    for split in ("train", "dev"):
        _write_labelled_glue(root, split, pairs)
    _write_glue_tests(root, pairs)
    _write_nli(root, pairs)
    for split in ("train", "dev", "test"):
        _write_scitail(root, split, pairs)
        _write_race(root, split)
    _write_story_cloze(root)
    _write_dprd(root)
    return root


def _write_tsv(path, header, rows, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = [header, *rows] if header else rows
    path.write_text("".join("\t".join(map(str, line)) + "\n" for line in lines), encoding=encoding)


def _write_labelled_glue(root, split, pairs):
    cola = [["src", i % 2, "", a] for i, a, _ in pairs]
    _write_tsv(root / f"CoLA/{split}.tsv", None, cola)

    sst2 = [[a, i % 2] for i, a, _ in pairs]
    _write_tsv(root / f"SST-2/{split}.tsv", ["sentence", "label"], sst2)

    mrpc = [[i % 2, 7, 8, a, b] for i, a, b in pairs]
    _write_tsv(root / f"MRPC/{split}.tsv", ["Quality", *MRPC_HEADER], mrpc, encoding="utf-8-sig")

    qqp = [[i, a, b, i % 2] for i, a, b in pairs]
    qqp[0][1] = '"Say ""hi"""'
    _write_tsv(root / f"QQP/{split}.tsv", ["id", "question1", "question2", "is_duplicate"], qqp)

    stsb = [[i, a, b, f"{i / 4:.3f}"] for i, a, b in pairs]
    _write_tsv(root / f"STS-B/{split}.tsv", [*PAIR_HEADER, "score"], stsb)

    two_way = [[i, a, b, TWO_WAY[i % 2]] for i, a, b in pairs]
    _write_tsv(root / f"RTE/{split}.tsv", [*PAIR_HEADER, "label"], two_way)
    _write_tsv(root / f"QNLI/{split}.tsv", ["index", "question", "sentence", "label"], two_way)


def _write_glue_tests(root, pairs):
    for name in ("RTE/test", "STS-B/test", "MNLI/test_matched", "MNLI/test_mismatched"):
        _write_tsv(root / f"{name}.tsv", PAIR_HEADER, pairs)
    _write_tsv(root / "CoLA/test.tsv", ["index", "sentence"], [[i, a] for i, a, _ in pairs])
    _write_tsv(root / "MRPC/test.tsv", ["index", *MRPC_HEADER], [[i, 7, 8, a, b] for i, a, b in pairs])

    labelled_stsb = []
    for i, a, b in pairs:
        sources = ["x", "x"] if i % 2 else []
        labelled_stsb.append(["genre", "file", 2012, i, i / 4, a, b, *sources])
    _write_tsv(root / "STS-B/original/sts-test.tsv", None, labelled_stsb)


def _write_nli(root, pairs):
    rows = []
    for i, a, b in pairs:
        votes = ["neutral"] * 4 if i % 2 else []
        rows.append([i, a, b, *votes, THREE_WAY[i % 3]])
    rows.append([99, "a", "b", "-"])  # This row has no gold label.
    for name in ("MNLI/train", "MNLI/dev_matched", "MNLI/dev_mismatched", "SNLI/train", "SNLI/dev", "SNLI/test"):
        _write_tsv(root / f"{name}.tsv", [*PAIR_HEADER, "gold_label"], rows)


def _write_scitail(root, split, pairs):
    rows = [[a, b, "neutral" if i % 2 else "entails"] for i, a, b in pairs]
    _write_tsv(root / f"SciTail/tsv_format/scitail_1.0_{split}.tsv", None, rows)


def _write_race(root, split):
    for i in range(ROWS // 2 + 1):
        passage = {
            "article": " ".join(sentences(3, seed=i)),
            "questions": ["It was _ .", "Who ran?"],
            "options": [sentences(4, seed=i)] * 2,
            "answers": ["ABCD"[i % 4], "B"],
        }
        if i == ROWS // 2:  # The last passage has no questions.
            passage.update(questions=[], options=[], answers=[])
        level = "high" if i % 2 else "middle"
        path = root / "RACE" / split / level / f"{i}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(passage))


def _write_story_cloze(root):
    header = [f"InputSentence{number}" for number in range(1, 5)]
    header += ["RandomFifthSentenceQuiz1", "RandomFifthSentenceQuiz2", "AnswerRightEnding"]
    stories = [[*sentences(6, seed=i), 1 + i % 2] for i in range(ROWS)]
    for split in ("val", "test"):
        name = f"cloze_test_{split}__spring2016 - cloze_test_ALL_{split}.csv"
        write_csv(root / "StoryCloze" / name, [header, *stories])


def _write_dprd(root):
    item = "The cat sat near the dog and he was {}.\nhe\nThe cat,the dog\n{}\n\n"
    (root / "DPRD").mkdir()
    (root / "DPRD/test.c.txt").write_text(item.format("old", "The cat") + item.format("new", "the dog"))
