"""The paper's protocol of model selection, which `reproduce` runs for each method.

The experiment trains a network on CMNIST, where colour is a shortcut. It then freezes
the network, and trains a linear probe on its features for a second task, 10CMNIST.
There, each class has its own colour in training. The validation rows have new colours
(the *validation colours*), and the test rows have the colours of other classes. So a
probe scores well on those rows only if the features ignore colour.

A *method* is usually the name of a penalty, such as "irm". The method "scratch" is a
baseline that learns 10CMNIST directly, without transfer. "leir-transfer" is LEIR with
search ranges that suit transfer. The protocol has three steps:

1. `search` fits networks with random settings, the *draws*, on seed 0, and measures
   each network.
2. `selected_settings` picks a draw for each of the method's *roles*. A role is one way
   in which the method appears in the tables, with its own rule of selection.
3. `rerun` trains each role's settings on new seeds. The tables report these *runs*.

The results fill the paper's three tables and its first figure:

- Table 1 compares the networks' EIRS and their accuracy on CMNIST.
- Table 2 shows the probe's accuracy, with settings that were selected on CMNIST.
- Table 3 shows the same, with settings that were selected on the validation colours.
- Figure 1 has *curves* of each environment's expected labels during training.

A `Preset` is the budget: the numbers of draws, epochs and seeds, and the ranges to draw
from. A `Trial` holds a seed, a data set and a folder for caching, and its methods fit
and measure one network. A `Measure` names a score to compute. `Settings` is a dict of a
network's parameters, and a `Record` is a dict that is stored as JSON.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from ..model_selection import EnvironmentSearchCV, HoldOutEnvironment
from ..model_selection._scheduling import run_tasks
from ._measure import Dataset, Measure, Trial
from ._presets import PAPER_PENALTIES, UNTUNED, Preset
from ._store import CachedFit, Record
from ._tuned import Settings

SELECTION_SEED = 0
# The search's held-out rows get this environment. The training rows have 0 and 1.
_HELD_OUT = 2
# A draw counts as accurate if its accuracy on CMNIST is within this distance of the
# best draw's. The paper gives no rule. A wider margin would admit draws whose EIRS is
# extreme only because they predict badly.
_ACCURATE_WITHIN = 0.05


class Rule(Enum):
    """How a draw is selected."""

    CMNIST = auto()  # by the lower of its training and test accuracies on CMNIST
    HIGH_EIRS = auto()  # among the accurate draws, by the highest EIRS of the features
    LOW_EIRS = auto()  # among the accurate draws, by the lowest EIRS of the features
    # By the accuracy on the validation colours of the paper's probe, a linear model
    # that is trained for a fixed number of epochs on the unscaled features.
    PROBE_VALIDATION = auto()
    # By the same accuracy of skinv's probe, which first scales each row's features to
    # unit length.
    UNIT_VALIDATION = auto()


# What the search must measure of every draw, so that a rule can be applied.
_MEASURES_FOR_RULE = {
    Rule.CMNIST: {Measure.CMNIST},
    Rule.HIGH_EIRS: {Measure.CMNIST, Measure.FEATURE_EIRS},
    Rule.LOW_EIRS: {Measure.CMNIST, Measure.FEATURE_EIRS},
    Rule.PROBE_VALIDATION: {Measure.PROBE_VALIDATION},
    Rule.UNIT_VALIDATION: {Measure.UNIT_VALIDATION},
}


@dataclass(frozen=True)
class Role:
    """How the settings behind a row of the tables are chosen, and what is measured."""

    rule: Rule
    measures: tuple[Measure, ...]  # the scores to compute for each run
    # Whether the role is in the main comparison, of LEIR with IRM, which gets more
    # seeds.
    is_headline: bool = False
    dataset: Dataset = Dataset.CMNIST  # what the runs are trained on
    without_penalty: bool = False  # whether the selected settings are rerun as ERM
    has_curve: bool = False  # whether its expected labels are recorded during training

    def n_seeds(self, preset: Preset) -> int:
        """Return the number of seeds on which the role's settings are rerun."""
        return preset.n_headline_seeds if self.is_headline else preset.n_seeds


