"""The names of the folders that package managers and build tools fill."""

DEPENDENCY_FOLDERS = frozenset(
    {
        *("node_modules", "bower_components", ".next", ".gradle", ".terraform"),
        *(".venv", "venv", ".tox", ".nox", ".eggs", "__pycache__"),
        *(".mypy_cache", ".pytest_cache", ".ruff_cache", ".hypothesis"),
    }
)
