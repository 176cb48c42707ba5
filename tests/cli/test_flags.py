"""Every flag of every subcommand changes what happens, or is refused. A new flag needs its rows here."""

import json
import re
import shutil
from typing import NamedTuple

import pandas as pd
import pytest

import modeling_gpt1
from modeling_gpt1.cli.commands import SUBCOMMANDS
from modeling_gpt1.cli.flags import flags_of
from modeling_gpt1.cli.help import COMMON_TRAINING_FLAGS

from ..tiny import contents, make, sentences, tickets


class Case(NamedTuple):
    """`@name` is a file of the fixture `files`, and DATA the command's flag for its table. None removes a flag."""

    flag: str
    value: object
    context: dict
    is_refused: bool


def changes(flag, value=True, **context):
    return Case(flag, value, context, False)


def refused(flag, value=True, **context):
    return Case(flag, value, context, True)


TASK = {"task": "rte", "data_dir": "@downloads", "DATA": None, "transform": None}
SHORT = {"max_steps": 2, "output_dir": "OUT"}
EXPERIMENT = {"model": "@base", "tasks": "rte", "data_dir": "@downloads", **SHORT}
USUAL = {
    "demo": {"model": "@base"},
    "finetune": {"model": "@base", "DATA": "@rows.csv", "transform": "classification", **SHORT},
    "evaluate": {"model": "@head", "DATA": "@rows.csv"},
    "predict": {"model": "@head", "DATA": "@rows.csv", "output_file": "OUT/p.csv"},
    "pretrain": {
        "DATA": "@book.txt",
        "tokenizer": "@base",
        "config": "@plain.json",
        "total_batch_size": 2,
        "warmup_steps": 0,
        **SHORT,
    },
    "train-tokenizer": {"DATA": "@book.txt", "merges": 20, "output_dir": "OUT"},
    "generate": {"model": "@base", "seed": 0, "max_new_tokens": 30},
    "perplexity": {"model": "@base", "DATA": "@book.txt"},
    "surprisal": {"model": "@base", "DATA": "@rows.csv"},
    "reproduce": EXPERIMENT,
    "zero-shot": {"model": "@base", "task": "sst2", "data_dir": "@downloads"},
    "transfer": EXPERIMENT | {"layers": 1},
    "ablate": EXPERIMENT | {"variants": "frozen"},
    "convert": {"model": "@openai", "output_dir": "OUT"},
    "export": {"model": "@base", "output_dir": "OUT"},
    "upload": {"checkpoint": "@head", "repo_id": "user/name", "dry_run": True},
}
DATA_FLAGS = {"finetune": "train_file"} | dict.fromkeys(["pretrain", "train-tokenizer", "perplexity"], "corpus")

MODEL = [changes("model", "@other"), refused("model", "./absent")]
OUTPUT_DIR = [changes("output_dir", "OUT/deeper"), refused("output_dir", "@rows.csv")]
DATA = [changes("DATA", "@others.csv"), refused("DATA", "absent.csv")]
TABLE = [
    *(changes("encoding", "utf-16-le", DATA="@utf16.csv"), refused("encoding", "base64")),
    *(changes("delimiter", ":", DATA="@colons.csv"), refused("delimiter", ",", DATA="@rows.parquet")),
    *(changes("quoting", "none", DATA="@quotes.csv"), refused("quoting", "none", DATA="@rows.parquet")),
    *(changes("skip_rows", 1, DATA="@title.csv"), refused("skip_rows", -1)),
    changes("column_names", ["text", "label"], DATA="@bare.csv"),
    *(changes("sheet", "second", DATA="@sheets.xlsx"), refused("sheet", "second", DATA="@rows.csv")),
    *(changes("text_column", "more", DATA="@wide.csv"), refused("text_column", "nosuch", DATA="@rows.csv")),
]
CORPUS = [
    *DATA,
    *TABLE,
    *(changes("keep_newlines"), changes("max_documents", 30, DATA="@rows.csv"), refused("max_documents", 0)),
    # With a data set on the Hub, these go to `load_dataset`: see tests/data.
    *(refused(flag, "name") for flag in ("dataset_config", "dataset_split", "dataset_revision")),
    refused("streaming"),
]