def roles_of(method: str) -> dict[str, Role]:
    """Return a method's roles, by the names that they have in its record."""
    # Measure.CMNIST is the network's own accuracy on CMNIST. Each `*_TEST` is a probe's
    # accuracy on 10CMNIST's test rows: PROBE for the paper's probe, UNIT for the probe
    # on features of unit length, and CONVERGED for the paper's probe trained to
    # convergence.
    transfer = (Measure.CMNIST, Measure.PROBE_TEST, Measure.UNIT_TEST)
    tables_2_and_3 = (*transfer, Measure.CONVERGED_TEST)
    eirs = (Measure.FEATURE_EIRS, Measure.LOGIT_EIRS)
    table_1 = (Measure.CMNIST, *eirs)

    if method == "scratch":
        role = Role(
            Rule.PROBE_VALIDATION, (Measure.PROBE_TEST,), dataset=Dataset.TEN_CMNIST
        )
        return {"validation": role}
    if method == "leir-transfer":
        return {"validation": Role(Rule.UNIT_VALIDATION, transfer, is_headline=True)}
    if method == "leir":
        return {
            "cmnist": Role(
                Rule.CMNIST, (*tables_2_and_3, *eirs), is_headline=True, has_curve=True
            ),
            "validation": Role(Rule.PROBE_VALIDATION, tables_2_and_3, is_headline=True),
        }
    if method == "irm":
        return {
            "cmnist": Role(Rule.CMNIST, tables_2_and_3, is_headline=True),
            "validation": Role(Rule.PROBE_VALIDATION, tables_2_and_3, is_headline=True),
            "high-eirs": Role(
                Rule.HIGH_EIRS, table_1, is_headline=True, has_curve=True
            ),
            "low-eirs": Role(Rule.LOW_EIRS, table_1, is_headline=True, has_curve=True),
            # Table 1 has two baselines, which use IRM's settings without its penalty.
            # The "oracle" is trained on grey images, so it can't use the shortcut.
            "erm": Role(Rule.CMNIST, table_1, without_penalty=True),
            "oracle": Role(
                Rule.CMNIST,
                (*table_1, Measure.UNIT_TEST),
                dataset=Dataset.GRAYSCALE,
                without_penalty=True,
            ),
        }
    if method in PAPER_PENALTIES:  # the other penalties that the paper compares
        return {
            "cmnist": Role(Rule.CMNIST, tables_2_and_3),
            "validation": Role(Rule.PROBE_VALIDATION, tables_2_and_3),
        }
    # A penalty that the paper doesn't cover is only scored on CMNIST.
    return {"cmnist": Role(Rule.CMNIST, (Measure.CMNIST,))}


def rerun_seeds(n_seeds: int) -> range:
    """Return the seeds of the reported runs, none of which selection has seen."""
    return range(SELECTION_SEED + 1, SELECTION_SEED + 1 + n_seeds)


def count_fits(method: str, preset: Preset) -> int:
    """Return the number of steps that a method adds to the progress bar."""
    if method in UNTUNED:  # such a method has no search, and is fitted once per seed
        return preset.n_seeds
    return preset.n_draws + len(_plan_reruns(method, preset))


def search(
    method: str, preset: Preset, trial: Trial, n_jobs: int | None, verbose: bool
) -> list[Record]:
    """Fit and measure the random draws. None of them sees 10CMNIST's test set.

    Return a dict for each draw. It has the key "settings", and either the draw's scores
    by name, such as "cmnist_test", or "diverged" if training failed.
    """
    measures: set[Measure] = set()
    for role in roles_of(method).values():
        measures |= _MEASURES_FOR_RULE[role.rule]

    # EnvironmentSearchCV requires held-out rows, so some are appended to the training
    # rows. The scorer ignores them, because each measure loads the rows that it needs.
    if method == "scratch":
        trial = replace(trial, dataset=Dataset.TEN_CMNIST)
        held_out = trial.training_data.validation
    else:
        held_out = trial.training_data.test
    X, y, groups = trial.training_rows()
    X = np.concatenate([X, held_out.X])
    y = np.concatenate([y, held_out.y])
    groups = np.concatenate([groups, np.full(len(held_out.y), _HELD_OUT)])

    shared = preset.settings(method)  # the settings that all draws have in common
    space = preset.space(method)  # the distributions of the other settings
    # CachedFit loads a network from the folder if the same fit was done before.
    random_search = EnvironmentSearchCV(
        CachedFit(trial.estimator(shared), trial.folder),
        {f"estimator__{name}": values for name, values in space.items()},
        scoring=partial(trial.measure, sorted(measures)),
        n_iter=preset.n_draws,
        cv=HoldOutEnvironment(_HELD_OUT),
        refit=False,
        n_jobs=n_jobs,
        verbose=verbose,
        random_state=SELECTION_SEED,
    )
    results = random_search.fit(X, y, groups=groups).cv_results_

    draws = []
    for i, params in enumerate(results["params"]):
        settings = dict(shared)
        for name, value in params.items():
            settings[name.removeprefix("estimator__")] = value
        scores = {
            name.removeprefix("mean_test_"): float(values[i])
            for name, values in results.items()
            if name.startswith("mean_test_")
        }
        if np.isnan(list(scores.values())).any():
            draws.append({"settings": settings, "diverged": True})
        else:
            draws.append({"settings": settings, **scores})
    return draws


