"""Installs third-party ACP agents into .cache/, running none of their code."""

import platform
import subprocess
import sys
from pathlib import Path

CACHE = Path(__file__).resolve().parents[2] / ".cache" / "acp"
DSH = CACHE / "dsh" / "bin" / "dsh"
_ARCH = "arm64" if platform.machine() == "aarch64" else "x64"
# The package's own launcher is put in place by an install script, which is not run.
OPENCODE = CACHE / "opencode" / "node_modules" / f"opencode-linux-{_ARCH}" / "bin" / "opencode"


def install() -> None:
    install_dsh()
    install_npm(CACHE / "opencode", "opencode-ai@1.19.5")


def install_dsh() -> None:
    dsh = CACHE / "dsh"
    pip = [dsh / "bin" / "python", "-m", "pip", "install", "-q", "--only-binary", ":all:"]
    _once(dsh, [sys.executable, "-m", "venv", dsh], [*pip, "deepseek-harness-sdk==0.2.1rc2"])


def install_npm(folder: Path, package: str) -> None:
    _once(
        folder, ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix", folder, package]
    )


def _once(folder: Path, *commands: list[str | Path]) -> None:
    if not (folder / ".installed").exists():
        print(f"Installing {folder.name} into {folder}", flush=True)
        folder.mkdir(parents=True, exist_ok=True)
        for command in commands:
            subprocess.run(command, check=True)
        (folder / ".installed").touch()
