"""A worker's entry point. Its argument names its node's folder, and packets pass on stdin and stdout."""

import os
import sys
import tempfile

from .folders import claim_folders
from .guardian import fork_guarded


def main(session: str) -> None:
    os.chdir("/")
    folders = claim_folders(session)
    renew = fork_guarded(folders.release)
    # The guardian then removes the temporary files of a worker that is killed.
    tempfile.tempdir = str(folders.own)
    # Nothing that a library prints may be taken for a packet.
    incoming, outgoing = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    # Imported after the fork, so that the guardian stays small.
    from .runtime import serve

    serve(incoming, outgoing, folders, renew)


if __name__ == "__main__":
    main(sys.argv[1])
