"""What each flag of each subcommand must do. A new flag needs its rows here, and test_flags.py runs them.

A case's context holds the flags that it needs beside the command's usual ones, where None removes a flag. `@name` is a
file of the fixture `files`, OUT is a new folder, and DATA is the command's flag for its input.
"""

from typing import NamedTuple


class Case(NamedTuple):
    flag: str
    value: object
    context: dict
    effect: str


def changes(flag, value=True, **context):
    """The flag changes the trained weights or, if the command trains nothing, its answer."""
    return Case(flag, value, context, "result")


def changes_report(flag, value=True, **context):
    """The flag changes the printed scores, or at which steps a run logs and validates."""
    return Case(flag, value, context, "report")


def changes_files(flag, value=True, **context):
    """The flag changes which files are written."""
    return Case(flag, value, context, "files")


def refused(flag, value=True, **context):
    return Case(flag, value, context, "refused")


SHORT_RUN = {"max_steps": 2, "output_dir": "OUT"}
EXPERIMENT = {"model": "@base", "tasks": "rte", "data_dir": "@downloads", **SHORT_RUN}
USUAL_FLAGS = {
    "demo": {"model": "@base"},
    "finetune": {"model": "@base", "DATA": "@rows.csv", "transform": "classification", **SHORT_RUN},
    "evaluate": {"model": "@head", "DATA": "@rows.csv"},
    "predict": {"model": "@head", "DATA": "@rows.csv", "output_file": "OUT/p.csv"},
    "explain": {"model": "@head", "texts": "The cat sat on the mat."},
    "app": {"model": "@head", "open_browser": "false"},
    "pretrain": {
        "DATA": "@book.txt",
        "tokenizer": "@base",
        "config": "@plain.json",
        "total_batch_size": 2,
        "warmup_steps": 0,
        **SHORT_RUN,
    },
    "train-tokenizer": {"DATA": "@book.txt", "merges": 20, "output_dir": "OUT"},
    "generate": {"model": "@base", "seed": 0, "max_new_tokens": 30},
    "perplexity": {"model": "@base", "DATA": "@book.txt"},
    "surprisal": {"model": "@base", "DATA": "@rows.csv"},
    "reproduce": EXPERIMENT,
    "zero-shot": {"model": "@base", "task": "sst2", "data_dir": "@downloads"},
    "transfer": {**EXPERIMENT, "layers": 1},
    "ablate": {**EXPERIMENT, "variants": "frozen"},
    "convert": {"model": "@openai", "output_dir": "OUT"},
    "export": {"model": "@base", "output_dir": "OUT"},
    "upload": {"checkpoint": "@head", "repo_id": "user/name", "dry_run": True},
}
# The other commands call their input --input_file.
DATA_FLAGS = {"finetune": "train_file", "pretrain": "corpus", "train-tokenizer": "corpus", "perplexity": "corpus"}
WITHOUT_A_CASE = {
    "upload": {"private", "create_pr", "dry_run"},  # These need a Hub: see tests/hub/test_upload.py.
    "app": {"model", "open_browser", "transform"},  # The command runs until it is stopped: see tests/page.
}

RTE = {"task": "rte", "data_dir": "@downloads", "DATA": None, "transform": None}
RACE = {**RTE, "task": "race", "model": "@race"}

MODEL = [changes("model", "@other"), refused("model", "./absent")]
OUTPUT_DIR = [changes_files("output_dir", "OUT/deeper"), refused("output_dir", "@rows.csv")]
EVAL_SAMPLES = [changes_report("max_eval_samples", 2), refused("max_eval_samples", 0)]
TABLE = [
    changes("DATA", "@others.csv"),
    refused("DATA", "absent.csv"),
    changes("encoding", "utf-16-le", DATA="@utf16.csv"),
    refused("encoding", "base64"),
    changes("delimiter", ":", DATA="@colons.csv"),
    refused("delimiter", ",", DATA="@rows.parquet"),
    changes("quoting", "none", DATA="@quotes.csv"),
    refused("quoting", "none", DATA="@rows.parquet"),
    changes("skip_rows", 1, DATA="@title.csv"),
    refused("skip_rows", -1),
    changes("column_names", ["text", "label"], DATA="@bare.csv"),
    changes("sheet", "second", DATA="@sheets.xlsx"),
    refused("sheet", "second", DATA="@rows.csv"),
    changes("text_column", "more", DATA="@wide.csv"),
    refused("text_column", "nosuch", DATA="@rows.csv"),
]
CORPUS = [
    *TABLE,
    changes("max_documents", 30, DATA="@rows.csv"),
    refused("max_documents", 0),
    # With a data set on the Hub, these go to `load_dataset`: see tests/data.
    refused("dataset_config", "name"),
    refused("dataset_split", "name"),
    refused("dataset_revision", "name"),
    refused("streaming"),
]


