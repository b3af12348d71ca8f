"""Writes the SDK."""

import json
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

from ..core.status import AclError, Status
from ..core.version import CANN_VERSION_TEXT
from . import pyacl, shim, tbe
from .headers import NOTICE, headers

# One library under every name, so that each dlopen finds the same one. Before 8.5, CANN had the last kind.
LIBRARIES = (
    *("ascendcl", "acl_rt", "nnopbase", "opapi"),
    *(f"opapi_{part}" for part in ("math", "nn", "cv", "transformer")),
    *(f"aclnn_{part}" for part in ("math", "rand", "ops_infer", "ops_train")),
    *("acl_op_compiler", "acl_tdt_channel", "ge_runner", "graph", "hccl"),  # which torch_npu is linked with
    *("hcomm", "atb", "vllm_ascend_kernels"),
    *("msprofiler", "mspti", "ascend_hal"),  # which its profilers load
    # Those that vllm-ascend's extension is linked with.
    *("register", "platform", "ascendalog", "runtime", "error_manager", "profapi", "ge_common_base", "unified_dlog"),
    *("mmpa", "ascend_dump", "c_sec"),
)

_MANIFEST = "aclnn-gpu.json"  # the checksums of the other files
_FOLDERS = {
    **dict.fromkeys(["ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME", "ASCEND_CUSTOM_PATH", "ASCEND_INSTALL_PATH"], ""),
    "ASCEND_OPP_PATH": "/opp",
}
_DEFAULTS = {"TASK_QUEUE_ENABLE": "0"}  # handing a call to torch_npu's queue thread costs more than making it
_COMMANDS = {"npu-smi": "npu_smi", "msprof": "msprof"}  # with their modules in aclnn_gpu.cli
_COMMAND_FOLDER = "tools/profiler/bin"
_SEARCH_PATHS = {
    "PATH": f"/{_COMMAND_FOLDER}",
    "LD_LIBRARY_PATH": "/lib64",
    "LIBRARY_PATH": "/lib64",
    "PYTHONPATH": "/python/site-packages",
    "CMAKE_PREFIX_PATH": "",
}
_CMAKE_PACKAGE = f"""# {NOTICE}
get_filename_component(AclnnGpu_HOME "${{CMAKE_CURRENT_LIST_DIR}}/../../.." ABSOLUTE)
foreach(name {" ".join(LIBRARIES)})
  if(NOT TARGET AclnnGpu::${{name}})
    add_library(AclnnGpu::${{name}} SHARED IMPORTED)
    set_target_properties(AclnnGpu::${{name}} PROPERTIES
      IMPORTED_LOCATION "${{AclnnGpu_HOME}}/lib64/lib{LIBRARIES[0]}.so"
      INTERFACE_INCLUDE_DIRECTORIES "${{AclnnGpu_HOME}}/include;${{AclnnGpu_HOME}}/include/aclnn")
  endif()
endforeach()
"""
_ASCENDC_CMAKE = f"""# {NOTICE}
# Projects include this file even when they have no kernel.
foreach(command ascendc_library ascendc_fatbin_library)
  function(${{command}} target)
    message(FATAL_ERROR "${{target}} has Ascend C kernels, which aclnn-gpu can neither compile nor run")
  endfunction()
endforeach()
"""


def write(root: Path) -> None:
    """Nothing is written unless the library builds. Each file is replaced whole, so running programs are safe."""
    texts = files(root)
    for path in (root / name for name in texts):
        if path.exists() and NOTICE.encode() not in path.read_bytes() and not is_ours(root):
            raise _refusal(f"DIR is {root}, which holds a {path.name} that is not ours; choose another folder")
    with tempfile.TemporaryDirectory() as scratch:
        _build(Path(scratch), texts)
        _install(Path(scratch), root)


def is_ours(root: Path) -> bool:
    return os.path.exists(root / _MANIFEST)


def find_damage(root: Path) -> str | None:
    """In words. The dynamic loader would crash on a library that is cut short."""
    name = _MANIFEST
    try:
        checksums = json.loads((root / name).read_bytes())
        for name, checksum in checksums.items():
            if _checksum(root / name) != checksum:
                return f"{name} has changed"
    except (OSError, ValueError):
        return f"{name} cannot be read"
    return None


def _checksum(path: Path) -> int | str:
    return os.readlink(path) if path.is_symlink() else zlib.crc32(path.read_bytes())


