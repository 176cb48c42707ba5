"""`export` writes a model as ONNX, for CTranslate2, or as transformers' own `OPT` or `OpenAIGPT`."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from torch import nn

from ..data.tables import TableSource
from ..integration.models import RELEASED_MODEL, GPT1ForCausalLM, GPT1TaskModel, find_model_class
from ..integration.tokenizer import GPT1Tokenizer
from ..loading.engines import CONFIG_FILE
from ..loading.exports import open_export
from ..loading.models import Model, as_checkpoint
from ..loading.pretrained import load_config, load_tokenizer, load_weights
from ..model.architecture_gpt1 import BACKBONES, TASK_HEADS
from ..support.extras import import_extra
from ..support.interface import PathLike, refuse, subcommand
from ..support.outputs import LOCK, claim
from .comparison import prepare_comparison
from .ctranslate2_model import write_ctranslate2_model
from .onnx_folder import write_onnx_folder
from .openai_model import write_openai_model
from .opt_model import SavedOpt, check_fits_opt, write_opt_model
from .samples import calibration_rows
from .smoothing import smooth

_LIBRARIES = {"openai": [], "opt": [], "ctranslate2": ["ctranslate2"], "onnx": ["onnx", "onnxruntime"]}


@subcommand()
def export(
    model: Model = RELEASED_MODEL,
    *,
    output_dir: PathLike,
    format: Literal["openai", "opt", "ctranslate2", "onnx"] = "openai",
    quantization: Literal["int8"] | None = None,
    input_file: TableSource | None = None,
    text_column: str | None = None,
) -> list[str]:
    """Export a model as ONNX, for CTranslate2, or as transformers' own OPT or OpenAIGPT.

    It returns notes on what the export loses and, except for openai, on how far its outputs differ.

    Args:
        model: the model to export: a folder or a Hub id
            In Python, it may also be a loaded model or a (model, tokenizer) pair.
        output_dir: a new or empty folder for the export
        format: onnx (ONNX Runtime and Transformers.js), ctranslate2, or opt or openai (plain transformers)
        quantization: int8 quantizes the weights of an onnx or ctranslate2 export
        input_file: a table, or a .txt file for a language model, to compare the export on
            In Python, it may also be a DataFrame, a Dataset or a list of rows.
        text_column: the column of --input_file with the texts; default: as in training, or a usual name
    """
    if format in ("openai", "opt"):
        refuse("goes with --format ctranslate2 or onnx", quantization=quantization)
    if format == "openai":
        refuse("goes with --format ctranslate2, onnx or opt", input_file=input_file is not None)
    for library in _LIBRARIES[format]:
        import_extra(library, f"--format {format}")
    if input_file is None:
        refuse("goes with --input_file", text_column=text_column)

    with as_checkpoint(model) as checkpoint, _empty_output_folder(output_dir) as folder:
        if format == "openai":
            return write_openai_model(checkpoint, folder)
        return _export_to_engine(
            checkpoint,
            folder,
            format=format,
            quantize=quantization is not None,
            input_file=input_file,
            text_column=text_column,
        )


def _export_to_engine(
    checkpoint: str, folder: Path, *, format: str, quantize: bool, input_file: Any, text_column: str | None
) -> list[str]:
    """Load, calibrate, write and compare. Return the notes for the user."""
    model, tokenizer, has_lost_head = _load_for_engine(checkpoint, format)
    if format == "opt":
        check_fits_opt(model, tokenizer)
    compare = prepare_comparison(model, tokenizer, input_file, text_column)
    smoothed = smooth(model, calibration_rows(model, tokenizer)) if quantize else {}

    warnings = []
    engine: nn.Module
    if format == "opt":
        write_opt_model(model, tokenizer, folder)
        engine = SavedOpt(model, folder)
    else:
        if format == "onnx":
            warnings = write_onnx_folder(model, tokenizer, folder, smoothed)
        else:
            write_ctranslate2_model(model, tokenizer, folder, smoothed)
            tokenizer.save_pretrained(folder)
        model.config.to_json_file(folder / CONFIG_FILE)
        engine = open_export(str(folder))

    compared_on = "sample sentences" if input_file is None else "your rows"
    notes = [f"On {compared_on}, {compare(engine)}", *warnings]
    if quantize and input_file is None:
        notes.append("To see what int8 changes on your own data, pass some of it as --input_file.")
    if has_lost_head:
        notes.append("The task head is lost: CTranslate2 runs only the language model.")
    return notes


def _load_for_engine(checkpoint: str, format: str) -> tuple[Any, GPT1Tokenizer, bool]:
    """Load the model that the engine will run and its tokenizer, and tell whether a head is lost."""
    config = load_config(checkpoint)
    has_token_types = config.token_types and "token_type_ids" in load_tokenizer(checkpoint).model_input_names
    if config.lstm_size or has_token_types:
        raise ValueError(f"--format {format} is for a Transformer without token types, and this model is not one.")

    architecture, *_ = config.architectures or ["GPT1Model"]
    saved_class = find_model_class(architecture) if architecture in TASK_HEADS else GPT1ForCausalLM
    if format != "ctranslate2" and architecture not in (*TASK_HEADS, *BACKBONES):
        raise ValueError(f"--format {format} is for this package's own heads, and {checkpoint} holds a {architecture}.")
    has_head = saved_class is not GPT1ForCausalLM
    keeps_head = has_head and format != "ctranslate2"
    has_lost_head = has_head and not keeps_head

    model_class = saved_class if keeps_head else GPT1ForCausalLM
    model = load_weights(model_class, checkpoint, dtype="float32")
    model.config.architectures = [model_class.__name__]

    overrides = {} if keeps_head else {"task_tokens": False}  # A prompt must not be framed.
    tokenizer = load_tokenizer(checkpoint, **overrides)
    if isinstance(model, GPT1TaskModel) and config.add_task_tokens:
        # The PyTorch head adds missing task tokens itself. An engine does not, so its tokenizer must.
        tokenizer.task_tokens = True
    return model, tokenizer, has_lost_head


@contextmanager
def _empty_output_folder(output_dir: PathLike) -> Iterator[Path]:
    """Lock an empty folder. Empty it on failure, since half an export would block the next attempt."""
    with claim(output_dir, is_writer=True) as folder:
        folder.check_empty()
        try:
            yield folder.path
        except BaseException:
            for path in folder.find("*"):
                if path.is_dir():
                    shutil.rmtree(path)
                elif path.name != LOCK:
                    path.unlink()
            raise
