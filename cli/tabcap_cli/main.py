"""The entry point. Subcommands import their work late, so that `--help` is instant and extras stay optional."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from tabcap.errors import TabcapError
from tabcap_cli import (
    batch,
    camera,
    caption,
    data,
    datasets,
    demo,
    deploy,
    evaluate,
    events,
    export,
    import_,
    inspect,
    raster,
    review,
    serve,
    status,
    train,
    watch,
)
from tabcap_cli.console import say

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(demo.demo)
app.command()(caption.caption)
app.command()(batch.batch)
app.command()(raster.raster)
app.command()(camera.camera)
app.command()(watch.watch)
app.command()(events.events)
app.command()(review.review)
app.command()(inspect.inspect)
app.command()(export.export)
app.command()(serve.serve)
app.command()(deploy.deploy)
app.command()(status.status)
app.command()(train.train)
app.command()(evaluate.evaluate)
data.data.command()(datasets.scenes)
data.data.command()(datasets.public)
app.add_typer(data.data, name="data")
app.command("import")(import_.import_)

_EXTRAS = {
    "cpu": ("onnxruntime",),
    "serve": ("pytriton", "aiohttp", "grpc_health", "grpc_reflection", "psutil", "tokenizers", "cv2", "contourpy"),
    "export": ("torch", "onnx", "safetensors", "huggingface_hub"),
    "train": (
        "accelerate",
        "bert_score",
        "embreex",
        "matplotlib",
        "pycocoevalcap",
        "pycocotools",
        "tensorboard",
        "yaml",
    ),
    "geo": ("rasterio", "pyogrio", "shapely", "ukis_csmask"),
    "video": ("av", "paho", "requests"),
}


def _print_version(asked: bool) -> None:
    if asked:
        print(f"tabcap {version('tabcap')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Say what changed between two images, and where."""


def main() -> None:
    """Exit status: 0 done, 1 done but some pairs failed, 2 could not start."""
    try:
        app()
    except TabcapError as error:
        say(f"error: {error.message}")
        sys.exit(2)
    except OSError as error:
        say(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
        sys.exit(2)
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        extra = next((extra for extra, packages in _EXTRAS.items() if package in packages), None)
        if extra is None:
            raise
        extra = "train" if sys.argv[1] in ("train", "data") else extra  # it holds all that they need
        say(f'error: this needs {package}, from the "{extra}" extra')
        say(f'In a tabcap clone, run pip install ".[{extra}]", or ".[all]" for every command.')
        sys.exit(2)
