"""The subcommands. Each calls the public function of its name, and prints the result."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import modeling_gpt1 as gpt1

from ..inference.file_names import predictions_file
from ..support.interface import refuse
from ..support.outputs import is_first_process
from .summaries import demo_lines, prediction_line, run_lines, score_lines


@dataclass(frozen=True)
class Subcommand:
    """A subcommand of `gpt1`. Its flags are the keywords of the public function of the same name.

    Args:
        summary: Its line in `gpt1 --help`.
        run: Calls the function with the flags, and prints.
        examples: The arguments of the command lines that its own --help shows.
        words: What --help calls the arguments that have no flag, if any. `run` gets them as `words`.
        words_replace: The flag in whose place those words stand.
    """

    name: str
    summary: str
    run: Callable[..., None]
    examples: Sequence[str]
    words: str = ""
    words_replace: str = ""

    @property
    def function(self) -> Callable[..., Any]:
        return getattr(gpt1, self.name.replace("-", "_"))

    @property
    def usage(self) -> str:
        if self.words:
            return f"gpt1 {self.name} [{self.words}] [flags]"
        return f"gpt1 {self.name} [flags]"


SUBCOMMANDS: dict[str, Subcommand] = {}


def _subcommand(summary: str, **fields: Any) -> Callable[[Callable[..., None]], None]:
    """Add a function to `SUBCOMMANDS`, under its own name."""

    def add(run: Callable[..., None]) -> None:
        name = run.__name__.strip("_").replace("_", "-")
        SUBCOMMANDS[name] = Subcommand(name, summary, run, **fields)

    return add


def _show(*lines: str) -> None:
    if is_first_process():
        print(*lines, sep="\n")


def _show_report(rows: list[dict[str, Any]]) -> None:
    from ..analysis.report import markdown_report  # It imports matplotlib, which few subcommands need.

    _show(markdown_report(rows))


@_subcommand("generate, fine-tune, save and predict, in a few minutes", examples=[""])
def _demo(**flags: Any) -> None:
    _show(*demo_lines(gpt1.demo(**flags)))


@_subcommand(
    "fine-tune on your own table, or on one of the paper's tasks",
    examples=["--train_file tickets.csv --output_dir out/tickets", "--task rte --output_dir out/rte"],
)
def _finetune(**flags: Any) -> None:
    results = gpt1.finetune(**flags)
    _show(*run_lines(results, flags["output_dir"], "gpt1 predict --model {} --input_file FILE"))


@_subcommand(
    "score a fine-tuned model", examples=["--model out/tickets --input_file labelled.csv", "--model out/rte --task rte"]
)
def _evaluate(**flags: Any) -> None:
    _show(*score_lines(gpt1.evaluate(**flags)))


@_subcommand(
    "add a fine-tuned model's predictions to a table, or answer for a text",
    examples=[
        '--model out/tickets "The printer is on fire."',
        '--model out/rte "It rained all day." "The street is wet."',
        "--model out/tickets --input_file new.csv --output_file scored.csv",
    ],
    words="TEXT ...",
    words_replace="input_file",
)
def _predict(words: Sequence[str] = (), **flags: Any) -> None:
    # oneDNN and torch each cache kernels for 1,024 shapes, so memory would grow with a file's many lengths.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")
    os.environ.setdefault("LRU_CACHE_CAPACITY", "64")
    if not words:
        flags.setdefault("output_file", predictions_file(flags["input_file"]))
    else:
        _refuse_files(words)
        if "output_file" not in flags:
            refuse("goes with --output_file", output_prefix=flags.get("output_prefix"))
        flags["model"], flags["input_file"] = _model_and_examples(flags["model"], flags.get("transform"), list(words))

    frame = gpt1.predict(**flags)
    if "output_file" in flags:
        _show(f"Wrote {len(frame):,} rows to {flags['output_file']}.")
    else:
        for row in frame.to_dict("records"):
            _show(prediction_line(row))


def _refuse_files(words: Sequence[str]) -> None:
    """Raise if a word names a file, whose name the user cannot have meant as a text."""
    for word in words:
        # `Path.is_file` would raise for a text that is too long to be a file's name.
        if Path(word).suffix and os.path.isfile(word):  # noqa: PTH113
            raise ValueError(f"{word} is a file. Pass it as --input_file.")


def _model_and_examples(model: str, transform: str | None, texts: list[str]) -> tuple[Any, list[Any]]:
    """Load the model, which decides whether the texts are several examples or the parts of one."""
    from ..inference.head import Head
    from ..loading.models import kind_of

    if kind_of(model) == "tagger":
        return model, texts
    head = Head.load(model, transform)
    examples: list[Any] = texts
    if head.has_choices:
        context, *choices = texts
        if len(choices) >= 2:
            examples = [(context, choices)]
    elif len(head.roles) > 1:
        examples = [tuple(texts)]
    return (head.model, head.tokenizer), examples


@_subcommand(
    "weigh the words behind a fine-tuned model's answer",
    examples=[
        '--model out/tickets "The printer is on fire."',
        '--model out/rte "It rained all day." "The street is wet." --label entailment',
    ],
    words="TEXT ...",
    words_replace="texts",
)
def _explain(words: Sequence[str] = (), **flags: Any) -> None:
    if words:
        flags["model"], flags["texts"] = _model_and_examples(flags["model"], flags.get("transform"), list(words))
    frame = gpt1.explain(**flags)
    _show(frame.to_string(index=False, float_format="{:+.2f}".format))


@_subcommand("try a model on a web page", examples=["--model out/tickets", "--port 8000 --open_browser false"])
def _app(**flags: Any) -> None:
    gpt1.app(**flags)


@_subcommand(
    "pre-train a language model on a corpus, or adapt one to it",
    examples=[
        "--corpus books/ --output_dir out/gpt1",
        "--corpus diary.txt --model openai-community/openai-gpt --output_dir out/diary",
    ],
)
def _pretrain(**flags: Any) -> None:
    results = gpt1.pretrain(**flags)
    _show(*run_lines(results, flags["output_dir"], 'gpt1 generate --model {} "It was late when"'))


@_subcommand("learn a vocabulary from a corpus", examples=["--corpus books/ --merges 8000 --output_dir out/vocabulary"])
def _train_tokenizer(**flags: Any) -> None:
    tokenizer = gpt1.train_tokenizer(**flags)
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    _show(f"Wrote {len(tokenizer):,} tokens, with {len(merges):,} merges, to {flags['output_dir']}.")


@_subcommand(
    "continue a prompt", examples=['"It was late when" --max_new_tokens 60'], words="PROMPT", words_replace="prompt"
)
def _generate(words: Sequence[str] = (), **flags: Any) -> None:
    if words:
        flags["prompt"] = " ".join(words)
    if flags.get("num_return_sequences", 1) > 1:
        for number, text in enumerate(gpt1.generate(**flags), start=1):
            _show(f"[{number}] {text}\n")
    else:
        gpt1.generate(**flags, on_text=lambda piece: print(piece, end="", flush=True))
        print()


@_subcommand("score a text of any length", examples=["--corpus novel.txt"])
def _perplexity(**flags: Any) -> None:
    _show(*score_lines(gpt1.perplexity(**flags)))


@_subcommand(
    "give each word's surprisal",
    examples=['"The old man the boats."', "--input_file sentences.txt --output_file words.csv"],
    words="SENTENCE ...",
    words_replace="input_file",
)
def _surprisal(words: Sequence[str] = (), **flags: Any) -> None:
    if words:
        _refuse_files(words)
        flags["input_file"] = words
    frame = gpt1.surprisal(**flags)
    if "output_file" in flags:
        _show(f"Wrote {len(frame):,} rows to {flags['output_file']}.")
    else:
        # With a row for each word, the sentence would repeat on every line.
        shown = frame.drop(columns="sentence") if "position" in frame else frame
        _show(shown.to_string(index=False, float_format="{:.2f}".format))
    if "text_pair_column" in flags:
        share = (frame["difference"] > 0).mean()
        _show(f"The first sentence is likelier in {share:.1%} of {len(frame):,} pairs.")


@_subcommand("run the paper's tasks, and compare the scores", examples=["--tasks cola rte stsb --output_dir out/paper"])
def _reproduce(**flags: Any) -> None:
    _show_report(gpt1.reproduce(**flags))


@_subcommand("solve tasks with the language model alone", examples=["--task sst2 cola"])
def _zero_shot(**flags: Any) -> None:
    _show_report(gpt1.zero_shot(**flags))


@_subcommand("sweep the number of pre-trained blocks", examples=["--tasks rte --layers 0 6 12 --output_dir out/paper"])
def _transfer(**flags: Any) -> None:
    _show_report(gpt1.transfer(**flags))


@_subcommand("run the paper's ablations", examples=["--tasks rte --output_dir out/paper"])
def _ablate(**flags: Any) -> None:
    _show_report(gpt1.ablate(**flags))


@_subcommand(
    "convert an OpenAIGPT checkpoint to this package's format",
    examples=["--model my-openai-gpt --output_dir out/converted"],
)
def _convert(**flags: Any) -> None:
    notes = gpt1.convert(**flags)
    _show(f"Wrote {flags['output_dir']}.", *(f"- {note}" for note in notes))


@_subcommand(
    "write a model for CTranslate2, ONNX Runtime or transformers' OpenAIGPT",
    examples=[
        "--model out/tickets --format onnx --quantization int8 --input_file new.csv --output_dir out/served",
        "--format ctranslate2 --quantization int8 --output_dir out/writer",
    ],
)
def _export(**flags: Any) -> None:
    notes = gpt1.export(**flags)
    title = f"Wrote {flags['output_dir']}."
    if flags.get("format", "openai") == "openai":
        title += " What is lost:"
    _show(title, *(f"- {note}" for note in notes))


@_subcommand(
    "publish a checkpoint to the Hub",
    examples=["out/tickets --repo_id USER/tickets --dry_run"],
    words="FOLDER",
    words_replace="checkpoint",
)
def _upload(words: Sequence[str] = (), **flags: Any) -> None:
    if len(words) > 1:
        raise ValueError(f"One folder is uploaded at a time, and {words[1]} is a second.")
    if words:
        flags["checkpoint"] = words[0]
    upload = gpt1.upload(**flags)
    if upload["url"]:
        _show(f"Uploaded and checked: {upload['url']}")
    else:
        files = [f"{size:>14,}  {name}" for name, size in upload["files"].items()]
        _show(f"These files would go to {flags['repo_id']}:", *files, "", upload["card"])
