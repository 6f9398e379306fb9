"""The record of an adaptation: which steps were taken, and why.

Each step writes to a `Recorder`, which in the end makes the public `Adaptation`. The
record is saved with the model, so its texts suppress small cells: the texts give no
figure that rests on only a few subjects.
"""

from dataclasses import dataclass, field
from enum import StrEnum

from .._core._sites import Sites
from .._core._subjects import MIN_CELL_SIZE
from .._core._types import Indices
from .._reporting._report import Report, Table
from .._reporting._small_cells import SmallCells, is_small
from ._sample import LocalSample


class Step(StrEnum):
    """The steps that `adapt` considers. The values are the public names."""

    SHORTCUT = "shortcut"
    SELF_TRAINING = "self-training"
    CLASSES = "classes"
    INTERCEPT = "intercept"
    SLOPE = "slope"
    CORRECTION = "correction"
    RECENT_LEVEL = "recent level"
    DRIFT = "drift"
    CENTRING = "centring"
    CLASS_SHARES = "class shares"
    FACTOR = "factor"


@dataclass(repr=False, eq=False, kw_only=True)
class Adaptation(Report):
    """The record of what `skinv.adapt` changed, and why.

    Print it, or `save` it as a web page. Its texts withhold any figure that rests on
    fewer than five subjects, or from which such a count could be worked out.

    Attributes
    ----------
    steps : list of str
        The steps that were taken, out of "shortcut", "self-training", "classes",
        "intercept", "slope", "correction", "recent level", "centring", "class shares"
        and "factor". If it is empty, the predictions are as they were.
    n_rows, n_labels : int
        The numbers of local rows, and of those that had a label.
    findings : list of str
        The sentences of the printed record.
    tables : dict of list of dict
        ``"steps"`` has a row for each step that was considered, with whether it was
        ``taken`` and the ``reason``.
    """

    steps: list[str]
    n_rows: int
    n_labels: int

    def _shown(self) -> dict[str, Table]:
        """Return the tables to print. There are none, as the findings say the same."""
        return {}


@dataclass
class Recorder:
    """Collects what the steps have to say while a model is adapted."""

    notes: Table = field(default_factory=list)  # the rows of the table "steps"
    remarks: list[str] = field(default_factory=list)  # findings about no single step
    warnings: list[str] = field(default_factory=list)  # for the fit to issue
    # A phrase on the effective sample size, for the record's first sentence. It is
    # empty if the labels are independent.
    dependence: str = ""
    # Whether the texts must leave out figures, because those rest on a few subjects.
    # The record then gets a footnote that says so.
    withholds_figures: bool = False

    def took(self, step: Step, reason: str) -> None:
        self.notes.append({"step": step.value, "taken": True, "reason": reason})

    def skipped(self, step: Step, reason: str) -> None:
        self.notes.append({"step": step.value, "taken": False, "reason": reason})

    def finish(self, sample: LocalSample, headline_if_unchanged: str) -> Adaptation:
        """Return the record, with a first sentence that describes the sample.

        `headline_if_unchanged` is that sentence if no step was taken. It may hold the
        placeholder ``{sample}``.
        """
        # A step is listed once, though a factor has a note for each cause of an event.
        steps = list(dict.fromkeys(row["step"] for row in self.notes if row["taken"]))
        described = _describe_sample(sample)
        if self.dependence and not has_few_subjects(sample.site):
            described += f" ({self.dependence})"
        if steps:
            headline = f"The model was adapted on {described}."
        else:
            headline = headline_if_unchanged.format(sample=described)
        return Adaptation(
            [headline, *(row["reason"] for row in self.notes), *self.remarks],
            {"steps": self.notes},
            steps=steps,
            n_rows=sample.n_rows,
            n_labels=sample.n_labels,
            # Naming a table here makes the report print its footnote on small cells.
            _suppressed={"steps": self.notes} if self.withholds_figures else {},
        )


def has_small_cell(groups: Sites, classes: Indices) -> bool:
    """Return whether, in one of the `groups`, only a few subjects have some class.

    A class that no subject has is no small cell. `classes` numbers each row's class.
    """
    # `outcomes` is the set of the groups whose counts by class must be withheld.
    return bool(SmallCells.of(groups, classes, MIN_CELL_SIZE).outcomes)


def has_few_subjects(site: Sites) -> bool:
    """Return whether the site has some subjects, but under `MIN_CELL_SIZE`."""
    return bool(is_small(site.n_subjects, MIN_CELL_SIZE))


def _describe_sample(sample: LocalSample) -> str:
    """Count the rows and the labels, unless that would give away a small count."""
    if has_few_subjects(sample.site):
        return f"the labels of fewer than {MIN_CELL_SIZE} subjects"
    rows = _count(sample.n_rows, "row")
    labels = _count(sample.n_labels, "label")
    # The two numbers together would give that of the unlabelled rows by subtraction.
    has_few_unlabelled = 0 < sample.n_rows - sample.n_labels < MIN_CELL_SIZE
    if not has_few_unlabelled:
        return f"{rows} with {labels}"
    if sample.n_labels > 0:
        return labels
    return f"fewer than {MIN_CELL_SIZE} rows with no labels"


def _count(n: int, noun: str) -> str:
    if n == 0:
        return f"no {noun}s"
    if n == 1:
        return f"1 {noun}"
    return f"{n:,} {noun}s"
