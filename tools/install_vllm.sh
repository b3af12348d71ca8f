#!/usr/bin/env bash
# Makes an environment with vllm-ascend and this checkout in the folder given. It needs micromamba.
# A second argument names the extra for a GPU, such as cuda12. VLLM_RELEASE chooses the release of vllm-ascend.
# vLLM's wheel asks for PyTorch's CUDA build and its libraries, so only the requirements that all of its builds share are installed.
set -euo pipefail
environment=$(realpath --canonicalize-missing "$1")
checkout=$(realpath "$(dirname "$0")/..")
release=${VLLM_RELEASE:-0.23.0}

case $release in
0.23.0) torch=2.10.0 torchvision=0.25.0 torch_npu=2.10.0.post4 pins=(transformers==5.5.4 'fastapi<0.124') ;;
0.35.0rc1) torch=2.13.0 torchvision=0.28.0 torch_npu=2.13.0 pins=(transformers==5.19.0 concurrent-log-handler) ;;
*) echo "VLLM_RELEASE is $release; it must be 0.23.0 or 0.35.0rc1" >&2 && exit 2 ;;
esac

micromamba create --quiet --yes --prefix "$environment" --override-channels --channel conda-forge \
    python=3.11 "pytorch=$torch=cpu*" "torchvision=$torchvision=cpu*" pip
pip=("$environment/bin/python" -m pip --quiet)
if [[ $release == 0.23.0 ]]; then
    "${pip[@]}" install --no-deps "vllm==$release"
else
    # This vllm-ascend imports a module that loads CUDA's driver if vLLM has its extensions, so vLLM is built with none.
    # Unisolated, the build uses the PyTorch that is here. CARGO keeps it from compiling the optional parts in Rust.
    "${pip[@]}" install setuptools-rust setuptools-scm
    VLLM_TARGET_DEVICE=empty VLLM_VERSION_OVERRIDE=${release%rc*} CARGO=false \
        "${pip[@]}" install --no-deps --no-binary vllm --no-build-isolation "vllm==${release%rc*}"
fi
"${pip[@]}" install --no-deps "vllm-ascend==$release" "torch-npu==$torch_npu"
"$environment/bin/python" - >"$environment/requirements.txt" <<'END'
from importlib.metadata import requires
from itertools import takewhile

print(*takewhile(lambda line: not line.startswith("torch=="), requires("vllm")), sep="\n")
END
"${pip[@]}" install --no-warn-conflicts --requirement "$environment/requirements.txt" \
    "torch==$torch" "${pins[@]}" triton-ascend==3.6.0.post4 \
    decorator scipy pandas msgpack quart --editable "${checkout}[test${2:+,$2}]"

# 0.35.0rc1 imports Huawei's fla_npu for every model. It is not on PyPI, and only linear attention calls it.
if [[ $release == 0.35.0rc1 ]]; then
    packages=$("$environment/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
    mkdir -p "$packages/fla_npu/ops"
    cat >"$packages/fla_npu/ops/ascendc.py" <<'END'
"""A placeholder for fla_npu, written by aclnn-gpu's tools/install_vllm.sh so that vllm-ascend can be imported."""


def _refuse(*_, **__):
    raise NotImplementedError("aclnn-gpu does not provide fla_npu, which models with linear attention need")


causal_conv1d_fn = causal_conv1d_update = chunk_kda_fwd = recurrent_gated_delta_rule = recurrent_kda = _refuse
END
fi
