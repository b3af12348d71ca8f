"""Each fault ends in a clear error or in recovery, and leaves earlier results whole."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import refused, run_python

from aclnn_gpu import acl
from aclnn_gpu.runtime.device import system


@pytest.mark.slow
def test_running_out_of_memory_at_each_allocation():
    run_python("""
        import gc, itertools
        import aclnn_gpu as ag
        from aclnn_gpu.runtime.device import system

        device, weights = system().devices[0], np.ones((2, 3000), np.float32)
        earlier, allocate = ag.asarray(weights), device.native.allocate

        def program():
            with ag.capture() as graph:
                drawn = ag.multinomial(ag.softmax(earlier.T * 2, 0).T, 20, True, generator=ag.Generator(1))
            graph.replay()
            return drawn.tolist()

        expected, live = program(), device.memory.live_bytes
        for allowed in itertools.count():
            device.memory.release_cached()
            count = itertools.count()

            def failing(size):
                if next(count) >= allowed:
                    raise MemoryError
                return allocate(size)

            device.native.allocate = failing
            try:
                assert program() == expected
                break
            except ag.AclError as error:
                assert error.status == 207001 and "do not fit" in str(error)
            gc.collect()
            assert device.memory.live_bytes == live
        assert allowed >= 5 and (earlier.numpy() == weights).all()
    """)


def test_a_launch_that_fails(program, monkeypatch):
    x = program.tensor(np.arange(123, dtype=np.float32) + 0.5)  # so that its plans are new

    def broken(words, queue):
        raise OSError("no launch")

    program.queue("InplaceFrac", x)
    with monkeypatch.context() as patch:
        patch.setattr(system().devices[0].native, "starter", lambda *_: broken)
        program.queue("InplaceMuls", x, np.float32(12345))
    program.queue("InplaceNeg", x)
    refused(acl.aclrtSynchronizeStream(program.stream), 507000, "aclnnInplaceMuls", "no launch")
    program.wait()
    assert (x.read() == -0.5).all()


@pytest.mark.slow
def test_processes_that_compile_at_once(tmp_path):
    code = "import aclnn_gpu as ag; assert ag.frac(np.float32([1.5])).item() == 0.5"
    with ThreadPoolExecutor(3) as pool:
        assert {
            done.stderr for done in pool.map(lambda _: run_python(code, ACLNN_GPU_CACHE_DIR=str(tmp_path)), range(3))
        } == {""}
    assert len(list(tmp_path.glob("*/*"))) == 1


@pytest.mark.slow
def test_fork_and_spawn():
    code = """
        import multiprocessing, warnings
        import aclnn_gpu as ag
        warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads

        x = ag.full(1 << 18, 1.5)
        x.numpy()
        program = Program()
        program.gate()
        if not os.fork():
            print(acl.aclrtSynchronizeStream(program.stream) and acl.aclGetRecentErrMsg())
            try:
                print(ag.frac(x)[0].item(), flush=True)
            except ag.AclError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
        program.close()
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            assert pool.apply(ag.frac, (x[:2],)).tolist() == [0.5, 0.5]
    """
    lost, result = run_python(code).stdout.splitlines()
    assert "aclrtLaunchHostFunc" in lost and "forked" in lost
    assert result == "0.5" if system().backend.name == "cpu" else "use the spawn method" in result
