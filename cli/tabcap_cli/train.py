from typing import Annotated

import typer

from tabcap_cli.console import say


def train(
    config: Annotated[str, typer.Argument(help='A TOML file, or a bundled configuration such as "compact".')],
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change one key, e.g. optimizer.rate=1e-3.")
    ] = None,
) -> None:
    """Train a model and print the folder of its best checkpoint. Run it again to resume."""
    from tabcap_training import loop
    from tabcap_training.config import read_config

    print(loop.train(read_config(config, settings or ()), say))
