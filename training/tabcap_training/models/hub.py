"""Finding pretrained weights by hub id or folder, and checking that they are the expected ones."""

import sys
from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache

from tabcap.errors import SetupError
from tabcap.files import file_hash

WEIGHTS = "model.safetensors"
REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "google/siglip-base-patch16-224": "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    "microsoft/resnet-50": "34c2154c194f829b11125337b98c8f5f9965ff19",
}
"""Commits on the hub, so that a later upload changes nothing here. `owner/name@revision` names any other."""


def fetch(source: str, name: str = WEIGHTS) -> Path:
    """One file of a model. A copy that was downloaded before is used without asking the hub."""
    if Path(source).is_dir():
        if not (Path(source) / name).is_file():
            raise SetupError(f"the folder {source} has no {name}")
        return Path(source) / name
    model, _, named = source.partition("@")
    revision = named or REVISIONS.get(model)
    try:
        if isinstance(cached := try_to_load_from_cache(model, name, revision=revision), str):
            return Path(cached)
        print(f"Downloading {name} of {source}; this is done once.", file=sys.stderr)  # a terminal also gets a bar
        return Path(hf_hub_download(model, name, revision=revision))
    except Exception as error:  # the hub's errors share no base class with those of its HTTP client
        cause = str(error).strip().partition("\n")[0]
        raise SetupError(f'"{source}" is not a folder, and its {name} cannot be downloaded: {cause}') from error


def fetch_weights(source: str, sha256: str | None) -> Path:
    path = fetch(source)
    if sha256 is not None and (found := file_hash(path)) != sha256:
        raise SetupError(
            f'the backbone "{source}" has checksum {found[:12]}, but the checkpoint was trained on {sha256[:12]}; '
            "set backbone.source in its spec.json to a folder with the original weights, or to owner/name@revision"
        )
    return path
