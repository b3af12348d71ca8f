"""Writes the SDK."""

import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from ..core.status import AclError, Status
from . import pyacl, shim
from .headers import NOTICE, headers

# One library under every name, so that each dlopen finds the same one. Before 8.5, CANN had the last kind.
LIBRARIES = (
    *("ascendcl", "acl_rt", "nnopbase", "opapi"),
    *(f"opapi_{part}" for part in ("math", "nn", "cv", "transformer")),
    *(f"aclnn_{part}" for part in ("math", "rand", "ops_infer", "ops_train")),
)

_ROOT_VARIABLES = ("ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME", "ASCEND_CUSTOM_PATH", "ASCEND_INSTALL_PATH")
_SEARCH_PATHS = {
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
    files = {f"include/{path}": text for path, text in headers().items()}
    files |= {
        "set_env.sh": _environment(root),
        "bin/setenv.bash": _environment(root),
        "share/cmake/AclnnGpu/AclnnGpuConfig.cmake": _CMAKE_PACKAGE,
    }
    files |= {
        f"{part}tikcpp/ascendc_kernel_cmake/ascendc.cmake": _ASCENDC_CMAKE for part in ("", "compiler/", "tools/")
    }
    files |= {f"python/site-packages/{path}": f"# {NOTICE}\n{text}" for path, text in pyacl.package().items()}
    try:
        for path in (root / name for name in files):
            if path.exists() and NOTICE.encode() not in path.read_bytes():
                raise _refusal(f"DIR is {root}, which holds a {path.name} that is not ours; choose another folder")
        with tempfile.TemporaryDirectory() as scratch:
            _build(Path(scratch), files)
            _install(Path(scratch), root)
    except OSError as error:
        raise _refusal(f"DIR is {root}, which cannot be written: {error.strerror}") from None


def _refusal(message: str) -> AclError:
    return AclError(Status.ACL_ERROR_FAILURE, message)


def _environment(root: Path) -> str:
    lines = [f"# {NOTICE}", *(f"export {name}={shlex.quote(str(root))}" for name in _ROOT_VARIABLES)]
    lines += [f'export {name}="$ASCEND_HOME_PATH{part}${{{name}:+:${name}}}"' for name, part in _SEARCH_PATHS.items()]
    return "\n".join(lines) + "\n"


def _build(root: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(os.fsencode(text))
    compiler = shlex.split(os.environ.get("CC") or "cc")
    if not shutil.which(compiler[0]):
        raise _refusal(f"the C compiler {compiler[0]!r} was not found; install one (on Debian, gcc), or name it in CC")
    library, *aliases = (root / f"lib64/lib{name}.so" for name in LIBRARIES)
    library.parent.mkdir()
    command = [*compiler, "-std=gnu11", "-O1", "-shared", "-fPIC", "-pthread", f"-I{root}/include", f"-o{library}"]
    command += [f"-Wl,-z,nodelete,-soname,{library.name}", "-x", "c", "-", "-ldl", "-lm"]
    built = subprocess.run(command, input=shim.source(), capture_output=True, text=True)
    if built.returncode:
        raise _refusal(f"{compiler[0]} failed; it needs the C library's headers (on Debian, libc6-dev)\n{built.stderr}")
    for alias in aliases:
        alias.symlink_to(library.name)


def _install(built: Path, root: Path) -> None:
    for source in built.rglob("*"):
        if not source.is_dir():
            target = root / source.relative_to(built)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)
            shutil.copy(source, target, follow_symlinks=False)
