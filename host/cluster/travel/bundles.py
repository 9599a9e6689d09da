"""Bundles of git objects: the host packs each once, and a node downloads each once."""

import asyncio
import os
import shutil
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ....protocol.cluster.calls import Peer
from ....protocol.cluster.travel import CHUNK_BYTES, READ_BUNDLE, Bundle, BundlePart
from ....protocol.errors import Refusal
from ....sandbox.git.plumbing import Git
from ....sandbox.git.worktree_state import write_pack
from .waiting import file_lock, in_thread, name_for

_IDLE_SECONDS = 300
"""A pack made again may have other bytes, so this is far longer than a worker may stall in a download."""


class BundleStore:
    """The host's side. A worker can read only what was offered. A pack that nobody reads is removed."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._offered: dict[str, tuple[Git, tuple[str, ...]]] = {}
        self._packing: dict[Path, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._removals: dict[Path, asyncio.TimerHandle] = {}

    def offer(self, git: Git, objects: Sequence[str]) -> Bundle:
        """Offer all that these objects reach. The first is a commit or a tree. Any thread may call it."""
        source = name_for(git.top, git.folder)
        bundle = Bundle(source, name_for(source, *objects))
        self._offered[bundle.id] = git, tuple(objects)
        return bundle

    def withdraw(self, git: Git) -> None:
        """Stop offering what is in this repository. Any thread may call it."""
        for id, (source, _) in self._offered.copy().items():
            if source == git:
                del self._offered[id]

    async def read(self, part: BundlePart) -> bytes:
        offer, known = self._offered.get(part.id), self._offered.get(part.beyond or "")
        if not offer or (part.beyond and not known):
            raise Refusal("UNKNOWN_BUNDLE", "A worker asked for files that it was not offered.")
        path = self._folder / f"{part.id}-{part.beyond or 'whole'}.pack"
        async with self._packing[path]:
            if removal := self._removals.pop(path, None):
                removal.cancel()
            try:
                return await in_thread(self._read, *offer, known[1] if known else (), path, part.offset)
            finally:
                self._removals[path] = asyncio.get_running_loop().call_later(
                    _IDLE_SECONDS, self._remove, path
                )

    def _remove(self, path: Path) -> None:
        del self._removals[path], self._packing[path]
        for each in (path, path.with_suffix(".new")):
            with suppress(OSError):
                each.unlink()

    def _read(self, git: Git, wanted: Sequence[str], known: Sequence[str], path: Path, offset: int) -> bytes:
        if not path.exists():
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft = path.with_suffix(".new")
            write_pack(git, wanted, known, draft)
            draft.replace(path)
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(CHUNK_BYTES)


class BundleCache:
    """A worker's side. The node's workers share its packs, by hard links into their own repositories."""

    def __init__(self, peer: Peer, folder: Path) -> None:
        self._peer, self._folder = peer, folder
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def fetch(self, git: Git, bundle: Bundle) -> None:
        """Give the repository the bundle's objects. Only those that the node lacks are downloaded."""
        folder = self._folder / bundle.source
        folder.mkdir(parents=True, exist_ok=True)
        async with self._locks[bundle.source], file_lock(folder / "lock"):
            if not (folder / f"pack-{bundle.id}.idx").exists():
                newest = max(folder.glob("*.idx"), key=os.path.getmtime, default=None)
                await self._download(git, bundle, newest and newest.stem.removeprefix("pack-"), folder)
            await in_thread(_link_packs, folder, _packs_of(git))

    def remove(self, source: str) -> None:
        """Remove the packs of a source that no worker fetches from any more. This blocks."""
        shutil.rmtree(self._folder / source, ignore_errors=True)

    async def fetch_own(self, git: Git, bundle: Bundle, beyond: Bundle) -> None:
        """Download a bundle that no other worker needs, into a repository that has `beyond`."""
        async with self._locks[bundle.source]:
            if not (_packs_of(git) / f"pack-{bundle.id}.idx").exists():
                await self._download(git, bundle, beyond.id, _packs_of(git))

    async def _download(self, git: Git, bundle: Bundle, beyond: str | None, folder: Path) -> None:
        pack = folder / f"pack-{bundle.id}.pack"
        with pack.open("wb") as file:
            size = CHUNK_BYTES
            while size == CHUNK_BYTES:
                size = file.write(
                    await self._peer.call(READ_BUNDLE, BundlePart(bundle.id, beyond, file.tell()))
                )
        # A pack counts only once it has its index, so that comes last and whole.
        draft = pack.with_suffix(".new")
        await in_thread(git.run, "index-pack", "--no-rev-index", "-o", str(draft), str(pack))
        draft.replace(pack.with_suffix(".idx"))


def _packs_of(git: Git) -> Path:
    return git.top / git.folder / "objects/pack"


def _link_packs(source: Path, target: Path) -> None:
    present = set(os.listdir(target))
    for index in source.glob("*.idx"):
        for path in (index.with_suffix(".pack"), index):
            if path.name not in present:
                os.link(path, target / path.name)
