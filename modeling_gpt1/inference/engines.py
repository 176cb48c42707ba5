"""Exported models, run by their engines behind the calls that `predict` and `generate` make of ours."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from transformers.modeling_outputs import CausalLMOutput

from ..extras import import_extra
from ..model.configuration_gpt1 import GPT1Config
from ..model.tokenization_gpt1 import GPT1Tokenizer
from .decoding import decode

ONNX_FILE, CTRANSLATE2_FILE = "model.onnx", "model.bin"
CONFIG_FILE = "gpt1_config.json"  # CTranslate2 has a config.json of its own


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
        runtime = import_extra("onnxruntime", f"The export {folder}")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        try:
            self.session = runtime.InferenceSession(folder / ONNX_FILE, options, ["CPUExecutionProvider"])
        except Exception as error:  # its kinds share no narrower base
            raise ValueError(f"{folder / ONNX_FILE} does not load: {error}") from error

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None, **options: Any) -> CausalLMOutput:
        mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        shape = (-1, *filter(None, [options.get("num_choices")]), input_ids.shape[-1])
        inputs = {"input_ids": input_ids.reshape(shape).numpy(), "attention_mask": mask.reshape(shape).numpy()}
        return CausalLMOutput(logits=torch.from_numpy(self.session.run(["logits"], inputs)[0]))

    def generate(self, ids: Tensor, **options: Any) -> Tensor:
        """The graph has no cache, so it reads the whole text for each token."""
        return decode(lambda text: self(text).logits[:, -1], ids, self.config.eos_token_id, **options)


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
    return (OnnxModel if Path(checkpoint, ONNX_FILE).exists() else CTranslate2Model)(Path(checkpoint))
