"""Continue a prompt, printing the words as they come."""

from transformers import TextStreamer, set_seed

from ..model.tokenization_gpt1 import GPT1Tokenizer
from ..training.start import load_language_model
from .common import Parser, positive

_DEFAULT_NEW_TOKENS = 100


def run(argv: list[str]) -> None:
    parser = Parser("generate", __doc__)
    parser.add_argument("text", nargs="?", metavar="PROMPT", help="default: the start of a paragraph")
    parser.add_argument("--prompt", help="the same, as a flag")
    parser.add_model()
    parser.add_argument("--max_new_tokens", type=positive, help=f"default: {_DEFAULT_NEW_TOKENS}, or what fits")
    parser.add_argument("--temperature", type=float, default=0.8, help="0 takes the likeliest token; default: 0.8")
    parser.add_argument("--top_k", type=int, default=40, help="default: 40")
    parser.add_argument("--top_p", type=float, default=1.0)
    parser.add_argument("--repetition_penalty", type=float, default=1.0)
    parser.add_argument("--seed", type=int, help="default: another text each time")
    (flags,) = parser.parse(argv)

    prompt = flags.prompt or flags.text or ""
    tokenizer = GPT1Tokenizer.from_pretrained(flags.model, task_tokens=False)
    model = load_language_model(flags.model)
    ids = tokenizer.encode(prompt, verbose=False) or [tokenizer.newline_token_id]
    limit = model.config.max_position_embeddings
    new_tokens = flags.max_new_tokens or max(1, min(_DEFAULT_NEW_TOKENS, limit - len(ids)))
    if len(ids) + new_tokens > limit:
        raise ValueError(
            f"The prompt's {len(ids)} tokens and {new_tokens} new ones exceed the model's context of {limit}. "
            "Shorten the prompt, or lower --max_new_tokens."
        )
    if flags.seed is not None:
        set_seed(flags.seed)
    sampling = {name: getattr(flags, name) for name in ("temperature", "top_k", "top_p")} if flags.temperature else {}
    print(prompt.rstrip(), end="", flush=True)
    model.generate(
        **tokenizer.pad({"input_ids": [ids]}, return_tensors="pt").to(model.device),
        max_new_tokens=new_tokens,
        do_sample=bool(sampling),
        repetition_penalty=flags.repetition_penalty,
        use_cache=not model.config.lstm_size,
        streamer=TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True),
        **sampling,
    )
