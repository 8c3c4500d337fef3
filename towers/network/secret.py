"""The secret by which a run's workers know each other."""

import contextlib
import logging
import os
import secrets
import tempfile
from pathlib import Path

from towers.errors import InputError

logger = logging.getLogger(__name__)

_SAFE_LENGTH = 16


def read_secret() -> bytes:
    """Return TOWERS_SECRET, or else the content of ~/.towers-secret, which is made if need be."""
    if given := os.environb.get(b"TOWERS_SECRET", b"").strip():
        if len(given) < _SAFE_LENGTH:
            logger.warning("TOWERS_SECRET is short enough to guess. Use `openssl rand -hex 32`.")
        return given
    try:
        path = Path.home() / ".towers-secret"
        if not path.exists():
            _create(path)
        status, secret = path.stat(), path.read_bytes().strip()
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"There is no secret for the workers ({error}). Give them all the same TOWERS_SECRET."
        ) from None
    if status.st_mode & 0o077 or not secret:
        problem = "open to other users" if secret else "empty"
        raise InputError(f"{path} is {problem}. Delete it to get a new one, or set TOWERS_SECRET.")
    return secret


def _create(path: Path) -> None:
    """Workers start together. A link gives all of them the first one's file, complete."""
    with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=f"{path.name}.") as draft:
        draft.write(secrets.token_hex(32))
        draft.flush()
        os.fsync(draft.fileno())
        with contextlib.suppress(FileExistsError):
            os.link(draft.name, path)
