"""Progress and messages go to stderr, so that stdout holds results alone."""

from rich.console import Console

# Markup is off because messages quote file names, which may hold brackets.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str) -> None:
    console.print(message)
