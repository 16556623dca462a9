"""`mcsim run`."""

import sys
from typing import Any

import click


@click.command("run")
@click.argument("scenario")
@click.option("--out", metavar="STORE", help="A folder or s3://bucket/name.zarr.  [default: outputs/<stem>.zarr]")
@click.option("--study", "studies", multiple=True, metavar="NAME", help="Only this study. May be repeated.")
@click.option("--trials", metavar="N", help="Trials in each cell, in place of the scenario's.")
@click.option("--workers", type=click.IntRange(1), help="Cores to use on this machine.  [default: all it may use]")
@click.option("--scheduler", metavar="ADDRESS", help="Compute on a running Dask scheduler.")
@click.option("--scheduler-file", metavar="FILE", help="Compute on the Dask scheduler that wrote this file.")
@click.option(
    "--wait", type=click.FloatRange(0), default=600, show_default=True, help="Seconds to wait with no worker."
)
@click.option("--redo", is_flag=True, help="Replace the stored results whose definition has changed.")
@click.option("--retry-failed", is_flag=True, help="Run failed trials again.")
def command(
    scenario: str,
    out: str | None,
    studies: tuple[str, ...],
    trials: str | None,
    redo: bool,
    retry_failed: bool,
    **where: Any,
) -> None:
    """Compute what the store lacks, and print the tables."""
    from mcsim.analysis.tables import text_tables
    from mcsim.api.running import execute
    from mcsim.engine.cluster import Where
    from mcsim.engine.progress import Reporter

    reporter, words = Reporter(), ["mcsim", *sys.argv[1:]]
    try:
        finished = execute(
            scenario, out, studies, trials, Where(**where), reporter, words, redo=redo, retry_failed=retry_failed
        )
    except KeyboardInterrupt:
        raise KeyboardInterrupt("Finished trials are saved. Run the same command again to continue.") from None
    reporter.notice(f"Results are in {finished.address}")
    click.echo(text_tables(finished.asked()), nl=False)
    if finished.error:
        raise finished.error
