"""Pre-trains a language model, as the example does."""

import logging
import math
import time
from pathlib import Path
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments, set_seed

from ..data.corpus.blocks import Corpus, collate_blocks, load_corpus
from ..data.corpus.sources import CorpusSource
from ..model.architecture_gpt1 import GPT1ForCausalLM
from ..model.checkpoints_gpt1 import RELEASED_MODEL
from ..model.tokenization_gpt1 import GPT1Tokenizer
from .arguments import PretrainingArguments
from .plots import plot_learning_curve
from .runs import Run, digest, digest_weights, hub_id
from .start import check_vocabulary, new_config
from .trainer import GPT1Trainer

logger = logging.getLogger(__name__)


class _LanguageModelLog(TrainerCallback):
    """Adds perplexity, speed and the time left to the log, and counts epochs in tokens."""

    def __init__(self, corpus: Corpus, batch: int) -> None:
        self.tokens_per_step, self.tokens_per_epoch = batch * corpus.block_size, corpus.train_tokens

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self.first = self.last = (state.global_step, time.monotonic())

    def on_log(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        logs, step, now = kwargs["logs"], state.global_step, time.monotonic()
        more = {"epoch": step * self.tokens_per_step / self.tokens_per_epoch}
        if "eval_loss" in logs:
            more["eval_perplexity"] = math.exp(min(logs["eval_loss"], 700))
        if "loss" in logs:
            more["tokens_per_second"] = round((step - self.last[0]) * self.tokens_per_step / (now - self.last[1]))
            more["minutes_left"] = (state.max_steps - step) * (now - self.first[1]) / (step - self.first[0]) / 60
            self.last = (step, now)
        logs.update(more)
        state.log_history[-1].update(more)


def pretrain(
    source: CorpusSource,
    args: PretrainingArguments,
    config: str | None = None,
    start: str | None = None,
    vocabulary: str | None = None,
    cache_dir: str | None = None,
) -> dict[str, Any]:
    """Train a new model of the shape `config`, or the checkpoint `start`. Return what `all_results.json` then holds."""
    set_seed(args.seed)
    tokenizer = GPT1Tokenizer.from_pretrained(vocabulary or start or RELEASED_MODEL, task_tokens=False)
    if start is None:
        model = GPT1ForCausalLM(new_config(config or "paper", tokenizer))
    else:
        model = GPT1ForCausalLM.from_pretrained(start, dtype="float32")
        check_vocabulary(model.config, tokenizer)
    tokenizer.model_max_length = model.config.max_position_embeddings
    corpus = load_corpus(source, tokenizer, model.config.max_position_embeddings, cache_dir)
    blocks, held_out = args.adapt_to(corpus), corpus.held_out_blocks()
    logger.info(
        f"{model.num_parameters():,} parameters, {corpus.train_tokens:,} training tokens, "
        f"{len(held_out) * corpus.block_size:,} held out, {args.max_steps:,} updates."
    )
    if args.get_warmup_steps(args.max_steps) >= args.max_steps:
        logger.warning(f"The run ends before its warm-up of {args.warmup_steps:g} updates does. Lower --warmup_steps.")

    trainer = GPT1Trainer(model, args, collate_blocks, blocks, held_out, processing_class=tokenizer)
    # First, so that the callbacks that report find its figures.
    trainer.callback_handler.callbacks.insert(0, _LanguageModelLog(corpus, len(blocks) // args.max_steps))
    inputs = {
        "corpus": corpus.digest,
        "vocabulary": digest(token.encode() for token in tokenizer.convert_ids_to_tokens(range(len(tokenizer)))),
        "starting weights": start and digest_weights(model),
    }
    about = {"kind": "pretrain", "base_model": hub_id(start), "dataset": None if source.files() else source.corpus}
    run = Run(trainer, about, inputs)
    if run.results is not None:
        return run.results

    results = run.train() | trainer.evaluate() | {"train_tokens": len(blocks) * corpus.block_size}
    if args.should_save:
        plot_learning_curve(trainer.state.log_history).savefig(Path(args.output_dir) / "learning_curve.png")
    return run.finish(results | {"corpus_tokens": corpus.tokens, "eval_samples": len(held_out)})
