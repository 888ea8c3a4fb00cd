"""The files that ship with tabcap: the bundled model's trained part, and the example pairs."""

from pathlib import Path

_ASSETS = Path(__file__).parent / "assets"
BUNDLED_CHECKPOINT = _ASSETS / "bundled"
EXAMPLES = _ASSETS / "examples"


def example_pairs() -> dict[str, tuple[Path, Path]]:
    """Each example's name, with its before and after image."""
    return {path.stem: (path, EXAMPLES / "after" / path.name) for path in sorted((EXAMPLES / "before").iterdir())}
