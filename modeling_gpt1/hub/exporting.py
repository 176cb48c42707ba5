"""`export`: a model for transformers' `OpenAIGPT`, or for an engine, compared with its source."""

import math
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from torch.nn import functional as F

from ..data.encoders import bare_ids
from ..data.tables.columns import ColumnOptions, empty_column, find_text, find_texts, read_texts
from ..data.tables.labelled import Rows
from ..data.tables.readers import Table, TableOptions, open_table
from ..data.tables.text_files import format_suffix, open_text
from ..data.transformations import SCORES
from ..extras import import_extra
from ..inference.engines import CONFIG_FILE, ONNX_FILE, Engine, open_export
from ..inference.head import Head
from ..inference.loading import Model, as_checkpoint, load_config, load_tokenizer, load_weights
from ..inference.problems import make_problem
from ..interface import PathLike, refuse, subcommand
from ..model import architecture_gpt1 as classes
from ..model.checkpoints_gpt1 import RELEASED_MODEL
from ..model.tokenization_gpt1 import GPT1Tokenizer
from ..outputs import LOCK, claim
from .calibration import smooth
from .conversion import write_openai
from .ctranslate2_model import write_ctranslate2
from .onnx_graph import write_onnx

_SAMPLES = Path(__file__).parents[1] / "tour"  # its training sentences calibrate, and the others compare
_MOST_COMPARED_ROWS, _MOST_COMPARED_TOKENS = 1024, 4096


@subcommand()
def export(
    model: Model = RELEASED_MODEL,
    *,
    output_dir: PathLike,
    format: Literal["openai", "ctranslate2", "onnx"] = "openai",
    quantization: Literal["int8"] | None = None,
    input_file: Rows | None = None,
    text_column: str | None = None,
) -> list[str]:
    """Write a model for transformers' own OpenAIGPTLMHeadModel, for CTranslate2 or for ONNX Runtime.

    It returns notes on what is lost and, for an engine, on how far the export differs from its source.

    Args:
        model: a folder or a Hub id
            Or a loaded model or a (model, tokenizer) pair.
        output_dir: a new or empty folder
        format: openai, ctranslate2 to generate, or onnx to predict
        quantization: int8, for an engine
        input_file: compare on this table or, for a language model, this .txt file
            Or a DataFrame, a Dataset or a list of rows.
        text_column: its texts, if not under the name that they had in training or a usual one
    """
    if format == "openai":
        refuse("goes with --format ctranslate2 or onnx", quantization=quantization, input_file=input_file is not None)
    for library in {"ctranslate2": ["ctranslate2"], "onnx": ["onnx", "onnxruntime"]}.get(format, []):
        import_extra(library, f"--format {format}")
    if input_file is None:
        refuse("goes with --input_file", text_column=text_column)
    with as_checkpoint(model) as source, claim(output_dir, is_writer=True) as folder:
        folder.check_empty()
        try:
            if format == "openai":
                return write_openai(source, folder.path)
            return _for_engine(source, folder.path, format, bool(quantization), input_file, text_column)
        except BaseException:  # half an export would bar the next attempt
            for path in folder.find("*"):
                if path.name != LOCK:
                    shutil.rmtree(path) if path.is_dir() else path.unlink()
            raise


def _for_engine(source: str, folder: Path, format: str, in_int8: bool, rows: Any, column: str | None) -> list[str]:
    config = load_config(source)
    if config.lstm_size or config.token_types:
        raise ValueError(f"--format {format} is for a Transformer without token types, and this model is not one.")
    saved = getattr(classes, (config.architectures or [""])[0], classes.GPT1Model)
    kind = classes.GPT1ForCausalLM if format == "ctranslate2" or saved is classes.GPT1Model else saved
    has_lost_head = saved not in (kind, classes.GPT1Model)
    model = load_weights(kind, source, dtype="float32")
    model.config.architectures = [kind.__name__]
    tokenizer = load_tokenizer(source, **{"task_tokens": False} if has_lost_head else {})
    if issubclass(kind, classes.GPT1TaskModel):
        inputs = _examples(Head.load((model, tokenizer)), rows, column)
    else:
        inputs = _blocks(tokenizer, _texts(rows, column), config.max_position_embeddings)

    smoothed = smooth(model, _calibration_rows(tokenizer, config.max_position_embeddings, kind)) if in_int8 else None
    if format == "onnx":
        write_onnx(model, folder / ONNX_FILE, smoothed)
    else:
        write_ctranslate2(model, tokenizer, folder, smoothed)
    tokenizer.save_pretrained(folder)
    model.config.to_json_file(folder / CONFIG_FILE)

    compare = _compare_answers if isinstance(inputs, dict) else _compare_tokens
    where = "On sample sentences" if rows is None else "On your rows"
    notes = [f"{where}, {compare(model, open_export(str(folder)), tokenizer, inputs)}"]
    if rows is None and in_int8:
        notes.append("Rows like those that it will serve say more: pass them as --input_file.")
    return notes + ["The task head is lost: CTranslate2 runs only the language model."] * has_lost_head


