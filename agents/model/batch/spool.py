"""Keeps encoded requests in the data root until they go into a batch. Everything here blocks.

Nothing here has to outlast a host: a request that is in no batch yet is encoded again on a resume.
"""

import shutil
from pathlib import Path


def spool(root: str, run_id: str, task_id: str, body: bytes) -> str:
    """Write a task's request, in place of its last one, and return the file's path."""
    folder = _folder(root, run_id)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder / task_id).write_bytes(body)
    return str(folder / task_id)


def clear(root: str, run_id: str) -> None:
    shutil.rmtree(_folder(root, run_id), ignore_errors=True)


def _folder(root: str, run_id: str) -> Path:
    return Path(root, "batches", run_id)