def column_cases(**multiple_choice):
    """`multiple_choice` holds the flags that make the command one for multiple choice."""
    questions = {**multiple_choice, "DATA": "@questions.csv"}
    return [
        *TABLE,
        refused("text_pair_column", "nosuch"),
        changes("question_column", "more", **questions),
        refused("question_column", "text"),
        changes("choice_columns", ["choice2", "choice1"], **questions),
        refused("choice_columns", ["choice1", "choice1"], **questions),
        refused("choice_columns", "text"),
        refused("label_column", "nosuch"),
        refused("text_column", "label", label_column="label"),
    ]


def label_cases(**multiple_choice):
    return [
        changes("label_column", "again", DATA="@wide.csv"),
        refused("skip_empty", "false", DATA="@gaps.csv"),
        changes_report("labels", ["dog", "cat"], DATA="@numbered.csv"),
        refused("labels", ["dog", "cat"], **RTE),
        changes("answer_format", "from_0", DATA="@ones.csv", **multiple_choice),
        refused("answer_format", "letter"),
        refused("decimal", ","),
        refused("label_separator", ";", problem_type="classification"),
        refused("text_column", "text", **RTE),
        refused("sheet", "second", **RTE),
    ]


TRAINING = [
    changes("learning_rate", 0.1),
    refused("learning_rate", "nan"),
    refused("learning_rate", "inf"),
    refused("learning_rate", -1),
    changes("num_train_epochs", 0.5, max_steps=None, num_train_epochs=1),
    refused("num_train_epochs", 0, max_steps=None, num_train_epochs=1),
    refused("num_train_epochs", 1),
    changes("max_steps", 3),
    refused("max_steps", 0),
    refused("max_steps", -5),
    changes("total_batch_size", 6),
    refused("total_batch_size", 0),
    changes("per_device_train_batch_size", 3, total_batch_size=None),
    refused("per_device_train_batch_size", 5, total_batch_size=2),
    changes("gradient_accumulation_steps", 2, per_device_train_batch_size=3, total_batch_size=None),
    refused("per_device_eval_batch_size", 0),
    changes("warmup_steps", 4),
    refused("warmup_steps", -1),
    refused("warmup_steps", 1, lr_scheduler_type="constant"),
    changes("weight_decay", 10),
    refused("weight_decay", -1),
    changes("max_grad_norm", 1e-9),
    refused("adam_beta1", 1),
    changes("lr_scheduler_type", "constant", max_steps=3),
    refused("lr_scheduler_kwargs", '{"nosuch": 1}'),
    changes("label_smoothing_factor", 0.3),
    refused("label_smoothing_factor", 2),
    changes_files("save_steps", 1, total_batch_size=2, save_total_limit=0),
    refused("save_steps", 0),
    refused("save_steps", 1, save_strategy="epoch"),
    changes_report("eval_steps", 1, total_batch_size=2),
    refused("eval_steps", 1, eval_strategy="no"),
    changes_files("save_total_limit", 0, save_steps=1, max_steps=3),
    refused("save_total_limit", 1, save_strategy="no"),
    changes_report("logging_steps", 1, max_steps=3),
    refused("logging_steps", 1, logging_strategy="no"),
    refused("metric_for_best_model", "nosuch"),
    refused("metric_for_best_model", "loss", eval_strategy="no"),
    changes("bf16"),
    changes("seed", 1),
    refused("seed", -1),
    changes("data_seed", 1),
    refused("auto_find_batch_size"),
    refused("do_train", "false"),
    refused("do_predict"),
    refused("label_names", "x"),
    refused("hub_model_id", "user/name"),
    refused("report_to", "nosuch"),
    refused("resume_from_checkpoint", "absent"),
]
EXPERIMENTS = [
    *MODEL,
    *OUTPUT_DIR,
    *EVAL_SAMPLES,
    changes("max_train_samples", 5),
    changes("tasks", "cola"),
    refused("tasks", "nosuch"),
    refused("data_dir", "absent"),
    changes("learning_rate", 0.1),
    refused("max_steps", 0),
    refused("resume_from_checkpoint", "@head"),
]
USING_A_HEAD = [
    changes("model", "@head2"),
    refused("model", "@base"),
    *column_cases(model="@race"),
    refused("per_device_eval_batch_size", 0),
    refused("transform", "entailment"),
    refused("problem_type", "regression"),
]
# The loss falls at every validation, while the accuracy stays the same.
SLOW_LEARNING = {"max_steps": 3, "eval_steps": 1, "learning_rate": 1e-4, "recipe": "paper"}

