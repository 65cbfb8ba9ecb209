# Each target does its own set-up, and none needs root.

export CGO_ENABLED = 0
UNOPTIMISED = -N -l -dwarf=false
# With the same flags everywhere, the linter, the build and the tests share what they compile.
# Only tests use the two SDKs, and optimising those would take longer than the tests do.
export GOFLAGS := $(shell go env GOFLAGS) -trimpath $(foreach sdk,openai anthropics,'-gcflags=github.com/$(sdk)/...=$(UNOPTIMISED)')
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
# The commit's time dates everything that is packed, so that the same commit gives the same bytes.
SOURCE_DATE_EPOCH ?= $(shell git log -1 --format=%ct 2>/dev/null || date +%s)
PREFIX ?= $(if $(filter 0,$(shell id -u)),/usr/local,$(HOME)/.local)
BUILD = go build -ldflags '-s -w -X drayman/internal/cli.version=$(VERSION)'
PLATFORMS = linux/arm64 linux/riscv64 darwin/arm64 linux/amd64
LINT_VERSION = 2.12.2
LINT = .tools/golangci-lint-$(LINT_VERSION)/bin/golangci-lint
PYTHON_LINT = .tools/python
SHELLCHECK := $(or $(shell command -v shellcheck),.tools/shellcheck/bin/shellcheck)
SCRIPTS = .ci/run tools/*.sh packaging/*.sh packaging/draymanctl packaging/container/entrypoint packaging/debian/p*
WEB_LINT = .tools/web/node_modules/.bin

# The coding agents that tests run, at the versions that docs/guides/agents.md gives.
AGENT_PACKAGES = @openai/codex@0.177.4 @anthropic-ai/claude-code@2.1.358 opencode-ai@1.19.5
AGENTS = .tools/agents-$(firstword $(shell echo $(AGENT_PACKAGES) | cksum))/node_modules
AIDER_VERSION = 0.86.2
AIDER = .tools/aider-$(AIDER_VERSION)
WITH_AGENTS = export DRAYMAN_TEST_AGENTS="$(abspath $(AGENTS))" &&

# Ollama's own clients, at the versions that docs/guides/ollama.md gives.
OLLAMA_VERSION = 0.24.0
OLLAMA_PYTHON_VERSION = 0.6.5
OLLAMA = .tools/ollama-$(OLLAMA_VERSION)/bin/ollama
OLLAMA_PYTHON = .tools/ollama-python-$(OLLAMA_PYTHON_VERSION)

# Tests run the real llama-server, and keep the real models that they pull between runs.
TEST_DATA = $${XDG_CACHE_HOME:-$$HOME/.cache}/drayman-tests
WITH_ENGINE = DRAYMAN_TEST_LLAMA_SERVER="$$(bin/drayman engine install llama.cpp --print-path)" && \
	export DRAYMAN_TEST_LLAMA_SERVER DRAYMAN_TEST_DATA_DIR="$(TEST_DATA)" &&
# Prints the path of a second, older build of llama-server. It has a data folder of its own, so that it never becomes
# the one in use. Where it cannot be had, it says why and prints nothing, which only CI takes for a failure.
SECOND_ENGINE = DRAYMAN_DATA_DIR="$(TEST_DATA)/second-build" bin/drayman engine install llama.cpp --from conda --version b9222 --print-path || \
	[ "$${DRAYMAN_TEST_REQUIRE-}" != 1 ]
TEST_BOTH_BUILDS = second="$$($(SECOND_ENGINE))" && tools/test-builds.sh "$$second"

.PHONY: build docs demo share install uninstall dist check-deb check-clone smoke engines test test-agents test-aider test-ollama ollama-clients test-all test-roles test-race race-objects lint lint-tools cross soak fuzz bench clean

build:
	$(BUILD) -o bin/drayman ./cmd/drayman

# Writes the generated pages of docs/reference. A test fails while they are stale.
docs:
	go run ./tools/reference

# With no hub in reach: make demo MODEL=path.gguf
demo: build
	@go run ./tools/demo

# What is installed beside the program: completions, the manual, examples and licences.
share: build bin/dist
	packaging/share.sh $(SOURCE_DATE_EPOCH) $(PLATFORMS)

bin/dist bin/demo: FORCE
	go build -ldflags '-s -w' -o $@ ./tools/$(@F)
FORCE:

install: share
	mkdir -p "$(DESTDIR)$(PREFIX)/bin" "$(DESTDIR)$(PREFIX)/share"
	install -m 755 bin/drayman "$(DESTDIR)$(PREFIX)/bin/drayman"
	umask 022 && cp -R bin/share/. "$(DESTDIR)$(PREFIX)/share"

uninstall:
	cd "$(DESTDIR)$(PREFIX)" && rm -rf bin/drayman share/doc/drayman share/man/man1/drayman.1 \
		share/bash-completion/completions/drayman share/zsh/site-functions/_drayman share/fish/vendor_completions.d/drayman.fish

dist: cross share
	packaging/dist.sh $(VERSION) $(SOURCE_DATE_EPOCH) $(PLATFORMS)

# Each runs the demo on a drayman that is installed outside the checkout. With TINY=1 they need no hub.
check-deb: dist bin/demo
	TINY=$(TINY) packaging/check.sh deb
check-clone: bin/dist bin/demo
	TINY=$(TINY) packaging/check.sh clone

smoke: build bin/dist cross/linux/arm64 cross/linux/riscv64
	$(WITH_ENGINE) packaging/smoke.sh aarch64 bin/drayman-linux-arm64 && packaging/smoke.sh riscv64 bin/drayman-linux-riscv64

engines: build
	$(WITH_ENGINE) ($(SECOND_ENGINE))

test: build
	$(WITH_ENGINE) $(TEST_BOTH_BUILDS) ./...

test-agents: build $(AGENTS)
	$(WITH_ENGINE) $(WITH_AGENTS) second="$$($(SECOND_ENGINE))" && for engine in "$$DRAYMAN_TEST_LLAMA_SERVER" $${second:+"$$second"}; do \
		DRAYMAN_TEST_LLAMA_SERVER="$$engine" go test -vet=off -count=1 -run '^TestAgent[A-Z]' ./internal/test/e2e || exit; \
	done

# aider is apart because it takes minutes to install. It needs Python 3.10 to 3.12.
test-aider: $(AGENTS) $(AIDER)/bin/aider
	$(WITH_AGENTS) DRAYMAN_TEST_AIDER="$(abspath $(AIDER))/bin/aider" go test -vet=off -count=1 -run '^TestAgentOfACloudUser$$/aider' ./internal/test/e2e

$(AIDER)/bin/aider:
	python3 -m venv $(AIDER)
	$(AIDER)/bin/pip install -q --disable-pip-version-check aider-chat==$(AIDER_VERSION)

$(AGENTS):
	npm install --silent --no-audit --no-fund --ignore-scripts --no-save --prefix $(@D) $(AGENT_PACKAGES)

test-ollama: build ollama-clients
	$(WITH_ENGINE) DRAYMAN_TEST_OLLAMA="$(abspath $(OLLAMA))" DRAYMAN_TEST_OLLAMA_PYTHON="$(abspath $(OLLAMA_PYTHON))/bin/python" \
		go test -vet=off -count=1 -run '^TestOllamaClient' ./internal/test/e2e

ollama-clients: $(OLLAMA) $(OLLAMA_PYTHON)/bin/httpx

$(OLLAMA):
	micromamba create -y -q --override-channels -c conda-forge -p "$(abspath $(dir $@)..)" 'ollama=$(OLLAMA_VERSION)=cpu*'

# The client has no program of its own, so that of a dependency shows that it is installed.
$(OLLAMA_PYTHON)/bin/httpx:
	python3 -m venv $(OLLAMA_PYTHON)
	$(OLLAMA_PYTHON)/bin/pip install -q --disable-pip-version-check ollama==$(OLLAMA_PYTHON_VERSION)

# What needs more of the machine: the other engines with real models, and the race detector, which needs a C compiler.
# Packages that share nothing between goroutines are not raced, nor is sdktest: e2e interrupts and resumes as it does.
UNRACED = sdktest|convert|estimate|launch|plan|pyjson|rawjson|receipt|recipe|report|sched|sim|size|textfile
RACE = -race '-gcflags=modernc.org/...=$(UNOPTIMISED) -d=checkptr=0' $$(go list ./... | grep -Ev '/($(UNRACED))$$|/tools/(demo|dist|static)$$')
test-all: test-roles test-race

test-roles: build
	$(WITH_ENGINE) export DRAYMAN_TEST_ROLES=1 && $(TEST_BOTH_BUILDS) -run Role ./internal/test/e2e

test-race: build
	$(WITH_ENGINE) CGO_ENABLED=1 GORACE=atexit_sleep_ms=0 go test -vet=off -short $(RACE)

# Compiles for test-race without linking, so that CI can do it while other tests wait.
race-objects:
	CGO_ENABLED=1 go list -export -deps -test $(RACE) >/dev/null

soak: test-agents test-aider
	$(WITH_ENGINE) $(WITH_AGENTS) DRAYMAN_SOAK_ROUNDS=200 go test -count=1 -p 1 -timeout 45m -v -run 'KillNine|Soak' \
		$$(grep -rlE --include='*_test.go' '^func Test\w*(KillNine|Soak)' ./internal ./tools | sed 's|/[^/]*$$||' | sort -u)

# Every fuzz target in turn. A finding is saved in its package's testdata/fuzz, where `make test` replays it.
FUZZTIME = 30s
fuzz:
	@grep -ro --include='*_test.go' '^func Fuzz[A-Za-z0-9_]*' internal | sort | while IFS=': ' read -r file _ name; do \
		echo "$${file%/*} $$name"; \
		go test -vet=off -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 100x "./$${file%/*}" || exit; \
	done

lint-tools: $(LINT) $(PYTHON_LINT)/bin/mypy $(SHELLCHECK) $(WEB_LINT)/tsc

# golangci-lint runs go vet's analyzers too. Its cache remembers findings by their absolute paths, and looks there for
# the nolint comments, so each checkout needs a cache of its own.
lint: lint-tools
	GOLANGCI_LINT_CACHE="$(abspath .tools/lint-cache)" $(LINT) run ./...
	$(SHELLCHECK) $(SCRIPTS)
	$(WEB_LINT)/oxlint --deny-warnings internal/admin/web
	$(WEB_LINT)/tsc --noEmit --checkJs --strict --project internal/admin/web
	$(PYTHON_LINT)/bin/ruff check --no-cache --line-length 120 --extend-select B,I,UP internal
	$(PYTHON_LINT)/bin/mypy --strict --ignore-missing-imports --cache-dir $(PYTHON_LINT)/cache internal/engine/*/*.py

