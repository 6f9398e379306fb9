"""Where a model comes from, and exactly which version of it."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from .._core._optional import require

_MODEL_FILES = {".bin", ".json", ".model", ".py", ".safetensors", ".txt"}


class Source(NamedTuple):
    """A hub's model at a commit, or a folder with the digest of its files."""

    name: str
    revision: str
    is_folder: bool
    trust_remote_code: bool

    @property
    def options(self) -> dict[str, Any]:
        """What the libraries' loaders take."""
        revision = {} if self.is_folder else {"revision": self.revision}
        return {"trust_remote_code": self.trust_remote_code, **revision}


def find(
    model: str | os.PathLike[str],
    revision: str | None,
    trust_remote_code: bool,
    fitted: str | None = None,
) -> Source:
    """Pin the model. `fitted` is the revision that an earlier fit found."""
    if (folder := Path(model).expanduser()).is_dir():
        if fitted and not fitted.startswith("sha256:"):
            return _copy_of(fitted, folder.resolve(), trust_remote_code)
        found = _digest_folder(folder.resolve())
        if fitted not in (None, found):
            raise ValueError(
                f"The files in {folder} are not those that this encoder was fitted "
                "with, so its features would differ. Restore them, or fit again."
            )
        return Source(str(folder.resolve()), found, True, trust_remote_code)
    is_path = not isinstance(model, str) or model.startswith((".", "~"))
    if is_path or folder.is_absolute() or (fitted or "").startswith("sha256:"):
        raise FileNotFoundError(
            f"There is no model folder {folder}. If it has moved, give its new place "
            "with set_params(model=...)."
        )
    return Source(
        str(model), fitted or _commit(str(model), revision), False, trust_remote_code
    )


def _copy_of(commit: str, folder: Path, trust_remote_code: bool) -> Source:
    """Take a folder for the hub's model, if the hub's client filled it from that."""
    receipts = folder.glob(".cache/huggingface/download/*.metadata")
    commits = {path.read_text().partition("\n")[0] for path in receipts}
    if (commits or {folder.name}) != {commit}:
        raise ValueError(
            f"{folder} is no download of the version that this encoder was fitted "
            f"with. Get that with `hf download NAME --revision {commit} --local-dir "
            "FOLDER`, or fit again."
        )
    return Source(str(folder), commit, True, trust_remote_code)


@lru_cache
def _commit(name: str, revision: str | None) -> str:
    hub = require("huggingface_hub", "pretrained", "A pretrained model")
    with explained(name):
        # The hub's own cache files it under its commit, and answers when offline.
        fetch = partial(hub.hf_hub_download, name, revision=revision)
        try:
            return Path(fetch("config.json")).parent.name
        except hub.errors.EntryNotFoundError:  # a static model has none
            return Path(fetch("modules.json")).parent.name


def _digest_folder(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder).as_posix()
        if path.suffix in _MODEL_FILES and "/." not in f"/{name}":
            about = path.stat()
            digest.update(name.encode())
            digest.update(_digest_file(path, about.st_size, about.st_mtime_ns))
    return f"sha256:{digest.hexdigest()}"


@lru_cache(maxsize=1000)
def _digest_file(path: Path, *version: int) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Explain a failure, and show the libraries' bars on a terminal only."""
    logging = require("transformers.utils.logging", "pretrained", "A pretrained model")
    previous = logging.set_tqdm_hook(
        lambda bar, args, options: bar(*args, **{"disable": None} | options)
    )
    try:
        with explained(name):
            yield
    finally:
        logging.set_tqdm_hook(previous)


@contextmanager
def explained(name: str) -> Iterator[None]:
    """Add the ways out to whichever error the libraries raise on loading."""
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
