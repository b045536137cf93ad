# Only Go and make are needed to build and test. Linters and generators are
# installed into .tools on first use, at these versions.
BUF           := github.com/bufbuild/buf/cmd/buf@v1.75.0
GOLANGCI_LINT := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
PROTOC_GO     := google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12
PROTOC_GRPC   := google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2

# The packages that run goroutines.
CONCURRENT := ./coordinator ./internal/data/blobstore ./internal/engine/kernel
SCRIPTS    := python examples integration internal/engine/*/testdata internal/data/*/testdata internal/testkit/hubtest internal/testkit/modeltest
GENERATED   = $(shell grep -rlE '^// Code generated .* DO NOT EDIT' --include='*.go' --include='*.s' --include='*.d.ts' --include='*.cuh' proto coordinator cuda internal | sort)

# The modules are built as one image, since the released image has them all. ONNX is left out: its format is not ours.
BREAKING    = .tools/buf build -o - | .tools/buf breaking - --against proto/released.binpb --exclude-path assay/onnx

# The CUDA targets need a C compiler and the headers of CUDA 12 or 13. Only the PTX needs nvcc, and
# comes out the same only from the release that .ci/run installs.
BIN          ?= bin
CUDA_HOME    ?= $(firstword $(wildcard $(CURDIR)/.tools/cuda /usr/local/cuda /opt/cuda) /usr)
CUDA_HEADERS := $(dir $(firstword $(wildcard $(CUDA_HOME)/include/cuda.h $(CUDA_HOME)/targets/*-linux/include/cuda.h)))
CUDA_STUBS   := $(wildcard $(CUDA_HEADERS)../lib/stubs $(CUDA_HEADERS)../lib64/stubs)
# go-nvml finds its library only at run time, so its symbols must be bound lazily, even by a hardened toolchain.
CUDA_ENV     := CGO_ENABLED=1 CGO_CFLAGS="-O2 -w -I$(CURDIR)/cuda/include -I$(CUDA_HEADERS)" CGO_LDFLAGS="$(addprefix -L,$(CUDA_STUBS)) -Wl,-z,lazy"
NVCC         ?= $(wildcard $(CURDIR)/.tools/cuda/bin/nvcc)
KERNELS      ?= cuda/kernels
PTX          ?= cuda/kernels.ptx

.DEFAULT_GOAL := help
.PHONY: help build cuda gpu-check ptx cuda-headers need-cuda test test-race test-long chaos sim tournament bench attack-table generate release-api verify verify-go verify-generated verify-scripts verify-lines

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-12s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/assay
	CGO_ENABLED=0 go build -trimpath -o $(BIN)/assay ./cmd/assay

cuda: need-cuda ## Build bin/assay-cuda, which assay --cuda hands over to
	$(CUDA_ENV) go build -tags cuda -o $(BIN)/assay-cuda ./cmd/assay-cuda

gpu-check: need-cuda ## Build bin/gpu-check, which tests and times a GPU, and its rival in PyTorch
	$(CUDA_ENV) go build -tags cuda -ldflags '-s -w' -o $(BIN)/gpu-check ./cuda/check
	cp integration/pytorch_bench.py $(BIN)/

ptx: ## Compile the CUDA kernels, after a change to them
	$(or $(NVCC),nvcc) -std=c++17 --fmad=false --ftz=false --prec-div=true --prec-sqrt=true -Werror all-warnings \
		-arch=compute_75 -ptx -o $(PTX) $(KERNELS)/kernels.cu

cuda-headers:
	@echo $(CUDA_HEADERS)

need-cuda:
	@test -n "$(CUDA_HEADERS)" || { echo "there is no cuda.h under $(CUDA_HOME); install CUDA 12 or 13, and set CUDA_HOME (see docs/gpu.md)"; exit 1; }

# make dist takes its version from the last tag, and the commit if that is later.
VERSION ?= $(shell git describe --tags --match 'v[0-9]*' --dirty 2>/dev/null | sed -E 's/-([0-9]+)-g/+\1.g/' | grep . || \
	git log -1 --format=0.0.0-%cd.g%h --date=format:%Y%m%d%H%M%S)
DIST    ?= dist
PYTHON  ?= $(firstword $(wildcard $(CURDIR)/.tools/conda/bin/python) python3)
TARGETS ?= $(foreach os,linux darwin windows,$(os)/amd64 $(os)/arm64)
.PHONY: dist verify-shell

dist: need-cuda ## Write the archives for Linux, macOS and Windows, Debian packages and wheels to dist/
	PYTHON="$(PYTHON)" deploy/dist.sh "$(DIST)" "$(VERSION)" $(TARGETS)

verify-scripts: verify-shell
verify-shell:
	shellcheck deploy/dist.sh deploy/debian/postinst deploy/debian/prerm internal/ops/sshdeploy/host.sh

# The XDP program comes out the same only from the release of clang that .ci/run installs.
CLANG       ?= clang-14
XDP         := internal/node/relay/xdp/bpf/sum
COMPILE_XDP  = $(CLANG) -O2 -Wall -Wextra -Werror -target bpfel -mcpu=v3 -fno-ident -c $(XDP).c
.PHONY: xdp verify-xdp test-hosts

xdp: ## Compile the relay's XDP program, after a change to it
	$(COMPILE_XDP) -o $(XDP).o

verify: verify-xdp
verify-xdp:
	@$(COMPILE_XDP) -o - | cmp -s - $(XDP).o || { echo "$(XDP).o is not what $(CLANG) makes of $(XDP).c; run make xdp"; exit 1; }

test-hosts: ## Run the tests across network namespaces, at full size (needs Linux, root, iproute2, nftables, VDE, tinyproxy and sshd)
	ASSAY_TEST_LONG=1 go test -p 1 -count 1 -v -run 'XDP|AcrossHosts' ./internal/node/relay ./coordinator ./integration

test: ## Run the tests, in their short forms
	go test -p 2 -timeout 30m ./...

test-race: ## Run the concurrent packages under the race detector (needs a C compiler)
	go test -p 2 -race -short -timeout 30m $(CONCURRENT)

test-long: ## Run the tests at full size (docs/testing.md lists what they need; allow three hours on two cores)
	ASSAY_TEST_LONG=1 go test -p 1 -count 1 -timeout 90m ./...

chaos: ## Run a fault campaign on real processes, as in make chaos SEED=7 FAULTS=200 (needs Linux)
	SEED=$(or $(SEED),1) FAULTS=$(or $(FAULTS),200) go test ./integration/chaos -run NoFault -v -count 1 -timeout 0

sim: ## Replay one run of the simulator with its history, as in make sim SEED=7
	SEED=$(or $(SEED),1) go test ./coordinator/internal/sim -run OneSeed -v -count 1

tournament: ## Play cheats' strategies against the audit rules, and print the tables (takes some minutes)
	ASSAY_TEST_LONG=1 go test ./coordinator/internal/sim -run Tournament -v -count 1 -timeout 0

bench: ## Measure speed, memory and scale beside PyTorch (needs Linux, Fashion-MNIST, PyTorch and peft; allow 90 minutes)
	go test ./integration -run '^$$' -bench . -benchtime 1x -timeout 3h

attack-table: ## Print accuracy by rule and attack, with no audits (takes some minutes)
	go run ./worker/attack/table

generate: .tools/buf .tools/protoc-gen-go .tools/protoc-gen-go-grpc ## Regenerate the gRPC code and the SIMD kernels
	.tools/buf generate
	go generate ./...

release-api: .tools/buf ## Hold later changes to the API as it is now
	$(BREAKING)
	.tools/buf build --exclude-source-info -o proto/released.binpb

verify: verify-go verify-generated verify-scripts verify-lines ## Check formatting, lint, types, generated code and go.mod

verify-go: .tools/golangci-lint need-cuda
	@unformatted=$$(gofmt -l $$(go list -tags cuda -f "{{.Dir}}" ./...)); test -z "$$unformatted" || { echo "run gofmt -w on: $$unformatted"; exit 1; }
	go mod tidy -diff
	go -C internal/engine/kernel/gen mod tidy -diff
	$(CUDA_ENV) go vet -tags cuda ./...
	GOARCH=arm64 go vet ./internal/engine/kernel
	go -C internal/engine/kernel/gen vet .
	$(CUDA_ENV) .tools/golangci-lint run
	cd internal/engine/kernel/gen && $(CURDIR)/.tools/golangci-lint run

verify-generated: .tools/buf
	.tools/buf lint
	$(BREAKING)
	.tools/buf format --diff --exit-code
	@before=$$(cat $(GENERATED) | cksum); $(MAKE) --no-print-directory generate && \
		test "$$before" = "$$(cat $(GENERATED) | cksum)" || { echo "generated code was out of date; commit the change"; exit 1; }

verify-scripts:
	ruff check $(SCRIPTS)
	ruff format --check $(SCRIPTS)
	mypy --strict --allow-subclassing-any $(SCRIPTS)
	shellcheck .ci/run
	cd internal/node/web && biome ci --error-on-warnings && tsc -p .

# golangci-lint and ruff limit the lines of Go and Python. This limits those of the other languages.
verify-lines:
	@find . -name '.?*' -prune -o -type f -regex '.*\.\(c\|h\|cu\|cuh\|js\|css\|proto\|sh\)' -print | \
		xargs awk 'length > 120 { print FILENAME ":" FNR ": the line is over 120 columns"; bad = 1 } END { exit bad }'

.tools/buf: TOOL := $(BUF)
.tools/golangci-lint: TOOL := $(GOLANGCI_LINT)
.tools/protoc-gen-go: TOOL := $(PROTOC_GO)
.tools/protoc-gen-go-grpc: TOOL := $(PROTOC_GRPC)
.tools/%:
	GOBIN=$(CURDIR)/.tools go install $(TOOL)
