"""Fixtures and checking switches for pytest. Nothing else of ours is imported until a test asks for them."""

import sys
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from .diagnostics.checker import Checker
    from .diagnostics.nans import NanChecker


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("aclnn-gpu")
    group.addoption(
        "--aclnn-check", action="store_true", help="fail a test in which the checker finds a race or a memory fault"
    )
    group.addoption(
        "--aclnn-check-nan", action="store_true", help="fail a test in which an operator makes a NaN or an infinity"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "aclnn_unchecked: --aclnn-check and --aclnn-check-nan do not fail this test")
    if not (config.getoption("aclnn_check") or config.getoption("aclnn_check_nan")):
        return
    from .diagnostics import checker, findings, nans, start_if_asked

    start_if_asked()  # first, so that `aclnn-gpu run` hears of the findings too
    for option, start in (("aclnn_check", checker.start_checker), ("aclnn_check_nan", nans.start_nan_checker)):
        if config.getoption(option):
            config.pluginmanager.register(_Checking(start(findings.Findings())))


class _Checking:
    def __init__(self, checker: "Checker | NanChecker") -> None:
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


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    if _uses_device(item) and "aclnn_gpu.runtime.device" in sys.modules:
        _leftovers()  # of tests that use no fixture of ours


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Makes the test itself fail, where a fixture's teardown could only add an error."""
    if not _uses_device(item):
        return (yield)
    try:
        yield
    except (Exception, pytest.fail.Exception) as failure:
        if leftovers := _leftovers():
            failure.add_note(leftovers)
        raise
    _require_nothing_left()


def _uses_device(item: pytest.Item) -> bool:
    return "acl_device" in getattr(item, "fixturenames", ())


def _leftovers() -> str:
    from .diagnostics.leftovers import bring_to_rest, take_errors

    lines = [f"The test left {fault}." for fault in bring_to_rest()]
    if arrays := sys.modules.get("aclnn_gpu.array.errors"):
        arrays.collect_all_kept_errors()
    return "\n".join(lines + [f"The test left an asynchronous error behind. {error}" for error in take_errors()])


def _require_nothing_left() -> None:
    if leftovers := _leftovers():
        pytest.fail(leftovers, pytrace=False)


def _require(status: int) -> None:
    from . import acl

    if status:
        pytest.fail(acl.aclGetRecentErrMsg() or "", pytrace=False)


@pytest.fixture
def acl_device() -> Iterator[int]:
    """Device 0, made current. The test fails if it leaves an error, an open capture or a stream that cannot finish."""
    from . import acl

    acl.aclGetRecentErrMsg()
    acl.aclrtGetLastError(acl.ACL_RT_THREAD_LEVEL)
    _require(acl.aclrtSetDevice(0))
    yield 0
    try:
        _require_nothing_left()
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
        _require_nothing_left()
    finally:
        acl.aclrtSetDevice(0)  # the test may have left no context current
        acl.aclrtDestroyStream(stream)
        acl.aclrtResetDevice(0)
