"""Prints, as JSON, how long each kernel of the benchmark's cases takes to compile and load."""

import json
import time

from aclnn_gpu.runtime.device import system

from .compiled import launches_of
from .suites import cpu_cases, gpu_cases

if __name__ == "__main__":
    backend = system().backend
    cases = gpu_cases() if backend.name == "cuda" else cpu_cases()
    launches = {launch.kernel: launch for case in cases for launch in launches_of(case, backend.lower)}
    times = []
    for launch in launches.values():
        start = time.perf_counter()
        backend.devices[0].prepare([launch])
        times.append(time.perf_counter() - start)
    print(json.dumps(times))
