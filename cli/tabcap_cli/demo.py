from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from PIL import Image

from tabcap import Edit, SetupError
from tabcap.bundled import example_pairs
from tabcap.images import ImageSource, read_image
from tabcap_cli.connection import bundled_repository, open_captioner
from tabcap_cli.console import say


def demo(out: Annotated[Path, typer.Option(help="Where the pictures go.")] = Path("build/demo")) -> None:
    """Caption the example pairs with the bundled model, through Triton where it runs, and save pictures of them."""
    from tabcap_clients.reports.overlay import draw_overlay

    out.mkdir(parents=True, exist_ok=True)
    repository, pairs = bundled_repository(), example_pairs()
    requests: list[tuple[str, tuple[Path, ImageSource], Edit | None]] = [
        *((name, pair, None) for name, pair in pairs.items()),
        ("arrival-zeroed", pairs["arrival"], Edit(zero=True)),
        ("arrival-knocked", (pairs["arrival"][0], _knocked(pairs["arrival"][1])), None),
    ]
    with ExitStack() as stack:
        try:
            url = _start_triton(stack, repository)
        except SetupError as error:
            say(f"The same stages run in process, without a server. {error.message}")
            captioner = stack.enter_context(open_captioner(None, repository))
        else:
            say(f"Sending the examples to {url} over gRPC")
            captioner = stack.enter_context(open_captioner(url, None))
        for name, (before, after), edit in requests:
            result = captioner.caption(before, after, edit=edit, id=name)
            draw_overlay(before, after, result).save(out / f"{name}.png")
            remark = " (after aligning the two)" if result.alignment else ""
            print(f"{name:15} {result.score:.2f}  {result.caption}{remark}", flush=True)
    say(f"The pictures are in {out}")


def _knocked(path: Path) -> np.ndarray:
    """The picture as a camera would take it that was turned by 5° and zoomed in."""
    image = Image.fromarray(read_image(path)).rotate(5, Image.Resampling.BICUBIC)
    width, height = image.size
    return np.asarray(image.resize(image.size, box=(0.07 * width, 0.07 * height, 0.95 * width, 0.93 * height)))


def _start_triton(stack: ExitStack, repository: Path) -> str:
    from tabcap_serving.triton import check_machine

    check_machine()  # before the server's own imports, which exist only where Triton does

    from tabcap_serving.server import running_server

    say("Starting Triton")
    url = stack.enter_context(running_server(repository)).url
    stack.callback(say, "Stopping Triton")
    return url
