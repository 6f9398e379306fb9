"""Why a model predicts what it does, in the user's own columns."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from .._core._checks import as_seed
from .._core._subjects import MIN_CELL_SIZE
from .._core._text import format_names, in_words, printable
from .._core._types import MatrixLike
from .._outcomes import Outcome, wording_of
from .._reporting import _page as page
from .._reporting._page import Ranged
from .._reporting._plotting import PALETTE, legend_beside, legible, new_axes, plain
from .._reporting._report import Report, Table
from .._reporting._small_cells import WITHHELD, check_min_cell_size
from ._importance import measure_effect, measure_importance, predict, share_out
from ._rows import HeldOutModels, as_frame

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_COLUMNS, _CURVES, _DRAWN, _USUAL_ROWS = 300, 4, 15, 50
_CAUTION = (
    "This is what the model leans on, which need not be a cause, and columns that go "
    "together share their importance."
)


@dataclass(repr=False, eq=False, kw_only=True)
class Explanation(Report):
    """Which columns a model needs in a new environment, and how they act.

    `skinv.explain` returns it. Print it, or `save` it as a web page.

    Attributes
    ----------
    findings : list of str
    tables : dict of list of dict
        - ``"importance"``: the share by which the loss rises when a column is shuffled,
          with its 95% interval, strongest first. It is ``important`` if that is beyond
          chance among so many columns, and ``differs`` if it varies by environment.
        - ``"environments"``: the same rise in each environment.
        - ``"effects"``: for the four strongest columns and the twelve largest
          environments, the mean prediction when the column is set to each ``value``.
    estimator_ : estimator
        The model fitted on all rows, whose predictions `reasons` explains.

    See Also
    --------
    skinv.explain : Makes it.
    skinv.simplify : Turns the model into a short equation.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import LinearRegression
    >>> from skinv import explain
    >>> X = np.random.default_rng(0).normal(size=(300, 2))
    >>> report = explain(LinearRegression(), X, 2 * X[:, 1], np.arange(300) % 3)
    >>> reasons = report.reasons([0, 5])
    >>> reasons.index[0], round(reasons.attrs["prediction"])
    ('x1', 10)
    """

    estimator_: BaseEstimator
    _outcome: Outcome
    _shown_class: int
    _quantity: str
    _usual: pd.DataFrame  # shuffled column by column, so that it holds no real row
    _is_array: bool
    _levels: dict[str, list[str]]  # by column of text, those that a page may name

    def reasons(self, row: Any) -> pd.DataFrame:
        """Share out one row's prediction among its columns, strongest first.

        The contributions add up to the gap between its prediction and that of a usual
        row, which are the frame's ``attrs``. Of two classes, that is the event's risk,
        and of more, the probability of the row's likeliest.

        Parameters
        ----------
        row : series, dict, one-row frame or array-like of shape (n_features,)

        Returns
        -------
        DataFrame
            By column, the row's ``value`` and its ``contribution``.
        """
        frame, shown = self._as_row(row), self._shown_class

        def respond(X: pd.DataFrame) -> Any:
            given = X.to_numpy() if self._is_array else X
            return predict(self._outcome, self.estimator_, given).reshape(len(X), -1)

        (own,) = respond(frame)
        shown = own.argmax() if len(own) > 2 else shown
        usual, parts = share_out(lambda X: respond(X)[:, shown], frame, self._usual)
        found = pd.DataFrame({"value": frame.iloc[0], "contribution": parts})
        found = found.iloc[np.argsort(-np.abs(parts), kind="stable")].rename_axis(
            "column"
        )
        found.attrs = {"usual": usual, "prediction": float(own[shown])}
        return found

    def _as_row(self, row: Any) -> pd.DataFrame:
        if isinstance(row, pd.Series | dict):
            row = pd.DataFrame([row]).infer_objects()
        elif not hasattr(row, "columns"):
            row = np.array(row, dtype=object, ndmin=2)
        frame, names = as_frame(row, "reasons"), self._usual.columns
        if not hasattr(row, "columns") and frame.shape[1] == len(names):
            frame = frame.set_axis(names, axis="columns").infer_objects()
        if len(frame) != 1 or not names.isin(frame.columns).all():
            raise ValueError(
                f"reasons takes one row with the columns {format_names(names)}, as in "
                "X.iloc[0]."
            )
        # One row of a frame is a series, which has lost its columns' categories.
        categories = self._usual.select_dtypes("category").dtypes
        return frame[names].astype(
            {
                name: dtype
                for name, dtype in categories.items()
                if frame[name].dropna().isin(dtype.categories).all()
            }
        )

    def plot_importance(self, ax: Axes | None = None) -> Axes:
        """Draw the 15 strongest columns, with their values by environment in grey."""
        rows = self.tables["importance"][:_DRAWN]
        ax = new_axes(ax, (6.4, 1.2 + 0.25 * len(rows)))
        by_site = self.to_frame("environments")["importance"]
        for i, row in enumerate(rows):
            colour = PALETTE[0] if row["important"] else "0.4"
            own = by_site.loc[[row["column"]]]
            ax.plot(own, np.full(len(own), i), "|", color="0.8", markersize=7, zorder=1)
            ax.plot([row["low"], row["high"]], [i, i], color=colour)
            ax.plot(row["importance"], i, "o", color=colour)
        ax.axvline(0, color="0.4", linestyle=":", linewidth=1)
        ax.set_yticks(range(len(rows)), [plain(row["column"]) for row in rows])
        ax.xaxis.set_major_formatter(lambda share, _: f"{100 * share:,.4g}%")
        ax.set(ylim=(len(rows) - 0.4, -0.6))
        ax.set(
            xlabel=f"Rise of the {wording_of(self._outcome).loss} when it is shuffled"
        )
        return legible(ax)

    def plot_effect(self, column: Any, ax: Axes | None = None) -> Axes:
        """Draw the mean prediction over a strong column, by environment."""
        rows = [row for row in self.tables["effects"] if row["column"] == column]
        if not rows:
            drawn = dict.fromkeys(row["column"] for row in self.tables["effects"])
            raise ValueError(f"There are curves only for these: {format_names(drawn)}.")
        ax, frame = new_axes(ax, (6.4, 3.2)), pd.DataFrame(rows)
        is_level = isinstance(rows[0]["value"], str)
        for i, (name, own) in enumerate(frame.groupby("environment", sort=False)):
            x = own["value"].map(plain) if is_level else own["value"]
            line = "" if is_level else "-" if i < len(PALETTE) else "--"
            style: Any = {
                "color": PALETTE[i % len(PALETTE)],
                "marker": "os"[i // len(PALETTE)],
            }
            ax.plot(
                x, own["prediction"], linestyle=line, ms=3, label=plain(name), **style
            )
        if is_level:
            ax.tick_params("x", labelrotation=30)
        ax.set(xlabel=plain(column), ylabel=plain(self._quantity))
        legend_beside(ax, fontsize="small")
        return legible(ax)

    def _title(self) -> str:
        return "Why the model predicts what it does"

    def _shown(self) -> dict[str, Table]:
        rows = [
            {
                "column": row["column"],
                "rise of the loss in % (95% interval)": Ranged.of(
                    *(100 * row[key] for key in ("importance", "low", "high"))
                ),
                "important": "yes" * row["important"],
                "differs by environment": "yes" * row["differs"],
            }
            for row in self.tables["importance"]
        ]
        return {"importance": rows, "reasons": self._public_reasons()}

    def _public_reasons(self) -> Table:
        """Withhold a row's ids, and its texts unless they are common."""
        ids = getattr(self.estimator_, "dropped_columns_", ())
        rows = []
        for row in self.tables.get("reasons", []):
            name = str(row["column"])
            is_rare = name in self._levels and row["value"] not in self._levels[name]
            if name in ids or (is_rare and not pd.isna(row["value"])):
                row = row | {"value": WITHHELD}
            rows.append(row)
        return rows

    def _sections(self) -> list[str]:
        shown = self._shown()
        caption = (
            "Each column was shuffled among the rows of an environment that the model "
            "had not seen. The grey ticks are the single environments."
        )
        height = 1 + 0.25 * min(_DRAWN, len(shown["importance"]))
        ranking = page.figure(self.plot_importance, (page.WIDTH, height), caption)
        curves = [
            page.figure(
                partial(self.plot_effect, column),
                (page.WIDTH, 3),
                f"The mean prediction when {column} is set to each value, and all else "
                "stays as it is in that environment.",
            )
            for column in dict.fromkeys(row["column"] for row in self.tables["effects"])
        ]
        parts = {
            "One row": [page.table(shown["reasons"])] if shown["reasons"] else [],
            "Which columns matter": [ranking, page.table(shown["importance"])],
            "How they act": curves,
        }
        sections = (page.section(title, *each) for title, each in parts.items() if each)
        return [page.findings(self.findings), *sections]


