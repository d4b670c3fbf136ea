"""Paths in object storage, with the methods of Path that runs need. Credentials come from the environment."""

import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any, cast
from urllib.parse import unquote, urlsplit

from distlesion.core.errors import UserError

SCHEMES = ("s3", "gs")
# A local Ray's processes get a dead proxy. This variable keeps the user's own proxy for storage.
USERS_PROXY = "DISTLESION_USERS_PROXY"
# S3 may be silent while it copies a checkpoint into place. pyarrow would give up after a few seconds.
S3_REPLY_SECONDS = 120
# Google's client repeats a request that is throttled or gets no token, by default for 15 minutes.
GCS_RETRY_SECONDS = 30
_CHUNK = 16 * 2**20


class StorageError(UserError):
    """The storage cannot be reached, or refuses."""


def is_uri(place: object) -> bool:
    """Also true of s3:/bucket, since `Path` and `normpath` turn s3://bucket into that."""
    return "://" in str(place) or str(place).startswith(tuple(f"{scheme}:/" for scheme in SCHEMES))


def locate(place: str | Path) -> Path:
    """The absolute path. A URI gives a `Remote`, which can be used like a Path."""
    if not is_uri(place):
        return Path(place).expanduser().absolute()
    scheme, _, rest = str(place).partition(":/")
    parts = [part for part in rest.split("/") if part]
    # These messages do not repeat the URI, which may hold a secret.
    if scheme not in SCHEMES:
        raise UserError("Only s3:// and gs:// URIs can be used; give one of those, or a path.")
    if not parts or not re.fullmatch(r"\w[\w.-]*", parts[0]) or re.search("[?]", rest) or ".." in parts:
        raise UserError(
            f"Write a URI as {scheme}://BUCKET/PATH, with no keys or options; those belong in the "
            "environment, as AWS_ACCESS_KEY_ID, AWS_ENDPOINT_URL or GOOGLE_APPLICATION_CREDENTIALS."
        )
    return cast(Path, Remote(scheme, "/".join(parts)))


@cache
def _filesystem(scheme: str, bucket: str) -> Any:
    import pyarrow.fs

    os.environ.update(json.loads(os.environ.get(USERS_PROXY, "{}")))
    if scheme == "gs":
        return pyarrow.fs.GcsFileSystem(retry_time_limit=timedelta(seconds=GCS_RETRY_SECONDS))
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    region = os.environ.get("AWS_DEFAULT_REGION") or os.environ.get("AWS_REGION")
    proxy = _proxy_for(endpoint or f"{bucket}.s3.{region or 'us-east-1'}.amazonaws.com")
    if not (endpoint or proxy):  # pyarrow cannot ask this through a proxy
        region = pyarrow.fs.resolve_s3_region(bucket)
    return pyarrow.fs.S3FileSystem(
        endpoint_override=endpoint,
        region=region,
        proxy_options=proxy,
        request_timeout=S3_REPLY_SECONDS,
        connect_timeout=10,
    )


def _proxy_for(address: str) -> dict[str, Any] | None:
    """The environment's proxy for an address. pyarrow's S3 client does not look for it."""
    from urllib import request

    target = urlsplit(address if "://" in address else f"https://{address}")
    named = request.getproxies_environment().get(target.scheme)
    if not named or request.proxy_bypass(target.netloc):
        return None
    try:
        proxy = urlsplit(named if "://" in named else f"http://{named}")
        port = proxy.port or (443 if proxy.scheme == "https" else 80)
    except ValueError:  # its message may hold a password
        raise StorageError(f"Write {target.scheme.upper()}_PROXY as http://HOST:PORT.") from None
    login = {"username": unquote(proxy.username or ""), "password": unquote(proxy.password or "")}
    return {"scheme": proxy.scheme, "host": proxy.hostname or "", "port": port, **login}


