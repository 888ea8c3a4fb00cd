"""What a date is given as: a path, an address, several of those with commas between them, or a name for GDAL."""

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from tabcap_clients.jobs.rows import digest

_ADDRESS = re.compile(r"(?i)(/vsicurl/)?https?://")
_SECRETS = re.compile(r"(?i)(https?://)(?:[^/\s]*@)?([^\s?,'\"]*)(?:\?[^\s,'\"]*)?")
# GDAL's errors give a file's name with its query, but without the rest of its address.
_QUERY = re.compile(r"""\?[^\s=?]+=\S*?(?=[,:'"]?(?:\s|$)|,https?://)""")


def is_address(name: str) -> bool:
    return bool(_ADDRESS.match(name))


def exists(name: str) -> bool:
    # Unlike Path.exists, this is simply false for a list of files that is too long to be one name.
    return os.path.exists(name)  # noqa: PTH110


def is_folder(name: str) -> bool:
    return exists(name) and Path(name).is_dir()


def parts_of(name: str) -> list[str]:
    """The files of a list. A comma inside an address parts nothing."""
    if exists(name):
        return [name]
    return [part.strip() for part in re.split(r",(?=\s*https?://)" if is_address(name) else ",", name) if part.strip()]


def path_of(name: str) -> Path:
    """Of its first file, for the clues that names hold."""
    first = next(iter(parts_of(name)), name)
    return Path(unquote(urlsplit(first.removeprefix("/vsicurl/")).path) if is_address(first) else first)


def without_secrets(text: str) -> str:
    """A signed address has a key in its query, and no message or report may pass that on."""
    return _SECRETS.sub(r"\1\2", _QUERY.sub("", text))


def identity(name: str) -> str:
    """As run.json records it. A file's address is the same under a new signature, but a service's query tells."""
    if exists(name):
        return str(Path(name).resolve())
    is_service = is_address(name) and "?" in name and not path_of(name).suffix
    return f"{without_secrets(name)} ({digest(name)})" if is_service else without_secrets(name)


def absolute(name: str) -> str:
    """A name that holds in any working directory."""
    parts = parts_of(name)
    return ",".join(str(Path(part).absolute()) for part in parts) if all(map(exists, parts)) else name
