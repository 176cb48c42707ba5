"""Each call that `benchmarks.speed` times, and how a user of transformers would do the same work."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple
from urllib.request import urlopen

import torch
from datasets import Dataset
from transformers import OpenAIGPTForSequenceClassification, PrinterCallback, Trainer, TrainingArguments

import modeling_gpt1 as gpt1
from modeling_gpt1.loading.models import load_head, load_language_model
from modeling_gpt1.page.served_model import ServedModel

from .gpu_contenders import PEERS, make_trainer
from .gpu_setup import Setup, random_examples
from .materials import Materials

Work = Callable[[], Any]

_BATCH_SIZE = 32
_PROMPT_TOKENS = 32
_MERGES = 2000


class Race(NamedTuple):
    """Our call, the peers' calls by name, and the arguments with which `gpt1` does the same."""

    ours: Work
    peers: Mapping[str, Work] = {}
    command: Sequence[Any] = ()


class Call(NamedTuple):
    """`prepare` takes the input's size, which `unit` puts into words. A size of 0 means that there is only one."""

    title: str
    size: int
    unit: str
    prepare: Callable[[Materials, int], Race]


# The classes


def tokenize_each(materials: Materials, size: int) -> Race:
    texts = materials.sentences(size)
    stock = materials.stock_tokenizer
    return Race(lambda: list(map(materials.tokenizer, texts)), {"OpenAIGPT": lambda: list(map(stock, texts))})


def tokenize_batch(materials: Materials, size: int) -> Race:
    texts = materials.sentences(size)
    return Race(partial(materials.tokenizer, texts), {"OpenAIGPT": partial(materials.stock_tokenizer, texts)})


def classify(materials: Materials, size: int, batch_size: int) -> Race:
    texts = materials.sentences(size)
    ours = partial(materials.pipeline, texts, batch_size=batch_size, truncation=True)
    return Race(ours, _stock_classifying(materials, texts, batch_size))


def generate_rows(materials: Materials, size: int) -> Race:
    ids = materials.tokenizer.encode(materials.words(size * _PROMPT_TOKENS))
    prompts = torch.tensor(ids[: size * _PROMPT_TOKENS]).view(size, -1)
    ours = partial(_generate, materials.language_model, prompts, _PROMPT_TOKENS)
    return Race(ours, {"GPT2": partial(_generate, materials.peers["GPT2"], prompts, _PROMPT_TOKENS)})


def train(materials: Materials, size: int, workload: str) -> Race:
    config = materials.language_model.config
    setup = Setup("cpu", "paper", "float32", "none", blocks=1, steps=1)
    examples = random_examples(workload, config, size)
    settings = {"output_dir": materials.folder, "num_train_epochs": 1}
    trainers = {name: make_trainer(setup, name, workload, config, examples, **settings) for name in ("ours", *PEERS)}
    return Race(trainers["ours"].train, {name: trainers[name].train for name in PEERS})


# The functions


