"""The host's answers to the calls in `protocol/cluster/travel.py`."""

import shutil
from pathlib import Path

from ....agents.project.instruction_files import read_instructions
from ....agents.tools.toolbox import standard_tools
from ....protocol.base import Json
from ....protocol.cluster import travel as t
from ....protocol.errors import Refusal
from ....protocol.limits import MAX_VALUE_BYTES
from ....protocol.provider_keys import hide_keys
from ....protocol.settings import WorktreeSettings
from ....protocol.turns import Access, FolderInstructions
from ....protocol.values import well_formed
from ....sandbox.checker.pool import Checker
from ....sandbox.files.seen_files import forget_reads
from ....sandbox.processes.shield import see_through
from ..remote_worker import RemoteWorker
from .bundles import BundleStore
from .home_worktree import HomeWorktree
from .projects import ProjectExporter
from .snapshots import SnapshotTaker
from .waiting import in_thread, name_for


class TravelService:
    """What all workers share. Its files in the data root last only as long as the host."""

    def __init__(self, root: Path, settings: WorktreeSettings, checker: Checker) -> None:
        self.folder = root.resolve() / "travel"
        self.clear()
        self.bundles = BundleStore(self.folder / "bundles")
        self.tools = {tool.name: tool for tool in standard_tools(checker) if tool.needs == "read"}
        self._settings, self._checker = settings, checker
        self._exporters: dict[str, ProjectExporter] = {}
        self._takers: dict[str, SnapshotTaker] = {}

    def __call__(self, worker: RemoteWorker) -> None:
        if not worker.info.shares_disk:
            _WorkerCalls(self, worker)

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def exporter(self, access: Access) -> ProjectExporter:
        if (key := _key(access)) not in self._exporters:
            self._exporters[key] = ProjectExporter(access, self._settings, self.bundles, self.folder / key)
        return self._exporters[key]

    def taker(self, access: Access) -> SnapshotTaker:
        if (key := _key(access)) not in self._takers:
            folder = self.folder / key / "snapshots"
            self._takers[key] = SnapshotTaker(access, self._checker, self.bundles, folder)
        return self._takers[key]


def _key(access: Access) -> str:
    return name_for(access.workspace, access.secrets, access.deny)


class _WorkerCalls:
    def __init__(self, service: TravelService, worker: RemoteWorker) -> None:
        self._service, self._worker = service, worker
        self._worktrees: dict[int, HomeWorktree] = {}
        peer = worker.peer
        peer.serve(t.READ_BUNDLE, service.bundles.read)
        # These end even if the worker is lost meanwhile. Its tasks start elsewhere only afterwards.
        peer.serve(t.OPEN_WORKTREE, lambda child: see_through(self._open(child)))
        peer.serve(t.SAVE_WORK, lambda work: see_through(self._save(work)))
        peer.serve(t.CLOSE_WORKTREE, lambda end: see_through(self._close(end)))
        peer.serve(t.UPLOAD, self._upload)
        peer.serve(t.TAKE_SNAPSHOT, self._take_snapshot)
        peer.serve(t.READ_ON_HOST, self._read)
        peer.serve(t.READ_INSTRUCTIONS, self._instructions)

    def _access(self, child: int) -> Access:
        return self._worker.assignment(child).turn.access

    async def _open(self, child: int) -> t.SentWorktree:
        access, place = self._access(child), self._worker.assignment(child).place
        if not place:
            raise Refusal("NO_WORKTREE", "A worker asked for the worktree of a task that has none.")
        home = HomeWorktree(place, self._service.exporter(access))
        sent = await home.open(self._service.bundles)
        self._worktrees[child] = home
        if sent.earlier:
            # The versions that it read here would be out of date if it came back.
            await in_thread(forget_reads, access)
        return sent

    def _opened(self, child: int) -> HomeWorktree:
        if child not in self._worktrees:
            raise Refusal("NO_WORKTREE", "A worker sent changes to a worktree that it has not opened.")
        return self._worktrees[child]

    def _pack(self, child: int) -> Path:
        return self._service.folder / "uploads" / name_for(self._worker.info.id, child)

    async def _upload(self, upload: t.Upload) -> None:
        outputs = self._access(upload.child).outputs
        if upload.output is None:
            self._opened(upload.child)
            await in_thread(_write_part, self._pack(upload.child), upload)
        elif outputs and upload.offset < MAX_VALUE_BYTES:
            await in_thread(_write_part, Path(outputs, upload.output), upload)

    async def _save(self, work: t.SavedWork) -> None:
        await self._opened(work.child).save(work.state, self._pack(work.child))

    async def _close(self, end: t.WorktreeEnd) -> t.KeptWorktree:
        home = self._worktrees.pop(end.child, None)
        return t.KeptWorktree(home and await home.close(end.keep))

    async def _take_snapshot(self, wanted: t.SnapshotWanted) -> t.WorkspaceSnapshot:
        return await self._service.taker(self._access(wanted.child)).take(wanted.max_age)

    async def _read(self, read: t.HostRead) -> dict[str, Json]:
        if read.tool not in self._service.tools:
            raise Refusal("UNKNOWN_TOOL", "A worker can only read on the host.")
        result = await self._service.tools[read.tool].call(read.arguments, self._access(read.child))
        output = hide_keys(well_formed(result["output"]))
        return {"ok": True, "output": output, "images": result.get("images", [])}

    async def _instructions(self, wanted: t.InstructionsWanted) -> FolderInstructions:
        [found] = await read_instructions(self._worker.assignment(wanted.child).turn, [wanted.folder])
        return found


def _write_part(path: Path, upload: t.Upload) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with path.open("ab" if upload.offset else "wb") as file:
        file.write(upload.data)
