"""`tabcap status`: health, versions and current rates."""

from typing import TYPE_CHECKING, Annotated

import typer

from tabcap.errors import ServiceError
from tabcap_cli.console import say
from tabcap_cli.deploy import LOCAL_SERVER, Servers

if TYPE_CHECKING:
    from tabcap_clients.client.status import Status


def status(
    url: Servers = LOCAL_SERVER,
    seconds: Annotated[float, typer.Option(min=0.1, metavar="N", help="Measure rates over this long.")] = 2,
    as_json: Annotated[bool, typer.Option("--json", help="Print one line of JSON for each replica.")] = False,
) -> None:
    """Show each replica's health, versions and current rates.

    Exits with 1 if one is not ready or does not answer, and with 2 if none answers.
    """
    from tabcap_clients.client.operations import replicas
    from tabcap_clients.client.status import read_status

    ready: list[bool | None] = []
    for replica in replicas(url):
        try:
            state = read_status(replica, seconds)
        except ServiceError as error:
            say(f"error: {error.message}")
            ready.append(None)
        else:
            print(state.model_dump_json() if as_json else _describe(state))
            ready.append(state.ready)
    raise typer.Exit(0 if all(ready) else 2 if set(ready) == {None} else 1)


def _describe(state: "Status") -> str:
    latency = state.mean_latency_seconds
    rows = {
        "model": f"{state.model}, version {state.version} (exported: {', '.join(map(str, state.versions))})",
        "based on": state.derived_from,
        "terms": state.terms,
        "pairs": _rates(state.pairs_per_second),
        "errors": _rates(state.errors_per_second),
        "latency": "no requests" if latency is None else f"{1000 * latency:.0f} ms on average",
        "pending": f"{state.pending_pairs} of {state.pending_limit} pairs",
        "memory": f"{state.memory_bytes / 2**20:.0f} MiB",
        "restarts": str(state.restarts),
    } | {
        name: f"{stage.milliseconds_per_pair:.1f} ms a pair, in batches of {stage.pairs_per_batch:.1f}"
        for name, stage in state.stages.items()
    }
    heading = f"{state.url}: {'ready' if state.ready else 'NOT READY'}"
    return "\n".join([heading, *(f"  {name:<12}{text}" for name, text in rows.items() if text)])


def _rates(rates: dict[str, float]) -> str:
    parts = ", ".join(f"{rate:.1f} {name}" for name, rate in rates.items())
    return f"{sum(rates.values()):.1f}/s ({parts})" if rates else "0/s"
