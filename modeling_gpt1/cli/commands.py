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


def _show(*lines: str) -> None:
    if is_first_process():
        print(*lines, sep="\n")


def _show_report(rows: list[dict[str, Any]]) -> None:
    from ..analysis.report import markdown_report  # It imports matplotlib, which few subcommands need.

    _show(markdown_report(rows))


def _demo(**flags: Any) -> None:
    _show(*demo_lines(gpt1.demo(**flags)))


def _finetune(**flags: Any) -> None:
    results = gpt1.finetune(**flags)
    _show(*run_lines(results, flags["output_dir"], "gpt1 predict --model {} --input_file FILE"))


def _evaluate(**flags: Any) -> None:
    _show(*score_lines(gpt1.evaluate(**flags)))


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


def _explain(words: Sequence[str] = (), **flags: Any) -> None:
    if words:
        flags["model"], flags["texts"] = _model_and_examples(flags["model"], flags.get("transform"), list(words))
    frame = gpt1.explain(**flags)
    _show(frame.to_string(index=False, float_format="{:+.2f}".format))


def _app(**flags: Any) -> None:
    gpt1.app(**flags)


def _pretrain(**flags: Any) -> None:
    results = gpt1.pretrain(**flags)
    _show(*run_lines(results, flags["output_dir"], 'gpt1 generate --model {} "It was late when"'))


def _train_tokenizer(**flags: Any) -> None:
    tokenizer = gpt1.train_tokenizer(**flags)
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    _show(f"Wrote {len(tokenizer):,} tokens, with {len(merges):,} merges, to {flags['output_dir']}.")


def _generate(words: Sequence[str] = (), **flags: Any) -> None:
    if words:
        flags["prompt"] = " ".join(words)
    if flags.get("num_return_sequences", 1) > 1:
        for number, text in enumerate(gpt1.generate(**flags), start=1):
            _show(f"[{number}] {text}\n")
    else:
        gpt1.generate(**flags, on_text=lambda piece: print(piece, end="", flush=True))
        print()


def _perplexity(**flags: Any) -> None:
    _show(*score_lines(gpt1.perplexity(**flags)))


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


def _reproduce(**flags: Any) -> None:
    _show_report(gpt1.reproduce(**flags))


def _zero_shot(**flags: Any) -> None:
    _show_report(gpt1.zero_shot(**flags))


def _transfer(**flags: Any) -> None:
    _show_report(gpt1.transfer(**flags))


def _ablate(**flags: Any) -> None:
    _show_report(gpt1.ablate(**flags))


def _convert(**flags: Any) -> None:
    notes = gpt1.convert(**flags)
    _show(f"Wrote {flags['output_dir']}.", *(f"- {note}" for note in notes))


def _export(**flags: Any) -> None:
    notes = gpt1.export(**flags)
    title = f"Wrote {flags['output_dir']}."
    if flags.get("format", "openai") == "openai":
        title += " What is lost:"
    _show(title, *(f"- {note}" for note in notes))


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


_SUBCOMMANDS = [
    Subcommand(
        name="demo",
        summary="generate, fine-tune, save and predict, in a few minutes",
        run=_demo,
        examples=[""],
    ),
    Subcommand(
        name="finetune",
        summary="fine-tune on your own table, or on one of the paper's tasks",
        run=_finetune,
        examples=["--train_file tickets.csv --output_dir out/tickets", "--task rte --output_dir out/rte"],
    ),
    Subcommand(
        name="evaluate",
        summary="score a fine-tuned model",
        run=_evaluate,
        examples=["--model out/tickets --input_file labelled.csv", "--model out/rte --task rte"],
    ),
    Subcommand(
        name="predict",
        summary="add a fine-tuned model's predictions to a table, or answer for a text",
        run=_predict,
        examples=[
            '--model out/tickets "The printer is on fire."',
            '--model out/rte "It rained all day." "The street is wet."',
            "--model out/tickets --input_file new.csv --output_file scored.csv",
        ],
        words="TEXT ...",
        words_replace="input_file",
    ),
    Subcommand(
        name="explain",
        summary="weigh the words behind a fine-tuned model's answer",
        run=_explain,
        examples=[
            '--model out/tickets "The printer is on fire."',
            '--model out/rte "It rained all day." "The street is wet." --label entailment',
        ],
        words="TEXT ...",
        words_replace="texts",
    ),
    Subcommand(
        name="app",
        summary="try a model on a web page",
        run=_app,
        examples=["--model out/tickets", "--port 8000 --open_browser false"],
    ),
    Subcommand(
        name="pretrain",
        summary="pre-train a language model on a corpus, or adapt one to it",
        run=_pretrain,
        examples=[
            "--corpus books/ --output_dir out/gpt1",
            "--corpus diary.txt --model openai-community/openai-gpt --output_dir out/diary",
        ],
    ),
    Subcommand(
        name="train-tokenizer",
        summary="learn a vocabulary from a corpus",
        run=_train_tokenizer,
        examples=["--corpus books/ --merges 8000 --output_dir out/vocabulary"],
    ),
    Subcommand(
        name="generate",
        summary="continue a prompt",
        run=_generate,
        examples=['"It was late when" --max_new_tokens 60'],
        words="PROMPT",
        words_replace="prompt",
    ),
    Subcommand(
        name="perplexity",
        summary="score a text of any length",
        run=_perplexity,
        examples=["--corpus novel.txt"],
    ),
    Subcommand(
        name="surprisal",
        summary="give each word's surprisal",
        run=_surprisal,
        examples=['"The old man the boats."', "--input_file sentences.txt --output_file words.csv"],
        words="SENTENCE ...",
        words_replace="input_file",
    ),
    Subcommand(
        name="reproduce",
        summary="run the paper's tasks, and compare the scores",
        run=_reproduce,
        examples=["--tasks cola rte stsb --output_dir out/paper"],
    ),
    Subcommand(
        name="zero-shot",
        summary="solve tasks with the language model alone",
        run=_zero_shot,
        examples=["--task sst2 cola"],
    ),
    Subcommand(
        name="transfer",
        summary="sweep the number of pre-trained blocks",
        run=_transfer,
        examples=["--tasks rte --layers 0 6 12 --output_dir out/paper"],
    ),
    Subcommand(
        name="ablate",
        summary="run the paper's ablations",
        run=_ablate,
        examples=["--tasks rte --output_dir out/paper"],
    ),
    Subcommand(
        name="convert",
        summary="convert an OpenAIGPT checkpoint to this package's format",
        run=_convert,
        examples=["--model my-openai-gpt --output_dir out/converted"],
    ),
    Subcommand(
        name="export",
        summary="write a model for CTranslate2, ONNX Runtime or transformers' OpenAIGPT",
        run=_export,
        examples=[
            "--model out/tickets --format onnx --quantization int8 --input_file new.csv --output_dir out/served",
            "--format ctranslate2 --quantization int8 --output_dir out/writer",
        ],
    ),
    Subcommand(
        name="upload",
        summary="publish a checkpoint to the Hub",
        run=_upload,
        examples=["out/tickets --repo_id USER/tickets --dry_run"],
        words="FOLDER",
        words_replace="checkpoint",
    ),
]
SUBCOMMANDS = {subcommand.name: subcommand for subcommand in _SUBCOMMANDS}
