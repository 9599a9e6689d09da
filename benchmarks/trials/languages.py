"""How each language's exercises are tested."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Language:
    command: tuple[str, ...]
    passed: str
    """A pattern for the runner's report of success. A solution that exits with 0 prevents that report."""
    skip_mark: tuple[str, str] | None = None
    """A pattern for what turns off the later tests until a student gets to them, and its replacement."""
    added_files: dict[str, str] = field(default_factory=dict[str, str])


LANGUAGES = {  # By the suffix of a test file.
    ".cpp": Language(
        # The build's last step runs the tests.
        ("sh", "-c", "cmake -S . -B build -DEXERCISM_RUN_ALL_TESTS=1 && cmake --build build"),
        r"All tests passed",
    ),
    ".go": Language(("go", "test", "-v", "./..."), r"^--- PASS"),
    ".java": Language(
        ("./gradlew", "--offline", "--no-daemon", "test"),
        r"^BUILD SUCCESSFUL",
        (r"(?m)^[ \t]*@Disabled\b(?:\(.*\))?", ""),
    ),
    ".js": Language(("npm", "test"), r"^Tests: .*\d+ passed", (r"\bx(test|it|describe)\(", r"\1(")),
    # Without a file of its own, pytest would take its settings from a folder above.
    ".py": Language(("pytest", "-q"), r"^\d+ passed", added_files={"pytest.ini": "[pytest]\n"}),
    ".rs": Language(("cargo", "test", "--offline", "--", "--include-ignored"), r"^test result: ok\. [1-9]"),
}
