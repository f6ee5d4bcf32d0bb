# cross/dist sets the variables, but for MAINTAINER, which is for whoever publishes the packages.
name: weir
arch: ${PACKAGE_ARCH}
version: ${PACKAGE_VERSION}
version_schema: none
maintainer: ${MAINTAINER}
section: net
priority: optional
description: |
  Message broker for edge gateways
  Weir serves MQTT, STOMP, HTTP and MQTT-SN, keeps messages on flash through
  outages and power cuts, and bridges them to a data centre's broker.
rpm:
  buildhost: localhost
scripts:
  preinstall: cross/scripts/preinstall
  postinstall: cross/scripts/postinstall
  preremove: cross/scripts/preremove
  postremove: cross/scripts/postremove
# /var/lib/weir is not listed, so that no package manager removes it.
contents:
  - {expand: true, src: "${STAGE}/weir", dst: /usr/bin/weir}
  - {type: dir, dst: /etc/weir, file_info: {mode: 02750, group: weir}}
  - {expand: true, src: "${STAGE}/weir.toml", dst: /etc/weir/weir.toml, type: config|noreplace, file_info: {mode: 0640, group: weir}}
  - {expand: true, src: "${STAGE}/weir.service", dst: /usr/lib/systemd/system/weir.service}
  - {expand: true, src: "${STAGE}/weir.socket", dst: /usr/lib/systemd/system/weir.socket}
  - {expand: true, src: "${STAGE}/weir.sysusers", dst: /usr/lib/sysusers.d/weir.conf}
  - {expand: true, src: "${STAGE}/weir.Gateway1.conf", dst: /usr/share/dbus-1/system.d/weir.Gateway1.conf}
  - {expand: true, src: "${STAGE}/weir.1.gz", dst: /usr/share/man/man1/weir.1.gz}
  - {expand: true, src: "${STAGE}/weir.bash", dst: /usr/share/bash-completion/completions/weir}
  - {expand: true, src: "${STAGE}/weir.zsh", dst: /usr/share/zsh/vendor-completions/_weir, packager: deb}
  - {expand: true, src: "${STAGE}/weir.zsh", dst: /usr/share/zsh/site-functions/_weir, packager: rpm}
  - {expand: true, src: "${STAGE}/weir.zsh", dst: /usr/share/zsh/site-functions/_weir, packager: ipk}
  - {expand: true, src: "${STAGE}/weir.fish", dst: /usr/share/fish/vendor_completions.d/weir.fish}
  - {expand: true, src: "${STAGE}/THIRD-PARTY-LICENCES", dst: /usr/share/doc/weir/THIRD-PARTY-LICENCES}
