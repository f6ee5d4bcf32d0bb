NFPM_VERSION := v2.48.0
NFPM := bin/nfpm-$(NFPM_VERSION)
TARGETS ?= amd64 386 arm64 armv7 armv6
FORMATS ?= tar.gz deb rpm ipk
PREFIX ?= /usr/local
DIST ?= bin/dist

.PHONY: container dist payload install uninstall test-cross

# For fewer: make dist TARGETS=arm64 FORMATS=deb
dist: payload $(NFPM)
	VERSION='$(VERSION)' NFPM='$(NFPM)' FORMATS='$(FORMATS)' cross/dist bin/payload '$(DIST)' $(TARGETS)

# Everything that is installed, in one flat folder, with this machine's binary.
payload: build
	cross/payload bin/weir bin/payload

install: payload
	PREFIX='$(PREFIX)' DESTDIR='$(DESTDIR)' SYSCONFDIR='$(SYSCONFDIR)' bin/payload/install

uninstall:
	PREFIX='$(PREFIX)' DESTDIR='$(DESTDIR)' SYSCONFDIR='$(SYSCONFDIR)' cross/install --remove

test-cross: dist
	test/cross/install
	go test -count=1 -timeout 30m -tags cross ./test/cross/...

$(NFPM):
	CGO_ENABLED=0 GOBIN=$(CURDIR)/bin go install -trimpath github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)
	mv bin/nfpm $@

test-interop: $(NFPM) container

container:
	test/interop/systemd/install
