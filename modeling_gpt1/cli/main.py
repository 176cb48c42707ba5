"""Chooses the subcommand, and turns bad input into a message."""

import argparse
import importlib
import logging
import os
import sys
from collections.abc import Sequence

from huggingface_hub.errors import StrictDataclassError
from safetensors import SafetensorError

from .common import is_first_process

COMMANDS = {
    "demo": "generate, fine-tune, save and predict, in a few minutes",
    "finetune": "fine-tune on one of the paper's tasks, or on your own table",
    "evaluate": "score a fine-tuned model",
    "predict": "add a fine-tuned model's predictions to a table",
    "pretrain": "pre-train a language model on a corpus",
    "train-tokenizer": "learn a vocabulary from a corpus",
    "generate": "continue a prompt",
    "perplexity": "score a text of any length",
    "reproduce": "run the paper's tasks, and compare the scores",
    "zero-shot": "solve tasks with the language model alone",
    "transfer": "sweep the number of pre-trained blocks",
    "ablate": "run the paper's ablations",
    "convert": "bring an OpenAIGPT checkpoint over",
    "export": "write a language model for transformers' OpenAIGPT",
    "upload": "publish a checkpoint to the Hub",
}
_USER_ERRORS = (ValueError, OSError, FloatingPointError, SafetensorError, StrictDataclassError)


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="gpt1", description="GPT-1 (Radford et al. 2018).", epilog="Set GPT1_TRACEBACK=1 to see errors in full."
    )
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparsers.add_parser(name, help=summary, add_help=False)
    command = parser.parse_args(argv[:1]).command

    logging.basicConfig(format="%(message)s")
    logging.getLogger("modeling_gpt1").setLevel(logging.INFO if is_first_process() else logging.ERROR)
    try:
        importlib.import_module(f"{__package__}.{command.replace('-', '_')}").run(argv[1:])
    except _USER_ERRORS as error:
        if os.environ.get("GPT1_TRACEBACK"):
            raise
        print(f"gpt1 {command}: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"\ngpt1 {command}: interrupted.", file=sys.stderr)
        return 130
    return 0
