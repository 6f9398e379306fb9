"""`reproduce`, which runs the experiments of Eyre, Zemel and Creager (2022).

It checks the arguments, runs each method and stores its record, and then writes the
tables and figures from the records. The command ``skinv reproduce`` calls it.

A *method* is a penalty or a baseline to compare, and its *record* is a JSON file of its
results. A `Preset` holds the numbers of random settings, epochs and seeds to use. A
`Trial` fits and measures one network, and caches the results in the output folder.
"""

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
from ._store import FOLDER_FORMAT_VERSION, Record, read_records, write_json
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
        Names of penalties, "scratch", "leir-transfer", "balanced" and "eraser". None
        runs the preset's methods.
    source : {"mnist", "digits"} or path-like, default=None
        The digits to use; see `skinv.datasets.make_cmnist`. None uses the preset's.
    n_jobs : int, default=None
        The number of fits to run in parallel. With a scheduler, None uses every worker.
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
    methods = _check_methods(methods, budget)
    if scheduler is None:
        resolve_device(device)  # raises an error now if this machine lacks the device
    elif n_jobs is None:
        n_jobs = -1
    source, source_name = _resolve_source(source or budget.source)
    folder = Path(out).expanduser().resolve()
    # This raises an error if a newer release wrote the folder, before it is changed.
    read_records(folder)

    load_data.cache_clear()  # the source's files may have changed since the last call
    trial = Trial(
        folder=folder,
        source=source,
        seed=_protocol.SELECTION_SEED,
        max_rows=budget.max_rows,
        probe_epochs=budget.probe_epochs,
        device=device,
    )
    # Every record starts with these fields. The "data_key" is a hash of the data.
    header = {
        "format_version": FOLDER_FORMAT_VERSION,
        "preset": preset,
        "source": source_name,
        "data_key": trial.data.key,
        "machine": _describe_machine(device, scheduler),
    }

    n_fits = sum(_protocol.count_fits(method, budget) for method in methods)
    with (
        _joblib_backend(scheduler),
        tqdm(total=n_fits, unit="fit", smoothing=0, disable=not verbose) as bar,
    ):
        for method in methods:
            bar.set_description(method)
            record = header | _run_method(method, budget, trial, n_jobs, bar)
            write_json(folder / "records" / f"{method}.json", record)

    # The tables include the methods of earlier calls, unless those had another preset
    # or other data.
    records = {
        method: record
        for method, record in read_records(folder).items()
        if record["preset"] == preset and record["data_key"] == header["data_key"]
    }
    return write_report(folder, records, trial.data.cmnist, trial.data.ten_cmnist)


def _check_methods(methods: Sequence[str] | None, preset: Preset) -> list[str]:
    """Return the methods to run, without repeats, or raise if one is unknown."""
    if isinstance(methods, str):
        methods = [methods]
    elif not methods:
        methods = preset.methods
    methods = list(dict.fromkeys(methods))
    unknown = [method for method in methods if method not in METHODS]
    if unknown:
        raise ValueError(
            f"Unknown methods {', '.join(unknown)}. Choose from {', '.join(METHODS)}."
        )
    return methods


def _resolve_source(source: str | os.PathLike[str]) -> tuple[str, str]:
    """Return the source for the workers to load, and its name for the records."""
    if source in ("mnist", "digits"):
        return str(source), str(source)
    # The path is made absolute, since a worker may have another working directory. The
    # records get only the folder's name, since they may be published.
    path = Path(source).expanduser().resolve()
    return str(path), path.name


def _run_method(
    method: str, preset: Preset, trial: Trial, n_jobs: int | None, bar: tqdm
) -> Record:
    """Run one method, and return its record.

    The record has four keys. "draws" lists the random settings that the search tried,
    and "selected" has the chosen ones. "runs" has their scores on new seeds. "curves"
    has the expected labels during training, for the paper's Figure 1.
    """
    if method in UNTUNED:  # such a method has no settings to search
        runs = run_untuned(method, preset.n_seeds, trial, n_jobs)
        bar.update(preset.n_seeds)
        return {"draws": [], "selected": {}, "runs": runs, "curves": []}

    draws = _protocol.search(method, preset, trial, n_jobs, verbose=not bar.disable)
    bar.update(len(draws))
    selected = _protocol.selected_settings(method, draws)
    runs = []
    curves = []
    for is_curve, result in _protocol.rerun(method, selected, preset, trial, n_jobs):
        if is_curve:
            curves.append(result)
        else:
            runs.append(result)
        bar.update()
    return {"draws": draws, "selected": selected, "runs": runs, "curves": curves}


@contextmanager
def _joblib_backend(scheduler: str | None) -> Iterator[None]:
    """Send parallel work to the Dask scheduler, if there is one."""
    if scheduler is None:
        yield
        return
    # Import the optional module, or raise an error that says how to install it.
    distributed = require("distributed", "dask", "A scheduler")
    with distributed.Client(scheduler), joblib.parallel_config(backend="dask"):
        yield


def _describe_machine(device: str, scheduler: str | None) -> str:
    """Name the hardware and the libraries' versions, for the head of the tables."""
    if scheduler is not None:
        hardware = "a Dask cluster"
    else:
        hardware = f"{joblib.cpu_count()} {platform.machine()} CPU cores"
        resolved = resolve_device(device)
        if resolved.type == "cuda":
            hardware += f" and {torch.cuda.get_device_name(resolved)}"
    return (
        f"{hardware}; skinv {__version__}, torch {version('torch')}, "
        f"scikit-learn {version('scikit-learn')}"
    )
