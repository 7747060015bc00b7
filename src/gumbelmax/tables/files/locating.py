"""From paths, globs, folders and URLs to a list of files."""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

import fsspec
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from gumbelmax.tables.request import option

_EXTENSIONS = {
    **{".csv": "csv", ".tsv": "tsv", ".tab": "tsv"},
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonl"),
    **dict.fromkeys([".parquet", ".pq", ".parq"], "parquet"),
}
_COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2"}
_BOOKKEEPING = {"_SUCCESS", "_temporary", "_metadata", "_common_metadata"}
_NOT_DATA = re.compile(r"(readme|licen[cs]e|notice).*|.*\.(md|ya?ml|toml|crc|log|json)", re.IGNORECASE)
_LOCAL = LocalFileSystem()


def kind_of(path: str) -> tuple[str | None, str | None]:
    """The format and the compression that a file's name declares."""
    name = PurePosixPath(path.lower().partition("?")[0] if "://" in path else path.lower())
    compression = _COMPRESSIONS.get(name.suffix)
    format = _EXTENSIONS.get((name.with_suffix("") if compression else name).suffix)
    return format, None if format == "parquet" else compression  # Parquet is compressed inside


@dataclass(frozen=True)
class DataFile:
    name: str  # for messages
    path: str
    system: Any
    format: str | None = None
    compression: str | None = None
    partitions: dict[str, str | None] = field(default_factory=dict)  # from folders named `column=value`
    stamp: tuple[Any, ...] = (None, None)  # its size and time of change
    pipe: Any = None  # the open stream, if it can be read only once

    @property
    def size(self) -> int | None:
        return self.stamp[0]

    @property
    def is_local(self) -> bool:
        return isinstance(self.system, LocalFileSystem)

    def open(self) -> AbstractContextManager[Any]:
        if self.pipe is not None:
            return nullcontext(self.pipe)
        return open(self.path, "rb") if self.is_local else self.system.open(self.path, "rb")

    def require_unchanged(self) -> None:
        with self.blamed():
            stamp = _stamp(self.system.info(self.path))
        if stamp != self.stamp:
            raise ValueError(f"{self.name} changed while it was being read; sample a copy, or wait until it is whole")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Name this file in a library's error."""
        try:
            with _remote_faults(self.name, self.is_local):
                yield
        except UnicodeError as error:
            raise ValueError(f"{self.name} is not in the given encoding: {error}") from None
        except pa.ArrowException as error:
            raise ValueError(f"{self.name} cannot be read: {error}") from None
        except OSError as error:
            named = error.filename or isinstance(error, _RemoteFault)
            raise (error if named else OSError(f"{self.name} cannot be read: {error}")) from None


class _RemoteFault(OSError):
    pass


@contextmanager
def _remote_faults(name: str, is_local: bool) -> Iterator[None]:
    """Each remote file system has errors of its own, and they quote the whole URL."""
    try:
        yield
    except Exception as error:
        if isinstance(error, ImportError) and name.startswith(("http://", "https://")):
            raise ImportError("reading a URL needs aiohttp; install gumbelmax with its extra 'http'") from error
        if is_local or isinstance(error, ValueError | ImportError):
            raise
        cause = re.sub(r"[a-z0-9]+://[^\s'\"]+", lambda url: _shown(url[0]), str(error.__cause__ or error))
        raise _RemoteFault(f"{name} cannot be read: {cause}") from None


def _stamp(info: dict[str, Any]) -> tuple[Any, ...]:
    return info.get("size"), info.get("mtime") or info.get("ETag")


def _shown(url: str) -> str:
    """A URL without its password and query, which may hold secrets."""
    return re.sub(r"(?<=://)[^/]*@|\?\w[^/]*=.*$", "", url) if "://" in url else url


def _data_file(name: str, path: str, system: Any, info: dict[str, Any], root: str | None = None) -> DataFile:
    folders = PurePosixPath(path[len(root) :]).parts[:-1] if root is not None else ()
    pairs = (map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder[1:])
    partitions = {column: None if value == "__HIVE_DEFAULT_PARTITION__" else value for column, value in pairs}
    return DataFile(name, path, system, *kind_of(path), partitions, _stamp(info))


