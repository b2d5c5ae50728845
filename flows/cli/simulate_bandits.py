"""`boltzflow simulate switching` and `simulate drifting`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from rich.table import Column, Table
from typer import Option

from flows.cli.console import out, progress_bar
from flows.cli.options import Config
from flows.settings.loading import load_settings
from flows.text import printable

Out = Annotated[Path, Option("--out", metavar="DIR", help="Where the plot goes.")]
Rounds = Annotated[int, Option("--rounds", min=16_000, max=2_000_000, help="The horizon.")]
Segments = Annotated[
    int, Option("--segments", min=1, max=50, help="How many times the costs are drawn.")
]
Seeds = Annotated[int, Option("--seeds", min=1, max=100, help="How many worlds to average.")]
Paper = Annotated[
    bool, Option("--paper-constants", help="The paper's constants instead of the scaled ones.")
]


def _command(world: str, summary: str) -> Callable[..., None]:
    def command(
        folder: Out = Path("."),
        rounds: Rounds = 160_000,
        segments: Segments = 10,
        seeds: Seeds = 5,
        paper: Paper = False,
        config: Config = None,
    ) -> None:
        load_settings(config)
        _run(world, folder, rounds, segments, seeds, paper)

    command.__name__, command.__doc__ = world, summary
    return command


switching = _command("switching", "The bandits' regret when costs change at a stroke.")
drifting = _command("drifting", "The bandits' regret when costs change a little every round.")


def _run(world: str, folder: Path, rounds: int, segments: int, seeds: int, paper: bool) -> None:
    from flows.simulations.bandits import PLAYERS, experiment
    from flows.simulations.bandits_chart import save_chart
    from producers.simulations import bandit_worlds

    folder.mkdir(parents=True, exist_ok=True)
    make_world = getattr(bandit_worlds, world)
    results = []
    with progress_bar("playing", len(PLAYERS)) as advance:
        for result in experiment(
            make_world, rounds, segments, range(seeds), "paper" if paper else "scaled"
        ):
            results.append(result)
            advance(1)

    headings = "interval", "switching", "dynamic", "dynamic, range", "growth"
    table = Table("learner", *(Column(heading, justify="right") for heading in headings), box=None)
    for result in results:
        dynamic = result.by_seed("dynamic")[-1]
        table.add_row(
            result.player.name,
            f"{result.by_seed('interval')[-1].mean():,.0f}",
            f"{result.by_seed('switching')[-1].mean():,.0f}",
            f"{dynamic.mean():,.0f}",
            f"{dynamic.min():,.0f} to {dynamic.max():,.0f}",
            f"{result.growth:.2f}",
        )
    out.print(f"Synthetic costs. Regret after {rounds:,} rounds, mean over seeds ({seeds}):")
    out.print(table)
    out.print("growth: dynamic regret rises as the horizon to this power; below 1 is learning.")
    save_chart(results, world, folder / f"{world}.png")
    out.print(f"wrote {printable(str(folder / f'{world}.png'))}")