def generate(materials: Materials, size: int, format: str | None = None) -> Race:
    source = materials.exported(materials.source, format) if format else materials.source
    prompt = materials.words(_PROMPT_TOKENS // 2)
    model = load_language_model(source, takes_exports=True)
    ours = partial(gpt1.generate, prompt, model=model, temperature=0)
    ours(max_new_tokens=1)

    ids = torch.tensor([materials.tokenizer.encode(prompt)])
    names = ["GPT2"] if format else PEERS
    peers = {name: partial(_generate, materials.peers[name], ids, size) for name in names}
    command = ["generate", prompt, "--model", source, "--max_new_tokens", size, "--temperature", 0]
    return Race(partial(ours, max_new_tokens=size), peers, command)


def use_head(materials: Materials, size: int, function: str, format: str | None = None) -> Race:
    source = materials.exported(materials.classifier, format) if format else materials.classifier
    table = materials.save(materials.table(size))
    model = load_head(source)
    gpt1.predict(model, ["warm"])
    peers = _stock_classifying(materials, materials.sentences(size), _BATCH_SIZE)
    command = [function, "--model", source, "--input_file", table]
    return Race(partial(getattr(gpt1, function), model, table), peers, command)


def explain(materials: Materials, size: int) -> Race:
    text = materials.words(size)
    words = text.split()
    shortened = [" ".join(words[:index] + words[index + 1 :]) for index in range(size)]
    peers = _stock_classifying(materials, [text, *shortened], _BATCH_SIZE)
    command = ["explain", text, "--model", materials.classifier]
    return Race(partial(gpt1.explain, load_head(materials.classifier), text), peers, command)


def surprisal(materials: Materials, size: int) -> Race:
    texts = materials.sentences(size)
    ours = partial(gpt1.surprisal, texts, model=(materials.language_model, materials.tokenizer))
    ids = materials.stock_tokenizer(texts, padding=True, truncation=True, return_tensors="pt").input_ids
    command = ["surprisal", "--input_file", materials.save("\n".join(texts)), "--model", materials.source]
    return Race(ours, _peers_scoring(materials, ids.split(_BATCH_SIZE)), command)


def perplexity(materials: Materials, size: int) -> Race:
    text = materials.words(size)
    path = materials.save(text)
    context = materials.language_model.config.max_position_embeddings
    ids = torch.tensor([materials.tokenizer.encode(text)])
    starts = range(0, max(1, ids.shape[1] - context // 2), context // 2)
    peers = _peers_scoring(materials, [ids[:, start : start + context] for start in starts])
    ours = partial(gpt1.perplexity, path, model=(materials.language_model, materials.tokenizer))
    return Race(ours, peers, ["perplexity", "--corpus", path, "--model", materials.source])


def zero_shot(materials: Materials, size: int) -> Race:
    data_dir = materials.sst2(size)
    model = (materials.language_model, materials.tokenizer)
    ours = partial(gpt1.zero_shot, model, task=["sst2"], data_dir=data_dir)
    command = ["zero-shot", "--task", "sst2", "--data_dir", data_dir, "--model", materials.source]
    return Race(ours, _stock_classifying(materials, materials.sentences(size), _BATCH_SIZE), command)


def finetune(materials: Materials, size: int) -> Race:
    table = materials.table(size)
    path = materials.save(table)

    def with_trainer(folder: str) -> None:
        tokenizer = materials.stock_tokenizer
        model = OpenAIGPTForSequenceClassification.from_pretrained(materials.source, pad_token_id=0)
        rows = Dataset.from_dict({**tokenizer(list(table["text"]), truncation=True), "label": table["label"]})
        settings = {"num_train_epochs": 1, "per_device_train_batch_size": 16, "save_strategy": "no"}
        args = TrainingArguments(folder, use_cpu=True, disable_tqdm=True, report_to="none", **settings)
        trainer = Trainer(model, args, train_dataset=rows, processing_class=tokenizer)
        trainer.remove_callback(PrinterCallback)
        trainer.train()
        trainer.save_model()

    options = {"model": materials.source, "num_train_epochs": 1, "total_batch_size": 16, "use_cpu": True}
    ours, command = _writing(materials, "finetune", train_file=path, **options)
    return Race(ours, {"OpenAIGPT": partial(_in_new_folder, with_trainer)}, command)


def experiment(materials: Materials, size: int, function: str, **options: Any) -> Race:
    options |= {"model": materials.source, "data_dir": materials.sst2(size), "num_train_epochs": 1, "use_cpu": True}
    ours, command = _writing(materials, function, tasks=["sst2"], **options)
    return Race(ours, command=command)


def pretrain(materials: Materials, size: int) -> Race:
    corpus = materials.save(materials.words(2000))
    options = {"config": "small", "tokenizer": materials.source, "total_batch_size": 4, "use_cpu": True}
    ours, command = _writing(materials, "pretrain", corpus=corpus, max_steps=size, **options)
    return Race(ours, command=command)


def train_tokenizer(materials: Materials, size: int) -> Race:
    text = materials.words(size)
    ours, command = _writing(materials, "train_tokenizer", corpus=materials.save(text), merges=_MERGES)
    stock = partial(materials.stock_tokenizer.train_new_from_iterator, [text], _MERGES)
    return Race(ours, {"OpenAIGPT": stock}, command)


def rewrite(materials: Materials, size: int, function: str, **options: Any) -> Race:
    ours, command = _writing(materials, function, model=materials.source, **options)
    return Race(ours, command=command)


def upload(materials: Materials, size: int) -> Race:
    ours = partial(gpt1.upload, materials.classifier, repo_id="user/name", dry_run=True)
    return Race(ours, command=["upload", materials.classifier, "--repo_id", "user/name", "--dry_run"])


def open_page(materials: Materials, size: int) -> Race:
    """Take the steps of `app`, which itself runs until it is stopped."""
    from modeling_gpt1.page.server import serving  # It imports Gradio.

    classifier = materials.classifier

    def load_page() -> None:
        with serving(ServedModel.load(classifier, transform=None), port=None) as address, urlopen(address) as page:
            page.read()

    return Race(load_page)


CALLS = {
    "tokenizer": Call("`tokenizer(text)`", 100, "{:,} sentences", tokenize_each),
    "tokenizer_batch": Call("`tokenizer(texts)`", 500, "{:,} sentences", tokenize_batch),
    "pipeline": Call("`pipeline`, one at a time", 5, "{} sentences", partial(classify, batch_size=1)),
    "pipeline_batch": Call("`pipeline`, in batches of 32", 32, "{} sentences", partial(classify, batch_size=32)),
    "model_generate": Call("`model.generate`, 32 tokens after 32", 1, "{} row(s)", generate_rows),
    "story_cloze": Call("Training, like Story Cloze", 10, "{} rows", partial(train, workload="story_cloze")),
    "sst2": Call("Training, like SST-2", 16, "{} rows", partial(train, workload="sst2")),
    "pretraining": Call("Pre-training", 1, "{} × 512 tokens", partial(train, workload="pretraining")),
    "generate": Call("`generate`", 12, "{} tokens", generate),
    "generate_onnx": Call("`generate`, ONNX int8", 12, "{} tokens", partial(generate, format="onnx")),
    "generate_ct2": Call("`generate`, CTranslate2 int8", 12, "{} tokens", partial(generate, format="ctranslate2")),
    "predict": Call("`predict`", 20, "{} rows", partial(use_head, function="predict")),
    "predict_onnx": Call("`predict`, ONNX int8", 20, "{} rows", partial(use_head, function="predict", format="onnx")),
    "evaluate": Call("`evaluate`", 20, "{} rows", partial(use_head, function="evaluate")),
    "explain": Call("`explain`", 10, "{} words", explain),
    "surprisal": Call("`surprisal`", 10, "{} sentences", surprisal),
    "perplexity": Call("`perplexity`", 200, "{:,} words", perplexity),
    "zero_shot": Call("`zero_shot`", 20, "{} rows", zero_shot),
    "finetune": Call("`finetune`, one epoch", 30, "{} rows", finetune),
    "reproduce": Call("`reproduce`, one epoch of SST-2", 8, "{} rows", partial(experiment, function="reproduce")),
    "ablate": Call("`ablate`, one variant", 8, "{} rows", partial(experiment, function="ablate", variants=["frozen"])),
    "transfer": Call("`transfer`, one depth", 8, "{} rows", partial(experiment, function="transfer", layers=[1])),
    "pretrain": Call("`pretrain`, the small model", 3, "{} updates", pretrain),
    "train_tokenizer": Call("`train_tokenizer`", 10_000, "{:,} words", train_tokenizer),
    "convert": Call("`convert`", 0, "", partial(rewrite, function="convert")),
    "export": Call("`export`, int8", 0, "", partial(rewrite, function="export", format="onnx", quantization="int8")),
    "upload": Call("`upload`, a dry run", 0, "", upload),
    "app": Call("`app`, until the page loads", 0, "", open_page),
    "demo": Call("`demo`", 0, "", partial(rewrite, function="demo")),
}


def _stock_classifying(materials: Materials, texts: list[str], batch_size: int) -> dict[str, Work]:
    return {"OpenAIGPT": partial(materials.stock_pipeline, texts, batch_size=batch_size)}


def _peers_scoring(materials: Materials, batches: Sequence[torch.Tensor]) -> dict[str, Work]:
    @torch.inference_mode()
    def score(model: Any) -> None:
        for ids in batches:
            model(ids, labels=ids)

    return {name: partial(score, model) for name, model in materials.peers.items()}


def _generate(model: Any, prompts: torch.Tensor, count: int) -> None:
    model.generate(prompts, attention_mask=torch.ones_like(prompts), do_sample=False, max_new_tokens=count)


def _writing(materials: Materials, function: str, **options: Any) -> tuple[Work, list[Any]]:
    """Return a call of a function that writes a folder, and the same as a command."""
    flags = []
    for name, value in options.items():
        flags += [f"--{name}", *value] if isinstance(value, list) else [f"--{name}", value]
    command = [function.replace("_", "-"), *flags, "--output_dir", materials.new_folder()]
    run = getattr(gpt1, function)
    return partial(_in_new_folder, lambda folder: run(output_dir=folder, **options)), command


def _in_new_folder(work: Callable[[str], Any]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        work(folder)
