"""Every benchmark prints a Markdown table. Run them on an otherwise idle machine."""

import contextlib
import os
import tempfile

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Before NumPy loads: the baselines use one process for each core.

import click
import components
import features
import fewer
import filters
import interfaces
import profiles
import r_calls
import scaling
import shapes
import studies
import travel
import user_studies
import varied_studies

SECTIONS = {
    "rates": studies.rates,
    "profile": profiles.profile,
    "main-job": studies.main_job,
    "simdesign": studies.simdesign,
    "components": components.components,
    "annals": filters.annals,
    "solving": fewer.solving,
    "solving-time": fewer.solving_time,
    "control-variates": fewer.control_variates,
    "common-random-numbers": fewer.common_random_numbers,
    "commands": interfaces.commands,
    "features": features.features,
    "library": interfaces.library,
    "trials": scaling.trials,
    "cells": scaling.cells,
    "sizes": scaling.sizes,
    "own-code": scaling.own_code,
    "user-studies": user_studies.user_studies,
    "varied-studies": varied_studies.varied_studies,
    "joblib": user_studies.beside_joblib,
    "outputs": shapes.outputs,
    "r-calls": r_calls.r_calls,
    "workers": scaling.workers,
    "merge-shards": travel.many_shards,
    "merge-values": travel.many_values,
    "export": travel.export,
}


@click.command(help=__doc__)
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS)))
def main(sections: tuple[str, ...]) -> None:
    for name in sections or SECTIONS:
        print(f"\n## {name}\n\n{SECTIONS[name].__doc__}", flush=True)
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            SECTIONS[name]()


if __name__ == "__main__":
    main()
