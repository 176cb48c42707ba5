"""Size, generation speed and perplexity of a language model in fp32 and with torchao's int8 schemes."""

import argparse
import tempfile
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median

import torch
from torchao.quantization import Int8DynamicActivationInt8WeightConfig, Int8WeightOnlyConfig
from transformers import TorchAoConfig

from modeling_gpt1 import RELEASED_MODEL, GPT1ForCausalLM, GPT1Tokenizer
from modeling_gpt1.data import CorpusSource
from modeling_gpt1.inference.perplexity import measure_perplexity

from .measuring import timed

SCHEMES = {
    "fp32": None,
    "int8 weights": Int8WeightOnlyConfig,
    "int8 weights and activations": Int8DynamicActivationInt8WeightConfig,
}
_NEW_TOKENS, _ROUNDS = 32, 3


def saved_megabytes(model: GPT1ForCausalLM) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        model.save_pretrained(scratch)
        return sum(path.stat().st_size for path in Path(scratch).glob("*.safetensors")) / 1e6


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--novel", required=True, help="a text file")
    parser.add_argument("--paragraphs", type=int, default=60, help="scored, from its start; default: 60")
    parser.add_argument("--model", default=RELEASED_MODEL)
    flags = parser.parse_args(argv)

    tokenizer = GPT1Tokenizer.from_pretrained(flags.model)
    paragraphs = list(islice(CorpusSource(flags.novel).paragraphs(), flags.paragraphs))
    prompt = torch.tensor([tokenizer.encode("It was late")])
    print(f"{'':<30}{'MB':>6}{'Tokens/s':>10}{'Perplexity':>12}{'Tokens scored':>15}")
    for name, scheme in SCHEMES.items():
        model = GPT1ForCausalLM.from_pretrained(flags.model, quantization_config=scheme and TorchAoConfig(scheme()))
        generate = partial(model.generate, prompt, min_new_tokens=_NEW_TOKENS, max_new_tokens=_NEW_TOKENS)
        speed = _NEW_TOKENS / median(timed(generate, "cpu")[0] for _ in range(_ROUNDS))
        scores = measure_perplexity(model, tokenizer, paragraphs)
        size = saved_megabytes(model)
        print(f"{name:<30}{size:>6.0f}{speed:>10.1f}{scores['perplexity']:>12.2f}{scores['tokens']:>15,}", flush=True)


if __name__ == "__main__":
    main()
