"""Drives the product through `aclnn_gpu.acl` alone, as a user would."""

import contextlib
import ctypes
import os
import subprocess
import sys
import textwrap
import threading
import traceback
from pathlib import Path

import numpy as np
from reference import BF16, category

from aclnn_gpu import acl
from aclnn_gpu.core.status import AclError
from aclnn_gpu.ops import OPERATORS, full_name

DTYPE_CODES = {
    np.dtype(name): getattr(acl, f"ACL_{code}")
    for name, code in [
        *[("?", "BOOL"), ("u1", "UINT8"), ("u2", "UINT16"), ("u4", "UINT32"), ("u8", "UINT64")],
        *[("i1", "INT8"), ("i2", "INT16"), ("i4", "INT32"), ("i8", "INT64")],
        *[("f2", "FLOAT16"), (BF16, "BF16"), ("f4", "FLOAT"), ("f8", "DOUBLE")],
        *[("c8", "COMPLEX64"), ("c16", "COMPLEX128")],
    ]
}
SOAK = bool(os.environ.get("SOAK"))  # the long versions of tests, for `make soak`
PATIENCE = 60  # seconds, after which something that should have happened is taken not to have
H2D, D2H, D2D = acl.ACL_MEMCPY_HOST_TO_DEVICE, acl.ACL_MEMCPY_DEVICE_TO_HOST, acl.ACL_MEMCPY_DEVICE_TO_DEVICE


def dtypes(names):
    return [BF16 if name == "bf16" else np.dtype(name) for name in names.split()]


def numpy_dtypes(ours):
    """NumPy has no complex32, and no type of 4 bits."""
    by_code = {code: dtype for dtype, code in DTYPE_CODES.items()}
    return [by_code[dtype.code] for dtype in ours if dtype.code in by_code]


def ok(result):
    """The outputs of a call that must succeed."""
    *outputs, status = result if isinstance(result, tuple) else (result,)
    assert status == 0, acl.aclGetRecentErrMsg()
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def refused(result, status, *phrases):
    """Asserts a call's status, and that its message has every phrase."""
    actual = result[-1] if isinstance(result, tuple) else result
    message = (acl.aclGetRecentErrMsg() or "").partition("\n")[0]
    assert actual == status, message
    assert message
    for phrase in phrases:
        assert phrase in message


@contextlib.contextmanager
def raises(status, *phrases):
    """As `refused`, for the array layer."""
    try:
        yield
    except AclError as error:
        assert error.status == status, error
        for phrase in phrases:
            assert phrase in str(error)
    else:
        raise AssertionError("nothing was raised")


def to_torch(array):
    import torch

    array = np.array(array)
    return (
        torch.from_numpy(array.view(np.int16)).view(torch.bfloat16) if array.dtype == BF16 else torch.from_numpy(array)
    )


def from_torch(tensor):
    is_bf16 = str(tensor.dtype) == "torch.bfloat16"
    return tensor.float().cpu().numpy().astype(BF16) if is_bf16 else tensor.cpu().numpy()


def assert_same(actual, expected):
    """The same bits, but for the payloads of NaNs."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if category(actual.dtype) == 3:
        assert_same(actual.real, expected.real)
        assert_same(actual.imag, expected.imag)
        return
    unsigned = f"u{actual.itemsize}"
    with np.errstate(invalid="ignore"):
        wrong = (actual.view(unsigned) != expected.view(unsigned)) & ~((actual != actual) & (expected != expected))
    assert not wrong.any(), (
        f"{wrong.sum()} differ, first at {np.argwhere(wrong)[0]}: {actual[wrong][:5]} != {expected[wrong][:5]}"
    )


def view_of(storage, shape, strides, offset):
    return np.lib.stride_tricks.as_strided(
        storage.view(f"V{storage.itemsize}")[offset:],
        shape,
        [stride * storage.itemsize for stride in strides],
    ).view(storage.dtype)


def row_major(shape):
    return [int(np.prod(shape[k + 1 :])) for k in range(len(shape))]


class Tensor:
    """A view of device storage, of which `storage` is the last known content.

    One with no `format` is ND, unless an operator's contract wants another: see `labelled`.
    """

    def __init__(self, program, storage, address, shape, strides, offset, format=None, storage_shape=None):
        self.program, self.storage, self.address = program, storage, address
        self.storage_shape = storage_shape or [storage.size]
        self.geometry, self.has_format = (shape, strides, offset), format is not None
        self.format = format if self.has_format else acl.ACL_FORMAT_ND
        self.handle = self.new_handle()
        program.callback(acl.aclDestroyTensor, self.handle)

    def new_handle(self):
        (shape, strides, offset), code = self.geometry, DTYPE_CODES[self.storage.dtype]
        return acl.aclCreateTensor(shape, code, strides, offset, self.format, self.storage_shape, self.address)

    def alias(self, shape, strides, offset):
        return Tensor(self.program, self.storage, self.address, shape, strides, offset)

    @property
    def is_in_storage(self):
        shape, strides, offset = self.geometry
        reach = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        return min(offset, *strides) >= 0 and reach < self.storage.size

    def with_format(self, format):
        return Tensor(self.program, self.storage, self.address, *self.geometry, format, self.storage_shape)

    def write(self, values):
        view_of(self.storage, *self.geometry)[...] = values
        ok(acl.aclrtMemcpy(self.address, self.storage.nbytes, self.storage, self.storage.nbytes, H2D))

    def read(self):
        """The view's elements now, with no wait. The storage around them must be untouched."""
        now = self.program.download(self.address, self.storage.size, self.storage.dtype)
        values = view_of(now, *self.geometry).copy()
        view_of(self.storage, *self.geometry)[...] = values
        assert now.tobytes() == self.storage.tobytes(), "memory outside the view was written"
        return values


