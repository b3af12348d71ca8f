# Each target makes the virtual environment that it needs, with $(PYTHON).
PYTHON ?= python3
# The extra for NVIDIA GPUs: cuda12, or cuda13. The demo installs one only if it is named or there is a driver.
CUDA ?= $(if $(shell command -v nvidia-smi),cuda12)
DEV_CUDA := $(or $(CUDA),cuda12)
# With no card, the tests only compile and simulate, and so do without gigabytes of NVIDIA's libraries.
DEV_EXTRA := $(or $(CUDA),cuda12-minimal)
# A command to run the tests and benchmarks under, such as a simulator's.
RUNNER ?=

DEMO := .venv-demo$(if $(CUDA),-$(CUDA))
DEV := .venv-dev-$(DEV_CUDA)
TORCH := .venv-torch-$(DEV_CUDA)
TRITON := .venv-triton-$(DEV_CUDA)
# The release of vllm-ascend: 0.23.0, or 0.35.0rc1.
VLLM_RELEASE ?= 0.23.0
VLLM := .venv-vllm-$(VLLM_RELEASE)
DEV_PYTHON := PYTHONPATH="$$PWD:$$PWD/tests:$$PWD/tests/operators" $(RUNNER) $(DEV)/bin/python

.PHONY: card-check llama opinfo signatures gpt2 example demo test test-gpu-code test-torch test-triton liger bench-triton bench-tools vllm vllm-suite bench-vllm test-versions check soak package-check image-check docker-test lint generate bench evidence gpu-check clean

demo: $(DEMO)/installed
	$(RUNNER) $(DEMO)/bin/aclnn-gpu demo

example: $(TORCH)/has-torch
	$(RUNNER) $(TORCH)/bin/python examples/npu/train.py

test: $(DEV)/installed
	$(DEV_PYTHON) -m pytest -n auto --maxprocesses 8 --dist worksteal -m "not (large or gpu_code)" $(TESTS)

# Compiles the GPU kernels and reads their code. It needs no GPU.
test-gpu-code: $(DEV)/installed
	$(DEV_PYTHON) -m pytest -n auto --maxprocesses 8 --dist worksteal -m gpu_code $(TESTS)

# With torch_npu installed, every `import torch` loads it, so it has an environment to itself.
test-torch: $(TORCH)/installed
	PYTHONPATH="$$PWD/tests" $(RUNNER) $(TORCH)/bin/python -m pytest -n 2 --dist worksteal tests/npu $(TESTS)

# Triton-Ascend overwrites the package `triton`, so it too has an environment to itself.
test-triton: $(TRITON)/installed
	PYTHONPATH="$$PWD/tests" $(RUNNER) $(TRITON)/bin/python -m pytest -n 2 --dist worksteal tests/user_kernels $(TESTS)

# Liger Kernel's own tests, which this downloads. TESTS="--sample 12" is CI's share of them.
liger: $(TRITON)/installed
	$(TRITON)/bin/pip install --quiet transformers
	$(RUNNER) $(TRITON)/bin/python -m tools.liger_suite $(TESTS)

# vllm-ascend's server against transformers. This needs micromamba, and takes a quarter of an hour.
vllm: $(VLLM)/installed
	PYTHONPATH="$$PWD:$$PWD/tests" $(RUNNER) $(VLLM)/bin/python -m pytest --confcutdir tests/serving tests/serving $(TESTS)

# vllm-ascend's own tests of its operators and Triton kernels, which this downloads. TESTS="--files rope" runs some.
vllm-suite: $(VLLM)/installed
	$(VLLM)/bin/pip install --quiet --no-warn-conflicts setuptools-scm
	$(RUNNER) $(VLLM)/bin/python -m tools.vllm_suite $(TESTS)

bench-vllm: $(VLLM)/installed
	$(VLLM)/bin/python -m bench.serving

$(VLLM)/installed: pyproject.toml tools/install_vllm.sh
	rm -rf $(VLLM)
	VLLM_RELEASE=$(VLLM_RELEASE) tools/install_vllm.sh $(VLLM) $(CUDA)
	touch $@

