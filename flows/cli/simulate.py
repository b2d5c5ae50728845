"""`boltzflow simulate`: the papers' synthetic experiments."""

from pathlib import Path
from typing import Annotated

from rich.table import Column, Table
from typer import Option, Typer

from flows.cli.console import err, out, progress_bar
from flows.cli.options import Config
from flows.cli.simulate_bandits import Out, drifting, switching
from flows.settings.loading import load_settings
from flows.text import printable

simulate = Typer(help="Run the papers' synthetic experiments.", no_args_is_help=True)


@simulate.command()
def rps(
    folder: Out = Path("."),
    seed: Annotated[int, Option("--seed", min=0, help="Fixes the opponent and the draws.")] = 0,
    refitted: Annotated[
        bool, Option("--refitted/--no-refitted", help="Play the SVM and the MLP too.")
    ] = True,
    config: Config = None,
) -> None:
    """Rock-paper-scissors against an opponent who changes habits."""
    from flows.simulations import rps as experiment
    from flows.simulations.rps_chart import save_chart
    from learners.full_feedback.refitted import has_scikit_learn
    from producers.simulations.rps import opponent

    load_settings(config)
    folder.mkdir(parents=True, exist_ok=True)
    players = [*experiment.SWEEP, experiment.BAYESIAN]
    if refitted and has_scikit_learn():
        players += experiment.REFITTED
    elif refitted:
        err.print("Skipping the SVM and the MLP, which need scikit-learn: pip install scikit-learn")
    game, results = opponent(experiment.ROUNDS, experiment.SWITCH, seed), []
    with progress_bar("playing", len(players)) as advance:
        for player in players:
            results.append(experiment.play(player, game, seed))
            advance(1)

    published = results[players.index(experiment.PUBLISHED)]
    headings = "before", "after", "recovered", "CPU seconds"
    table = Table("player", *(Column(heading, justify="right") for heading in headings), box=None)
    for result in results:
        recovery = result.recovery(published)
        table.add_row(
            result.player.name,
            f"{result.cost_before_switch:.3f}",
            f"{result.cost_after_switch:.3f}",
            f"{recovery:,}" if recovery else "never",
            f"{result.cpu_seconds:.2f}",
        )
    out.print(
        f"Mean cost before and after the opponent's switch at round {experiment.SWITCH:,} "
        "(a win is -1, a loss 1):"
    )
    out.print(table)
    out.print(f"recovered: the round when it came within 5% of {published.player.name}.")
    save_chart(results, folder / "rps.png")
    out.print(f"wrote {printable(str(folder / 'rps.png'))}")


simulate.command()(switching)
simulate.command()(drifting)
