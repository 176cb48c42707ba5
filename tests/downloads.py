"""Made-up rows in the layouts of the tasks' official downloads."""

import json

from .tiny import sentences, write_csv

ROWS = 20


def _tsv(path, header, rows, bom=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = ([header] if header else []) + rows
    path.write_text(bom + "".join("\t".join(map(str, line)) + "\n" for line in lines), encoding="utf-8")


def write_downloads(root):
    first, second = sentences(ROWS, 1), sentences(ROWS, 2)
    first[1], second[3] = '"An open quote', 'a closing quote"'  # CSV's rules would merge three rows
    pairs = list(zip(range(ROWS), first, second, strict=True))
    two, three = ["entailment", "not_entailment"], ["entailment", "neutral", "contradiction"]
    mrpc = ["#1 ID", "#2 ID", "#1 String", "#2 String"]
    texts = ["index", "sentence1", "sentence2"]
    for name in ("train", "dev"):
        _tsv(root / f"CoLA/{name}.tsv", None, [["src", i % 2, "", a] for i, a, _ in pairs])
        _tsv(root / f"SST-2/{name}.tsv", ["sentence", "label"], [[a, i % 2] for i, a, _ in pairs])
        _tsv(root / f"MRPC/{name}.tsv", ["Quality", *mrpc], [[i % 2, 7, 8, a, b] for i, a, b in pairs], "\ufeff")
        qqp = [[i, '"Say ""hi"""' if i == 0 else a, b, i % 2] for i, a, b in pairs]
        _tsv(root / f"QQP/{name}.tsv", ["id", "question1", "question2", "is_duplicate"], qqp)
        _tsv(root / f"STS-B/{name}.tsv", [*texts, "score"], [[i, a, b, f"{i / 4:.3f}"] for i, a, b in pairs])
        _tsv(root / f"RTE/{name}.tsv", [*texts, "label"], [[i, a, b, two[i % 2]] for i, a, b in pairs])
        qnli = [[i, a, b, two[i % 2]] for i, a, b in pairs]
        _tsv(root / f"QNLI/{name}.tsv", ["index", "question", "sentence", "label"], qnli)
    nli = [[i, a, b, *["neutral"] * (4 * (i % 2)), three[i % 3]] for i, a, b in pairs] + [[99, "a", "b", "-"]]
    for name in ("MNLI/train", "MNLI/dev_matched", "MNLI/dev_mismatched", "SNLI/train", "SNLI/dev", "SNLI/test"):
        _tsv(root / f"{name}.tsv", [*texts, "gold_label"], nli)
    for name in ("RTE/test", "STS-B/test", "MNLI/test_matched", "MNLI/test_mismatched"):
        _tsv(root / f"{name}.tsv", texts, [list(pair) for pair in pairs])
    _tsv(root / "CoLA/test.tsv", ["index", "sentence"], [[i, a] for i, a, _ in pairs])
    _tsv(root / "MRPC/test.tsv", ["index", *mrpc], [[i, 7, 8, a, b] for i, a, b in pairs])
    original = [["genre", "file", 2012, i, i / 4, a, b, *["x"] * (2 * (i % 2))] for i, a, b in pairs]
    _tsv(root / "STS-B/original/sts-test.tsv", None, original)

    for name in ("train", "dev", "test"):
        scitail = [[a, b, ["entails", "neutral"][i % 2]] for i, a, b in pairs]
        _tsv(root / f"SciTail/tsv_format/scitail_1.0_{name}.tsv", None, scitail)
        for i in range(ROWS // 2 + 1):
            count = 2 * (i < ROWS // 2)  # the last passage has no questions
            passage = {"article": " ".join(sentences(3, i)), "questions": ["It was _ .", "Who ran?"][:count]}
            passage |= {"options": [sentences(4, i)] * count, "answers": ["ABCD"[i % 4], "B"][:count]}
            path = root / "RACE" / name / ["middle", "high"][i % 2] / f"{i}.txt"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(passage))
    header = [
        *(f"InputSentence{n}" for n in "1234"),
        *(f"RandomFifthSentenceQuiz{n}" for n in "12"),
        "AnswerRightEnding",
    ]
    for name in ("val", "test"):
        stories = [[*sentences(6, i), 1 + i % 2] for i in range(ROWS)]
        write_csv(root / f"StoryCloze/cloze_test_{name}__spring2016 - cloze_test_ALL_{name}.csv", [header, *stories])
    (root / "DPRD").mkdir()
    item = "The cat sat near the dog and he was {}.\nhe\nThe cat,the dog\n{}\n\n"
    (root / "DPRD/test.c.txt").write_text(item.format("old", "The cat") + item.format("new", "the dog"))
    return root
