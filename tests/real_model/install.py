"""Prepare SmolLM2 and the servers in the git-ignored `.cache/real-model`, or in REAL_MODEL_CACHE."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("REAL_MODEL_CACHE") or HERE.parents[1] / ".cache" / "real-model").resolve()
LARGE_WEIGHTS = CACHE / "SmolLM2-1.7B-Instruct.gguf"
SMALL_WEIGHTS = CACHE / "SmolLM2-135M-Instruct.gguf"
"""For llama.cpp: conda-forge builds it without AVX, which makes the larger model too slow."""
LLAMA_SERVER = CACHE / "llama" / "bin" / "llama-server"
OLLAMA = CACHE / "ollama" / "bin" / "ollama"
LITELLM = CACHE / "litellm" / "bin" / "litellm"
CONVERSION_PACKAGES = ["gguf==0.19.0", "huggingface_hub", "ml_dtypes", "safetensors"]


def install(server: str) -> None:
    CACHE.mkdir(parents=True, exist_ok=True)
    _from_conda_forge(LLAMA_SERVER, "llama.cpp=9222=cpu*")
    if server == "ollama":
        _from_conda_forge(OLLAMA, "ollama=0.24.0=cpu*")
    if server == "litellm" and not LITELLM.exists():
        _virtual_environment(LITELLM.parents[1], ["litellm[proxy]==1.108.22"])
    weights, precision = (LARGE_WEIGHTS, "Q4_0") if server == "ollama" else (SMALL_WEIGHTS, "Q8_0")
    if not weights.exists():
        _convert(weights, precision)


def _from_conda_forge(program: Path, package: str) -> None:
    if program.exists():
        return
    if not shutil.which("micromamba"):
        sys.exit(f"Put micromamba on PATH, so that {package} can be installed.")
    print(f"Installing {package}", flush=True)
    channel = ["--override-channels", "--channel", "conda-forge"]
    subprocess.run(
        ["micromamba", "create", "-qy", "--prefix", program.parents[1], *channel, package], check=True
    )


def _virtual_environment(folder: Path, packages: list[str]) -> Path:
    print(f"Installing {', '.join(packages)}", flush=True)
    python = folder / "bin" / "python"
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
    return python


def _convert(weights: Path, precision: str) -> None:
    model = f"HuggingFaceTB/{weights.stem}"
    python = _virtual_environment(CACHE / "convert", CONVERSION_PACKAGES)
    print(f"Downloading and converting {model}", flush=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        full, quantized = Path(folder, "full.gguf"), Path(folder, "quantized.gguf")
        command = [python, HERE / "convert.py", model, Path(folder, "checkpoint"), full]
        subprocess.run(command, check=True, env=os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1"})
        quantize = LLAMA_SERVER.with_name("llama-quantize")
        subprocess.run([quantize, full, quantized, precision], check=True, capture_output=True)
        quantized.rename(weights)
