VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null)
LINT_VERSION := v2.15.0
LINT := bin/golangci-lint-$(LINT_VERSION)
# Debian installs mosquitto outside the PATH of ordinary users.
export PATH := $(PATH):/usr/sbin

.PHONY: build run test test-386 test-interop test-disk test-hostile torture soak fuzz lint demo bench clean

build:
	CGO_ENABLED=0 go build -trimpath -ldflags '-s -w -X weir.version=$(VERSION)' -o bin/weir ./cmd/weir

run: build
	bin/weir serve $(ARGS)

# Add FLAGS=-race for the race detector.
test:
	go test -timeout 30m $(FLAGS) ./...

# Badger has faults that only a native 32-bit process shows.
test-386:
	GOARCH=386 go test ./storage/... ./broker

test-interop:
	test/peers/install
	test/peers/install-sensors
	go test -count=1 -timeout 30m -tags interop ./test/interop/...

# Power cuts and full disks, on loop devices: this needs root. ARGS='-cuts 1000' is the long run.
test-disk:
	go test -count=1 -timeout 2h -tags disk -v ./test/disk $(ARGS)

# Hostile and clumsy clients, against a gateway with 128 MiB.
test-hostile:
	go test -count=1 -timeout 30m -tags hostile $(FLAGS) ./test/hostile/...

# Every protocol at once, through seeded faults. ARGS= is the quick run.
torture: ARGS ?= -run Faults -seeds 40 -faults 100
soak: ARGS ?= -run Soak -soak 30m
torture soak:
	test/cross/install
	go test -count=1 -timeout 0 -tags torture -v ./test/torture $(ARGS)

# Each fuzzer in turn. What one finds is kept under its package's testdata, as a seed.
FUZZTIME ?= 10m
fuzz:
	set -e; for file in $$(git grep -l '^func Fuzz' '*_test.go'); do go test -run '^$$' -fuzz . -fuzztime $(FUZZTIME) ./$$(dirname $$file); done

lint: $(LINT)
	go vet -tags interop,disk,firmware,hostile,torture,cross ./...
	GOARCH=arm go vet ./...
	$(LINT) run
	test/interop/console/install
	bin/peers/console/node_modules/.bin/tsc -p test/interop/console

$(LINT):
	GOBIN=$(CURDIR)/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
	mv bin/golangci-lint $@

demo: build
	go run ./test/demo -weir bin/weir $(ARGS)

# For more peers: make bench ARGS='-peer flashmq=PATH -peer nanomq=PATH'. ARGS=-help lists the rest.
bench: build
	test/peers/install
	test/peers/install-bench
	go run ./test/bench -weir bin/weir $(ARGS)

include $(wildcard cross/*.mk firmware/*.mk)

clean:
	rm -rf bin
