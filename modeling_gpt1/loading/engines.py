"""Exported models, run by their engines behind the calls that `predict` and `generate` make of ours."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from transformers.modeling_outputs import CausalLMOutput

from ..model.configuration_gpt1 import GPT1Config
from ..model.tokenization_gpt1 import GPT1Tokenizer
from ..support.extras import import_extra
from .decoding import decode

ONNX_FILE, GENERATOR_FILE, CTRANSLATE2_FILE = "model.onnx", "generator.onnx", "model.bin"
CONFIG_FILE = "gpt1_config.json"  # CTranslate2 has a config.json of its own
_CACHE_GROWTH = 32  # tokens: growing copies the cache, and each step reads the unused places too


class Engine(nn.Module):
    """It takes and gives tensors on the CPU."""

    device = torch.device("cpu")

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.name_or_path, self.config = str(folder), GPT1Config.from_json_file(folder / CONFIG_FILE)
        self.generation_config = transformers.GenerationConfig(eos_token_id=self.config.eos_token_id)

    def can_generate(self) -> bool:
        return self.config.architectures == ["GPT1ForCausalLM"]


class OnnxModel(Engine):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.runtime = import_extra("onnxruntime", f"The export {folder}")

    @cached_property
    def session(self) -> Any:
        return self._open(ONNX_FILE)

    @cached_property
    def generator(self) -> Any:
        return self._open(GENERATOR_FILE)

    def _open(self, name: str) -> Any:
        options, path = self.runtime.SessionOptions(), Path(self.name_or_path, name)
        options.intra_op_num_threads = torch.get_num_threads()
        try:
            return self.runtime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # its kinds share no narrower base
            raise ValueError(f"{path} does not load: {error}") from error

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None, **options: Any) -> CausalLMOutput:
        mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        shape = (-1, *filter(None, [options.get("num_choices")]), input_ids.shape[-1])
        inputs = {"input_ids": input_ids.reshape(shape).numpy(), "attention_mask": mask.reshape(shape).numpy()}
        return CausalLMOutput(logits=torch.from_numpy(self.session.run(["logits"], inputs)[0]))

    def generate(self, ids: Tensor, **options: Any) -> Tensor:
        if Path(self.name_or_path, GENERATOR_FILE).exists():
            return decode(_OnnxSteps(self.generator, len(ids)), ids, self.config.eos_token_id, **options)
        # Earlier exports have no graph with a cache, so each token costs the whole text.
        return decode(lambda text: self(text).logits[:, -1], ids, self.config.eos_token_id, **options)


class _OnnxSteps:
    """The next token's logits, for a text that grows between calls."""

    def __init__(self, session: Any, rows: int) -> None:
        _, _, *past = session.get_inputs()
        _, heads, _, head_dim = past[0].shape
        self.session, self.names, self.seen = session, [each.name for each in past], 0
        self.cache = np.zeros((len(past), rows, heads, 0, head_dim), np.float32)

    def __call__(self, ids: Tensor) -> Tensor:
        (rows, end), room = ids.shape, self.cache.shape[3]
        mask = np.ones((rows, room + end - self.seen), np.int64)
        mask[:, self.seen : room] = 0
        inputs = {"input_ids": ids[:, self.seen :].numpy(), "attention_mask": mask}
        logits, *new = self.session.run(None, inputs | dict(zip(self.names, self.cache, strict=True)))
        if end > room:
            self.cache = np.pad(self.cache, [(0, 0)] * 3 + [(0, end - room + _CACHE_GROWTH), (0, 0)])
        self.cache[:, :, :, self.seen : end], self.seen = new, end
        return torch.from_numpy(logits)


class CTranslate2Model(Engine):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.library = import_extra("ctranslate2", f"The export {folder}")
        self.tokens = vocabulary(GPT1Tokenizer.from_pretrained(folder), self.config)
        try:
            self.generator = self.library.Generator(str(folder), intra_threads=torch.get_num_threads())
        except RuntimeError as error:
            raise ValueError(f"{folder / CTRANSLATE2_FILE} does not load: {error}") from error

    def forward(self, input_ids: Tensor) -> CausalLMOutput:
        return CausalLMOutput(logits=torch.tensor(np.array(self.generator.forward_batch(input_ids.tolist()))))

    def generate(
        self, ids: Tensor, max_new_tokens: int, streamer: Any, repetition_penalty: float, **how: Any
    ) -> Tensor:
        ends = np.atleast_1d(self.config.eos_token_id).tolist()
        sampling = {
            f"sampling_{name.replace('_', '')}": how[name] for name in ("temperature", "top_k", "top_p") if name in how
        }
        self.library.set_random_seed(int(torch.randint(2**31, ())))  # which it reads when it first samples
        if streamer:
            streamer.put(ids)
        results = self.generator.generate_batch(
            [[self.tokens[index] for index in row] for row in ids.tolist()],
            max_length=max_new_tokens,
            include_prompt_in_result=False,
            end_token=ends,
            return_end_token=True,
            repetition_penalty=repetition_penalty,
            callback=streamer and (lambda step: streamer.put(torch.tensor([step.token_id]))),
            **sampling,
        )
        if streamer:
            streamer.end()
        rows = [torch.tensor(result.sequences_ids[0]) for result in results]
        return torch.cat([ids, nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=ends[0])], dim=1)


def vocabulary(tokenizer: GPT1Tokenizer, config: GPT1Config) -> list[str]:
    """A name for each row of the embeddings, which may be more than the tokens."""
    tokens = tokenizer.convert_ids_to_tokens(range(min(len(tokenizer), config.vocab_size)))
    return tokens + [f"<unused {index}>" for index in range(len(tokens), config.vocab_size)]


def is_export(checkpoint: str) -> bool:
    return Path(checkpoint, CONFIG_FILE).is_file()


def open_export(checkpoint: str) -> Engine:
    return (OnnxModel if any(Path(checkpoint).glob("*.onnx")) else CTranslate2Model)(Path(checkpoint))
