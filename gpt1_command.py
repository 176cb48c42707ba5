"""The start of the `gpt1` command. It stands outside the package, whose import loads torch, to answer at once."""

import argparse
import importlib.metadata
import sys
from collections.abc import Sequence

COMMANDS = {
    "demo": "generate, fine-tune, save and predict, in a few minutes",
    "finetune": "fine-tune on one of the paper's tasks, or on your own table",
    "evaluate": "score a fine-tuned model",
    "predict": "add a fine-tuned model's predictions to a table, or answer for a text",
    "pretrain": "pre-train a language model on a corpus, or adapt one to it",
    "train-tokenizer": "learn a vocabulary from a corpus",
    "generate": "continue a prompt",
    "perplexity": "score a text of any length",
    "surprisal": "give each word's surprisal",
    "reproduce": "run the paper's tasks, and compare the scores",
    "zero-shot": "solve tasks with the language model alone",
    "transfer": "sweep the number of pre-trained blocks",
    "ablate": "run the paper's ablations",
    "convert": "bring an OpenAIGPT checkpoint over",
    "export": "write a model for CTranslate2, ONNX Runtime or transformers' OpenAIGPT",
    "upload": "publish a checkpoint to the Hub",
}


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:
        print("gpt1", importlib.metadata.version("modeling_gpt1"))
        parser.exit()


def choose(argv: Sequence[str]) -> str:
    """The subcommand. For --help, --version or a mistake, this prints and exits."""
    listing = "".join(f"\n  {name:<17}{summary}" for name, summary in COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="gpt1",
        description=f"GPT-1 (Radford et al. 2018).\n\ncommands:{listing}",
        epilog="`gpt1 COMMAND --help` has a command's flags. Set GPT1_TRACEBACK=1 to see errors in full.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        usage="gpt1 COMMAND [flags]",
    )
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help=argparse.SUPPRESS)
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    return parser.parse_args(argv[:1]).command


def main() -> int:
    choose(sys.argv[1:])
    return importlib.import_module("modeling_gpt1.cli.main").main()
