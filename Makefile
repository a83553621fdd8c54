# make demo         set up, then compile, verify, sign and run a program, and reject a malicious one
# make test         set up, lint and run the tests
# make test-full    the slow tests too
# make test-release holds this tree to the promises of docs/compatibility.md
# make test-packages  builds 25 Debian packages and runs their tests, for docs/build-systems.md
# make assure       the long campaigns of docs/assurance.md
# make bench        the benchmarks of docs/performance.md; wants an idle machine
# make bench-libos  and bench-service: those of docs/library-os.md and docs/service.md
# make bench-cxx    fish and cc1 beside Linux, for docs/performance.md
# make bench-encrypted  an image beside gocryptfs, for docs/encrypted-files.md
# make bench-stores and bench-vault: those of docs/secrets.md
# make bench-live   modules, patches, shuffling and the random heap, for their pages in docs/
# make bench-release  the last commit's speed beside the newest release's
# make test-image   builds and runs the container image, with buildah; needs root
# make build        only the set-up: the commands end up in .venv/bin

PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
unexport PYTHONDONTWRITEBYTECODE  # or each of thousands of commands would compile its source anew
PIP := PIP_CONSTRAINT=constraints.txt $(BIN)/python -m pip install --quiet

BUILD_PACKAGES := gcc libc6-dev g++ binutils libsodium-dev libtomlplusplus-dev pkg-config \
                  libsqlite3-dev libfuse3-dev
