# Targets: cpu (the default), cuda and test. See docs/ci.md.
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BASE_IMAGE} AS base
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates cmake g++ make python3-venv \
    && apt-get install -y --no-install-recommends \
        "libpython$(python3 -c 'import sysconfig; print(sysconfig.get_python_version())')" \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/venv \
    && install -d -m 1777 /cache /project
ENV PATH=/opt/venv/bin:/opt/Ascend/tools/profiler/bin:$PATH \
    ACLNN_GPU_CACHE_DIR=/cache \
    ASCEND_HOME_PATH=/opt/Ascend \
    ASCEND_TOOLKIT_HOME=/opt/Ascend \
    ASCEND_CUSTOM_PATH=/opt/Ascend \
    ASCEND_INSTALL_PATH=/opt/Ascend \
    ASCEND_OPP_PATH=/opt/Ascend/opp \
    TASK_QUEUE_ENABLE=0 \
    CMAKE_PREFIX_PATH=/opt/Ascend \
    LD_LIBRARY_PATH=/opt/Ascend/lib64 \
    LIBRARY_PATH=/opt/Ascend/lib64 \
    PYTHONPATH=/opt/Ascend/python/site-packages
COPY pyproject.toml tools/install_dependencies.py /opt/dependencies/
# PyTorch and torch_npu are left out unless this is given, since pip's default build of PyTorch is 5 GB.
ARG TORCH_CPU_INDEX=
RUN PIP_EXTRA_INDEX_URL="$TORCH_CPU_INDEX" python /opt/dependencies/install_dependencies.py ${TORCH_CPU_INDEX:+torch}
WORKDIR /project
CMD ["aclnn-gpu", "demo"]

# Our own files are built once and copied in last, so that changing them reinstalls no dependency.
FROM base AS package
COPY . /src
RUN pip install --no-cache-dir --no-deps /src \
    && aclnn-gpu sdk /opt/Ascend \
    && mkdir /out \
    && cp -r --parents /opt/Ascend /opt/venv/bin/aclnn-gpu /opt/venv/lib/*/site-packages/aclnn_gpu* /out

FROM base AS cuda-base
ARG CUDA=cuda12
RUN python /opt/dependencies/install_dependencies.py "$CUDA"
# CuPy cannot be imported unless its cache folder exists or can be made.
ENV CUPY_CACHE_DIR=/tmp NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM cuda-base AS cuda
COPY --from=package /out /
USER 1000:1000

FROM cuda-base AS test
# hadolint ignore=DL3008
RUN apt-get update && apt-get install -y --no-install-recommends git && rm -rf /var/lib/apt/lists/*
# Add `bench` for PyTorch, which is several GB. Without it, the tests that need it are skipped.
ARG EXTRAS=test
# hadolint ignore=SC2086
RUN python /opt/dependencies/install_dependencies.py $EXTRAS
COPY --from=package /out /
COPY . /project
RUN rm -r aclnn_gpu kernels
USER 1000:1000
CMD ["python", "-m", "pytest", "-n", "auto", "--maxprocesses", "8", "-p", "no:cacheprovider"]

FROM base AS cpu
COPY --from=package /out /
USER 1000:1000
