ARCHES ?= amd64 arm64
# Outside the checkout, where neither git nor make clean reaches.
CERT = $(or $(XDG_CONFIG_HOME),$(HOME)/.config)/weir/firmware-cert.pem
KEY = $(or $(XDG_CONFIG_HOME),$(HOME)/.config)/weir/firmware-key.pem

.PHONY: firmware firmware-dist test-firmware

# For one: make firmware ARCHES=arm64. docs/firmware.md lists the other variables.
firmware: firmware-dist
	firmware/keygen '$(CERT)' '$(KEY)'
	export VERSION='$(VERSION)' CERT='$(CERT)' KEY='$(KEY)'; for arch in $(ARCHES); do \
		firmware/bundle $$arch bin/firmware/dist bin/firmware/weir-$$arch && firmware/disk $$arch bin/firmware/weir-$$arch || exit; \
	done

firmware-dist: payload
	firmware/tools
	VERSION='$(VERSION)' FORMATS= cross/dist bin/payload bin/firmware/dist $(ARCHES)

# Boots images that it builds with keys of its own, under emulation.
test-firmware: firmware-dist
	firmware/tools qemu-system-x86 ovmf qemu-system-arm qemu-efi-aarch64
	go test -count=1 -v -timeout 2h -tags firmware $(FLAGS) ./test/firmware/...