def _sentences(split: str) -> list[str]:
    return pd.read_csv(_SAMPLES / f"{split}.csv")["text"].tolist()


def _calibration_rows(tokenizer: GPT1Tokenizer, limit: int, kind: type) -> list[list[int]]:
    """Some running text and, for a head, framed pairs."""
    texts = _sentences("train")
    rows = _blocks(tokenizer, texts, limit)
    if issubclass(kind, classes.GPT1TaskModel):
        rows += tokenizer(texts[:32], texts[32:64], truncation=True, max_length=limit)["input_ids"]
    return rows


def _texts(rows: Any, column: str | None) -> list[str]:
    if rows is None:
        return _sentences("validation")
    if isinstance(rows, str | Path) and format_suffix(Path(rows)) == ".txt" and not column:
        with open_text(Path(rows).expanduser(), None) as file:
            return [" ".join(part.split()) for part in file.read(32 * _MOST_COMPARED_TOKENS).split("\n\n")]
    table = open_table(rows, TableOptions(), "the input")
    roles = {"text": [find_text(table, column)]}
    return [read_texts(*row, roles)["text"] for row, _ in zip(table, range(_MOST_COMPARED_TOKENS), strict=False)]


def _blocks(tokenizer: GPT1Tokenizer, texts: Sequence[str], limit: int) -> list[list[int]]:
    stream = [token for ids in bare_ids(tokenizer, texts) if ids for token in (tokenizer.newline_token_id, *ids)]
    if not stream:
        raise ValueError("--input_file has no text.")
    return [stream[start : start + limit] for start in range(0, min(len(stream) - 1, _MOST_COMPARED_TOKENS), limit)]


def _examples(head: Head, rows: Any, column: str | None) -> dict[str, Any]:
    options, known = ColumnOptions(text_column=column), head.columns
    if rows is None:
        texts, known = _sentences("validation"), {"text_pair": ["text_pair"]} if head.reads_pairs else {}
        rows = pd.DataFrame({"text": texts, "text_pair": texts[::-1], "choices": [[texts[0], x] for x in texts[::-1]]})
    table: Table = open_table(rows, TableOptions(), "the input")
    transformation = head.transformation(table, options)
    roles = find_texts(table, transformation, options, known)
    read = (read_texts(*row, roles) for row, _ in zip(table, range(_MOST_COMPARED_ROWS), strict=False))
    if not (filled := [texts for texts in read if empty_column(texts, roles, transformation) is None]):
        raise ValueError("--input_file has no text.")
    return transformation.encode(
        head.tokenizer, {role: [x[role] for x in filled] for role in filled[0]}, head.max_length
    )


def _compare_answers(model: Any, engine: Engine, tokenizer: GPT1Tokenizer, inputs: Any) -> str:
    head = Head.load((model, tokenizer))
    ours, theirs = (each.logits(inputs, 32) for each in (head, Head.load((engine, tokenizer))))
    problem = make_problem(head.problem_type, head.names, head.has_choices)
    difference = np.abs(ours - theirs).max()
    if head.problem_type == SCORES:
        return (
            f"the scores of {len(ours):,} differ by {np.abs(ours - theirs).mean():.2g}, and {difference:.2g} at most."
        )
    same = (problem.guesses(ours) == problem.guesses(theirs)).reshape(len(ours), -1).all(axis=1).mean()
    return f"{same:.1%} of {len(ours):,} answers are unchanged, and the logits differ by {difference:.2g} at most."


@torch.no_grad()
def _compare_tokens(model: Any, engine: Engine, tokenizer: GPT1Tokenizer, blocks: Any) -> str:
    losses, same, difference, count = torch.zeros(2), 0, 0.0, sum(map(len, blocks))
    for ids in map(torch.tensor, blocks):
        output = model(ids[None])
        ours = (
            output.logits[0] if "logits" in output else torch.stack([output.start_logits[0], output.end_logits[0]], -1)
        )
        theirs = engine(ids[None]).logits[0]
        same += int((ours.argmax(dim=-1) == theirs.argmax(dim=-1)).sum())
        difference = max(difference, float((ours - theirs).abs().max()))
        if model.can_generate():
            losses += torch.stack([F.cross_entropy(x[:-1], ids[1:], reduction="sum") for x in (ours, theirs)])
    note = f"{same / count:.1%} of {count:,} tokens keep their likeliest output, and the logits differ by {difference:.2g} at most."
    before, after = (math.exp(loss / (count - len(blocks))) for loss in losses.tolist())
    return f"{note} The perplexity goes from {before:.2f} to {after:.2f}." if model.can_generate() else note
