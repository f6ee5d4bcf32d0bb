version: "2"
run:
  build-tags: [interop, disk, firmware, hostile, torture, cross]
linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, errorlint, funlen, gocritic, nilerr, nolintlint, revive, unconvert, unparam, wastedassign]
  settings:
    funlen: {lines: 80, statements: 60}
    staticcheck:
      checks: [all, -QF1008, -QF1010, -ST1000, -ST1003]
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln, os.RemoveAll, (*os.File).Close, (io.ReadCloser).Close, (*weir.Gateway).Close, (net.Conn).Close]
    depguard:
      rules:
        core:
          files: ["**/broker/*.go", "**/broker/{topic,seqset,selector,props}/*.go", "!$test"]
          list-mode: lax
          allow: [weir/broker/topic, weir/broker/seqset, weir/broker/selector, weir/broker/props, weir/internal]
          deny:
            - {pkg: weir, desc: imports point toward the core}
            - {pkg: net, desc: the core has no sockets}
            - {pkg: os, desc: the core has no disk}
        front-ends:
          files: ["**/broker/*/**", "!$test"]
          deny:
            - {pkg: weir$, desc: only the root package knows every part}
            - {pkg: weir/storage, desc: front ends reach the store through the core}
            - {pkg: weir/bridge, desc: front ends do not know the bridge}
        not-mqtt:
          files: ["**/broker/*/**", "!**/broker/mqtt/**", "!**/broker/mqttsn/**", "!$test"]
          deny:
            - {pkg: weir/broker/mqtt, desc: front ends never import each other}
        not-stomp:
          files: ["**/broker/*/**", "!**/broker/stomp/**", "!$test"]
          deny:
            - {pkg: weir/broker/stomp, desc: front ends never import each other}
            - {pkg: weir/broker/rest, desc: front ends never import each other}
        storage:
          files: ["**/storage/**", "!$test"]
          list-mode: lax
          allow: [weir/broker$, weir/broker/seqset, weir/internal]
          deny:
            - {pkg: weir, desc: the store knows only the core}
        bridge:
          files: ["**/bridge/*.go", "!$test"]
          list-mode: lax
          allow: [weir/broker$, weir/broker/address, weir/broker/props, weir/broker/topic, weir/broker/transport, weir/internal]
          deny:
            - {pkg: weir, desc: a protocol belongs in its driver}
  exclusions:
    rules:
      # The harness's checks read as part of a test's language.
      - {path: _test\.go, text: "dot.imports"}
formatters:
  enable: [gofmt]
