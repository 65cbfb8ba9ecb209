# Each target does its own set-up, and none needs root.

export CGO_ENABLED = 0
UNOPTIMISED = -N -l -dwarf=false
# With the same flags everywhere, the linter, the build and the tests share what they compile.
# Only tests use the two SDKs, and optimising those would take longer than the tests do.
export GOFLAGS := $(shell go env GOFLAGS) -trimpath $(foreach sdk,openai anthropics,'-gcflags=github.com/$(sdk)/...=$(UNOPTIMISED)')
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
BUILD = go build -ldflags '-s -w -X drayman/internal/cli.version=$(VERSION)'
PLATFORMS = linux/arm64 linux/riscv64 darwin/arm64 linux/amd64
LINT_VERSION = 2.12.2
LINT = .tools/golangci-lint-$(LINT_VERSION)/bin/golangci-lint
PYTHON_LINT = .tools/python

# Tests run the real llama-server, and keep the real models that they pull between runs.
WITH_ENGINE = DRAYMAN_TEST_LLAMA_SERVER="$$(bin/drayman engine install llama.cpp --print-path)" && \
	export DRAYMAN_TEST_LLAMA_SERVER DRAYMAN_TEST_DATA_DIR="$${XDG_CACHE_HOME:-$$HOME/.cache}/drayman-tests" &&

.PHONY: build demo test test-all lint cross soak bench clean

build:
	$(BUILD) -o bin/drayman ./cmd/drayman

# With no hub in reach: make demo MODEL=path.gguf
demo: build
	@go run ./tools/demo

test: build
	$(WITH_ENGINE) go test -vet=off ./...

# What needs more of the machine: the other engines with real models, and the race detector, which needs a C compiler.
# Packages that share nothing between goroutines are not raced, nor is sdktest: e2e interrupts and resumes as it does.
UNRACED = sdktest|convert|estimate|launch|plan|pyjson|rawjson|receipt|recipe|report|sched|sim|size|textfile
test-all: build
	$(WITH_ENGINE) DRAYMAN_TEST_ROLES=1 go test -vet=off -run Role ./internal/e2e
	$(WITH_ENGINE) CGO_ENABLED=1 GORACE=atexit_sleep_ms=0 go test -vet=off -race -short '-gcflags=modernc.org/...=$(UNOPTIMISED) -d=checkptr=0' \
		$$(go list ./... | grep -Ev '/($(UNRACED))$$')

soak: build
	$(WITH_ENGINE) DRAYMAN_SOAK_ROUNDS=200 go test -count=1 -timeout 30m -v -run 'KillNine|Soak' ./internal/e2e ./internal/campaign

lint: $(LINT) $(PYTHON_LINT)/bin/mypy
	$(LINT) run ./...
	go vet ./...
	$(PYTHON_LINT)/bin/ruff check --no-cache --line-length 120 --extend-select B,I,UP internal
	$(PYTHON_LINT)/bin/mypy --strict --ignore-missing-imports --cache-dir $(PYTHON_LINT)/cache internal/engine/*/*.py

$(PYTHON_LINT)/bin/mypy:
	python3 -m venv $(PYTHON_LINT)
	$(PYTHON_LINT)/bin/pip install -q --disable-pip-version-check ruff==0.17.8 mypy==2.5.0

# conda-forge has the linter ready-made; building it takes some minutes.
$(LINT):
	micromamba create -y -q --override-channels -c conda-forge -p "$(abspath $(dir $@)..)" golangci-lint=$(LINT_VERSION) || \
		GOBIN="$(abspath $(dir $@))" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(LINT_VERSION)

cross: $(addprefix cross/,$(PLATFORMS))
	go run ./tools/static bin/drayman-linux-*

cross/%:
	GOOS=$(*D) GOARCH=$(*F) $(BUILD) $(if $(filter-out linux/amd64,$*),$(CROSS_FLAGS)) -o bin/drayman-$(*D)-$(*F) ./cmd/drayman

# BENCH holds the cases and flags; see docs/benchmarks.md.
bench: build
	$(WITH_ENGINE) go run ./tools/bench $(BENCH)

clean:
	rm -rf bin .tools
