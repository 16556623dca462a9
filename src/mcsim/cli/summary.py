"""`mcsim summary`."""

import click


@click.command("summary")
@click.argument("store")
@click.option("--study", "studies", multiple=True, metavar="NAME", help="Only this study. May be repeated.")
@click.option("--metric", "metrics", multiple=True, metavar="NAME", help="Only this metric. May be repeated.")
@click.option("--statistic", "statistics", multiple=True, metavar="NAME", help="Only this statistic. May be repeated.")
@click.option("--format", "form", type=click.Choice(["text", "csv"]), default="text", show_default=True)
def command(
    store: str, studies: tuple[str, ...], metrics: tuple[str, ...], statistics: tuple[str, ...], form: str
) -> None:
    """Print tables of all that a store holds."""
    from mcsim.analysis.summary import summarize_studies
    from mcsim.analysis.tables import text_tables
    from mcsim.api.results import studies_in
    from mcsim.api.status import shortcomings
    from mcsim.store import Address
    from mcsim.store.reading import open_tree

    address = Address(store)
    chosen = studies_in(open_tree(address), studies)
    for notice in shortcomings(address, studies):
        click.echo(notice, err=True)
    click.echo(
        summarize_studies(chosen, metrics, statistics).to_csv(index=False) if form == "csv" else text_tables(chosen),
        nl=False,
    )
