"""Which files an installed Callboard must have."""

import subprocess

FOLDERS = {"actors", "agents", "cli", "host", "protocol", "sandbox", "storage", "workflows"}
# Only the bundle that is made from these is shipped.
PAGE_SOURCES = "host/web/page"


def tracked_files(repository):
    """Every module, script, prompt and page that git tracks in the packages."""
    paths = [":(glob)*.py", "py.typed", *FOLDERS, f":!{PAGE_SOURCES}"]
    return subprocess.check_output(["git", "ls-files", "--", *paths], cwd=repository, text=True).splitlines()