$(PYTHON_LINT)/bin/mypy:
	python3 -m venv $(PYTHON_LINT)
	$(PYTHON_LINT)/bin/pip install -q --disable-pip-version-check ruff==0.17.8 mypy==2.5.0

.tools/shellcheck/bin/shellcheck:
	micromamba create -y -q --override-channels -c conda-forge -p "$(abspath $(dir $@)..)" shellcheck=0.11.0

$(WEB_LINT)/tsc:
	npm install --silent --no-audit --no-fund --ignore-scripts --no-save --prefix .tools/web oxlint@1.99.0 typescript@7.1.2

# conda-forge has the linter ready-made; building it takes some minutes.
$(LINT):
	micromamba create -y -q --override-channels -c conda-forge -p "$(abspath $(dir $@)..)" golangci-lint=$(LINT_VERSION) || \
		GOBIN="$(abspath $(dir $@))" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(LINT_VERSION)

cross: $(addprefix cross/,$(PLATFORMS))
	go run ./tools/static bin/drayman-linux-*

cross/%:
	GOOS=$(*D) GOARCH=$(*F) $(BUILD) $(if $(filter-out linux/amd64,$*),$(CROSS_FLAGS)) -o bin/drayman-$(*D)-$(*F) ./cmd/drayman

# BENCH holds the cases and flags; see docs/benchmarks/details.md. Without cases, it goes on where it was stopped.
bench: build
	$(WITH_ENGINE) go run ./tools/bench $(BENCH)

clean:
	rm -rf bin dist .tools
