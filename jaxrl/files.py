"""Writing files whole or not at all, and checking the version of what is read."""

import contextlib
import os
import re
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from jaxrl.errors import ConfigError

PathLike = str | os.PathLike[str]


def local_path(path: PathLike) -> Path:
    """`path` in full. A URL is refused, as it would be taken for a folder on this machine."""
    # `Path` has already joined the two slashes of a URL.
    if re.match(r"[a-zA-Z][\w+.-]+:/", os.fspath(path)):
        raise ConfigError(
            f"{path} is a URL, and jaxrl takes only local paths. Mount the bucket, as with gcsfuse for "
            "gs:// or s3fs for s3://, and give the mounted folder."
        )
    return Path(path).expanduser().absolute()


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once it is complete."""
    with _stand_in(path) as partial, _synced(partial) as file:
        yield file


@contextlib.contextmanager
def replacing_all(contents: Mapping[Path, bytes]) -> Iterator[None]:
    """Write them all. They take their places, the first last, only if the body succeeds too."""
    with contextlib.ExitStack() as stack:
        for path, content in contents.items():
            with _synced(stack.enter_context(_stand_in(path))) as file:
                file.write(content)
        yield


@contextlib.contextmanager
def _stand_in(path: PathLike) -> Iterator[Path]:
    target = local_path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def _synced(path: Path) -> Iterator[BinaryIO]:
    with path.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def check_writable(path: PathLike) -> None:
    """For a file that is written only after long work."""
    target = local_path(path)
    if target.is_dir():
        raise ConfigError(f"{path} is a folder.")
    target.parent.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=target.parent).close()


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


@contextlib.contextmanager
def reading(path: PathLike, what: str) -> Iterator[None]:
    """Turn any failure to read `path` into a `ConfigError` that names it."""
    try:
        yield
    except (ConfigError, MemoryError):
        raise
    except FileNotFoundError as error:
        raise ConfigError(f"There is no {what} at {path}.") from error
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".partition("\n")[0]
        raise ConfigError(f"{path} is damaged or is not a {what} ({cause}).") from error


def check_version(header: Mapping[str, Any], newest: int, path: PathLike) -> None:
    if header["format_version"] > newest:
        raise ConfigError(
            f"{path} has format version {header['format_version']}, but this jaxrl reads up to "
            f"version {newest}. Upgrade jaxrl."
        )
