"""What is searched, selected and rerun for one method."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..model_selection import EnvironmentSearchCV, HoldOutEnvironment
from ..model_selection._scheduling import run_tasks
from ._measure import Trial
from ._presets import PAPER_PENALTIES, UNTUNED, Preset
from ._store import CachedFit
from ._tuned import Settings

Record = dict[str, Any]

SELECTION_SEED = 0
_HELD_OUT = 2
# An IRM draw counts as accurate within this distance of the best one.
_ACCURATE_WITHIN = 0.05
_EIRS = ("feature_eirs", "logit_eirs")
_TRANSFER = ("probe_test", "unit_test")


@dataclass(frozen=True)
class Role:
    """A row of the tables: how its settings are chosen, and what is measured."""

    rule: str
    measures: tuple[str, ...]
    is_headline: bool = False
    dataset: str = "cmnist"
    without_penalty: bool = False
    has_curve: bool = False

    def n_seeds(self, preset: Preset) -> int:
        return preset.n_headline_seeds if self.is_headline else preset.n_seeds


def roles_of(method: str) -> dict[str, Role]:
    if method == "scratch":
        return {"validation": Role("probe_validation", ("probe_test",), dataset="ten")}
    if method == "leir-transfer":
        return {"validation": Role("unit_validation", ("cmnist", *_TRANSFER), True)}
    if method not in PAPER_PENALTIES:
        return {"cmnist": Role("cmnist", ("cmnist",))}
    is_headline = method in ("leir", "irm")
    measures: tuple[str, ...] = ("cmnist", *_TRANSFER, "converged_test")
    roles = {
        "cmnist": Role("cmnist", measures, is_headline),
        "validation": Role("probe_validation", measures, is_headline),
    }
    if method == "leir":
        roles["cmnist"] = Role("cmnist", (*measures, *_EIRS), True, has_curve=True)
    if method == "irm":
        measures = ("cmnist", *_EIRS)
        roles |= {
            "high-eirs": Role("high-eirs", measures, True, has_curve=True),
            "low-eirs": Role("low-eirs", measures, True, has_curve=True),
            "erm": Role("cmnist", measures, without_penalty=True),
            "oracle": Role(
                "cmnist",
                (*measures, "unit_test"),
                dataset="grayscale",
                without_penalty=True,
            ),
        }
    return roles


def count_fits(method: str, preset: Preset) -> int:
    if method in UNTUNED:
        return preset.n_seeds
    roles = roles_of(method).values()
    return preset.n_draws + sum(r.n_seeds(preset) + r.has_curve for r in roles)


def select(draws: list[Record], rule: str) -> Settings:
    """Return the settings of the draw that the rule prefers."""
    draws = [draw for draw in draws if not draw.get("diverged")]

    def accuracy(draw: Record) -> float:
        return min(draw["cmnist_train"], draw["cmnist_test"])

    if rule == "cmnist":
        return max(draws, key=accuracy)["settings"]
    if rule in ("high-eirs", "low-eirs"):
        bar = max(map(accuracy, draws)) - _ACCURATE_WITHIN
        draws = [draw for draw in draws if accuracy(draw) >= bar]
        pick = max if rule == "high-eirs" else min
        return pick(draws, key=lambda draw: draw["feature_eirs"])["settings"]
    return max(draws, key=lambda draw: draw[rule])["settings"]


def search(
    method: str, preset: Preset, trial: Trial, n_jobs: int | None, verbose: bool
) -> list[Record]:
    """Fit and measure the random draws. None of them sees 10CMNIST's test set."""
    roles = roles_of(method).values()
    needs = {"high-eirs": "feature_eirs", "low-eirs": "feature_eirs"}
    measures = sorted({needs.get(role.rule, role.rule) for role in roles})
    trial = replace(trial, dataset=next(iter(roles)).dataset)
    held_out = trial.training_data["validation" if trial.dataset == "ten" else "test"]
    extra_rows = held_out.X, held_out.y, np.full(len(held_out.y), _HELD_OUT)
    X, y, groups = map(np.concatenate, zip(trial.rows(), extra_rows, strict=True))

    settings = preset.settings(method)
    results = (
        EnvironmentSearchCV(
            CachedFit(trial.estimator(settings), trial.folder),
            {
                f"estimator__{name}": values
                for name, values in preset.space(method).items()
            },
            scoring=partial(trial.measure, measures),
            n_iter=preset.n_draws,
            cv=HoldOutEnvironment(_HELD_OUT),
            refit=False,
            n_jobs=n_jobs,
            verbose=verbose,
            random_state=SELECTION_SEED,
        )
        .fit(X, y, groups=groups)
        .cv_results_
    )

    draws = []
    for i, params in enumerate(results["params"]):
        drawn = {k.removeprefix("estimator__"): v for k, v in params.items()}
        scores = {
            name.removeprefix("mean_test_"): float(values[i])
            for name, values in results.items()
            if name.startswith("mean_test_")
        }
        outcome = {"diverged": True} if np.isnan(sum(scores.values())) else scores
        draws.append({"settings": settings | drawn, **outcome})
    return draws


def selected_settings(method: str, draws: list[Record]) -> dict[str, Settings]:
    chosen = {}
    for name, role in roles_of(method).items():
        chosen[name] = select(draws, role.rule)
        if role.without_penalty:
            chosen[name] = {**chosen[name], "penalty": "erm"}
    return chosen


def rerun(
    method: str,
    selected: dict[str, Settings],
    preset: Preset,
    trial: Trial,
    n_jobs: int | None,
) -> Iterator[Record]:
    """Yield a record for each role on each fresh seed, and the roles' curves."""
    roles = roles_of(method)
    # Seed by seed, so that a worker can reuse its data.
    seeds = sorted(
        (seed, name)
        for name, role in roles.items()
        for seed in range(SELECTION_SEED + 1, SELECTION_SEED + 1 + role.n_seeds(preset))
    )
    tasks = [
        (SELECTION_SEED + 1, name, True)
        for name, role in roles.items()
        if role.has_curve
    ]
    tasks += [(seed, name, False) for seed, name in seeds]
    function = partial(_rerun_once, trial, roles, selected)
    return run_tasks(function, tasks, n_jobs=n_jobs, tolerate=())


def _rerun_once(
    trial: Trial,
    roles: dict[str, Role],
    selected: dict[str, Settings],
    seed: int,
    name: str,
    is_curve: bool,
) -> Record:
    trial = replace(trial, seed=seed, dataset=roles[name].dataset)
    measure = (
        trial.curve if is_curve else partial(trial.run, measures=roles[name].measures)
    )
    return {"role": name, "seed": seed, **measure(selected[name])}