def columns(**choice):
    """`choice` makes the command one for multiple choice."""
    choice |= {"DATA": "@questions.csv"}
    return [
        *DATA,
        *TABLE,
        *(refused("text_pair_column", "nosuch"), refused("question_column", "text"), refused("choice_columns", "text")),
        changes("question_column", "more", **choice),
        changes("choice_columns", ["choice2", "choice1"], **choice),
        refused("choice_columns", ["choice1", "choice1"], **choice),
        refused("label_column", "nosuch"),
        refused("text_column", "label", label_column="label"),
    ]


def labels(**choice):
    return [
        *(changes("label_column", "again", DATA="@wide.csv"), refused("skip_empty", "false", DATA="@gaps.csv")),
        *(changes("answer_format", "from_0", DATA="@ones.csv", **choice), refused("answer_format", "letter")),
        refused("decimal", ","),
        refused("label_separator", ";", problem_type="classification"),
        refused("text_column", "text", **TASK),
        refused("sheet", "second", **TASK),
    ]


TRAINING = [
    *(changes("learning_rate", 0.1), *(refused("learning_rate", value) for value in ("nan", "inf", -1))),
    *(changes("num_train_epochs", 0.5, max_steps=None), refused("num_train_epochs", 0, max_steps=None)),
    refused("num_train_epochs", 1, max_steps=2),
    *(changes("max_steps", 3), refused("max_steps", 0), refused("max_steps", -5)),
    *(changes("total_batch_size", 6), refused("total_batch_size", 0)),
    *(
        changes("per_device_train_batch_size", 3, total_batch_size=None),
        refused("per_device_train_batch_size", 5, total_batch_size=8),
    ),
    *(
        changes("gradient_accumulation_steps", 2, per_device_train_batch_size=3, total_batch_size=None),
        refused("per_device_eval_batch_size", 0),
    ),
    *(
        changes("warmup_steps", 4),
        refused("warmup_steps", -1),
        refused("warmup_steps", 1, lr_scheduler_type="constant"),
    ),
    *(
        changes("weight_decay", 10),
        refused("weight_decay", -1),
        changes("max_grad_norm", 1e-9),
        refused("adam_beta1", 1),
    ),
    *(
        changes("lr_scheduler_type", "constant"),
        changes("label_smoothing_factor", 0.3),
        refused("label_smoothing_factor", 2),
    ),
    *(
        changes("save_steps", 1, total_batch_size=2),
        changes("eval_steps", 1, total_batch_size=2),
        refused("save_steps", 0),
    ),
    *(refused("save_steps", 1, save_strategy="epoch"), refused("eval_steps", 1, eval_strategy="no")),
    *(changes("save_total_limit", 1, save_steps=1), refused("save_total_limit", 1, save_strategy="no")),
    *(changes("logging_steps", 1, max_steps=3, total_batch_size=2), refused("logging_steps", 1, logging_strategy="no")),
    *(refused("metric_for_best_model", "nosuch"), refused("metric_for_best_model", "loss", eval_strategy="no")),
    *(changes("bf16"), changes("seed", 1), refused("seed", -1), changes("data_seed", 1)),
    *(
        refused("lr_scheduler_kwargs", '{"nosuch": 1}'),
        refused("auto_find_batch_size"),
        refused("do_train", "false"),
        refused("do_predict"),
        refused("label_names", "x"),
    ),
    *(
        refused("hub_model_id", "user/name"),
        refused("report_to", "nosuch"),
        refused("resume_from_checkpoint", "absent"),
    ),
]
SAMPLES = [changes("max_train_samples", 5), changes("max_eval_samples", 2), refused("max_eval_samples", 0)]
EXPERIMENTS = [
    *(
        *MODEL,
        *OUTPUT_DIR,
        *SAMPLES,
        changes("tasks", "cola"),
        refused("tasks", "nosuch"),
        refused("data_dir", "absent"),
    ),
    *(changes("learning_rate", 0.1), refused("max_steps", 0), refused("resume_from_checkpoint", "@head")),
]
CASES = {
    "demo": [*MODEL, *OUTPUT_DIR],
    "finetune": [
        *(
            *MODEL,
            *OUTPUT_DIR,
            *SAMPLES,
            *TRAINING,
            *columns(transform="multiple_choice"),
            *labels(transform="multiple_choice"),
        ),
        *(
            changes("transform", "similarity", DATA="@wide.csv", text_pair_column="more"),
            refused("transform", "entailment", **TASK),
        ),
        *(
            changes("validation_file", "@others.csv"),
            changes("test_file", "@others.csv"),
            refused("test_file", "@rows.csv", **TASK),
        ),
        *(
            changes("task", "cola", **TASK),
            refused("task", "rte"),
            refused("data_dir", "@downloads"),
            refused("dataset_config", "x"),
        ),
        *(
            changes("text_pair_column", "more", DATA="@wide.csv"),
            refused("text_pair_column", "label"),
            refused("text_column", "copy", DATA="@wide.csv"),
        ),
        *(
            changes("label_separator", "o"),
            changes("problem_type", "multi_label"),
            changes("decimal", ",", DATA="@scores.csv"),
        ),
        changes("recipe", "paper"),
        *(changes("class_weights", "none"), refused("class_weights", "balanced", DATA="@scores.csv", decimal=",")),
        changes("early_stopping_patience", 1, max_steps=20, learning_rate=0),
        refused("early_stopping_patience", 1, eval_strategy="no"),
        *(changes("max_length", 5), refused("max_length", 65), refused("max_length", 2)),
        *(changes("lora_rank", 2), refused("lora_rank", 2, freeze_backbone=True), refused("lora_rank", 0)),
        *(
            changes("seeds", [1, 2]),
            refused("seeds", [1, 1]),
            refused("seeds", [1, 2], seed=3),
            refused("seeds", [1, -1]),
        ),
        *(
            changes("lm_loss_weight", 0.5),
            refused("lm_loss_weight", "nan"),
            refused("lm_loss_weight", 1, freeze_backbone=True),
        ),
        *(
            changes("transfer_layers", 1),
            refused("transfer_layers", 3),
            refused("transfer_layers", 1, from_scratch=True),
        ),
        *(changes("from_scratch"), changes("freeze_backbone"), changes("fit_head", "false")),
        changes("metric_for_best_model", "loss", max_steps=6, learning_rate=1e-4, recipe="paper"),
        changes("greater_is_better", "true", metric_for_best_model="loss", max_steps=6, learning_rate=1e-4),
        changes("dataloader_drop_last", max_steps=None),
        changes("bf16_full_eval"),
        refused("eval_steps", 3, save_steps=2),
        refused("label_smoothing_factor", 0.1, problem_type="multi_label"),
    ],
    "evaluate": [
        *(
            changes("model", "@head2"),
            refused("model", "@base"),
            *OUTPUT_DIR,
            *columns(model="@race"),
            *labels(model="@race"),
        ),
        *(
            changes("task", "story_cloze", **TASK | {"task": "race"}, model="@race"),
            refused("task", "rte"),
            refused("data_dir", "@downloads"),
        ),
        *(changes("split", "test", **TASK | {"task": "race"}, model="@race"), refused("split", "test"), *SAMPLES[1:]),
        *(
            refused("per_device_eval_batch_size", 0),
            refused("transform", "entailment"),
            refused("problem_type", "regression"),
        ),
    ],
    "predict": [
        *(changes("model", "@head2"), refused("model", "@base"), *columns(model="@race")),
        *(changes("output_file", "OUT/p.jsonl"), refused("output_file", "OUT/p.doc"), changes("output_prefix", "new_")),
        *(
            refused("per_device_eval_batch_size", 0),
            refused("transform", "entailment"),
            refused("problem_type", "regression"),
        ),
        *(refused("decimal", ","), refused("text_pair_column", "more", DATA="@wide.csv")),
    ],
    "pretrain": [
        *(
            *OUTPUT_DIR,
            *CORPUS,
            *TRAINING,
            changes("model", "@other", config=None, tokenizer=None),
            refused("model", "@base"),
        ),
        *(changes("dropout", "false", config="@lstm.json"), changes("recipe", "fast")),
        *(changes("config", "@lstm.json"), refused("config", "nosuch"), changes("cache_dir", "OUT/cache")),
        *(changes("recipe", "paper", config=None, model="@base"), refused("recipe", "adapt")),
        *(changes("tokenizer", "@vocabulary"), refused("tokenizer", "@vocabulary", config=None, model="@base")),
    ],
    "train-tokenizer": [
        *OUTPUT_DIR,
        *(x for x in CORPUS if x.flag != "keep_newlines"),
        refused("keep_newlines"),
        changes("merges", 30),
        refused("merges", 0),
    ],
    "generate": [
        *(*MODEL, changes("prompt", "The cat"), changes("max_new_tokens", 90), refused("max_new_tokens", 0)),
        *(changes("num_return_sequences", 2), refused("num_return_sequences", 2, temperature=0, seed=None)),
        *(changes("temperature", 5), refused("temperature", -1), refused("temperature", "nan"), changes("seed", 1)),
        *(changes("top_k", 2), refused("top_k", -1), refused("top_k", 5, temperature=0, seed=None)),
        refused("seed", 1, temperature=0),
        *(
            changes("top_p", 0.1),
            refused("top_p", 1.5),
            changes("repetition_penalty", 9),
            refused("repetition_penalty", 0),
        ),
    ],
    "perplexity": [*MODEL, *CORPUS, changes("stride", 60), refused("stride", 64), changes("output_file", "OUT/p.json")],
    "surprisal": [
        *(
            *MODEL,
            *DATA,
            *TABLE,
            changes("output_file", "OUT/s.csv"),
            changes("unit", "token"),
            changes("after_newline"),
        ),
        *(
            changes("text_pair_column", "more", DATA="@wide.csv"),
            refused("unit", "word", DATA="@wide.csv", text_pair_column="more"),
        ),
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
        *SAMPLES[1:],
        changes("task", "dprd"),
        refused("task", "rte"),
        refused("data_dir", "absent"),
    ],
    "transfer": [*EXPERIMENTS, changes("layers", 0), refused("layers", 3)],
    "ablate": [
        *(*EXPERIMENTS, changes("variants", "full"), refused("variants", "lstm")),
        *(changes("lstm_model", "@lstm", variants="lstm"), refused("lstm_model", "@lstm")),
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
        *(changes("checkpoint", "@base"), changes("repo_id", "user/other"), refused("repo_id", "name")),
        *(changes("revision", "draft"), changes("license", "apache-2.0")),
    ],
}
WITHOUT_A_CASE = {
    "upload": {"private", "create_pr", "dry_run"},  # these need a Hub: see tests/hub/test_upload.py
}


