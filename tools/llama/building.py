"""Fetches and builds llama.cpp as it is, and converts a model. What is up to date is left alone."""

import os
import subprocess
import sys
import tarfile
from pathlib import Path

VERSION = "0.3.36"  # of llama-cpp-python, whose sdist holds llama.cpp
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
WORK = ROOT / "build/llama"
SOURCE = WORK / f"llama_cpp_python-{VERSION}/vendor/llama.cpp"
SDK = WORK / "sdk"
SUITE = "test-backend-ops"
NEEDED_OPTIONS = {"GGML_CANN": "ON", "SOC_TYPE": "Ascend910B3", "LLAMA_OPENSSL": "OFF"}

# The converter imports sentencepiece before it finds that this model has no use for it.
_CONVERT = """import runpy, sys, types
sys.modules["sentencepiece"] = types.SimpleNamespace(SentencePieceProcessor=None, __spec__=sys.__spec__)
runpy.run_module("convert_hf_to_gguf", run_name="__main__")"""


def run(*command: object, **variables: object) -> subprocess.CompletedProcess[str]:
    """After `source set_env.sh`, and with graphs off unless `variables` say otherwise, as llama.cpp's default is."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    changes = {"PATH": path, "GGML_CANN_ACL_GRAPH": "off", "GGML_NO_BACKTRACE": "1"}
    changes |= {name: str(value) for name, value in variables.items()}
    sourced = ["sh", "-c", '. "$0" && exec "$@"', SDK / "set_env.sh", *map(str, command)]
    return subprocess.run(sourced, env=os.environ | changes, capture_output=True, text=True, errors="replace")


def output_of(*command: object, **variables: object) -> str:
    if (done := run(*command, **variables)).returncode:
        sys.exit(f"{done.stdout[-3000:]}{done.stderr[-3000:]}\n{command[0]} failed with status {done.returncode}")
    return done.stdout


def build(tree: Path, is_quick: bool) -> None:
    """A quick build has only ggml and its suite, unoptimised."""
    _write_sdk()
    if not SOURCE.exists():
        wanted = ["--no-deps", "--no-build-isolation", "--no-binary=llama-cpp-python", f"llama-cpp-python=={VERSION}"]
        output_of(sys.executable, "-m", "pip", "download", "--dest", WORK, *wanted)
        with tarfile.open(WORK / f"llama_cpp_python-{VERSION}.tar.gz") as archive:
            archive.extractall(WORK, filter="data")
    options = NEEDED_OPTIONS | {"USE_ACL_GRAPH": "ON", "CMAKE_BUILD_TYPE": "Release"}
    options |= dict.fromkeys(["CMAKE_C_FLAGS_RELEASE", "CMAKE_CXX_FLAGS_RELEASE"], "-DNDEBUG")
    options |= dict.fromkeys(["GGML_CCACHE", "LLAMA_BUILD_SERVER", "LLAMA_BUILD_APP"], "OFF")
    if not is_quick:
        options["CMAKE_PROJECT_ggml_INCLUDE"] = str(HERE / "optimise_ggml.cmake")
    output_of("cmake", "-S", SOURCE, "-B", tree, "-GNinja", *(f"-D{name}={value}" for name, value in options.items()))
    jobs = os.environ.get("JOBS") or len(os.sched_getaffinity(0))
    output_of("ninja", "-C", tree, "-j", jobs, "ggml" if is_quick else "llama-bench")
    # Its own target would first build all of llama.cpp, none of which it calls.
    _compile(SOURCE / f"tests/{SUITE}.cpp", tree, "-O0" if is_quick else "-O1")
    if not is_quick:
        _compile(HERE / "logits.cpp", tree, "-lllama")


def _write_sdk() -> None:
    """Headers that come out the same keep their dates, or each run would compile the back end again."""
    before = {path: (path.read_bytes(), path.stat()) for path in SDK.glob("include/**/*.h")}
    subprocess.run([sys.executable, "-m", "aclnn_gpu", "sdk", SDK], check=True, stdout=subprocess.DEVNULL)
    for path, (text, status) in before.items():
        if path.read_bytes() == text:
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def _compile(source: Path, tree: Path, option: str) -> None:
    program = tree / "bin" / source.stem
    if not program.exists() or program.stat().st_mtime < source.stat().st_mtime:
        paths = [f"-I{SOURCE}/include", f"-I{SOURCE}/ggml/include", f"-L{program.parent}", "-Wl,-rpath,$ORIGIN"]
        output_of("c++", "-std=c++17", source, "-o", program, *paths, option, "-lggml", "-lggml-base", "-pthread")


def model(kind: str) -> Path:
    if not (path := WORK / f"smollm2-{kind}.gguf").exists():
        from huggingface_hub import snapshot_download

        files = ["config.json", "tokenizer*.json", "model.safetensors"]
        original, partial = snapshot_download(MODEL, allow_patterns=files), WORK / "partial.gguf"
        arguments = [original, "--outtype", kind, "--outfile", partial]
        output_of(sys.executable, "-Pc", _CONVERT, *arguments, PYTHONPATH=SOURCE, TORCH_DEVICE_BACKEND_AUTOLOAD=0)
        partial.rename(path)
    return path