# Training libraries and launchers against PyTorch's CPU device. Each name in STACKS is a file of tests/stacks.
STACKS ?= architectures trl client_faults deepspeed fsdp accelerate ray llamafactory swift
STACKS_APART := llamafactory swift
STACKS_TOGETHER := $(filter-out $(STACKS_APART),$(STACKS))
STACKS_PYTEST := -m pytest --confcutdir tests/stacks $(TESTS)
.PHONY: stacks stacks-training $(STACKS_APART:%=stacks-%)
stacks: $(if $(STACKS_TOGETHER),stacks-training) $(addprefix stacks-,$(filter $(STACKS_APART),$(STACKS)))

stacks-training: .venv-stacks-training/installed
	$(RUNNER) $(<D)/bin/python $(STACKS_PYTEST) $(STACKS_TOGETHER:%=tests/stacks/test_%.py)

# Their pins conflict with the others', so each has an environment to itself.
$(STACKS_APART:%=stacks-%): stacks-%: .venv-stacks-%/installed
	$(RUNNER) $(<D)/bin/python $(STACKS_PYTEST) tests/stacks/test_$*.py

STACKS_INSTALLED := $(patsubst %,.venv-stacks-%/installed,training $(STACKS_APART))
$(STACKS_INSTALLED): .venv-stacks-%/installed: .venv-stacks-%/prepared tests/stacks/requirements/%.txt
	$(@D)/bin/pip install --quiet --requirement tests/stacks/requirements/$*.txt --editable ".[torch,test$(CUDA:%=,%)]"
	$(if $(filter llamafactory,$*),$(@D)/bin/pip uninstall --quiet --yes torchaudio torchvision)
	touch $@

# A slice of the tests of torch_npu beside PyTorch's CUDA build, for each release or for those in RELEASES.
test-versions:
	PYTHON="$(PYTHON)" SIMULATOR="$(RUNNER)" tools/torch_versions.sh $(RELEASES)

# All of PyTorch's operator suite, or the trials that TRIALS matches. It rewrites the expectations and docs/coverage.md.
opinfo: $(TORCH)/installed
	PYTHONPATH="$$PWD/tests/npu" $(RUNNER) $(TORCH)/bin/python -m opinfo "$(TRIALS)"

# The suite under the checker. The examples run under it in any case.
check: $(DEV)/installed
	$(DEV_PYTHON) -m pytest -n auto --maxprocesses 8 --dist worksteal --aclnn-check -m "not (large or slow or soak or gpu_code)" $(TESTS)

soak: $(DEV)/installed $(TORCH)/installed
	SOAK=1 $(DEV_PYTHON) -m pytest -n auto --maxprocesses 2 -m "soak or large" $(TESTS)
	SOAK=1 PYTHONPATH="$$PWD/tests" $(RUNNER) $(TORCH)/bin/python -m pytest -s tests/npu/test_endurance.py

# The core operators on a real model's logits. This downloads the model.
gpt2: $(DEV)/installed
	$(RUNNER) $(DEV)/bin/python examples/gpt2/sample.py

# Our operators' signatures against the vendor's. This clones their repositories, unless CHECKOUTS names them.
signatures: $(DEV)/installed
	$(DEV_PYTHON) -m tools.signatures --page docs/coverage.md $(CHECKOUTS)

# Our operators against the CANN in ASCEND_HOME_PATH, for someone who has a card. CALLS chooses examples by a pattern.
card-check: .venv-card/installed
	PYTHONPATH="$$PWD:$$PWD/tests:$$PWD/tests/operators:$$PYTHONPATH" .venv-card/bin/python -m tools.card_check \
		--device "$(or $(DEVICE),0)" "$(CALLS)"

# llama.cpp's CANN back end, which this downloads and builds. PARTS=quick is CI's share of it.
llama: $(DEV)/installed
	$(DEV)/bin/pip install --quiet cmake ninja scikit-build-core transformers
	PYTHONPATH="$$PWD" $(DEV)/bin/python tools/llama $(PARTS)

