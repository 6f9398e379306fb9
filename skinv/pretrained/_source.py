"""Find a pretrained model, and pin its exact version.

A saved encoder holds no weights, only a *revision*: a commit on the Hugging Face hub,
or a SHA-256 digest of a folder's files. The encoders call `find_source` before they
load a model, so that a model that has changed can't silently give other features.

`require` imports an optional library, or says that ``skinv[pretrained]`` must be
installed. Its last argument names what needs the library, for that error message.
"""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from .._core._optional import require

# The suffixes of weights, settings, vocabularies and code. Other files of a model's
# folder, such as its README, can't change an embedding.
_MODEL_SUFFIXES = {".bin", ".json", ".model", ".py", ".safetensors", ".txt"}
# A folder's digest starts with this prefix, which distinguishes it from a commit.
_DIGEST_PREFIX = "sha256:"


class Source(NamedTuple):
    """One version of one model. It serves as the key for caching loaded models."""

    name: str  # the name on the hub, or the folder's absolute path
    revision: str  # a commit, or a folder's digest
    is_folder: bool
    trust_remote_code: bool  # whether the model may run code that comes with it

    @property
    def loader_options(self) -> dict[str, str | bool]:
        """The keyword arguments with which Hugging Face's libraries load the model."""
        options: dict[str, str | bool] = {"trust_remote_code": self.trust_remote_code}
        if not self.is_folder:
            options["revision"] = self.revision
        return options


def find_source(
    model: str | os.PathLike[str],
    revision: str | None,
    *,
    trust_remote_code: bool,
    fitted_revision: str | None = None,
) -> Source:
    """Resolve an encoder's `model` and `revision` to one exact version.

    `fitted_revision` is the version that an earlier fit found. If it is given, the
    result is that version, or an error.
    """
    path = Path(model).expanduser()
    if path.is_dir():
        folder = path.resolve()
        pinned = _revision_of_folder(folder, fitted_revision)
        return Source(
            str(folder), pinned, is_folder=True, trust_remote_code=trust_remote_code
        )

    # There is no such folder. That is an error if `model` looks like a path, or if the
    # encoder was fitted with a folder. Otherwise `model` is a name on the hub.
    is_path = (
        not isinstance(model, str) or model.startswith((".", "~")) or path.is_absolute()
    )
    if is_path or _is_digest(fitted_revision):
        raise FileNotFoundError(
            f"There is no model folder {path}. If it has moved, give its new place "
            "with set_params(model=...)."
        )
    commit = fitted_revision
    if commit is None:
        commit = _commit_on_hub(str(model), revision)
    return Source(
        str(model), commit, is_folder=False, trust_remote_code=trust_remote_code
    )


def _is_digest(revision: str | None) -> bool:
    return revision is not None and revision.startswith(_DIGEST_PREFIX)


def _revision_of_folder(folder: Path, fitted_revision: str | None) -> str:
    """Return a folder's revision, and check that it is the fitted one, if any."""
    if fitted_revision is not None and not _is_digest(fitted_revision):
        # The encoder was fitted with a model on the hub, and `model` has since been set
        # to a folder. That folder must be a download of the same commit.
        _check_is_download(folder, fitted_revision)
        return fitted_revision
    digest = _digest_folder(folder)
    if fitted_revision is not None and digest != fitted_revision:
        raise ValueError(
            f"The files in {folder} are not those that this encoder was fitted "
            "with, so its features would differ. Restore them, or fit again."
        )
    return digest


def _check_is_download(folder: Path, commit: str) -> None:
    """Raise unless the hub's client filled this folder from that commit."""
    # `hf download --local-dir` writes each file's commit on the first line of a
    # metadata file.
    metadata_files = folder.glob(".cache/huggingface/download/*.metadata")
    commits = {path.read_text().partition("\n")[0] for path in metadata_files}
    if not commits:  # in the hub's own cache, a folder is named after its commit
        commits = {folder.name}
    if commits != {commit}:
        raise ValueError(
            f"{folder} is no download of the version that this encoder was fitted "
            f"with. Get that with `hf download NAME --revision {commit} --local-dir "
            "FOLDER`, or fit again."
        )


@lru_cache
def _commit_on_hub(name: str, revision: str | None) -> str:
    """Return the commit that a branch or a tag stands for. None is the main branch."""
    hub = require("huggingface_hub", "pretrained", "A pretrained model")
    with _errors_name_the_fix(name):
        # Download one small file. The local cache of the hub's client keeps the file in
        # a folder that is named after the commit. Unlike a query to the hub's API, this
        # also works offline once the file is in that cache.
        download = partial(hub.hf_hub_download, name, revision=revision)
        try:
            path = download("config.json")
        except hub.errors.EntryNotFoundError:  # static word embeddings have no config
            path = download("modules.json")
        return Path(path).parent.name


def _digest_folder(folder: Path) -> str:
    """Return a digest of the names and the contents of a model's files."""
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        relative = path.relative_to(folder)
        is_hidden = any(name.startswith(".") for name in relative.parts)
        if path.suffix in _MODEL_SUFFIXES and not is_hidden:
            stat = path.stat()
            digest.update(relative.as_posix().encode())
            digest.update(_digest_file(path, stat.st_size, stat.st_mtime_ns))
    return _DIGEST_PREFIX + digest.hexdigest()


@lru_cache(maxsize=1000)  # enough for a few dozen models, and each entry is tiny
def _digest_file(path: Path, size: int, modified_ns: int) -> bytes:
    """Hash a file. `size` and `modified_ns` make a changed file miss the cache."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


@contextmanager
def loading(name: str) -> Iterator[None]:
    """While a model loads, explain any error, and keep progress bars out of logs."""
    logging = require("transformers.utils.logging", "pretrained", "A pretrained model")
    previous_hook = logging.set_tqdm_hook(_bar_on_terminal_only)
    try:
        with _errors_name_the_fix(name):
            yield
    finally:
        logging.set_tqdm_hook(previous_hook)


def _bar_on_terminal_only(
    make_bar: Callable[..., object], args: tuple[object, ...], options: dict[str, Any]
) -> object:
    """Make a tqdm progress bar that is shown only if the output is a terminal."""
    options = {"disable": None, **options}  # for tqdm, None means "only on a terminal"
    return make_bar(*args, **options)


@contextmanager
def _errors_name_the_fix(name: str) -> Iterator[None]:
    """Turn any error in loading the model into an OSError that suggests a fix."""
    try:
        yield
    except ImportError:
        raise
    except Exception as error:
        raise OSError(
            f"The model {name!r} can't be loaded. Check its name and the network. To "
            "work offline, download it elsewhere with `hf download NAME --local-dir "
            "FOLDER`, and pass model=FOLDER. One that brings code of its own needs "
            f"trust_remote_code=True. The cause was: {error}"
        ) from error