def environment(root: Path) -> dict[str, str]:
    """The variables that set_env.sh would change."""
    variables = {name: f"{root}{part}" for name, part in _FOLDERS.items()}
    for name, part in _SEARCH_PATHS.items():
        variables[name] = os.pathsep.join(filter(None, [f"{root}{part}", os.environ.get(name)]))
    return variables | {name: os.environ.get(name) or value for name, value in _DEFAULTS.items()}


def _refusal(message: str) -> AclError:
    return AclError(Status.ACL_ERROR_FAILURE, message)


def files(root: Path) -> dict[str, str]:
    """All but the libraries, by their paths."""
    texts = {f"include/{path}": text for path, text in headers().items()}
    texts |= dict.fromkeys(["set_env.sh", "bin/setenv.bash"], _script(root))
    texts["share/cmake/AclnnGpu/AclnnGpuConfig.cmake"] = _CMAKE_PACKAGE
    for part in ("", "compiler/", "tools/"):
        texts[f"{part}tikcpp/ascendc_kernel_cmake/ascendc.cmake"] = _ASCENDC_CMAKE
    for part in ("compiler", "opp", "runtime", "toolkit", "share/info/runtime"):
        texts[f"{part}/version.info"] = f"Version={CANN_VERSION_TEXT}\n# {NOTICE}\n"
    texts[f"{platform.machine()}-linux/ascend_toolkit_install.info"] = f"version={CANN_VERSION_TEXT}\n# {NOTICE}\n"
    for command, module in _COMMANDS.items():
        run = f"exec {shlex.quote(sys.executable)} -Pm aclnn_gpu.cli.{module}"
        texts[f"{_COMMAND_FOLDER}/{command}"] = f'#!/bin/sh\n# {NOTICE}\n{run} "$@"\n'
    texts["tools/profiler/profiler_tool/analysis/msprof/msprof.py"] = f"# {NOTICE}\n# torch_npu looks for this file.\n"
    modules = pyacl.package() | tbe.package()
    return texts | {f"python/site-packages/{path}": f"# {NOTICE}\n{text}" for path, text in modules.items()}


def _script(root: Path) -> str:
    lines = [f"# {NOTICE}", *(f"export {name}={shlex.quote(f'{root}{part}')}" for name, part in _FOLDERS.items())]
    lines += [f'export {name}="$ASCEND_HOME_PATH{part}${{{name}:+:${name}}}"' for name, part in _SEARCH_PATHS.items()]
    lines += [f'export {name}="${{{name}:-{value}}}"' for name, value in _DEFAULTS.items()]
    return "\n".join(lines) + "\n"


def _build(root: Path, texts: dict[str, str]) -> None:
    for name, text in texts.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(os.fsencode(text))
    for command in _COMMANDS:
        (root / _COMMAND_FOLDER / command).chmod(0o755)
    library, *aliases = (root / f"lib64/lib{name}.so" for name in LIBRARIES)
    library.parent.mkdir()
    _compile(shim.source(), library, "-O1", f"-I{root}/include", "-pthread", "-ldl", "-lm")
    for alias in aliases:
        alias.symlink_to(library.name)


def _compile(source: str, library: Path, *options: str) -> None:
    compiler = shlex.split(os.environ.get("CC", "")) or ["cc"]
    if not shutil.which(compiler[0]):
        raise _refusal(f"the C compiler {compiler[0]!r} was not found; install one (on Debian, gcc), or name it in CC")
    command = [*compiler, "-std=gnu11", "-shared", "-fPIC", f"-o{library}"]
    command.append(f"-Wl,-z,nodelete,-rpath,$ORIGIN,-soname,{library.name}")
    built = subprocess.run([*command, "-x", "c", "-", *options], input=source, capture_output=True, text=True)
    if built.returncode:
        raise _refusal(f"{compiler[0]} failed; it needs the C library's headers (on Debian, libc6-dev)\n{built.stderr}")


def _install(built: Path, root: Path) -> None:
    names = [str(path.relative_to(built)) for path in built.rglob("*") if not path.is_dir()]
    (built / _MANIFEST).write_text(json.dumps({name: _checksum(built / name) for name in names}))
    for name in [*names, _MANIFEST]:
        (target := root / name).parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        shutil.copy(built / name, target, follow_symlinks=False)