TEST_PACKAGES := $(shell sed 's/\#.*//' tests/debian-packages.txt)
NATIVE := $(foreach pxd,$(wildcard disasm/*.pxd rangeanalysis/*.pxd),$(pxd) $(pxd:.pxd=.py)) \
          $(wildcard disasm/zydis/Cargo.toml disasm/zydis/src/*.rs) disasm/allowed.txt \
          $(wildcard explain/gimli/Cargo.toml explain/gimli/src/*.rs) \
          rangeanalysis/vex.py rangeanalysis/precompute.py \
          rangeanalysis/joining.py rangeanalysis/stand_in.c
STRICT_C := -std=c11 -Wall -Wextra -Werror -fsyntax-only -Ienclave-loader/include
STAND_IN := rangeanalysis/stand_in.c -DJOINED='"joined"' -DINIT=PyInit_stand_in
PYTHON_HEADERS := import sysconfig; print(sysconfig.get_path("include"))

.PHONY: build demo test-tools lint test test-full test-release test-packages test-image assure bench-tools bench bench-libos bench-cxx bench-encrypted bench-service bench-release clean
.PHONY: bench-vault bench-stores bench-live
.PHONY: build-packages loader debian-tools clippy lint-python lint-rust lint-c

# The set-up and the linters mostly use one core each, so `make test` runs them side by side.
ifdef SIDE_BY_SIDE
unexport MAKEFLAGS SIDE_BY_SIDE
else
.NOTPARALLEL:
endif

build: .venv/.built loader
	@ln -sf ../../enclave-loader/build/occlum-load ../../enclave-loader/build/occlum-fs $(BIN)/

build-packages:
	@scripts/system-packages $(BUILD_PACKAGES)

loader: build-packages
	@$(MAKE) --no-print-directory --silent -j "$$(nproc)" -C enclave-loader

.venv/.built: pyproject.toml setup.py constraints.txt $(NATIVE) | build-packages
	@command -v cargo >/dev/null || { echo "The build needs cargo 1.74 or later: see rustup.rs"; exit 1; }
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || scripts/system-packages python3-venv
	@[ "$$($(PYTHON) -c 'import sys; print(sys.base_prefix)')" != /usr ] || scripts/system-packages python3-dev
	@test -x $(BIN)/python || $(PYTHON) -m venv .venv
	@echo "Building occlum-verify and installing it, with its Python dependencies, into .venv"
	@$(PIP) --editable '.[cc]'
	@touch $@

.venv/.test-tools: pyproject.toml constraints.txt tests/requirements.txt | .venv/.built
	@echo "Installing the serve and angr extras and tests/requirements.txt into .venv"
	@$(BIN)/python scripts/extras.py serve angr >.venv/extras.txt
	@$(PIP) --no-compile --requirement tests/requirements.txt --requirement .venv/extras.txt
	@touch $@

debian-tools: | .venv/.built
	@scripts/system-packages $(TEST_PACKAGES)
	@command -v npm >/dev/null || scripts/system-packages npm

clippy: | .venv/.built
	@cargo clippy --version >/dev/null 2>&1 || { echo "Installing clippy"; rustup component add clippy; }

test-tools: build .venv/.test-tools debian-tools clippy

demo: build
	@scripts/demo

lint: test-tools lint-python lint-rust lint-c

lint-python: .venv/.test-tools
	ruff check .
	ruff format --check .
	mypy -p occlum_verify
	PYTHONPATH=build/links lint-imports --no-cache --no-logo

lint-rust: clippy
	cargo clippy --quiet --release --manifest-path disasm/zydis/Cargo.toml -- -D warnings
	cargo clippy --quiet --release --manifest-path explain/gimli/Cargo.toml -- -D warnings
	cargo clippy --quiet --all-targets --all-features --manifest-path enclave-loader/rust/Cargo.toml -- -D warnings

lint-c: loader debian-tools
	$(MAKE) --no-print-directory -C enclave-loader lint
	$(CC) $(STRICT_C) -D_DEFAULT_SOURCE -Itoolchain/libc/process/include samples/*.c samples/store/*.c samples/patch/*.c
	$(CC) $(STRICT_C) $(STAND_IN) -isystem "$$(python -c '$(PYTHON_HEADERS)')"
	cppcheck --quiet --error-exitcode=1 --inline-suppr --enable=warning,portability samples $(STAND_IN)
	cppcheck --quiet --error-exitcode=1 --inline-suppr --enable=warning,portability -D__syscall=system_call \
	    -D__store_die=exit --suppress=varFuncNullUB --suppress=internalAstError toolchain/stores toolchain/heap

test:
	@$(MAKE) --no-print-directory --output-sync=line -j "$$(nproc)" SIDE_BY_SIDE=1 lint
	@echo "The tests fetch pinned sources of real programs, and some checkers, into .cache/"
	pytest -q -n auto --dist loadfile --durations=15

test-full: test
	pytest -q -n auto --dist loadfile -m slow

test-release: test-tools
	python -m tests.release.releases
	pytest -q tests/release

test-packages: test-tools
	python -m tests.packages

test-image: build
	@scripts/system-packages buildah debootstrap
	scripts/test-image.sh

assure: test-tools
	pytest -q tests/corpus
	python -m tests.assurance.mutation.run
	python -m tests.assurance.decoders.sweep
	python -m tests.assurance.decoders.caches
	python -m tests.assurance.cpu.oracle
	python -m tests.assurance.proofs.prove
	python -m tests.assurance.closed_loop.campaign
	python -m tests.assurance.closed_loop.planted
	python -m tests.crosscheck.campaign
	python -m tests.assurance.compiler.campaign torture
	python -m tests.assurance.compiler.campaign csmith
	python -m tests.assurance.compiler.campaign torture --compiler clang-23 --only gs2
	python -m tests.assurance.compiler.campaign csmith --compiler clang-23 --only gs2
	python -m tests.assurance.compiler.campaign torture --compiler gcc-16 --count 70
	python -m tests.assurance.compiler.campaign torture --only shuffled
	python -m tests.assurance.compiler.campaign csmith --only shuffled --count 500
	python -m tests.assurance.layouts.campaign
	python -m tests.toolchain.cxx.campaign
	python -m tests.toolchain.stores.campaign torture
	python -m tests.toolchain.stores.campaign csmith
	pytest -q -m '' tests/loader tests/programs
	python -m tests.loader.modules.campaign
	python -m tests.assurance.python_fuzz.campaign
	python -m tests.assurance.core_fuzz
	python -m tests.loader.shuffle.campaign
	python -m tests.posix
	python -m tests.ripe
	python -m benchmarks.hostile
	scripts/trusted-lines

bench-tools: test-tools
	@scripts/system-packages musl-tools
	@echo "Installing benchmarks/requirements.txt into .venv"
	@$(PIP) --requirement benchmarks/requirements.txt

bench: bench-tools
	mkdir -p build/bench
	python -m benchmarks.overhead --json build/bench/overhead.json
	python -m benchmarks.verification --json build/bench/verification.json
	python -m benchmarks.cryptography
	python -m benchmarks.charts build/bench docs/images

bench-libos: bench-tools
	python -m benchmarks.libos
	python -m benchmarks.libos_programs

bench-cxx: bench-tools
	python -m benchmarks.cxx_programs

bench-live: bench-tools
	python -m benchmarks.live.pic
	python -m benchmarks.live.modules
	python -m benchmarks.randomisation --image docs/images/entropy.png
	python -m benchmarks.live.patches
	python -m benchmarks.live.shuffling --chart docs/images/shuffling.png

bench-encrypted: bench-tools
	@scripts/system-packages gocryptfs time
	python -m benchmarks.encrypted

bench-service bench-release bench-vault bench-stores: bench-%: bench-tools
	python -m benchmarks.$*

clean:
	rm -rf .venv .cache build *.egg-info disasm/zydis/target explain/gimli/target enclave-loader/rust/target
	rm -f disasm/*.so explain/*.so rangeanalysis/*.so rangeanalysis/forms.json
	$(MAKE) -C enclave-loader clean
