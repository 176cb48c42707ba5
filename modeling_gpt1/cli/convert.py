"""Write the 2018 checkpoint, or one that an OpenAIGPT* class saved, in this package's format."""

from ..hub.conversion import convert
from .common import Parser, checkpoint, local_path


def run(argv: list[str]) -> None:
    parser = Parser("convert", __doc__)
    parser.add_model()
    parser.add_argument("--tokenizer", type=checkpoint, help="default: that of --model")
    parser.add_argument("--output_dir", type=local_path, required=True)
    (flags,) = parser.parse(argv)
    notes = convert(flags.model, flags.output_dir, flags.tokenizer)
    print(f"Wrote {flags.output_dir}.", *notes, sep="\n")
