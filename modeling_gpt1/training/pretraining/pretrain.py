"""Pre-trains a language model on a corpus, or adapts a trained one to it."""

import copy
import logging
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Literal, Unpack

from torch import nn
from transformers import set_seed

from ...data.corpus.blocks import Corpus, collate_blocks
from ...data.corpus.sources import CorpusSource
from ...data.corpus.tokenizing import load_corpus
from ...data.tables import TableSource
from ...integration.models import RELEASED_MODEL, GPT1ForCausalLM
from ...integration.tokenizer import GPT1Tokenizer
from ...loading.models import Model, as_checkpoint
from ...loading.names import locate
from ...loading.pretrained import load_tokenizer, load_weights
from ...runs.folder import LEARNING_CURVE, open_run_folder
from ...runs.records import Record, defaults_of, find_earlier_run
from ...support.interface import PathLike, pick, refuse, subcommand, without
from ...support.outputs import output_path, paths_among
from ..arguments import RECIPES, PretrainingArguments
from ..callbacks import LanguageModelLog
from ..model_shapes import check_vocabulary, new_config
from ..running.argument_checks import check_metric
from ..running.keywords import PretrainKeywords
from ..running.plots import plot_learning_curve
from ..running.recording import digest_vocabulary, digest_weights, hub_id, make_record
from ..running.run import Run
from ..running.run_arguments import make_arguments
from ..trainer import GPT1Trainer

logger = logging.getLogger(__name__)


@subcommand(CorpusSource, training=PretrainingArguments, input_file="corpus")
def pretrain(
    corpus: TableSource | Sequence[str],
    output_dir: PathLike,
    *,
    config: PathLike | None = None,
    model: Model | None = None,
    recipe: Literal["paper", "adapt", "fast"] | None = None,
    dropout: bool | None = None,
    tokenizer: PathLike | GPT1Tokenizer | None = None,
    cache_dir: PathLike | None = None,
    **options: Unpack[PretrainKeywords],
) -> dict[str, Any]:
    """Pre-train a language model on a corpus, or adapt one to it. Run it again to resume.

    It returns what it writes to `all_results.json`, such as `eval_perplexity`. Further keywords are those of
    `PretrainingArguments`, such as `max_steps`.

    Args:
        corpus: a text file, a table, a folder of them, or a Hub dataset
            In Python, also a DataFrame, a Dataset or a list of documents.
        output_dir: the folder for the model and its results
        config: a new model's shape: paper (the default), small, lstm, small-lstm or a JSON file
        model: continue training this folder or Hub id instead of a new model
            In Python, also a loaded model or a (model, tokenizer) pair, which is not changed.
        recipe: fast needs fewer updates than paper; default: paper, or adapt with --model
        dropout: train with dropout, which the saved config keeps; default: on unless --recipe fast
        tokenizer: a folder or a Hub id; default: that of --model, or the released one
            In Python, also what `train_tokenizer` returned.
        cache_dir: the folder that caches the tokenized corpus; default: one in HF_HOME
    """
    path = output_path(output_dir)
    source = pick(CorpusSource, {"corpus": corpus, **options})
    flags = without(options, CorpusSource)
    input_files = [*source.files(), config]
    _check_outside_corpus(path, corpus)
    if model is not None:
        refuse("does not go with --model, which has its own", config=config)
    elif recipe == "adapt":
        raise ValueError(f"--recipe adapt needs a --model to adapt, such as {RELEASED_MODEL}.")

    earlier = find_earlier_run(path, flags.get("resume_from_checkpoint"))
    default_recipe = "paper" if model is None else "adapt"
    recipe_name = recipe or defaults_of(earlier).get("recipe", default_recipe)
    args = _training_arguments(recipe_name, path, flags, earlier)
    if dropout is None:
        dropout = recipe_name != "fast"

    with (
        nullcontext() if model is None else as_checkpoint(model) as checkpoint,
        open_run_folder(args, input_files) as folder,
    ):
        # Load the model.
        set_seed(args.seed)
        tokenizer = _load_tokenizer(tokenizer, checkpoint)
        language_model = _load_model(checkpoint, config, tokenizer)
        block_size = language_model.config.max_position_embeddings
        tokenizer.model_max_length = block_size
        if not dropout:
            _turn_off_dropout(language_model)

        # Tokenize the corpus, and cut it into blocks.
        ends_documents = recipe_name != "paper" and not defaults_of(earlier).get("reads_as_paper")
        tokenized = load_corpus(source, tokenizer, block_size, cache_dir, ends_documents)
        trainer = _make_trainer(language_model, tokenizer, args, tokenized)
        logger.info(
            f"Recipe {recipe_name}: {language_model.num_parameters():,} parameters, "
            f"{tokenized.train_tokens:,} training tokens, {len(trainer.eval_dataset) * block_size:,} held out, "
            f"{args.max_steps:,} updates."
        )

        # Check the run against what the folder holds.
        about = {"kind": "pretrain", "base_model": hub_id(checkpoint), "dataset": source.hub_id}
        settings = {
            "corpus": tokenized.digest,
            "vocabulary": digest_vocabulary(tokenizer),
            "starting weights": digest_weights(language_model) if checkpoint else None,
            # In these two, None stands for what the paper does.
            "recipe": None if recipe_name == "paper" else recipe_name,
            "dropout": None if dropout else False,
        }
        record = make_record(trainer, about=about, settings=settings, flags=flags, earlier=earlier)
        run = Run(trainer, folder, record, flags)
        run.begin()
        if folder.results is not None:
            return folder.results

        # Train, save and score.
        results = _train(run, checkpoint)
        _save(run)
        results |= trainer.evaluate()
        results["train_tokens"] = len(trainer.train_dataset) * block_size
        results["corpus_tokens"] = tokenized.tokens
        results["eval_samples"] = len(trainer.eval_dataset)
        return run.finish(results)