CASES = {
    "demo": [*MODEL, *OUTPUT_DIR],
    "finetune": [
        *MODEL,
        *OUTPUT_DIR,
        *EVAL_SAMPLES,
        *TRAINING,
        *column_cases(transform="multiple_choice"),
        *label_cases(transform="multiple_choice"),
        changes("max_train_samples", 5),
        changes("transform", "similarity", DATA="@wide.csv", text_pair_column="more"),
        refused("transform", "entailment", **RTE),
        changes_report("validation_file", "@others.csv"),
        changes_report("test_file", "@others.csv"),
        refused("test_file", "@rows.csv", **RTE),
        changes("task", "cola", **RTE),
        refused("task", "rte"),
        refused("data_dir", "@downloads"),
        refused("dataset_config", "x"),
        changes("text_pair_column", "more", DATA="@wide.csv"),
        refused("text_pair_column", "label"),
        refused("text_column", "copy", DATA="@wide.csv"),
        changes("label_separator", "o"),
        changes("problem_type", "multi_label"),
        changes("decimal", ",", DATA="@scores.csv"),
        changes("recipe", "paper"),
        changes("class_weights", "none"),
        refused("class_weights", "balanced", DATA="@scores.csv", decimal=","),
        changes_report("early_stopping_patience", 1, max_steps=3, eval_steps=1, learning_rate=0, recipe="paper"),
        refused("early_stopping_patience", 1, eval_strategy="no"),
        changes("max_length", 12),
        refused("max_length", 65),
        refused("max_length", 2),
        changes("lora_rank", 2),
        refused("lora_rank", 2, freeze_backbone=True),
        refused("lora_rank", 0),
        changes("seeds", [1, 2]),
        refused("seeds", [1, 1]),
        refused("seeds", [1, 2], seed=3),
        refused("seeds", [1, -1]),
        changes("lm_loss_weight", 0.5),
        refused("lm_loss_weight", "nan"),
        refused("lm_loss_weight", 1, freeze_backbone=True),
        changes("transfer_layers", 1),
        refused("transfer_layers", 3),
        refused("transfer_layers", 1, from_scratch=True),
        changes("from_scratch"),
        changes("freeze_backbone"),
        changes("fit_head", "false"),
        changes("metric_for_best_model", "loss", **SLOW_LEARNING),
        changes("greater_is_better", "true", metric_for_best_model="loss", **SLOW_LEARNING),
        changes("dataloader_drop_last", max_steps=None, num_train_epochs=1),
        changes_report("bf16_full_eval"),
        refused("eval_steps", 3, save_steps=2),
        refused("label_smoothing_factor", 0.1, problem_type="multi_label"),
    ],
    "evaluate": [
        *USING_A_HEAD,
        *OUTPUT_DIR,
        *EVAL_SAMPLES,
        *label_cases(model="@race"),
        changes("task", "story_cloze", **RACE),
        refused("task", "rte"),
        refused("data_dir", "@downloads"),
        changes("split", "test", **RACE),
        refused("split", "test"),
    ],
    "predict": [
        *USING_A_HEAD,
        changes_files("output_file", "OUT/p.jsonl"),
        refused("output_file", "OUT/p.doc"),
        changes("output_prefix", "new_"),
        refused("text_pair_column", "more", DATA="@wide.csv"),
    ],
    "explain": [
        changes("model", "@head2"),
        refused("model", "./absent"),
        changes("texts", "The dog ran."),
        changes("label", "dog", label="bird"),
        refused("label", "nosuch"),
        changes("span", 2),
        refused("span", 0),
        refused("transform", "similarity"),
    ],
    "app": [refused("port", 0, model="./absent")],
    "pretrain": [
        *OUTPUT_DIR,
        *CORPUS,
        *TRAINING,
        changes("keep_newlines"),
        changes("model", "@other", model="@base", config=None, tokenizer=None),
        refused("model", "@base"),
        changes("dropout", "false", config="@lstm.json"),
        changes("recipe", "fast"),
        changes("recipe", "paper", model="@base", config=None, tokenizer=None),
        refused("recipe", "adapt"),
        changes("config", "@lstm.json"),
        refused("config", "nosuch"),
        changes_files("cache_dir", "OUT/cache"),
        changes("tokenizer", "@vocabulary"),
        refused("tokenizer", "@vocabulary", model="@base", config=None, tokenizer=None),
    ],
    "train-tokenizer": [*OUTPUT_DIR, *CORPUS, changes("merges", 30), refused("merges", 0)],
    "generate": [
        *MODEL,
        changes("prompt", "The cat"),
        changes("max_new_tokens", 90),
        refused("max_new_tokens", 0),
        changes("num_return_sequences", 2),
        refused("num_return_sequences", 2, temperature=0, seed=None),
        changes("temperature", 5),
        refused("temperature", -1),
        refused("temperature", "nan"),
        changes("seed", 1),
        refused("seed", 1, temperature=0, seed=None),
        changes("top_k", 2),
        refused("top_k", -1),
        refused("top_k", 5, temperature=0, seed=None),
        changes("top_p", 0.1),
        refused("top_p", 1.5),
        changes("repetition_penalty", 9),
        refused("repetition_penalty", 0),
    ],
    "perplexity": [
        *MODEL,
        *CORPUS,
        changes("keep_newlines"),
        changes("stride", 60),
        refused("stride", 64),
        changes_files("output_file", "OUT/p.json"),
    ],
    "surprisal": [
        *MODEL,
        *TABLE,
        changes_files("output_file", "OUT/s.csv"),
        changes("unit", "token"),
        changes("after_newline"),
        changes("text_pair_column", "more", DATA="@wide.csv"),
        refused("unit", "word", DATA="@wide.csv", text_pair_column="more"),
    ],
    "reproduce": [
        *EXPERIMENTS,
        changes("seeds", [1, 2]),
        changes("fit_head"),
        changes("recipe", "auto"),
        changes("intermediate_task", "qnli"),
        refused("intermediate_task", "nosuch"),
    ],
    "zero-shot": [
        *MODEL,
        *OUTPUT_DIR,
        *EVAL_SAMPLES,
        changes("task", "dprd"),
        refused("task", "rte"),
        refused("data_dir", "absent"),
    ],
    "transfer": [*EXPERIMENTS, changes("layers", 0), refused("layers", 3)],
    "ablate": [
        *EXPERIMENTS,
        changes("variants", "full"),
        refused("variants", "lstm"),
        changes("lstm_model", "@lstm", variants="lstm"),
        refused("lstm_model", "@lstm"),
    ],
    "convert": [
        *OUTPUT_DIR,
        changes("model", "@openai2"),
        refused("model", "@base"),
        changes("tokenizer", "@vocabulary"),
    ],
    "export": [
        *MODEL,
        *OUTPUT_DIR,
        changes("format", "onnx"),
        changes("quantization", "int8", format="onnx"),
        refused("quantization", "int8"),
        changes("DATA", "@rows.csv", format="onnx"),
        refused("DATA", "@rows.csv"),
        changes("text_column", "more", format="onnx", DATA="@wide.csv"),
        refused("text_column", "text"),
    ],
    "upload": [
        changes("checkpoint", "@base"),
        changes("repo_id", "user/other"),
        refused("repo_id", "name"),
        changes("revision", "draft"),
        changes("license", "apache-2.0"),
    ],
}