def _expand(given: str, shared_root: str | None, resources: ExitStack) -> list[DataFile]:
    if given == "-":
        return [DataFile("standard input", given, _LOCAL, pipe=sys.stdin.buffer)]
    name = _shown(given)
    system, path = fsspec.url_to_fs(given) if "://" in given else (_LOCAL, _LOCAL._strip_protocol(given))
    if system is _LOCAL and os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        return [DataFile(name, path, system, *kind_of(path), pipe=resources.enter_context(open(path, "rb")))]
    # Over HTTP, isfile() would hide why a request failed.
    if system.isfile(path) or (given.startswith(("http://", "https://")) and "*" not in given):
        return [_data_file(name, path, system, system.info(path), shared_root)]
    if system.isdir(path):
        root, matches = shared_root or path, [path]
    else:
        root, matches = re.split(r"[*?\[]", path)[0].rpartition("/")[0], system.glob(path)
        if not _is_hidden(path[len(root) :]):
            matches = [match for match in matches if not _is_hidden(match[len(root) :])]
    files = [member for match in matches for member in (_folder(system, match) if system.isdir(match) else [match])]
    if not files:
        raise FileNotFoundError(f"{name}: " + ("no data files there" if matches else "no such file, folder or match"))
    start = os.getcwd() if system is _LOCAL and not os.path.isabs(given) else None
    return [
        _data_file(
            os.path.relpath(member, start) if start else _shown(member), member, system, system.info(member), root
        )
        for member in sorted(set(files))
    ]


def _is_hidden(path: str) -> bool:
    """Writers keep their own records under names that start with '_' or '.'."""
    return any(part[0] == "." or (part[0] == "_" and "=" not in part) for part in PurePosixPath(path).parts)


def _folder(system: Any, folder: str) -> list[str]:
    members = system.find(folder)
    if any("/_delta_log/" in member for member in members):
        raise ValueError(f"{_shown(folder)} is a Delta table, which keeps deleted rows; open it with a Delta reader")
    visible = [member for member in members if not _is_hidden(member[len(folder) :])]
    data = [member for member in visible if not _NOT_DATA.fullmatch(PurePosixPath(member).name)]
    json = [member for member in visible if member.endswith(".json")]
    formats = {kind_of(member)[0] for member in data}
    doubtful = json if "jsonl" in formats else []
    if len(formats) > 1:
        doubtful = [member for member in data if not kind_of(member)[0]] + doubtful
    if doubtful:
        raise ValueError(
            f"{_shown(doubtful[0])} may or may not be data; name the files with a glob instead of their folder"
        )
    return data or json


def _with_format(file: DataFile, format: str | None) -> DataFile:
    if format or file.format:
        return replace(file, format=format or file.format)
    with file.blamed(), file.open() as raw:
        if file.pipe:
            start = b"" if file.compression else raw.peek(64)
        else:
            start = pa.input_stream(raw, compression=file.compression).read(64)
    if start.startswith(b"PAR1"):
        return replace(file, format="parquet")
    return replace(file, format="jsonl" if start.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{") else "csv")


def _spooled(file: DataFile, resources: ExitStack) -> DataFile:
    path = os.path.join(resources.enter_context(tempfile.TemporaryDirectory(prefix="gumbelmax-")), "input")
    with open(path, "wb") as copy:
        shutil.copyfileobj(file.pipe, copy)
    return replace(file, path=path, stamp=_stamp(_LOCAL.info(path)), pipe=None)


def locate(paths: Sequence[Any], format: str | None, resources: ExitStack, *, rereadable: bool) -> list[DataFile]:
    """The files, each with its format. Pipes are copied to disk if they hold Parquet, or must be `rereadable`."""
    if not paths:
        raise ValueError("the list of paths is empty")
    names, shared_root, files = [*map(os.fspath, paths)], None, []
    if len(names) > 1:  # as from a glob that the shell expanded
        names = [name for name in names if os.path.basename(name) not in _BOOKKEEPING] or names
        if not any("://" in name or name == "-" for name in names):
            shared_root = os.path.commonpath([os.path.abspath(name) for name in names])
    for name in names:
        with _remote_faults(_shown(name), "://" not in name):
            found = _expand(name, shared_root, resources)
        files += [_with_format(file, format) for file in found]
    family = {"csv": "tsv"}
    for file in files:
        if family.get(str(file.format), file.format) != family.get(str(files[0].format), files[0].format):
            raise ValueError(
                f"{files[0].name} is {files[0].format} and {file.name} is {file.format}; sample one format at a time,"
                f" or if they are the same, pass {option('format', repr(files[0].format))}"
            )
    return [
        _spooled(file, resources) if file.pipe and (rereadable or file.format == "parquet") else file for file in files
    ]