def _check_outside_corpus(path: Path, corpus: Any) -> None:
    for corpus_path in paths_among([corpus]):
        if path.resolve().is_relative_to(corpus_path):
            raise ValueError(
                f"--output_dir {path} is in the corpus, which would then hold the run's files. Use another."
            )


def _training_arguments(
    recipe: str, path: Path, flags: Mapping[str, Any], earlier: Record | None
) -> PretrainingArguments:
    defaults: dict[str, Any] = {}
    eval_strategy = flags.get("eval_strategy") or "steps"
    save_strategy = flags.get("save_strategy") or "steps"
    saves_what_it_validates = eval_strategy == save_strategy and save_strategy != "no"
    if recipe == "adapt" and not saves_what_it_validates:
        defaults["load_best_model_at_end"] = False
    if earlier is not None and flags.get("resume_from_checkpoint"):
        # The run may go on for longer than planned, but it has had its warm-up.
        defaults["warmup_steps"] = earlier["settings"]["warmup_steps"]

    args = make_arguments(RECIPES[recipe], path, flags=flags, recipe_defaults=defaults, earlier=earlier)
    check_metric(args, ["perplexity"])
    refuse("needs a test split, and a corpus has none. Leave it out", do_predict=args.do_predict)
    return args


def _load_tokenizer(given: PathLike | GPT1Tokenizer | None, checkpoint: str | None) -> GPT1Tokenizer:
    """Return the given tokenizer, or the checkpoint's, or the released one. It adds no task tokens."""
    if isinstance(given, GPT1Tokenizer):
        tokenizer = copy.deepcopy(given)
        tokenizer.task_tokens = False
        return tokenizer
    if given:
        return load_tokenizer(locate(given, "--tokenizer"), task_tokens=False)
    return load_tokenizer(checkpoint or RELEASED_MODEL, task_tokens=False)


def _load_model(checkpoint: str | None, config: PathLike | None, tokenizer: GPT1Tokenizer) -> GPT1ForCausalLM:
    """Load the checkpoint or, without one, make a new model from the config."""
    if checkpoint is None:
        return GPT1ForCausalLM(new_config(config or "paper", tokenizer))
    model = load_weights(GPT1ForCausalLM, checkpoint, dtype="float32")
    check_vocabulary(model.config, tokenizer)
    # The checkpoint may have had a head that changed these. That head is gone now.
    model.config.add_task_tokens = True
    model.config.token_types = True
    return model


def _turn_off_dropout(model: nn.Module) -> None:
    """Turn it off in the layers only, so that the saved config keeps its rates for fine-tuning."""
    for layer in model.modules():
        if isinstance(layer, nn.Dropout):
            layer.p = 0.0


def _make_trainer(
    model: GPT1ForCausalLM, tokenizer: GPT1Tokenizer, args: PretrainingArguments, corpus: Corpus
) -> GPT1Trainer:
    train_blocks = args.adapt_to(corpus)
    trainer = GPT1Trainer(
        model=model,
        args=args,
        data_collator=collate_blocks,
        train_dataset=train_blocks,
        eval_dataset=corpus.held_out_blocks(),
        processing_class=tokenizer,
    )
    # It goes first, so that the callbacks that report, such as TensorBoard's, see the figures that it adds.
    blocks_per_update = len(train_blocks) // args.max_steps
    trainer.add_callback_first(LanguageModelLog(corpus, blocks_per_update))
    return trainer


def _train(run: Run, checkpoint: str | None) -> dict[str, Any]:
    """Train, and go back to the starting `checkpoint` if the best model is wanted and no update beat it."""
    results = run.train(shown_scores=["perplexity"])
    validations = [entry for entry in run.trainer.state.log_history if "eval_loss" in entry]
    if not validations or validations[0]["step"] != 0:
        return results

    before, *later = validations
    results["eval_perplexity_before"] = before["eval_perplexity"]
    never_improved = all(entry["eval_loss"] >= before["eval_loss"] for entry in later)
    if checkpoint and run.args.load_best_model_at_end and never_improved:
        logger.warning("No update lowered the held-out perplexity, so the model stays as it was.")
        run.restore(checkpoint)
        results["kept_step"] = 0
        results["kept_epoch"] = 0.0
    return results


def _save(run: Run) -> None:
    """Save the model and its learning curve."""
    run.save_model()
    is_smoothed = bool(run.args.label_smoothing_factor)
    curve = plot_learning_curve(run.trainer.state.log_history, "loss", is_smoothed=is_smoothed)
    run.folder.output.write(LEARNING_CURVE, curve.savefig)
