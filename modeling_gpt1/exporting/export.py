"""`export`: a model for transformers' `OpenAIGPT`, or for an engine, compared with its source."""

import shutil
from pathlib import Path
from typing import Any, Literal

from ..data.tables.labelled import Rows
from ..loading.engines import CONFIG_FILE, GENERATOR_FILE, ONNX_FILE, open_export
from ..loading.models import Model, as_checkpoint, load_config, load_tokenizer, load_weights
from ..model import architecture_gpt1 as classes
from ..model.checkpoints_gpt1 import RELEASED_MODEL
from ..model.tokenization_gpt1 import GPT1Tokenizer
from ..support.extras import import_extra
from ..support.interface import PathLike, refuse, subcommand
from ..support.outputs import LOCK, claim
from .comparison import blocks, prepare_comparison, sample_sentences
from .conversion import write_openai
from .ctranslate2_model import write_ctranslate2
from .onnx_generator import write_generator
from .onnx_graph import write_onnx
from .smoothing import smooth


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
        format: openai, onnx to predict or generate, or ctranslate2 to generate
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
    has_token_types = config.token_types and "token_type_ids" in load_tokenizer(source).model_input_names
    if config.lstm_size or has_token_types:
        raise ValueError(f"--format {format} is for a Transformer without token types, and this model is not one.")
    saved = getattr(classes, (config.architectures or [""])[0], classes.GPT1Model)
    kind = classes.GPT1ForCausalLM if format == "ctranslate2" or saved is classes.GPT1Model else saved
    has_lost_head = saved not in (kind, classes.GPT1Model)
    model = load_weights(kind, source, dtype="float32")
    model.config.architectures = [kind.__name__]
    tokenizer = load_tokenizer(source, **{"task_tokens": False} if has_lost_head else {})
    if issubclass(kind, classes.GPT1TaskModel) and config.add_task_tokens:
        tokenizer.task_tokens = True  # An engine takes the rows as they come, so its tokenizer has to frame them.
    compare = prepare_comparison(model, tokenizer, rows, column)

    smoothed = smooth(model, _calibration_rows(tokenizer, config.max_position_embeddings, kind)) if in_int8 else None
    if format == "onnx":
        write_onnx(model, folder / ONNX_FILE, smoothed)
        if kind is classes.GPT1ForCausalLM:
            write_generator(model, folder / GENERATOR_FILE, smoothed)
    else:
        write_ctranslate2(model, tokenizer, folder, smoothed)
    tokenizer.save_pretrained(folder)
    model.config.to_json_file(folder / CONFIG_FILE)

    where = "On sample sentences" if rows is None else "On your rows"
    notes = [f"{where}, {compare(open_export(str(folder)))}"]
    if rows is None and in_int8:
        notes.append("Rows like those that it will serve say more: pass them as --input_file.")
    return notes + ["The task head is lost: CTranslate2 runs only the language model."] * has_lost_head


def _calibration_rows(tokenizer: GPT1Tokenizer, limit: int, kind: type) -> list[list[int]]:
    """Some running text and, for a head, framed pairs."""
    texts = sample_sentences("train")
    rows = blocks(tokenizer, texts, limit)
    if issubclass(kind, classes.GPT1TaskModel):
        rows += tokenizer(texts[:32], texts[32:64], truncation=True, max_length=limit)["input_ids"]
    return rows
