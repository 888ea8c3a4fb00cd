"""Finding pretrained weights by hub id or folder, and checking that they are the expected ones."""

from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache

from tabcap.errors import SetupError
from tabcap.files import file_hash

WEIGHTS = "model.safetensors"


def fetch(source: str, name: str = WEIGHTS) -> Path:
    """One file of a model. A copy that was downloaded before is used without asking the hub."""
    if Path(source).is_dir():
        if not (Path(source) / name).is_file():
            raise SetupError(f"the folder {source} has no {name}")
        return Path(source) / name
    try:
        cached = try_to_load_from_cache(source, name)
        return Path(cached if isinstance(cached, str) else hf_hub_download(source, name))
    except Exception as error:  # the hub's errors share no base class with those of its HTTP client
        cause = str(error).strip().partition("\n")[0]
        raise SetupError(f'"{source}" is not a folder, and its {name} cannot be downloaded: {cause}') from error


def fetch_weights(source: str, sha256: str | None) -> Path:
    path = fetch(source)
    if sha256 is not None and (found := file_hash(path)) != sha256:
        raise SetupError(
            f'the backbone "{source}" has checksum {found[:12]}, but the checkpoint was trained on {sha256[:12]}; '
            "set backbone.source in its spec.json to a folder with the original weights"
        )
    return path
