"""Runs an export in ONNX Runtime or CTranslate2, as a module that `predict` and `generate` can run."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig
from transformers.modeling_outputs import CausalLMOutput

from ..integration.config import GPT1Config
from ..integration.tokenizer import GPT1Tokenizer
from ..support.extras import import_extra

CONFIG_FILE = "gpt1_config.json"  # Each engine has a config.json of its own.
ONNX_FILE = "onnx/model.onnx"
QUANTIZED_ONNX_FILE = "onnx/model_quantized.onnx"
ONNX_FILES = (ONNX_FILE, QUANTIZED_ONNX_FILE)
CTRANSLATE2_FILE = "model.bin"


class Engine(nn.Module):
    """An exported model. It takes and returns tensors on the CPU."""

    device = torch.device("cpu")

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.name_or_path = str(folder)
        self.config = GPT1Config.from_json_file(folder / CONFIG_FILE)
        self.generation_config = GenerationConfig(eos_token_id=self.config.eos_token_id)

    def can_generate(self) -> bool:
        return self.config.architectures == ["GPT1ForCausalLM"]


class OnnxModel(Engine):
    """A task head or a language model in ONNX Runtime. It runs the int8 graph if the folder has one."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.folder = folder
        self.runtime = import_extra("onnxruntime", f"The export {folder}")

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        num_choices: int | None = None,
        **torch_options: Any,
    ) -> CausalLMOutput:
        if attention_mask is None:
            attention_mask = torch.ones_like(input_ids)
        if num_choices:  # The graph takes (examples, choices, length).
            input_ids = input_ids.unflatten(0, (-1, num_choices))
            attention_mask = attention_mask.unflatten(0, (-1, num_choices))
        inputs = {"input_ids": input_ids.numpy(), "attention_mask": attention_mask.numpy()}
        if cache := _empty_cache(self.session, batch_size=len(input_ids)):
            inputs.update(cache, num_logits_to_keep=np.array(0, np.int64))
        (logits,) = self.session.run(["logits"], inputs)
        return CausalLMOutput(logits=torch.from_numpy(logits))

    def start_decoding(self, batch_size: int) -> Callable[[Tensor], Tensor]:
        """Return a function that gives the next token's logits, for texts that grow between its calls."""
        return _CachedOnnxDecoder(self.session, batch_size)

    @cached_property
    def session(self) -> Any:
        is_quantized = (self.folder / QUANTIZED_ONNX_FILE).exists()
        return self.open_graph(QUANTIZED_ONNX_FILE if is_quantized else ONNX_FILE)

    def open_graph(self, name: str) -> Any:
        """Open one of the folder's graphs, on as many threads as torch uses."""
        path = self.folder / name
        options = self.runtime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        try:
            return self.runtime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no narrower base class.
            raise ValueError(f"{path} does not load: {error}") from error


class _CachedOnnxDecoder:
    """Runs a language model's graph on the tokens that it has not seen yet, and keeps its cache."""

    def __init__(self, session: Any, batch_size: int) -> None:
        self.session = session
        self.cache = _empty_cache(session, batch_size)
        self.cached_tokens = 0

    def __call__(self, ids: Tensor) -> Tensor:
        inputs = {
            "input_ids": ids[:, self.cached_tokens :].numpy(),
            "attention_mask": np.ones(ids.shape, np.int64),
            "num_logits_to_keep": np.array(1, np.int64),
        }
        logits, *keys_and_values = self.session.run(None, inputs | self.cache)
        self.cache = dict(zip(self.cache, keys_and_values, strict=True))
        self.cached_tokens = ids.shape[1]
        return torch.from_numpy(logits[:, -1])


def _empty_cache(session: Any, batch_size: int) -> dict[str, np.ndarray]:
    """Return keys and values for no tokens, by the name of their input. A task head's graph takes none."""
    cache = {}
    for graph_input in session.get_inputs():
        if graph_input.name.startswith("past_key_values."):
            _batch, heads, _length, head_dim = graph_input.shape
            cache[graph_input.name] = np.zeros((batch_size, heads, 0, head_dim), np.float32)
    return cache


class CTranslate2Model(Engine):
    """A language model in CTranslate2, which has its own loop for generating."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.library = import_extra("ctranslate2", f"The export {folder}")
        self.tokens = vocabulary(GPT1Tokenizer.from_pretrained(folder), self.config)
        try:
            self.generator = self.library.Generator(str(folder), intra_threads=torch.get_num_threads())
        except RuntimeError as error:
            raise ValueError(f"{folder / CTRANSLATE2_FILE} does not load: {error}") from error

    def forward(self, input_ids: Tensor) -> CausalLMOutput:
        logits = self.generator.forward_batch(input_ids.tolist())
        return CausalLMOutput(logits=torch.tensor(np.array(logits)))

    def generate(
        self,
        input_ids: Tensor,
        *,
        max_new_tokens: int,
        streamer: Any,
        repetition_penalty: float,
        do_sample: bool,
        temperature: float = 1.0,
        top_k: int = 0,
        top_p: float = 1.0,
        **torch_options: Any,
    ) -> Tensor:
        """Return the prompts with their continuations. The keywords mean what they do in transformers."""

        def stream(step: Any) -> None:
            streamer.put(torch.tensor([step.token_id]))

        # CTranslate2 reads its seed only when it first samples.
        self.library.set_random_seed(int(torch.randint(2**31, ())))
        end_tokens = np.atleast_1d(self.config.eos_token_id).tolist()
        prompts = [[self.tokens[index] for index in row] for row in input_ids.tolist()]
        if streamer:
            streamer.put(input_ids)
        results = self.generator.generate_batch(
            prompts,
            max_length=max_new_tokens,
            include_prompt_in_result=False,
            end_token=end_tokens,
            return_end_token=True,
            repetition_penalty=repetition_penalty,
            sampling_temperature=temperature,
            sampling_topk=top_k if do_sample else 1,
            sampling_topp=top_p,
            callback=stream if streamer else None,
        )
        if streamer:
            streamer.end()

        continuations = [torch.tensor(result.sequences_ids[0]) for result in results]
        padded = pad_sequence(continuations, batch_first=True, padding_value=end_tokens[0])
        return torch.cat([input_ids, padded], dim=1)


def vocabulary(tokenizer: GPT1Tokenizer, config: GPT1Config) -> list[str]:
    """Return a name for each row of the embeddings, of which there may be more than tokens."""
    tokens = tokenizer.convert_ids_to_tokens(range(min(len(tokenizer), config.vocab_size)))
    unused = [f"<unused {index}>" for index in range(len(tokens), config.vocab_size)]
    return tokens + unused
