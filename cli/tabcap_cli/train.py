from typing import Annotated

import typer

from tabcap_cli.console import say


def train(
    configs: Annotated[
        list[str], typer.Argument(metavar="CONFIG...", help='TOML files or bundled names such as "finetune", in order.')
    ],
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change one key, e.g. optimizer.rate=1e-3.")
    ] = None,
) -> None:
    """Train a model and print the folder of its best checkpoint. Run it again to resume."""
    from tabcap_training import loop
    from tabcap_training.config import read_config
    from tabcap_training.runs import is_first_process

    for config in [read_config(name, settings or ()) for name in configs]:  # all are checked before any work
        checkpoint = loop.train(config, say)
        if is_first_process():
            print(checkpoint)
    loop.leave_other_processes()
