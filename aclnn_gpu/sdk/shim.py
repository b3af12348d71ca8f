"""The source of the shared library: the files in c/, and for each declaration a function that calls Python's."""

import inspect
import os
import sys
import sysconfig
from pathlib import Path

from ..acl._boundary import LONGEST_SEQUENCE
from ..acl._phases import OPERATOR_OF
from ..core import structures
from ..core.signature import Parameter, Signature
from ..core.status import HcclResult, Status
from . import mspti, unsupported
from .declarations import EXPORTS, fingerprint
from .headers import headers
from .replay.layout import DESCRIPTORS, Letter, c_declarations, letters_of

_HERE = Path(__file__).parent
# Each uses those before it.
_PARTS = (
    *("python", "leaks", "collection", "signals", "isolation", "rebinding", "waits", "calls"),
    *("values", "handles", "first_phase", "second_phase", "services", "extras", "forks", "pytorch"),
    *("profiling", "atb", "platform", "vllm_kernels"),
)
# How c/handles.c may deal with a call. Each takes the place for the result, and then the call's arguments.
_QUICK = {
    **{f"aclCreate{name[3:]}": f"QUICK_CREATE({letter.name}, " for name, letter in DESCRIPTORS.items()},
    **{f"aclDestroy{name[3:]}": f"QUICK_DESTROY({letter.name}, " for name, letter in DESCRIPTORS.items()},
    "aclDestroyAclOpExecutor": "QUICK_DESTROY(EXECUTOR, ",
    **{name: f"quick_{name}(" for name in ("aclCreateTensor", "aclCreateScalar", "aclSetAclOpExecutorRepeatable")},
}
_UNSIGNED = ("uint64_t", "uint32_t", "size_t", "aclFloat16")
_POINTERS = (
    "HcclComm",
    "aclrtContext",
    "aclrtStream",
    "aclrtEvent",
    "aclrtDrvMemHandle",
    "aclmdlRI",
    "aclrtTaskGrp",
    "aclrtCallback",
    "aclrtHostFunc",
)
_WIDEST_MEMBERS = {"aclrtStreamAttrValue": "failureMode"}  # of the unions, which Python sees as that number
_ELEMENTS = {
    "int64_t": "INT64",
    "int32_t": "INT32",
    "uint32_t": "INT32",
    "float": "FLOAT",
    "bool": "BOOL",
    "uint8_t": "BOOL",
}  # any other is a handle
_FAILURES = {
    "aclError": Status.ACL_ERROR_INTERNAL_ERROR.name,
    "aclnnStatus": Status.ACLNN_ERR_INNER.name,
    "HcclResult": HcclResult.HCCL_E_INTERNAL.name,
}


def libpython() -> Path:
    """Where this Python's shared library is, or should be. A statically linked Python can have one too."""
    name = f"libpython{sysconfig.get_config_var('LDVERSION')}.so.1.0"
    folder = Path(sysconfig.get_config_var("LIBDIR"))
    folders = (folder, folder / (sysconfig.get_config_var("MULTIARCH") or ""), Path(sys.base_prefix, "lib"))
    return next((path / name for path in folders if (path / name).exists()), folder / name)


def no_libpython() -> str:
    return (
        f"C programs need Python's shared library, {libpython()}, which cannot be loaded. Install it (on Debian, "
        f"libpython{sysconfig.get_python_version()}) or use a Python built with --enable-shared, "
        "then run `aclnn-gpu sdk` again"
    )


def source() -> str:
    # Python holds undecodable bytes of a path as surrogates, which makes this right in any locale.
    executable = ", ".join(str(byte if byte < 128 else 0xDC00 + byte) for byte in os.fsencode(sys.executable))
    texts = {
        "LIBPYTHON": str(libpython()),
        "NO_LIBPYTHON": no_libpython(),
        "PACKAGE_PARENT": str(_HERE.parent.parent),
        "NAMES": " ".join(EXPORTS),
        "FINGERPRINT": fingerprint(),
    }
    return "\n".join(
        [
            "#define _GNU_SOURCE",
            *(f'#include "{path}"' for path in headers()),
            *(f"#define {name} {_literal(text)}" for name, text in texts.items()),
            f"#define LONGEST_SEQUENCE {LONGEST_SEQUENCE}",
            f"#define ACTIVITY_BYTES {mspti.RECORD_BYTES}",
            c_declarations(),
            f"#define FUNCTIONS {len(EXPORTS)}",
            f"static const wchar_t EXECUTABLE[] = {{{executable}, 0}};",
            *((_HERE / f"c/{part}.c").read_text() for part in _PARTS),
            '#pragma GCC optimize "O0"',  # what follows only passes arguments on, and is most of the code
            *((_phase if name in OPERATOR_OF else _definition)(number, name) for number, name in enumerate(EXPORTS)),
            unsupported.functions_source(),
        ]
    )


def _literal(text: str) -> str:
    return (
        '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in os.fsencode(text)) + '"'
    )


def _phase(number: int, name: str) -> str:
    """The definition of one of an operator's phases, for c/first_phase.c or c/second_phase.c."""
    signature, operator, caller = EXPORTS[name].signature, OPERATOR_OF[name], "__builtin_return_address(0)"
    if name == operator.name:
        return f"{signature} {{ return second_phase({number}, {caller}, workspace, workspaceSize, executor, stream); }}"
    letters, words = letters_of(operator), []
    for letter, parameter in zip(letters, operator.parameters, strict=True):
        value = f"(int){parameter.name}" if parameter.base_type == "aclDataType" else parameter.name
        words.append(f"bits_of({value})" if letter is Letter.REAL else f"(uint64_t){value}")
    call = f'"{"".join(letters)}", (uint64_t[]){{{", ".join(words)}}}'
    arguments = f"{number}, __func__, {caller}, {call}, workspaceSize, executor"
    if differs := unsupported.OWN_IN_VLLM.get(name):
        parameters, plan = ", ".join(map(str, signature.parameters)), arguments.replace("__func__", "name")
        return f"OWN_IN_VLLM({name}, ({parameters}, double limit), {differs}, first_phase({plan}))"
    return f"{signature} {{ return first_phase({arguments}); }}"