@dataclass(frozen=True, order=True)
class Remote:
    scheme: str
    key: str  # BUCKET/PATH

    def __str__(self) -> str:
        return f"{self.scheme}://{self.key}"

    def __truediv__(self, name: str) -> "Remote":
        return Remote(self.scheme, f"{self.key}/{name}")

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def parent(self) -> "Remote":
        return Remote(self.scheme, self.key.rpartition("/")[0] or self.key)

    def is_file(self) -> bool:
        return self.info().is_file

    def info(self) -> Any:
        with self._filesystem() as filesystem:
            return filesystem.get_file_info(self.key)

    def read_bytes(self) -> bytes:
        return b"".join(self._chunks())

    def listing(self, recursive: bool = True) -> dict[str, Any]:
        """pyarrow's FileInfo by relative path. On GCS a folder is only a prefix, and is not listed."""
        from pyarrow.fs import FileSelector

        recursive |= self.scheme == "gs"  # or a folder that has only subfolders would seem empty
        with self._filesystem() as filesystem:
            found = filesystem.get_file_info(FileSelector(self.key, True, recursive))
        return {info.path.removeprefix(f"{self.key}/"): info for info in found}

    def glob(self, pattern: str) -> Iterator["Remote"]:
        first, _, rest = pattern.partition("/")
        if rest and not re.search(r"[*?\[]", first):
            yield from (self / first).glob(rest)
            return
        names = set(self.listing(recursive=bool(rest)))
        folders = {name[: slash.start()] for name in names for slash in re.finditer("/", name)}
        for name in sorted(names | folders):
            parts, wanted = name.split("/"), pattern.removeprefix("**/").split("/")
            parts = parts[-len(wanted) :] if first == "**" else parts
            if len(parts) == len(wanted) and all(map(fnmatchcase, parts, wanted)):
                yield self / name

    def unlink(self, missing_ok: bool = False) -> None:
        ignored = [FileNotFoundError] if missing_ok else []
        with suppress(*ignored), self._filesystem() as filesystem:
            filesystem.delete_file(self.key)

    def remove_folder(self) -> None:
        if self.listing(recursive=False):
            with self._filesystem() as filesystem:
                # On GCS, `delete_dir` fails unless an object stands for the folder.
                (filesystem.delete_dir_contents if self.scheme == "gs" else filesystem.delete_dir)(self.key)

    def download(self, target: Path) -> None:
        with target.open("wb") as file:
            file.writelines(self._chunks())

    def upload(self, source: Path) -> None:
        """Upload under a temporary name first, as pyarrow publishes even an interrupted upload."""
        partial = (self.parent / f".{uuid.uuid4().hex}.partial").key
        with source.open("rb") as file, self._filesystem(writing=True) as filesystem:
            with filesystem.open_output_stream(partial, compression=None) as stream:
                shutil.copyfileobj(file, stream, _CHUNK)
            filesystem.move(partial, self.key)

    def _chunks(self) -> Iterator[bytes]:
        """As a stream: on GCS, a file that is opened for seeking goes missing if it is replaced meanwhile."""
        with self._filesystem() as filesystem, filesystem.open_input_stream(self.key, None) as stream:
            while chunk := stream.read(_CHUNK):
                yield chunk

    @contextmanager
    def _filesystem(self, writing: bool = False) -> Iterator[Any]:
        from pyarrow import ArrowException

        try:
            yield _filesystem(self.scheme, self.key.partition("/")[0])
        except (OSError, ArrowException) as error:
            if isinstance(error, FileNotFoundError) and not writing:  # a write can miss only the bucket
                raise FileNotFoundError(2, "No such file", str(self)) from None
            noise = r"^When .*?': |google::cloud::Status\(| error_info=.*"
            reason = re.sub(noise, "", " ".join(str(error).split()))
            raise StorageError(
                f"{self} cannot be used ({reason}); check the bucket, and the credentials and endpoint "
                "in each node's environment."
            ) from None
