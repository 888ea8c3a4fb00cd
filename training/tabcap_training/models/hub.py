"""Finding pretrained weights by hub id or folder, and checking that they are the expected ones."""

import sys
from pathlib import Path

from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache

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
        # The hub's own progress bar shows only in a terminal, and does not say which model it is for.
        if megabytes := round((get_hf_file_metadata(hf_hub_url(model, name, revision=revision)).size or 0) / 1e6):
            print(f"Downloading {name} of {source} ({megabytes:,} MB); this is done once.", file=sys.stderr)
        return Path(hf_hub_download(model, name, revision=revision))
    except Exception as error:  # the hub's errors share no base class with those of its HTTP client
        cause = str(error).strip().partition("\n")[0]
        raise SetupError(
            f'"{source}" is not a folder, and its {name} cannot be downloaded ({cause}); '
            "docs/install.md says how to work without a network"
        ) from error


def fetch_weights(source: str, sha256: str | None) -> Path:
    path = fetch(source)
    if sha256 is not None and (found := file_hash(path)) != sha256:
        raise SetupError(
            f'the backbone "{source}" has checksum {found[:12]}, but the checkpoint was trained on {sha256[:12]}; '
            "in its spec.json, set that source to a folder with the original weights, or to owner/name@revision"
        )
    return path
