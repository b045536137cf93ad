# Only Go and make are needed to build and test. Linters and generators are
# installed into .tools on first use, at these versions.
BUF           := github.com/bufbuild/buf/cmd/buf@v1.75.0
GOLANGCI_LINT := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
PROTOC_GO     := google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12
PROTOC_GRPC   := google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2

# The packages that run goroutines.
CONCURRENT := ./coordinator ./internal/blob ./internal/kernel
SCRIPTS    := examples integration internal/onnx/testdata
GENERATED   = $(shell grep -rlE '^// Code generated .* DO NOT EDIT' --include='*.go' --include='*.s' proto coordinator internal | sort)

.DEFAULT_GOAL := help
.PHONY: help build test test-race test-long bench attack-table generate verify verify-go verify-generated verify-scripts

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-12s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/assay
	CGO_ENABLED=0 go build -trimpath -o bin/assay ./cmd/assay

test: ## Run the tests, in their short forms
	go test -p 1 -timeout 15m ./...

test-race: ## Run the concurrent packages under the race detector (needs a C compiler)
	go test -p 1 -race -short -timeout 15m $(CONCURRENT)

test-long: ## Run the tests at full size (needs Fashion-MNIST, PyTorch, Monero, grpcurl and qemu; allow 90 minutes)
	ASSAY_TEST_LONG=1 go test -p 1 -count 1 -timeout 90m ./...

bench: ## Time training beside PyTorch (needs Fashion-MNIST and PyTorch)
	go test ./integration -run '^$$' -bench . -benchtime 1x

attack-table: ## Print accuracy by rule and attack, with no audits (takes some minutes)
	go run ./worker/attack/table

generate: .tools/buf .tools/protoc-gen-go .tools/protoc-gen-go-grpc ## Regenerate the gRPC code and the SIMD kernels
	.tools/buf generate
	go generate ./...

verify: verify-go verify-generated verify-scripts ## Check formatting, lint, types, generated code and go.mod

verify-go: .tools/golangci-lint
	@unformatted=$$(gofmt -l $$(go list -f "{{.Dir}}" ./...)); test -z "$$unformatted" || { echo "run gofmt -w on: $$unformatted"; exit 1; }
	go mod tidy -diff
	go -C internal/kernel/gen mod tidy -diff
	go vet ./...
	go -C internal/kernel/gen vet .
	.tools/golangci-lint run
	cd internal/kernel/gen && $(CURDIR)/.tools/golangci-lint run

verify-generated: .tools/buf
	.tools/buf lint
	.tools/buf format --diff --exit-code
	@before=$$(cat $(GENERATED) | cksum); $(MAKE) --no-print-directory generate && \
		test "$$before" = "$$(cat $(GENERATED) | cksum)" || { echo "generated code was out of date; commit the change"; exit 1; }

verify-scripts:
	ruff check $(SCRIPTS)
	ruff format --check $(SCRIPTS)
	mypy --strict --allow-subclassing-any $(SCRIPTS)
	shellcheck .ci/run

.tools/buf: TOOL := $(BUF)
.tools/golangci-lint: TOOL := $(GOLANGCI_LINT)
.tools/protoc-gen-go: TOOL := $(PROTOC_GO)
.tools/protoc-gen-go-grpc: TOOL := $(PROTOC_GRPC)
.tools/%:
	GOBIN=$(CURDIR)/.tools go install $(TOOL)