# Another PYTHON cannot borrow this one's torch_npu, and so checks the plain package alone.
LENDER := $(if $(filter file,$(origin PYTHON)),$(TORCH))
package-check: $(LENDER:=/has-torch)
	tools/package_check.sh $(PYTHON) $(LENDER)

image-check:
	tools/image_check.sh $(TARGETS)

docker-test:
	docker build --target test --build-arg CUDA=$(DEV_EXTRA) --tag aclnn-gpu:test .
	docker run --rm $(DOCKER_FLAGS) aclnn-gpu:test

lint: $(DEV)/installed
	$(DEV)/bin/ruff check
	$(DEV)/bin/ruff format --check
	$(DEV)/bin/mypy
	$(DEV)/bin/lint-imports
	$(DEV)/bin/hadolint Dockerfile
	$(DEV_PYTHON) tools/generate.py --check

generate: $(DEV)/installed
	$(DEV_PYTHON) tools/generate.py

bench: $(DEV)/installed $(TORCH)/installed
	NPU_PYTHON=$(TORCH)/bin/python $(DEV_PYTHON) -m bench "$(CASES)"

bench-triton: $(TRITON)/installed
	$(TRITON)/bin/python -m bench.user_kernels "$(CASES)"

bench-tools: $(TORCH)/installed
	$(TORCH)/bin/python -m bench.everyday_tools

evidence: $(DEV)/installed
	$(DEV_PYTHON) -m bench.compiled "$(CASES)"
	$(DEV_PYTHON) -m bench.compiled_attention "$(CASES)"

# Given PYTHON, this uses that interpreter as it is and installs nothing.
ifeq ($(origin PYTHON),file)
gpu-check: $(DEV)/installed
	-$(MAKE) $(TORCH)/installed
	-$(DEV)/bin/pip install --quiet cmake ninja scikit-build-core transformers
	NPU_PYTHON=$(TORCH)/bin/python $(RUNNER) $(DEV)/bin/python -m tools.gpu_check $(PARTS)
else
gpu-check:
	$(RUNNER) $(PYTHON) -m tools.gpu_check $(PARTS)
endif

clean:
	rm -rf .venv-* build dist *.egg-info

# With no card, PyTorch's CPU build is a twentieth of the size. Pip's own sources are tried first, then PyTorch's index.
TORCH_RELEASE := $(shell grep -om1 'torch==[0-9.]*' pyproject.toml)
TORCH_CPU_INDEX ?= https://download.pytorch.org/whl/cpu
%/prepared: pyproject.toml
	$(PYTHON) -m venv $*
ifeq ($(CUDA),)
	$*/bin/pip install --quiet "$(TORCH_RELEASE)+cpu" 2>/dev/null || \
		$*/bin/pip install --quiet --retries 1 --timeout 20 --index-url $(TORCH_CPU_INDEX) "$(TORCH_RELEASE)" || \
		echo "PyTorch's CPU build is not to be had, so pip will take the CUDA build, which works too."
endif
	touch $@

# The least that a script needs.
$(TORCH)/has-torch: $(TORCH)/prepared
	$(TORCH)/bin/pip install --quiet --editable ".[torch$(CUDA:%=,%)]"
	touch $@

$(TORCH)/installed: $(TORCH)/has-torch
$(DEV)/installed: $(DEV)/prepared
$(TRITON)/installed: $(TRITON)/prepared
.venv-card/installed: .venv-card/prepared
.venv-card/installed: EXTRAS := [distributed,test]
$(DEMO)/installed: EXTRAS := $(if $(CUDA),[$(CUDA)])
$(DEV)/installed: EXTRAS := [$(DEV_EXTRA),test,bench,lint]
$(TORCH)/installed: EXTRAS := [$(DEV_EXTRA),torch,models,test]
$(TRITON)/installed: EXTRAS := [$(DEV_EXTRA),triton,test]
%/installed: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/pip install --quiet --editable ".$(EXTRAS)"
	touch $@
