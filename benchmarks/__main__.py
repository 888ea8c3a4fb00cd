import typer

from benchmarks.run import run

typer.run(run)
