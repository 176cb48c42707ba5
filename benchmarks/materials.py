"""The texts and the models that `benchmarks.speed` runs on. Each is made once, and never while the clock runs."""

import re
import tempfile
from functools import cached_property
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from transformers import OpenAIGPTForSequenceClassification, OpenAIGPTLMHeadModel, OpenAIGPTTokenizer, pipeline

import modeling_gpt1 as gpt1

from .peers import gpt2_like

_SENTENCE = re.compile(r"[A-Z][^.!?]{30,200}[.!?]")


class Materials:
    """The inputs that come from one text, and the models that come from one checkpoint.

    Args:
        source: An `OpenAIGPT` checkpoint.
        folder: Takes the files that the calls read and write.
    """

    def __init__(self, source: str, text: str, folder: Path) -> None:
        self.source = source
        self.text = " ".join(text.split())
        self.folder = folder
        self.tokenizer = gpt1.GPT1Tokenizer.from_pretrained(source)
        self.stock_tokenizer = OpenAIGPTTokenizer.from_pretrained(source, pad_token="<unk>")

    def sentences(self, count: int) -> list[str]:
        return list(islice(cycle(_SENTENCE.findall(self.text)), count))

    def words(self, count: int) -> str:
        return " ".join(islice(cycle(self.text.split()), count))

    def table(self, count: int) -> pd.DataFrame:
        """Return sentences with made-up labels."""
        return pd.DataFrame({"text": self.sentences(count), "label": [index % 2 for index in range(count)]})

    def sst2(self, count: int) -> Path:
        """Return a `data_dir` that has that table for each split of SST-2."""
        folder = self.new_folder() / "SST-2"
        folder.mkdir()
        rows = "".join(f"{text}\t{label}\n" for text, label in self.table(count).itertuples(index=False))
        for name in ("train.tsv", "dev.tsv"):
            (folder / name).write_text(f"sentence\tlabel\n{rows}", encoding="utf-8")
        return folder.parent

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def save(self, content: pd.DataFrame | str) -> Path:
        """Write a table or a text to a new file."""
        name, text = ("text.txt", content) if isinstance(content, str) else ("table.csv", content.to_csv(index=False))
        path = self.new_folder() / name
        path.write_text(text, encoding="utf-8")
        return path

    @cached_property
    def language_model(self) -> Any:
        return _warmed_up(gpt1.GPT1ForCausalLM.from_pretrained(self.source))

    @cached_property
    def peers(self) -> dict[str, Any]:
        """The other language models. GPT-2 takes only the size, and has random weights."""
        gpt2 = gpt2_like(self.language_model.config, bos_token_id=0, eos_token_id=None, pad_token_id=0)
        return {"OpenAIGPT": _warmed_up(OpenAIGPTLMHeadModel.from_pretrained(self.source)), "GPT2": _warmed_up(gpt2)}

    @cached_property
    def pipeline(self) -> Any:
        model = _warmed_up(gpt1.GPT1ForSequenceClassification.from_pretrained(self.source))
        return pipeline("text-classification", model, tokenizer=self.tokenizer, device="cpu")

    @cached_property
    def stock_pipeline(self) -> Any:
        model = _warmed_up(OpenAIGPTForSequenceClassification.from_pretrained(self.source, pad_token_id=0))
        return pipeline("text-classification", model, tokenizer=self.stock_tokenizer, device="cpu", truncation=True)

    @cached_property
    def classifier(self) -> Path:
        """The folder of a model from `finetune`, which reads a cue after each text."""
        folder = self.new_folder()
        gpt1.finetune(self.table(20), folder, model=self.source, freeze_backbone=True)
        return folder

    def exported(self, source: Any, format: Any) -> Path:
        """Return the folder of an int8 export."""
        folder = self.folder / f"{Path(source).name}-{format}"
        if not folder.exists():
            gpt1.export(source, output_dir=folder, format=format, quantization="int8")
        return folder


@torch.no_grad()
def _warmed_up(model: Any) -> Any:
    """Run a model once, which pages its weights in."""
    model.eval()(torch.ones((1, 4), dtype=torch.long))
    return model
