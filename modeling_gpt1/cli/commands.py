"""What each subcommand adds to its function: examples, the words that it takes with no flag, and its printing."""

import json
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..support.interface import refuse
from ..support.outputs import is_first_process
from .summaries import class_lines, run_lines, score_lines

Function = Callable[..., Any]
Keywords = dict[str, Any]
_SHOWN_ROWS = 5


def _show(lines: Iterable[str]) -> None:
    if is_first_process():
        print(*lines, sep="\n")


def _demo(function: Function, keywords: Keywords) -> None:
    tour = function(**keywords)
    accuracy, rows, baseline = (tour["results"][f"eval_{x}"] for x in ("accuracy", "samples", "majority_accuracy"))
    answers = (f"{answer['label']:<8} {answer['score']:.2f}  {text}" for text, answer in tour["predictions"].items())
    _show(["\n1. Continuing a prompt\n", tour["text"], "\n2. Fine-tuning\n"])
    _show([f"Held-out accuracy {accuracy:.1%} of {rows}, majority baseline {baseline:.1%}"])
    _show(["\n3. Reloading the saved model with pipeline()\n", *answers])


def _finetune(function: Function, keywords: Keywords) -> None:
    results = function(**keywords)
    _show(["", *run_lines(results, keywords["output_dir"], "gpt1 predict --model {} --input_file FILE")])


def _pretrain(function: Function, keywords: Keywords) -> None:
    results = function(**keywords)
    _show(["", *run_lines(results, keywords["output_dir"], 'gpt1 generate --model {} "It was late when"')])


def _scores(function: Function, keywords: Keywords) -> None:
    results = function(**keywords)
    _show([*score_lines(results), *class_lines(results)])


def _table(function: Function, keywords: Keywords) -> None:
    from ..analysis.report import markdown_report  # with matplotlib, which few subcommands need

    _show([markdown_report(function(**keywords))])


def _predict(function: Function, keywords: Keywords) -> None:
    # oneDNN and torch each keep a kernel for the last 1,024 shapes, so memory would grow with a file's many lengths.
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "64")
    if texts := _typed_texts(keywords):
        if "output_file" not in keywords:
            refuse("goes with --output_file", output_prefix=keywords.get("output_prefix"))
        keywords["input_file"] = _typed_rows(texts, keywords)
    elif "output_file" not in keywords:
        source = Path(re.sub(r"\.(gz|bz2|xz)$", "", keywords["input_file"])).expanduser()
        suffix = {".ndjson": ".jsonl", ".xlsm": ".xlsx", ".txt": ".tsv"}.get(
            source.suffix.lower(), source.suffix or ".csv"
        )
        keywords["output_file"] = source.parent / f"{source.stem}_predictions{suffix}"
    frame = function(**keywords)
    if "output_file" in keywords:
        _show([f"Wrote {len(frame):,} rows to {keywords['output_file']}."])
        return
    for row in frame.to_dict("records"):
        if (answer := row["prediction"]) is None or answer != answer:  # pandas may make a NaN of it
            raise ValueError("The text is empty.")
        start = "probability_"
        odds = sorted(
            ((value, name.removeprefix(start)) for name, value in row.items() if name.startswith(start)), reverse=True
        )
        likeliest = ", ".join(f"{name} {value:.2f}" for value, name in odds[:_SHOWN_ROWS])
        answer = ", ".join(map(str, answer)) or "no label" if isinstance(answer, list) else answer
        _show([f"{answer}\t({likeliest})" if odds else str(answer)])


def _typed_texts(keywords: Keywords) -> list[str]:
    texts = keywords.pop("typed", [])
    if texts and "input_file" in keywords:
        raise ValueError("Pass either a text or --input_file.")
    if tables := [text for text in texts if Path(text[-200:]).suffix and os.path.isfile(text)]:  # noqa: PTH113
        raise ValueError(f"{tables[0]} is a file. Pass it as --input_file.")
    return texts


def _typed_rows(texts: list[str], keywords: Keywords) -> list[Any]:
    """Each text is an example, unless the model reads pairs, or a context and its choices."""
    from ..inference.head import Head

    head = Head.load(keywords["model"], keywords.get("transform"))
    keywords["model"] = (head.model, head.tokenizer)
    if head.has_choices:
        return [(texts[0], texts[1:])] if len(texts) > 2 else texts
    return [tuple(texts)] if head.reads_pairs else texts


def _generate(function: Function, keywords: Keywords) -> None:
    if words := keywords.pop("typed", None):
        if "prompt" in keywords:
            raise ValueError("There are two prompts. Pass one, with or without --prompt.")
        keywords["prompt"] = " ".join(words)
    if keywords.get("num_return_sequences", 1) > 1:
        _show(f"[{number}] {text}\n" for number, text in enumerate(function(**keywords), 1))
    else:
        function(**keywords, on_text=lambda text: print(text, end="", flush=True))
        print()


