"""Fixtures and a checking switch for pytest. Nothing else of ours is imported until a test asks for them."""

import sys
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from .diagnostics.checker import Checker


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("aclnn-gpu").addoption(
        "--aclnn-check", action="store_true", help="fail a test in which the checker finds a race or a memory fault"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "aclnn_unchecked: --aclnn-check does not fail this test")
    if config.getoption("aclnn_check"):
        from .diagnostics.checker import start_checker
        from .diagnostics.findings import Findings

        config.pluginmanager.register(_Checking(start_checker(Findings())))


class _Checking:
    def __init__(self, checker: "Checker") -> None:
        self._checker = checker

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        from .diagnostics.findings import in_words

        try:
            yield
        finally:
            errors = [finding for finding in self._checker.take_findings() if finding["severity"] == "error"]
        if errors and not item.get_closest_marker("aclnn_unchecked"):
            pytest.fail("\n".join(map(in_words, errors)), pytrace=False)

    pytest_runtest_teardown = pytest_runtest_call


class _ErrorsLeftBehind:
    """Makes the test itself fail, where a fixture's teardown could only add an error."""

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        yield
        if "acl_device" in getattr(item, "fixturenames", ()):
            _require_no_error()


def _require(status: int, context: str = "") -> None:
    from . import acl

    if status:
        pytest.fail(context + (acl.aclGetRecentErrMsg() or ""), pytrace=False)


def _require_no_error() -> None:
    from . import acl
    from .core.status import AclError

    acl.aclGetRecentErrMsg()
    _require(acl.aclrtSetDevice(0))
    status = acl.aclrtSynchronizeDevice()
    acl.aclrtResetDevice(0)
    _require(status, "The test left an asynchronous error behind. ")
    if arrays := sys.modules.get("aclnn_gpu.array"):
        try:
            arrays.synchronize()
        except AclError as error:
            raise pytest.fail.Exception(f"The test left an asynchronous error behind. {error}", pytrace=False) from None


@pytest.fixture
def acl_device(pytestconfig: pytest.Config) -> Iterator[int]:
    """Device 0, made current. The test fails if it leaves an asynchronous error behind."""
    from . import acl

    if not pytestconfig.pluginmanager.has_plugin("aclnn-gpu-errors"):
        pytestconfig.pluginmanager.register(_ErrorsLeftBehind(), "aclnn-gpu-errors")
    _require(acl.aclrtSetDevice(0))
    yield 0
    try:
        _require_no_error()
    finally:
        acl.aclrtResetDevice(0)


@pytest.fixture
def acl_stream(acl_device: int) -> Iterator[int]:
    """The handle of a new stream on `acl_device`."""
    from . import acl

    stream, status = acl.aclrtCreateStream()
    _require(status)
    yield stream
    try:
        _require_no_error()
    finally:
        acl.aclrtDestroyStream(stream)