@pytest.fixture(scope="module")
def files(base, data_dir, configs, tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("files"), pd.DataFrame(tickets(40))
    questions = rows.assign(choice1="sat", choice2="ran", more=sentences(40, 3), label=["A", "B"] * 20)
    tables = {
        "rows": rows,
        "others": pd.DataFrame(tickets(40, seed=1)),
        "wide": rows.assign(more=sentences(40, 2), again=rows["label"][::-1].tolist(), copy=rows["label"]),
        "gaps": rows.assign(text=["", *rows["text"][1:]]),
        "scores": rows.assign(label=[f"{1 + n % 4},500" for n in range(40)]),
        "questions": questions,
        "ones": questions.assign(label=1),
    }
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    text = rows.to_csv(index=False)
    (folder / "utf16.csv").write_text(text, "utf-16-le")
    texts = {
        "colons.csv": text.replace(",", ":"),
        "title.csv": f"Tickets,all\n{text}",
        "bare.csv": text.partition("\n")[2],
    }
    for name, content in (texts | {"quotes.csv": f'{text}"a cat,cat\n', "book.txt": "\n".join(sentences(60))}).items():
        (folder / name).write_text(content)
    rows.to_parquet(folder / "rows.parquet")
    with pd.ExcelWriter(folder / "sheets.xlsx") as book:
        for name in ("first", "second"):
            rows.to_excel(book, sheet_name=name, index=False)

    tokenizer = modeling_gpt1.GPT1Tokenizer.from_pretrained(base)
    for name, settings in {"other": {"initializer_range": 0.5}, "lstm": {"lstm_size": 8}}.items():
        make(modeling_gpt1.GPT1ForCausalLM, vocab_size=len(tokenizer), **settings).save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / name)
    for suffix, start in {"": base, "2": folder / "other"}.items():
        modeling_gpt1.finetune(rows, folder / f"head{suffix}", transform="classification", model=start, max_steps=1)
        modeling_gpt1.export(start, output_dir=folder / f"openai{suffix}")
    modeling_gpt1.finetune(task="race", data_dir=data_dir, output_dir=folder / "race", model=base, max_steps=1)
    modeling_gpt1.train_tokenizer(sentences(50), folder / "vocabulary", merges=10)
    named = {"base": base, "downloads": data_dir, "plain.json": configs["plain"], "lstm.json": configs["lstm"]}
    return named | {path.name: path for path in folder.iterdir()}


