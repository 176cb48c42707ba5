"""Pre-train a language model on a corpus, with the paper's recipe. Every flag of transformers' TrainingArguments works
too. The same command resumes an interrupted run."""

from ..data.corpus.sources import CorpusSource
from ..training.arguments import PretrainingArguments
from ..training.pretraining import pretrain
from ..training.start import CONFIGS
from .common import Parser, checkpoint, keep_freed_memory, print_results


def run(argv: list[str]) -> None:
    parser = Parser("pretrain", __doc__)
    start = parser.add_mutually_exclusive_group()
    start.add_argument("--config", help=f"a GPT1Config JSON file, or one of {', '.join(CONFIGS)}; default: paper")
    start.add_argument("--model", type=checkpoint, help="continue from this folder or Hub id")
    parser.add_argument("--tokenizer", type=checkpoint, help="default: that of --model, or the released one")
    parser.add_argument("--cache_dir", help="for the tokenized corpus; default: in HF_HOME")
    flags, source, args = parser.parse(argv, CorpusSource, PretrainingArguments)
    keep_freed_memory()
    print_results(pretrain(source, args, flags.config, flags.model, flags.tokenizer, flags.cache_dir))