def labelled(value, operator, position):
    """An argument in which each tensor with no format has one that the contract lists for its rank."""
    if isinstance(value, list):
        return [labelled(member, operator, position) for member in value]
    if not isinstance(value, Tensor) or value.has_format:
        return value
    format = operator.usual_format(position, len(shape := value.geometry[0]))
    if format == acl.ACL_FORMAT_FRACTAL_NZ and len(shape) > 1 and all(shape) and value.is_in_storage:
        return in_tiles(value)
    return value if format == value.format else value.with_format(format)


def in_tiles(tensor):
    """A copy of some matrices as FRACTAL_NZ. Only an operator can read it."""
    *batch, rows, columns = shape = tensor.geometry[0]
    block = 32 // tensor.storage.itemsize
    padded = np.zeros((*batch, rows + -rows % 16, columns + -columns % block), tensor.storage.dtype)
    padded[..., :rows, :columns] = tensor.read()
    tiles = np.moveaxis(padded.reshape(*batch, padded.shape[-2] // 16, 16, -1, block), -2, -4)
    stored, view = tensor.program.tensor(tiles), (shape, row_major(shape), 0)
    return Tensor(tensor.program, stored.storage, stored.address, *view, acl.ACL_FORMAT_FRACTAL_NZ, tiles.shape)


class Gate:
    """Holds a stream until the test opens it."""

    def __init__(self, stream):
        self.is_reached, self._is_open = threading.Event(), threading.Event()
        ok(acl.aclrtLaunchHostFunc(stream, self._hold, None))

    def _hold(self, _):
        self.is_reached.set()
        assert self._is_open.wait(PATIENCE)

    def open(self):
        self._is_open.set()


class Graph:
    def __init__(self, program):
        self.program, self.handle = program, None

    def replay(self):
        ok(acl.aclmdlRIExecuteAsync(self.handle, self.program.stream))
        self.program.wait()


class Program(contextlib.ExitStack):
    """A context with a stream. All that it creates is released at the end."""

    def __init__(self, device=0):
        super().__init__()
        self._gates = []
        self.context = ok(acl.aclrtCreateContext(device))
        self.callback(acl.aclrtDestroyContext, self.context)
        self.callback(lambda: [gate.open() for gate in self._gates])
        self.stream = self.new_stream()

    def new_stream(self):
        return ok(acl.aclrtCreateStream())

    def event(self, create=acl.aclrtCreateEvent, *flags):
        event = ok(create(*flags))
        self.callback(acl.aclrtDestroyEvent, event)
        return event

    def capturable_event(self):
        return self.event(acl.aclrtCreateEventExWithFlag, acl.ACL_EVENT_SYNC)

    def gate(self, stream=None):
        self._gates.append(Gate(stream or self.stream))
        return self._gates[-1]

    @contextlib.contextmanager
    def capture(self, mode=acl.ACL_MODEL_RI_CAPTURE_MODE_GLOBAL):
        ok(acl.aclmdlRICaptureBegin(self.stream, mode))
        yield (graph := Graph(self))
        graph.handle = ok(acl.aclmdlRICaptureEnd(self.stream))
        self.callback(acl.aclmdlRIDestroy, graph.handle)

    def queue_bad_multinomial(self, stream=None):
        weights, out = self.tensor(np.float32([1, -1])), self.output(1, np.int64)
        self.queue("MultinomialTensor", weights, 1, True, *self.random_state(0), 0, out, stream=stream)

    def allocate(self, size):
        address = ok(acl.aclrtMalloc(size, acl.ACL_MEM_MALLOC_HUGE_FIRST))
        self.callback(acl.aclrtFree, address)
        return address

    def pinned(self, values):
        values = np.asarray(values)
        address = ok(acl.aclrtMallocHost(values.nbytes))
        self.callback(acl.aclrtFreeHost, address)
        array = np.frombuffer((ctypes.c_uint8 * values.nbytes).from_address(address), values.dtype)
        array[:] = values
        return array

    def download(self, address, count, dtype=np.uint8):
        array = np.empty(count, dtype)
        ok(acl.aclrtMemcpy(array, array.nbytes, address, array.nbytes, D2H))
        return array

    def tensor(self, values, strides=None, offset=0):
        values = np.asarray(values)
        strides = row_major(values.shape) if strides is None else strides
        size = offset + sum(max(n - 1, 0) * stride for n, stride in zip(values.shape, strides, strict=True)) + 41
        storage = np.full(size * values.itemsize, 1 if values.dtype == bool else 0x5A, np.uint8).view(values.dtype)
        tensor = Tensor(self, storage, self.allocate(storage.nbytes), values.shape, strides, offset)
        tensor.write(values)
        return tensor

    def output(self, shape, dtype, strides=None, offset=0):
        return self.tensor(np.full(shape, 77).astype(dtype), strides, offset)

    def handle(self, argument):
        """Tensors, lists of them, NumPy scalars and tuples become handles."""
        if isinstance(argument, Tensor):
            return argument.handle
        if isinstance(argument, np.generic):
            handle = acl.aclCreateScalar(argument.item(), DTYPE_CODES[argument.dtype])
            self.callback(acl.aclDestroyScalar, handle)
        elif isinstance(argument, list):  # which takes its own descriptors with it
            handle = acl.aclCreateTensorList([tensor and tensor.new_handle() for tensor in argument])
            self.callback(acl.aclDestroyTensorList, handle)
        elif isinstance(argument, tuple):
            handle = acl.aclCreateIntArray(argument)
            self.callback(acl.aclDestroyIntArray, handle)
        else:
            return argument
        return handle

    def _listed(self, kind, values):
        if kind == "ScalarList":
            values = [acl.aclCreateScalar(value.item(), DTYPE_CODES[value.dtype]) for value in values]
        handle = getattr(acl, f"aclCreate{kind}")(values)
        self.callback(getattr(acl, f"aclDestroy{kind}"), handle)
        return handle

    def prepare(self, operator, *arguments):
        declared = OPERATORS[full_name(operator)]
        kinds = [parameter.base_type.removeprefix("acl") for parameter in declared.parameters]
        arguments = [labelled(argument, declared, k) for k, argument in enumerate(arguments)]
        handles = [
            self._listed(kind, x) if isinstance(x, tuple) and kind.endswith(("Array", "ScalarList")) else self.handle(x)
            for kind, x in zip(kinds, arguments, strict=True)
        ]
        return getattr(acl, f"{full_name(operator)}GetWorkspaceSize")(*handles)

    def queue(self, operator, *arguments, stream=None):
        """Both phases. Returns the size of the workspace."""
        size, executor = ok(self.prepare(operator, *arguments))
        workspace = self.allocate(size) if size else None
        ok(getattr(acl, full_name(operator))(workspace, size, executor, stream or self.stream))
        return size

    def wait(self, stream=None):
        ok(acl.aclrtSynchronizeStreamWithTimeout(stream or self.stream, 10 * PATIENCE * 1000))

    def run(self, operator, *arguments):
        size = self.queue(operator, *arguments)
        self.wait()
        return size

    def random_state(self, seed, offset=0):
        return self.tensor(np.array([seed], np.int64)), self.tensor(np.array([offset], np.int64))

    def multinomial(self, weights, samples, replacement, seed=1, offset=0):
        out = self.output((*weights.shape[:-1], samples), np.int64)
        self.run(
            "MultinomialTensor",
            self.tensor(weights),
            samples,
            replacement,
            *self.random_state(seed),
            offset,
            out,
        )
        return out.read()


def is_in_simulator(frame):
    """CuPy's calls are C, and cannot be interrupted. A stand-in's are Python."""
    return "simgpu" in sys.modules and any("simgpu" in f.f_code.co_filename for f, _ in traceback.walk_stack(frame))


def on_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join(PATIENCE)
    return results[0]


def run_python(code, check=True, timeout=300, **environment):
    """Runs `code` in a fresh process, where this module's names are at hand."""
    source = "from harness import *\n" + textwrap.dedent(code)
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": path, **environment}
    command = [sys.executable, "-c", source]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=timeout)
    assert not check or done.returncode == 0, done.stderr
    return done


class Sdk:
    """An SDK, and a shell that has sourced it but has no virtual environment on its PATH."""

    def __init__(self, root):
        self.root = root
        subprocess.run([sys.executable, "-m", "aclnn_gpu", "sdk", root], check=True, capture_output=True)

    def run(self, *command, check=True, **environment):
        shell = ["sh", "-c", '. "$0" && exec "$@"', self.root / "set_env.sh", *command]
        environment = {**os.environ, "PATH": os.defpath, **environment}
        done = subprocess.run(shell, env=environment, capture_output=True, text=True, timeout=300)
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    def build(self, source, folder, *flags):
        compiler = ["cc", "-std=c99"] if source.suffix == ".c" else ["c++", "-std=c++11"]
        paths = [f"-I{self.root}/include", f"-I{Path(__file__).parent.parent}/examples/c"]
        program = folder / source.stem
        self.run(*compiler, "-g", "-pthread", *paths, source, "-o", program, *(flags or ["-lascendcl"]))
        return program
