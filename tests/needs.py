"""What some tests need from the machine. Without it they skip with the reason; in CI they fail instead."""

import os
import shutil
from pathlib import Path

import pytest

SHARED = Path(__file__).parents[2] / "shared"


def lacking(reason):
    if os.environ.get("CI"):
        pytest.fail(f"CI must provide this: {reason}")
    pytest.skip(reason)


def shared(relative):
    path = SHARED / relative
    if not path.exists():
        lacking(f"../shared/{relative} is not here")
    return path


def program(name):
    return shutil.which(name) or lacking(f"{name} is not on PATH")
