"""`pretrain` and `train_tokenizer`: from a corpus to a language model, as the example does it."""

import copy
import logging
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, Literal, Unpack

from torch import nn
from transformers import set_seed

from ..data.corpus import vocabulary
from ..data.corpus.blocks import collate_blocks, load_corpus
from ..data.corpus.sources import CorpusSource
from ..data.keywords import CorpusKeywords
from ..data.tables.labelled import Rows
from ..loading.models import Model, as_checkpoint, load_tokenizer, load_weights, locate
from ..model.architecture_gpt1 import GPT1ForCausalLM
from ..model.checkpoints_gpt1 import RELEASED_MODEL
from ..model.tokenization_gpt1 import GPT1Tokenizer
from ..runs.migrations import rules_of
from ..runs.records import Record, digest, digest_weights, hub_id, run_to_follow
from ..support.interface import PathLike, Positive, pick, refuse, subcommand, without
from ..support.outputs import claim, output_path, paths_among
from .argument_checks import check_metric, make_arguments
from .arguments import RECIPES, PretrainingArguments
from .callbacks import LanguageModelLog
from .keywords import PretrainKeywords
from .model_shapes import check_vocabulary, new_config
from .plots import plot_learning_curve
from .runs import CURVE, Run
from .trainer import GPT1Trainer

logger = logging.getLogger(__name__)


