"""Run the experiments, and write their records, tables and figures."""

import os
import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import joblib
import torch
from tqdm.auto import tqdm

from .. import __version__
from .._core._optional import require
from .._neural._training import resolve_device
from . import _protocol
from ._measure import Trial, load_data
from ._presets import METHODS, PRESETS, UNTUNED, Preset
from ._report import write_report
from ._store import FOLDER_FORMAT_VERSION, read_records, write_json
from ._untuned import run_untuned


def reproduce(
    out: str | os.PathLike[str],
    *,
    preset: str = "cpu",
    methods: Sequence[str] | None = None,
    source: str | os.PathLike[str] | None = None,
    n_jobs: int | None = None,
    device: str = "auto",
    scheduler: str | None = None,
    verbose: bool = True,
) -> Path:
    """Run the paper's experiments, and write their tables and figures.

    For each method it searches the settings, selects the best, and trains those again
    with new seeds, as the command ``skinv reproduce`` does. Every finished fit is
    stored, so a second call resumes an interrupted one.

    Parameters
    ----------
    out : path-like
        The folder for fits, records, tables and figures.
    preset : {"quick", "cpu", "paper"}, default="cpu"
        The budget and the search ranges.
    methods : list of str, default=None
        Names of penalties, "scratch", "leir-transfer", "balanced" and "eraser". None is
        the preset's.
    source : {"mnist", "digits"} or path-like, default=None
        See `skinv.datasets.make_cmnist`. None is the preset's.
    n_jobs : int, default=None
        Fits in parallel. With a scheduler, None uses every worker.
    device : str, default="auto"
        Where to train.
    scheduler : str, default=None
        The address of a Dask scheduler. Its workers must see `out` and the data under
        the same paths.
    verbose : bool, default=True
        Show progress and the time left.

    Returns
    -------
    Path
        The Markdown file with the tables.

    See Also
    --------
    tuned_estimator : The settings that such a run selected.
    skinv.datasets.make_cmnist : The data.

    References
    ----------
    Eyre, Zemel and Creager, "Towards environment-invariant representation learning for
    robust task transfer", ICML Workshop on Spurious Correlations, Invariance, and
    Stability, 2022.

    Examples
    --------
    The "quick" preset needs no download, and takes about a minute.

    >>> from skinv.experiments import reproduce
    >>> reproduce("results", preset="quick", verbose=False).name  # doctest: +SKIP
    'tables.md'
    """
    if preset not in PRESETS:
        raise ValueError(
            f"Unknown preset {preset!r}. Choose from {', '.join(PRESETS)}."
        )
    budget = PRESETS[preset]
    methods = list(
        dict.fromkeys(
            [methods] if isinstance(methods, str) else methods or budget.methods
        )
    )
    if unknown := [method for method in methods if method not in METHODS]:
        raise ValueError(
            f"Unknown methods {', '.join(unknown)}. Choose from {', '.join(METHODS)}."
        )
    if scheduler is None:
        resolve_device(device)
    source = source or budget.source
    is_named = source in ("mnist", "digits")
    folder = Path(out).expanduser().resolve()
    read_records(folder)  # refuses a newer release's folder before writing to it
    load_data.cache_clear()
    trial = Trial(
        folder=folder,
        source=str(source if is_named else Path(source).expanduser().resolve()),
        seed=_protocol.SELECTION_SEED,
        max_rows=budget.max_rows,
        probe_epochs=budget.probe_epochs,
        device=device,
    )
    header = {
        "format_version": FOLDER_FORMAT_VERSION,
        "preset": preset,
        "source": source if is_named else Path(trial.source).name,
        "data_key": trial.data.ten_key,
        "machine": _describe_machine(device, scheduler),
    }

    n_fits = sum(_protocol.count_fits(method, budget) for method in methods)
    with (
        _backend(scheduler),
        tqdm(total=n_fits, unit="fit", smoothing=0, disable=not verbose) as bar,
    ):
        n_jobs = -1 if scheduler and n_jobs is None else n_jobs
        for method in methods:
            bar.set_description(method)
            record = header | _run(method, budget, trial, n_jobs, bar)
            write_json(folder / "records" / f"{method}.json", record)
    # Records of other presets or data stay in the folder, but out of these tables.
    records = {
        method: record
        for method, record in read_records(folder).items()
        if all(record[key] == header[key] for key in ("preset", "data_key"))
    }
    return write_report(folder, records, trial.data.cmnist, trial.data.ten)


def _run(
    method: str, budget: Preset, trial: Trial, n_jobs: int | None, bar: tqdm
) -> _protocol.Record:
    record: _protocol.Record = {"draws": [], "selected": {}, "runs": [], "curves": []}
    if method in UNTUNED:
        record["runs"] = run_untuned(method, budget.n_seeds, trial, n_jobs)
        bar.update(budget.n_seeds)
        return record
    record["draws"] = _protocol.search(method, budget, trial, n_jobs, not bar.disable)
    bar.update(len(record["draws"]))
    record["selected"] = _protocol.selected_settings(method, record["draws"])
    for result in _protocol.rerun(method, record["selected"], budget, trial, n_jobs):
        record["curves" if "epochs" in result else "runs"].append(result)
        bar.update()
    return record


@contextmanager
def _backend(scheduler: str | None) -> Iterator[None]:
    if scheduler is None:
        yield
        return
    distributed = require("distributed", "dask", "A scheduler")
    with distributed.Client(scheduler), joblib.parallel_config(backend="dask"):
        yield


def _describe_machine(device: str, scheduler: str | None) -> str:
    hardware = f"{joblib.cpu_count()} {platform.machine()} CPU cores"
    if scheduler is not None:
        hardware = "a Dask cluster"
    elif (resolved := resolve_device(device)).type == "cuda":
        hardware += f" and {torch.cuda.get_device_name(resolved)}"
    libraries = ", ".join(
        f"{name} {version(name)}" for name in ("torch", "scikit-learn")
    )
    return f"{hardware}; skinv {__version__}, {libraries}"
