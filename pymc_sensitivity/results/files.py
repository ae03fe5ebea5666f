"""Writing a file so that a failure or a kill leaves the old one whole."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pymc_sensitivity.errors import SensitivityError

PathLike = str | os.PathLike[str]


def check_path(path: object) -> None:
    """Raise unless this can name a file."""
    text = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    if not isinstance(text, str) or not text or "\0" in text:
        raise SensitivityError(
            f"path must name a file, as a str or a pathlib.Path, not {path!r:.60}."
        )


def check_writable(path: PathLike) -> Path:
    """Return the real file behind a path, or say why it cannot be replaced."""
    check_path(path)
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise SensitivityError(f"Cannot write {path}: there is no folder {target.parent}.")
    if target.exists() and not target.is_file():
        raise SensitivityError(f"Cannot write {path}: it is not a regular file.")
    for part in (target, target.parent):
        # The mode is read too, since the superuser has access to everything.
        if part.exists() and not (os.access(part, os.W_OK) and part.stat().st_mode & 0o222):
            raise SensitivityError(
                f"Cannot write {path}: {part} is read-only. Make it writable, or use a copy."
            )
    return target


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Give a draft beside `path` that takes its place, with its permissions, if the block ends."""
    target = check_writable(path)
    draft = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.tmp")
    try:
        draft.touch(0o600 if target.exists() else 0o666, exist_ok=False)
        yield draft
        with draft.open("rb+") as stream:
            os.fsync(stream.fileno())
        if target.exists():
            _inherit_owner(target, draft)
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise SensitivityError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        draft.unlink(missing_ok=True)


def _inherit_owner(old: Path, new: Path) -> None:
    if os.name == "posix":
        status = old.stat()
        # Only the superuser may give a file away, but any member may keep its group.
        with suppress(PermissionError):
            os.chown(new, -1, status.st_gid)
            os.chown(new, status.st_uid, -1)
