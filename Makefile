# Everything is built as the user. Only what needs network namespaces or BPF runs
# through sudo.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
# Tests that build a program run offline, so they need the user's Go and modules.
AS_ROOT = $(if $(SUDO),-exec '$(SUDO) env "PATH=$(PATH)" "GOMODCACHE=$(shell go env GOMODCACHE)"')
NEED := sh .ci/need

MODULES := . interop examples
EACH_MODULE = set -e; for m in $(MODULES); do (cd $$m && $(1)); done

LINT_VERSION := v2.12.2
GOLANGCI ?= $(CURDIR)/.cache/golangci-lint-$(LINT_VERSION)/golangci-lint
# The linter caches findings with their paths. From another checkout's, it cannot
# read the nolint comments that excuse them.
export GOLANGCI_LINT_CACHE := $(CURDIR)/.cache/lint
# The package that has the BenchmarkCost functions.
COST_PACKAGE := ./internal/attach
RACE_TEST = CGO_ENABLED=1 go test $(AS_ROOT) -race -count=1 -timeout 15m $(ARGS)
FUZZTIME ?= 10s

.PHONY: build build-all test test-upstream fuzz perf bench-build bench bench-setup bench-firewall bench-interop soak test-vm lint generate clean

build:
	CGO_ENABLED=0 go build -o bin/xdpfab ./cmd/xdpfab

# The tests of dgram need Linux, so elsewhere it is only built.
build-all:
	$(call EACH_MODULE,CGO_ENABLED=0 go build ./...)
	set -e; for os in darwin windows freebsd; do GOOS=$$os go build ./dgram; GOOS=$$os go vet ./internal/plain ./internal/cmsg; done

# The race detector needs a C compiler; the other programs are peers and judges.
# The slowest package goes first, so that it does not run alone at the end.
# The detector allocates, so the tests that count allocations or memory also run without it.
test:
	@$(NEED) gcc:gcc,libc6-dev dig:dnsutils dnsperf:dnsperf ethtool:ethtool ip:iproute2 iptables-legacy:iptables nft:nftables setpriv:util-linux socat:socat sockperf:sockperf sysctl:procps systemd-analyze:systemd tcpdump:tcpdump tshark:tshark
	$(RACE_TEST) ./internal/test/live ./...
	cd interop && $(RACE_TEST) ./...
	cd examples && $(RACE_TEST) ./...
	go test $(AS_ROOT) -count=1 -run Alloc $$(grep -rlE --include='*_test.go' --exclude-dir=interop --exclude-dir=examples --exclude-dir=.cache '^func Test\w*Alloc' . | xargs dirname | sort -u)
	go test $(AS_ROOT) -count=1 ./internal/test/soak
	go test $(AS_ROOT) -count=1 -tags purego ./internal/packet

test-upstream:
	go run $(AS_ROOT) ./internal/test/upstream

fuzz:
	@set -e; grep -roE --include='*_test.go' --exclude-dir=.cache '^func Fuzz\w+' . | while IFS=': ' read -r file _ name; do \
		echo "$$name in $${file%/*}"; \
		go test -C "$${file%/*}" $(AS_ROOT) -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 10x; \
	done

perf: build
	$(SUDO) bin/xdpfab perf $(ARGS)

bench-build:
	@$(NEED) nft:nftables
	go build -o bin/xdpfab-bench ./internal/test/bench
	go test -c -o bin/cost.test $(COST_PACKAGE)
	go test -c -o bin/setup.test ./internal/test/bench/setup
	$(if $(BASE),bash internal/test/bench/build-base '$(BASE)' bin/base)

bench: bench-build
	$(SUDO) bin/xdpfab-bench -out docs $(if $(BASE),-base bin/base) $(ARGS)

bench-setup:
	go test $(AS_ROOT) -run '^$$' -bench . -count 5 -timeout 30m $(ARGS) ./internal/test/bench/setup

bench-firewall:
	@$(NEED) nft:nftables
	go test $(AS_ROOT) -run '^$$' -bench . -benchtime 9x -timeout 30m $(ARGS) ./internal/test/bench/firewall

bench-interop:
	@$(NEED) dnsperf:dnsperf taskset:util-linux
	go build -C interop -o ../bin/interop-bench ./internal/bench
	$(SUDO) bin/interop-bench -page docs/performance.md $(ARGS)

soak:
	go test -c -o bin/soak.test ./internal/test/soak
	$(SUDO) bin/soak.test -test.run '^TestSoak$$' -test.v -test.timeout 40m -datagrams 100000000 $(ARGS)

test-vm:
	@$(NEED) xz:xz-utils
	go build -o bin/vmtest ./internal/test/vm/vmtest
	CGO_ENABLED=0 go build -o bin/vmguest ./internal/test/vm/guest
	$(SUDO) bin/vmtest $(ARGS)

lint: $(GOLANGCI)
	@unformatted=$$(gofmt -l $$(git ls-files '*.go')); [ -z "$$unformatted" ] || { echo "run gofmt -w on:" $$unformatted; exit 1; }
	$(call EACH_MODULE,go vet ./... && $(GOLANGCI) run --config $(CURDIR)/.golangci.yml ./...)
	GOARCH=arm64 go vet ./...
	$(call EACH_MODULE,go mod tidy -diff)

$(CURDIR)/.cache/golangci-lint-%/golangci-lint:
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$*

generate:
	@$(NEED) clang-14:clang-14 llvm-strip-14:llvm-14 /usr/include/bpf/bpf_helpers.h:libbpf-dev,linux-libc-dev
	BPF2GO_CC=clang-14 BPF2GO_STRIP=llvm-strip-14 go generate ./...

clean:
	rm -rf bin