def explain(
    estimator: BaseEstimator,
    X: MatrixLike,
    y: ArrayLike,
    groups: ArrayLike,
    *,
    subjects: ArrayLike | None = None,
    horizon: float | None = None,
    exposure: ArrayLike | None = None,
    pos_label: Any = None,
    min_cell_size: int = MIN_CELL_SIZE,
    n_jobs: int | None = None,
    verbose: bool = False,
    random_state: int | np.random.RandomState | None = 0,
) -> Explanation:
    """Find out which columns a model needs in environments that it has not seen.

    Whole environments are held out in five folds. In each, one column at a time is
    shuffled, and the rise of the loss that ranks models in `validate` is its
    importance.

    Parameters
    ----------
    estimator : classifier, regressor or survival model
        Of any kind. It is fitted anew, unless `skinv.freeze` has wrapped it.
    X : data frame or array-like of shape (n_samples, n_features)
        The table as the estimator takes it, of at most 300 columns.
    y : array-like of shape (n_samples,)
    groups : array-like of shape (n_samples,)
        Each row's environment.
    subjects, horizon, exposure, pos_label : default=None
        As in `skinv.validate`. The curves and the reasons are of the event's risk by
        the horizon, or of a count's rate.
    min_cell_size : int, default=5
        The curves and the page name no level that fewer subjects have.
    n_jobs : int, default=None
        Fits in parallel.
    verbose : bool, default=False
        Show progress bars.
    random_state : int, RandomState or None, default=0
        Seeds the shuffles, and a model that has no seed.

    Returns
    -------
    skinv.inspection.Explanation

    See Also
    --------
    skinv.inspection.Explanation : The result, which also explains single rows.
    simplify : Turns the model into a short equation.
    validate : Forecasts the model's score.

    References
    ----------
    Fisher, Rudin and Dominici, "All models are wrong, but many are useful", JMLR 20,
    2019.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skinv import explain
    >>> rng = np.random.default_rng(0)
    >>> X, site = rng.normal(size=(900, 3)), np.arange(900) % 3
    >>> report = explain(LogisticRegression(), X, X[:, 2] > rng.normal(size=900), site)
    >>> report.to_frame("importance").query("important").index.tolist()
    ['x2']
    """
    seed = as_seed(random_state)
    least = check_min_cell_size(min_cell_size)
    held_out = HeldOutModels(
        estimator,
        X,
        y,
        groups,
        "explain",
        seed,
        subjects=subjects,
        pos_label=pos_label,
        horizon=horizon,
        exposure=exposure,
    )
    frame, labels, rng = held_out.frame, held_out.labels, np.random.RandomState(seed)
    if frame.shape[1] > _MOST_COLUMNS or frame.columns.has_duplicates:
        raise ValueError(
            f"explain takes up to {_MOST_COLUMNS} columns, each with a name of its "
            f"own, but X has {frame.shape[1]:,} under {frame.columns.nunique():,} "
            "names."
        )
    outcome = labels.outcome.with_event(pos_label, labels.target)
    held_out.fit(n_jobs=n_jobs, verbose=verbose)
    importance, by_site = measure_importance(held_out, rng)
    strong = [row["column"] for row in importance if row["important"]][:_CURVES]
    shown, quantity = wording_of(outcome).shown_prediction(labels.target)
    levels = held_out.common_levels(least)
    effects = [
        row | {"prediction": row["prediction"][shown]}
        for column in strong
        for row in measure_effect(held_out, column, rng, levels)
    ]
    fitted = held_out.data.fit(held_out.estimator, None)[0]
    ids = getattr(fitted, "dropped_columns_", ())
    draws = {
        name: frame[name].sample(_USUAL_ROWS, replace=True, random_state=rng).array
        if name not in ids
        else np.full(_USUAL_ROWS, np.nan)
        for name in frame
    }
    tables = {"importance": importance, "environments": by_site, "effects": effects}
    return Explanation(
        _findings(held_out, tables),
        tables,
        estimator_=fitted,
        _outcome=labels.outcome,
        _shown_class=shown,
        _quantity=quantity,
        _usual=pd.DataFrame(draws),
        _is_array=not hasattr(X, "columns"),
        _levels=levels,
        _min_cell_size=least,
    )


