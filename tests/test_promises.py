"""What was made with an earlier release works on this one: programs, SDKs with their binaries, and pickles.

The releases come from git's history. A checkout that has none can still try their pickles and the first one's
list of functions, which data/releases holds. Run as a script on a release, this writes that release's pickle to stdout.
"""

import os
import pickle
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from harness import SOAK, Sdk, run_python

import aclnn_gpu as ag
from aclnn_gpu import acl

pytestmark = pytest.mark.backend("cpu")  # no back end affects these

ROOT = Path(__file__).parent.parent
RELEASES = ["576c001", "3e5a121"]
DTYPES = ["?", "i1", "u1", "i2", "i4", "i8", "f2", ml_dtypes.bfloat16, "f4", "f8", "c8", "c16"]
MATRIX, WEIGHTS = np.arange(6).reshape(2, 3), np.arange(1, 100, dtype=np.float32)


def keepsakes():
    generator = ag.Generator(2**63 + 7)
    ag.multinomial(WEIGHTS, 1, generator=generator)
    return {
        "tensors": [ag.asarray(MATRIX.astype(dtype))[:, 1:] for dtype in DTYPES],
        "generator": pickle.dumps(generator),
        "next draw": ag.multinomial(WEIGHTS, 9, generator=generator).tolist(),
        "error": ag.AclError(acl.ACLNN_ERR_PARAM_INVALID, "a reason"),
        "constant": acl.ACL_FLOAT16,
        "names": {name: getattr(ag, name) for name in ag.__all__},
    }


@pytest.mark.parametrize("release", RELEASES)
def test_pickles(release):
    kept = pickle.loads((ROOT / f"tests/data/releases/{release}.pickle").read_bytes())
    for tensor, dtype in zip(kept["tensors"], DTYPES, strict=True):
        np.testing.assert_array_equal(tensor.numpy(), MATRIX.astype(dtype)[:, 1:], strict=True)
    assert ag.multinomial(WEIGHTS, 9, generator=pickle.loads(kept["generator"])).tolist() == kept["next draw"]
    assert (type(kept["error"]), kept["error"].status, kept["error"].message) == (ag.AclError, 161002, "a reason")
    assert kept["constant"] is acl.ACL_FLOAT16
    assert kept["names"] == {name: getattr(ag, name) for name in kept["names"]}


def test_the_first_releases_library_is_given_its_functions():
    fingerprint, *names = (ROOT / f"tests/data/releases/{RELEASES[0]}.txt").read_text().split()
    run_python(f"""
        from aclnn_gpu.sdk import bridge
        assert len(bridge.attach({" ".join(names)!r}, {fingerprint!r}, 0, False)) == {len(names)}
    """)


def shared_out(examples, release):
    """Outside a soak, the releases take turns."""
    return examples if SOAK else examples[RELEASES.index(release) :: len(RELEASES)]


@pytest.mark.slow
@pytest.mark.soak
@pytest.mark.parametrize("release", RELEASES)
def test_an_sdk_and_the_examples_outlive_an_upgrade(release, tmp_path, monkeypatch):
    archive = shutil.which("git") and subprocess.run(["git", "-C", ROOT, "archive", release], capture_output=True)
    if not archive or archive.returncode:
        pytest.skip(f"needs commit {release} in git's history")
    subprocess.run(["tar", "-xC", tmp_path], input=archive.stdout, check=True)
    with monkeypatch.context() as then:
        then.chdir(tmp_path)
        then.setenv("PYTHONPATH", str(tmp_path))
        sdk = Sdk(tmp_path / "sdk")
    assert os.fsencode(tmp_path) + b"\0" in (sdk.root / "lib64/libascendcl.so").read_bytes(), "another release wrote it"
    examples = tmp_path / "examples"
    sources = [path for path in tmp_path.glob("tests/c/*") if path.stem in ("marshalling", "repeats")]
    sources += shared_out(sorted(examples.glob("c/*.c*")), release)
    programs = [sdk.build(source, tmp_path, f"-iquote{examples}/c", "-lascendcl", "-lopapi") for source in sources]
    shutil.rmtree(tmp_path / "aclnn_gpu")
    (tmp_path / "aclnn_gpu").symlink_to(Path(ag.__file__).parent)

    assert {sdk.run(program).stdout for program in programs} == {"ok\n"}
    scripts = shared_out(["decode_step", "overlap"], release) + ["attention_dropout"] * bool(
        SOAK and find_spec("torch")
    )
    code = f"""if True:
        import acl, runpy
        for name in {scripts}:
            runpy.run_path(f"{examples}/{{name}}.py", run_name="__main__")
        assert (acl.init(), acl.rt.set_device(0), acl.get_soc_name()) == (0, 0, "Ascend910B1")
    """
    sdk.run(sys.executable, "-c", code)


@pytest.mark.slow
@pytest.mark.parametrize("versions_ahead", [0, 1])
def test_an_sdk_takes_shortcuts_only_with_its_own_kit(sdk, tmp_path, versions_ahead):
    (tmp_path / "sitecustomize.py").write_text(f"""if True:
        from aclnn_gpu.sdk import shortcuts
        shortcuts._SERVED_VERSIONS = (shortcuts.KIT_VERSION + {versions_ahead},)
        submit = shortcuts._submit
        shortcuts._submit = lambda *arguments: print("taken", flush=True) or submit(*arguments)
    """)
    program = sdk.build(ROOT / "tests/c/repeats.cpp", tmp_path)
    done = sdk.run(program, PYTHONPATH=os.pathsep.join([str(tmp_path), *sys.path]))
    assert (set(done.stdout.split()), done.stderr) == ({"ok"} if versions_ahead else {"ok", "taken"}, "")


if __name__ == "__main__":
    pickle.dump(keepsakes(), sys.stdout.buffer)