def _definition(number: int, name: str) -> str:
    signature, function = EXPORTS[name]
    annotations = {p.name: str(p.annotation) for p in inspect.signature(function).parameters.values()}
    formats, arguments, outputs, required = "", "", [], []
    for position, parameter in enumerate(signature.parameters):
        annotation = annotations.get(parameter.python_name)
        if parameter.is_pointer and annotation in (None, "int"):  # an output; with "int", an input too
            if annotation is None or parameter.base_type not in (*_WIDEST_MEMBERS, "HcclComm"):
                outputs.append(parameter)
            required.append((parameter.name, "true"))
        if annotation is None:
            continue
        if annotation.startswith("Sequence"):
            counts = [
                k for k, p in enumerate(signature.parameters) if not p.is_pointer and p.python_name not in annotations
            ]
            leading = [k for k in counts if signature.parameters[k].ctype == "int"]  # these come before their arrays
            counts = [k for k in counts if k < position or k not in leading]
            count = signature.parameters[max(k for k in counts if k <= position + 1)].name
            if leading or position + 1 in counts:  # an array that shares the count after another is optional
                required.append((parameter.name, count))
            code, value = "N", f"sequence({parameter.name}, {count}, {_ELEMENTS.get(parameter.base_type, 'HANDLE')})"
        else:
            code, value = _argument(parameter, annotation)
        formats, arguments = formats + code, f"{arguments}, {value}"

    returns = signature.returns
    result = "" if returns == "void" else "returned"
    if_not_started = "failure" if name == "aclGetRecentErrMsg" else result
    passed = ", ".join(parameter.name for parameter in signature.parameters)
    lines = [
        f"{signature}\n{{",
        *([f"    {Parameter(returns, result)} = {_FAILURES.get(returns, 0)};"] if result else []),
        *([f"    if ({_QUICK[name]}&returned, {passed})) return returned;"] if name in _QUICK else []),
        "    struct call call;",
        f"    if (!enter(&call, __builtin_return_address(0))) return {if_not_started};",
        "    object *reply;",
        *(
            f'    if ({condition} && !{pointer}) reply = refuse_null(__func__, "{pointer}"); else'
            for pointer, condition in required
        ),
        f'    reply = PyObject_CallFunction(functions[{number}], "({formats})"{arguments});',
        "    if (reply) {",
        *(f"        {line}" for line in _results(signature, outputs)),
        "    }",
        "    leave(&call, reply);",
        f"    return {result};",
        "}\n",
    ]
    return "\n".join(lines)


def _argument(parameter: Parameter, annotation: str) -> tuple[str, str]:
    """A format unit of Py_BuildValue, and its value."""
    name, base = parameter.name, parameter.base_type
    if base == "char":
        return "N", f"text({name})"
    if base in _WIDEST_MEMBERS:
        return "K", f"(unsigned long long){name}->{_WIDEST_MEMBERS[base]}"
    if parameter.is_pointer and annotation == "int":
        return "L", f"(long long)*{name}"
    if base in structures.BY_NAME and not parameter.is_pointer:
        return "K", f"(unsigned long long)(uintptr_t)&{name}"
    if parameter.is_pointer or base in _POINTERS:
        return "K", f"(unsigned long long)(uintptr_t){name}"
    if base in ("float", "double"):
        return "d", f"(double){name}"
    if base in _UNSIGNED:
        return "K", f"(unsigned long long){name}"
    return "L", f"(long long)({'int64_t' if base == 'int64_t' else 'int'}){name}"


def _results(signature: Signature, outputs: list[Parameter]) -> list[str]:
    if signature.returns == "void":
        return []
    if signature.returns == "const char *":
        return ["static __thread char *kept;", "returned = keep_text(&kept, reply);"]
    if not outputs:
        return [f"returned = {_value(signature.returns, 'reply')};"]
    stores: list[str] = []
    remaining = iter(outputs)
    for output in remaining:
        item, target = f"PyTuple_GetItem(reply, {len(stores)})", output.ctype.removesuffix("*").rstrip()
        if target == "char":
            stores.append(f"store_text({output.name}, {item});")
        elif target == "aclrtErrorInfo":
            stores.append(f"store_error_info({output.name}, {item});")
        elif target in (*structures.BY_NAME, "HcclRootInfo"):
            stores.append(f"store_struct({output.name}, sizeof *{output.name}, {item});")
        elif target in _WIDEST_MEMBERS:
            stores.append(f"{output.name}->{_WIDEST_MEMBERS[target]} = integer({item});")
        elif target == "int64_t *":
            stores.append(f"STORE_ARRAY({output.name}, {next(remaining).name}, {item}, false);")
        elif target.startswith("const"):
            stores.append(f"STORE_ARRAY({output.name}, {next(remaining).name}, {item}, true);")
        else:
            stores.append(f"*{output.name} = {_value(target, item)};")
    return ["returned = status_of(reply);", "if (!returned) {", *(f"    {store}" for store in stores), "}"]


def _value(ctype: str, item: str) -> str:
    return f"(float)PyFloat_AsDouble({item})" if ctype == "float" else f"({ctype})integer({item})"