def _findings(held_out: HeldOutModels, tables: dict[str, Table]) -> list[str]:
    rows, sites = tables["importance"], held_out.labels.sites
    loss, where = (
        wording_of(held_out.labels.outcome).loss,
        "In environments that it had not seen",
    )
    strong = [
        f"{row['column']} ({row['importance']:.1%})" for row in rows if row["important"]
    ]
    findings = [f"{where}, no column clearly helps {held_out.name}."]
    if strong:
        findings = [
            f"{where}, {held_out.name} needs {in_words(strong, 6)}; the shares say by "
            f"how much its {loss} rises when the column is shuffled."
        ]
    judged = {
        key for key, counts in zip(sites.keys, sites.is_counted, strict=True) if counts
    }
    for row in [row for row in rows if row["differs"]][:3]:
        own = [
            r
            for r in tables["environments"]
            if r["column"] == row["column"] and r["environment"] in judged
        ]
        # By the ends of the intervals, so that no small environment's luck decides.
        most, least = (
            max(own, key=lambda r: r["low"]),
            min(own, key=lambda r: r["high"]),
        )
        findings.append(
            f"How much {row['column']} matters differs by environment, from "
            f"{least['importance']:.1%} in {printable(least['environment'])} to "
            f"{most['importance']:.1%} in {printable(most['environment'])}."
        )
    firsts = np.array([members[0] for members in sites.members])[sites.index]
    codes = {name: pd.factorize(values)[0] for name, values in held_out.frame.items()}
    if fixed := [
        name for name, c in codes.items() if np.ptp(c) and np.all(c == c[firsts])
    ]:
        findings.append(
            "Shuffling within an environment can't judge a column that is constant "
            f"there: {in_words(map(str, fixed))}."
        )
    return findings + [_CAUTION] * bool(strong)