def _surprisal(function: Function, keywords: Keywords) -> None:
    if sentences := _typed_texts(keywords):
        keywords["input_file"] = sentences
    frame = function(**keywords)
    if "output_file" in keywords:
        _show([f"Wrote {len(frame):,} rows to {keywords['output_file']}."])
    else:
        shown = frame.drop(columns="sentence") if "position" in frame else frame
        _show([shown.to_string(index=False, float_format="{:.2f}".format)])
    if "text_pair_column" in keywords:
        _show([f"The first sentence is likelier in {(frame['difference'] > 0).mean():.1%} of {len(frame):,} pairs."])


def _train_tokenizer(function: Function, keywords: Keywords) -> None:
    tokenizer = function(**keywords)
    merges = len(json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"])
    _show([f"Wrote {len(tokenizer):,} tokens, with {merges:,} merges, to {keywords['output_dir']}."])


def _notes(function: Function, keywords: Keywords) -> None:
    notes = function(**keywords)
    title = " What is lost:" if function.__name__ == "export" and keywords.get("format", "openai") == "openai" else ""
    _show([f"Wrote {keywords['output_dir']}.{title}", *(f"- {note}" for note in notes)])


def _upload(function: Function, keywords: Keywords) -> None:
    keywords["checkpoint"], *others = keywords.pop("typed", None) or [keywords["checkpoint"]]
    if others:
        raise ValueError(f"One folder is uploaded at a time, and {others[0]} is a second.")
    sent = function(**keywords)
    if sent["url"]:
        _show([f"Uploaded and checked: {sent['url']}"])
    else:
        files = (f"{size:>14,}  {name}" for name, size in sent["files"].items())
        _show([f"These files would go to {keywords['repo_id']}:", *files, "", sent["card"]])


@dataclass(frozen=True)
class Subcommand:
    """`typed` names the words that need no flag, and `stands_for` the keyword whose place they take."""

    run: Callable[[Function, Keywords], None]
    examples: tuple[str, ...]
    typed: str = ""
    stands_for: str = ""

    @property
    def usage(self) -> str:
        return f"[{self.typed}] [flags]" if self.typed else "[flags]"


SUBCOMMANDS = {
    "demo": Subcommand(_demo, ("",)),
    "finetune": Subcommand(
        _finetune,
        (
            "--train_file tickets.csv --output_dir out/tickets",
            "--task rte --output_dir out/rte",
        ),
    ),
    "evaluate": Subcommand(_scores, ("--model out/tickets --input_file labelled.csv", "--model out/rte --task rte")),
    "predict": Subcommand(
        _predict,
        (
            '--model out/tickets "The printer is on fire."',
            '--model out/rte "It rained all day." "The street is wet."',
            "--model out/tickets --input_file new.csv --output_file scored.csv",
        ),
        "TEXT ...",
        "input_file",
    ),
    "pretrain": Subcommand(
        _pretrain,
        (
            "--corpus books/ --output_dir out/gpt1",
            "--corpus diary.txt --model openai-community/openai-gpt --output_dir out/diary",
        ),
    ),
    "train-tokenizer": Subcommand(_train_tokenizer, ("--corpus books/ --merges 8000 --output_dir out/vocabulary",)),
    "generate": Subcommand(_generate, ('"It was late when" --max_new_tokens 60',), "PROMPT", "prompt"),
    "perplexity": Subcommand(_scores, ("--corpus novel.txt",)),
    "surprisal": Subcommand(
        _surprisal,
        ('"The old man the boats."', "--input_file sentences.txt --output_file words.csv"),
        "SENTENCE ...",
        "input_file",
    ),
    "reproduce": Subcommand(_table, ("--tasks cola rte stsb --output_dir out/paper",)),
    "zero-shot": Subcommand(_table, ("--task sst2 cola",)),
    "transfer": Subcommand(_table, ("--tasks rte --layers 0 6 12 --output_dir out/paper",)),
    "ablate": Subcommand(_table, ("--tasks rte --output_dir out/paper",)),
    "convert": Subcommand(_notes, ("--model my-openai-gpt --output_dir out/converted",)),
    "export": Subcommand(
        _notes,
        (
            "--model out/tickets --format onnx --quantization int8 --input_file new.csv --output_dir out/served",
            "--format ctranslate2 --quantization int8 --output_dir out/writer",
        ),
    ),
    "upload": Subcommand(_upload, ("out/tickets --repo_id USER/tickets --dry_run",), "FOLDER", "checkpoint"),
}
