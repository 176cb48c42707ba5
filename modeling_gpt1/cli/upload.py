"""Publish a checkpoint and its model card to the Hugging Face Hub, with your `hf auth login`."""

from ..hub.publishing import Upload
from .common import Parser, local_path


def run(argv: list[str]) -> None:
    parser = Parser("upload", __doc__)
    parser.add_argument("checkpoint", type=local_path, help="a folder with a model and its tokenizer")
    parser.add_argument("--repo_id", required=True, metavar="USER/NAME")
    parser.add_argument("--private", action="store_true")
    parser.add_argument("--revision", help="a branch, which is made if need be; default: main")
    parser.add_argument("--create_pr", action="store_true", help="open a pull request")
    parser.add_argument("--license", default="mit", help="for the card; default: mit, as the released weights have")
    parser.add_argument("--dry_run", action="store_true", help="list the files and show the card, with no network")
    (flags,) = parser.parse(argv)

    upload = Upload.prepare(flags.checkpoint, flags.repo_id, flags.revision, flags.license)
    if not flags.dry_run:
        print(f"Uploaded and checked: {upload.send(flags.private, flags.create_pr)}")
        return
    print(f"These files would go to {flags.repo_id}:")
    for name, path in upload.files.items():
        print(f"{path.stat().st_size:>14,}  {name}")
    print(f"{len(upload.card.encode()):>14,}  README.md\n\n{upload.card}")
