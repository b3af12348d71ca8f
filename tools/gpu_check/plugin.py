"""For pytest: notes each outcome as it comes, and ends a worker that hangs or whose card has faulted.

xdist then fails that one test, and starts another worker for the rest.
"""

import faulthandler
import json
import os
import sys

import pytest

from bench import OPTIONAL_MODULE

_KEPT_CHARACTERS = 3000  # of a failure's text


def pytest_addoption(parser):
    parser.addoption("--outcomes", help="the file that gets a line of JSON for each test")
    parser.addoption("--patience", type=float, help="the seconds after which a test is taken to hang")


def pytest_configure(config):
    config.pluginmanager.register(_Guard(config.option.patience))
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Scribe(config.option.outcomes))


class _Guard:
    def __init__(self, patience):
        self._patience, self._stderr = patience, os.dup(2)  # which is captured during a test

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self):
        faulthandler.dump_traceback_later(self._patience, exit=True, file=self._stderr)
        try:
            return (yield)
        finally:
            faulthandler.cancel_dump_traceback_later()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self):
        try:
            return (yield)
        except ModuleNotFoundError as missing:
            if missing.name == OPTIONAL_MODULE:
                pytest.skip(f"{OPTIONAL_MODULE} is not installed")
            raise

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self):
        report = yield
        if report.failed and (cupy := sys.modules.get("cupy")):
            try:
                cupy.cuda.runtime.deviceSynchronize()
            except Exception as error:  # every later test of this process would fail too
                os.write(self._stderr, f"\n{report.nodeid}: {error}\n{_text(report)}\n".encode())
                os._exit(1)
        return report


def _text(report):
    return report.longreprtext[-_KEPT_CHARACTERS:]


class _Scribe:
    def __init__(self, path):
        self._path = path

    def _write(self, **line):
        with open(self._path, "a") as file:
            print(json.dumps(line), file=file)

    def _note(self, report):
        if report.failed:
            print(f"\nFAILED {report.nodeid}\n{_text(report)}", flush=True)  # now, as there may be no time to sum up
            crash = getattr(report.longrepr, "reprcrash", None)
            reason = crash.message if crash else _text(report).strip().rpartition("\n")[2]
            self._write(case=report.nodeid, failed=reason.partition("\n")[0][:200])
        elif report.skipped:
            reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else "it is expected to fail"
            self._write(case=report.nodeid, skipped=reason.removeprefix("Skipped: ")[:200])
        elif getattr(report, "when", None) == "call":
            self._write(case=report.nodeid)

    def pytest_collectreport(self, report):
        self._note(report)

    def pytest_runtest_logreport(self, report):
        self._note(report)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids):
        self._write(collected=len(ids))