def outcome(printed, folder):
    """What a user sees and gets, but for times and for the record, which would show even a flag with no effect."""
    files = {str(name): content for name, content in contents(folder).items()}
    for name in files:
        if name.endswith("trainer_state.json"):
            files[name] = [sorted(entry) for entry in json.loads(files[name])["log_history"]]
        elif re.search(r"(run|all_results|files)\.json$|\.(png|bin|pt|pth)$", name):
            files[name] = None
    return printed.replace(str(folder), ""), files


@pytest.fixture(scope="module")
def usual_runs():
    return {}


@pytest.fixture
def attempt(gpt1, files):
    def run(command, flags, folder, **options):
        def spell(value):
            return (
                files[value[1:]]
                if str(value)[:1] == "@"
                else value.replace("OUT", str(folder))
                if isinstance(value, str)
                else value
            )

        given = {name: spell(value) for name, value in (USUAL[command] | flags).items() if value is not None}
        if "DATA" in given:
            given[DATA_FLAGS.get(command, "input_file")] = given.pop("DATA")
        return gpt1(command, **given, **options)

    return run


def each_case(is_refused):
    cases = [(command, case) for command in CASES for case in CASES[command] if case.is_refused == is_refused]
    return pytest.mark.parametrize(("command", "case"), cases, ids=[f"{name} {case.flag}" for name, case in cases])


