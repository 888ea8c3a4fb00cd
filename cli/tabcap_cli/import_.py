from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from tabcap_cli.console import say


class Normalization(StrEnum):
    clip = "clip"
    imagenet = "imagenet"


def import_(
    file: Annotated[Path, typer.Argument(help="The authors' pytorch_model.bin.<epoch>, from stage 2.")],
    vocabulary: Annotated[Path, typer.Option(help="CLIP's merge table, bpe_simple_vocab_16e6.txt.gz.")],
    normalization: Annotated[
        Normalization, typer.Option(help="clip for CLEVR-Change; imagenet for OpenImages-I and Spot-the-Diff.")
    ],
    out: Annotated[Path, typer.Option(help="The checkpoint folder to write.")],
) -> None:
    """Convert a TAB4IDC checkpoint from the authors' format. The file is loaded as weights only."""
    from tabcap_training.authors import import_checkpoint
    from tabcap_training.checkpoint import save_checkpoint

    checkpoint = import_checkpoint(file, vocabulary, normalization.value)
    save_checkpoint(checkpoint, out)
    say(
        f"Imported {checkpoint.spec.name}. A CLIP4IDC file has the same tensors but is another model: try a known pair."
    )
    print(out)