def _lower_accuracy(draw: Record) -> float:
    """Return the lower of a draw's training and test accuracies on CMNIST."""
    # Test accuracy alone would reward a model that uses the colour in reverse.
    return min(draw["cmnist_train"], draw["cmnist_test"])


def _accurate_draws(draws: list[Record]) -> list[Record]:
    threshold = max(map(_lower_accuracy, draws)) - _ACCURATE_WITHIN
    return [draw for draw in draws if _lower_accuracy(draw) >= threshold]


def select(draws: list[Record], rule: Rule) -> Settings:
    """Return the settings of the draw that the rule prefers."""
    draws = [draw for draw in draws if not draw.get("diverged")]
    if rule is Rule.CMNIST:
        best = max(draws, key=_lower_accuracy)
    elif rule is Rule.HIGH_EIRS:
        best = max(_accurate_draws(draws), key=itemgetter("feature_eirs"))
    elif rule is Rule.LOW_EIRS:
        best = min(_accurate_draws(draws), key=itemgetter("feature_eirs"))
    elif rule is Rule.PROBE_VALIDATION:
        best = max(draws, key=itemgetter("probe_validation"))
    else:
        best = max(draws, key=itemgetter("unit_validation"))
    return best["settings"]


def selected_settings(method: str, draws: list[Record]) -> dict[str, Settings]:
    """Return the settings for each of the method's roles."""
    selected = {}
    for name, role in roles_of(method).items():
        settings = select(draws, role.rule)
        if role.without_penalty:
            settings = {**settings, "penalty": "erm"}
        selected[name] = settings
    return selected


class _Rerun(NamedTuple):
    """One fit of a role's selected settings."""

    seed: int
    role_name: str
    is_curve: bool  # whether it records a curve for Figure 1, in place of scores


def _plan_reruns(method: str, preset: Preset) -> list[_Rerun]:
    """List the fits that a method needs: first any curves, and then the runs."""
    curves = []
    runs = []
    for name, role in roles_of(method).items():
        seeds = rerun_seeds(role.n_seeds(preset))
        if role.has_curve:
            curves.append(_Rerun(seeds[0], name, is_curve=True))
        runs += [_Rerun(seed, name, is_curve=False) for seed in seeds]
    return curves + sorted(runs)  # seed by seed, so that a worker can reuse its data


def rerun(
    method: str,
    selected: dict[str, Settings],
    preset: Preset,
    trial: Trial,
    n_jobs: int | None,
) -> Iterator[tuple[bool, Record]]:
    """Train the selected settings on new seeds, and yield each result as it comes.

    Each result is a pair. Its first item is True for a curve and False for a run. Its
    second item is a dict of the "role", the "seed", and the curve's or the run's
    values.
    """
    function = partial(_rerun_once, trial, roles_of(method), selected)
    tasks = _plan_reruns(method, preset)
    # `tolerate=()` lets no error pass. So a fit that diverges stops the experiment,
    # since leaving that fit out would bias the tables.
    return run_tasks(function, tasks, n_jobs=n_jobs, tolerate=())


def _rerun_once(
    trial: Trial,
    roles: dict[str, Role],
    selected: dict[str, Settings],
    seed: int,
    role_name: str,
    is_curve: bool,
) -> tuple[bool, Record]:
    """Fit one role's settings on one seed, and return a result as `rerun` yields it."""
    role = roles[role_name]
    trial = replace(trial, seed=seed, dataset=role.dataset)
    if is_curve:
        result = trial.curve(selected[role_name])
    else:
        result = trial.run(selected[role_name], role.measures)
    return is_curve, {"role": role_name, "seed": seed, **result}