@pytest.mark.parametrize("command", SUBCOMMANDS)
def test_no_flag_is_forgotten(command):
    flags = {flag.name for flag in flags_of(SUBCOMMANDS[command].function)}
    flags |= set(COMMON_TRAINING_FLAGS if command in ("finetune", "pretrain") else ())
    tried = {case.flag.replace("DATA", DATA_FLAGS.get(command, "input_file")) for case in CASES[command]}
    assert flags <= tried | WITHOUT_A_CASE.get(command, set())


@each_case(is_refused=False)
def test_a_flag_changes_what_happens(command, case, attempt, gpt1, usual_runs, tmp_path):
    if (key := repr((command, case.context))) not in usual_runs:
        printed = attempt(command, case.context, tmp_path / "usual", fails=None)
        usual_runs[key] = tmp_path / "usual", outcome(printed, tmp_path / "usual")
    (finished, usual), flags = usual_runs[key], case.context | {case.flag: case.value}
    assert outcome(attempt(command, flags, tmp_path / "flagged"), tmp_path / "flagged") != usual

    if command in ("finetune", "pretrain") and finished.exists():  # nor does a finished run pass over it in silence
        before = contents(again := shutil.copytree(finished, tmp_path / "again"))
        attempt(command, flags, again, fails=None)
        assert contents(again) != before or re.search(
            "error: .*(differs|holds a run)|can change nothing", gpt1.printed.err
        )


@each_case(is_refused=True)
def test_a_flag_is_refused_before_any_work(command, case, attempt, gpt1, tmp_path):
    message = attempt(command, case.context | {case.flag: case.value}, tmp_path / "out", fails=True)
    culprits = [
        case.flag.replace("DATA", "input_file"),
        str(case.value).strip("@[]'").replace("OUT", "").split("'")[0],
        *case.context,
    ]
    assert any(culprit in message for culprit in culprits), message
    assert not (tmp_path / "out").exists()