@subcommand(CorpusSource, training=PretrainingArguments, input_file="corpus")
def pretrain(
    corpus: Rows | Sequence[str],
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
        corpus: a text file, a table, a folder of them, or a Hub data set
            Or a DataFrame, a Dataset or a list of documents.
        output_dir: the folder for the model and its results
        config: paper (the default), small, lstm, small-lstm or a GPT1Config JSON file
        model: in place of a new model, go on from this folder or Hub id
            Or a loaded model or a (model, tokenizer) pair, which is copied and stays as it is.
        recipe: paper, fast for fewer updates, or adapt; default: adapt for a --model, or else paper
        dropout: train with the config's dropout, which is saved either way; default: unless the recipe is fast
        tokenizer: default: that of --model, or the released one
            A folder, a Hub id, or what `train_tokenizer` returned.
        cache_dir: for the tokenized corpus; default: in HF_HOME
    """
    source = pick(CorpusSource, {"corpus": corpus, **options})
    training = without(options, CorpusSource)
    path = output_path(output_dir)
    files = source.files()
    if any(folder in (path.resolve(), *path.resolve().parents) for folder in paths_among([corpus])):
        raise ValueError(f"--output_dir {path} is in the corpus, which would then hold the run's files. Use another.")
    if model is not None:
        refuse("does not go with --model, which has its own", config=config)
    elif recipe == "adapt":
        raise ValueError(f"--recipe adapt needs a --model to adapt, such as {RELEASED_MODEL}.")
    earlier = run_to_follow(path, training)
    recipe_name = recipe or rules_of(earlier).recipe or ("paper" if model is None else "adapt")
    args = make_arguments(
        RECIPES[recipe_name], path, training, earlier, _recipe_settings(recipe_name, training, earlier)
    )
    check_metric(args, ["perplexity"])
    refuse("needs a test split, which a corpus has not", do_predict=args.do_predict)

    with (
        nullcontext() if model is None else as_checkpoint(model) as start,
        claim(path, [*files, config], args.should_save) as folder,
    ):
        run = Run(folder, pushes=args.push_to_hub)
        set_seed(args.seed)
        language_model, tokenizer = _initial_model(start, config, tokenizer)
        dropout = recipe != "fast" if dropout is None else dropout
        if not dropout:
            _turn_off_dropout(language_model)
        text = load_corpus(source, tokenizer, language_model.config.max_position_embeddings, cache_dir)
        blocks, held_out = args.adapt_to(text), text.held_out_blocks()
        logger.info(
            f"Recipe {recipe_name}: {language_model.num_parameters():,} parameters, "
            f"{text.train_tokens:,} training tokens, {len(held_out) * text.block_size:,} held out, "
            f"{args.max_steps:,} updates."
        )

        trainer = GPT1Trainer(language_model, args, collate_blocks, blocks, held_out, processing_class=tokenizer)
        # First, so that the callbacks that report find its figures.
        trainer.callback_handler.callbacks.insert(0, LanguageModelLog(text, len(blocks) // args.max_steps))
        inputs = {
            "corpus": text.digest,
            "vocabulary": digest(token.encode() for token in tokenizer.convert_ids_to_tokens(range(len(tokenizer)))),
            "starting weights": start and digest_weights(language_model),
            "recipe": None if recipe_name == "paper" else recipe_name,
            "dropout": None if dropout else False,
        }
        run.begin(
            trainer, {"kind": "pretrain", "base_model": hub_id(start), "dataset": source.hub_id}, inputs, training
        )
        sizes = {
            "train_tokens": len(blocks) * text.block_size,
            "corpus_tokens": text.tokens,
            "eval_samples": len(held_out),
        }
        return run.results or run.finish(_train(run, start) | sizes)


def _recipe_settings(recipe: str, training: dict[str, Any], earlier: Record | None) -> dict[str, Any]:
    """Return the settings in which a recipe gives way to the user's other flags."""
    settings: dict[str, Any] = {}
    strategies = {training.get(name) or "steps" for name in ("eval_strategy", "save_strategy")}
    saves_what_it_validates = len(strategies) == 1 and "no" not in strategies
    if recipe == "adapt" and not saves_what_it_validates:
        settings["load_best_model_at_end"] = False
    if earlier and training.get("resume_from_checkpoint"):  # The run may go on for longer, but has had its warm-up.
        settings["warmup_steps"] = earlier["settings"]["warmup_steps"]
    return settings


def _initial_model(start: str | None, config: PathLike | None, given: Any) -> tuple[GPT1ForCausalLM, GPT1Tokenizer]:
    if isinstance(given, GPT1Tokenizer):
        tokenizer = copy.deepcopy(given)
        tokenizer.task_tokens = False
    else:
        name = locate(given, "--tokenizer") if given else start or RELEASED_MODEL
        tokenizer = load_tokenizer(name, task_tokens=False)
    if start is None:
        model = GPT1ForCausalLM(new_config(config or "paper", tokenizer))
    else:
        model = load_weights(GPT1ForCausalLM, start, dtype="float32")
        check_vocabulary(model.config, tokenizer)
        model.config.update({"add_task_tokens": True, "token_types": True})  # whatever a head that is now gone had
    tokenizer.model_max_length = model.config.max_position_embeddings
    return model, tokenizer


def _turn_off_dropout(model: nn.Module) -> None:
    """In the layers, so that the config keeps its rates for fine-tuning."""
    for layer in model.modules():
        if isinstance(layer, nn.Dropout):
            layer.p = 0.0


def _train(run: Run, start: str | None) -> dict[str, Any]:
    results, history = run.train(["perplexity"]), list(run.trainer.state.log_history)
    before, *later = [entry for entry in history if "eval_loss" in entry] or [{"step": None}]
    if before["step"] == 0:
        results["eval_perplexity_before"] = before["eval_perplexity"]
        if start and run.args.load_best_model_at_end and all(x["eval_loss"] >= before["eval_loss"] for x in later):
            logger.warning("No update lowered the held-out perplexity, so the model stays as it was.")
            run.restore(start)
            results |= {"kept_step": 0, "kept_epoch": 0.0}
    run.save_model()
    is_smoothed = bool(run.args.label_smoothing_factor)
    run.folder.write(CURVE, plot_learning_curve(history, "loss", is_smoothed=is_smoothed).savefig)
    return results | run.trainer.evaluate()


@subcommand(CorpusSource, input_file="corpus")
def train_tokenizer(
    corpus: Rows | Sequence[str],
    output_dir: PathLike,
    *,
    merges: Positive = vocabulary.PAPER_MERGES,
    **options: Unpack[CorpusKeywords],
) -> GPT1Tokenizer:
    """Learn a BPE vocabulary from a corpus, with GPT-1's text rules and task tokens.

    It returns the tokenizer that it saves.

    Args:
        corpus: a text file, a table, a folder of them, or a Hub data set
            Or a DataFrame, a Dataset or a list of documents.
        output_dir: the folder for the tokenizer
        merges: how many to learn
    """
    source = CorpusSource(corpus, **options)
    with claim(output_path(output_dir), source.files()) as folder:
        # Not even one of ours: a model may need it.
        if taken := folder.find("tokenizer.json", "tokenizer_config.json", "config.json"):
            raise FileExistsError(f"{taken[0]} exists, so the folder has a tokenizer or a model. Use another.")
        tokenizer = vocabulary.train_tokenizer(source.paragraphs(), merges)
        if folder.is_writer:
            tokenizer.save_pretrained(folder.path)
    return tokenizer
