//go:build cross

// Package cross_test runs what make dist has built, on an x86-64 machine.
package cross_test

import (
	"debug/buildinfo"
	"debug/elf"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"weir/internal/load"
	. "weir/test/harness"
	"weir/test/rig"
)

type target struct {
	name    string
	machine elf.Machine
	// emulator is empty for 386, as qemu-user hides the faults of a small address space.
	emulator, deb, ipk string
}

var targets = []target{
	{"amd64", elf.EM_X86_64, "", "amd64", "x86_64"},
	{"386", elf.EM_386, "", "i386", "i386"},
	{"arm64", elf.EM_AARCH64, "qemu-aarch64 -cpu cortex-a53", "arm64", "arm64"},
	{"armv7", elf.EM_ARM, "qemu-arm -cpu cortex-a7", "armhf", "armhf"},
	{"armv6", elf.EM_ARM, "qemu-arm -cpu arm1176", "armhf", "armhf"},
}

func inRepo(t *testing.T, parts ...string) string {
	return Must(filepath.Abs(filepath.Join("../..", filepath.Join(parts...))))(t)
}

func (a target) binary(t *testing.T) string { return inRepo(t, "bin/dist", a.name, "weir") }

// gateway prepares the target's binary, with some variables in its environment.
func (a target) gateway(t *testing.T, config string, environment ...string) *rig.Process {
	p := Must(rig.NewWeir(a.binary(t), t.TempDir(), config))(t)
	p.Args = slices.Concat([]string{"env", "DBUS_SYSTEM_BUS_ADDRESS=unix:path=" + p.Dir + "/none"}, environment, strings.Fields(a.emulator), p.Args)
	return p
}

func eachTarget(t *testing.T, test func(*testing.T, target)) {
	for _, a := range targets {
		t.Run(a.name, func(t *testing.T) {
			t.Parallel()
			test(t, a)
		})
	}
}

func TestBinariesAreStaticAndForTheirMachine(t *testing.T) {
	eachTarget(t, func(t *testing.T, a target) {
		file := Must(elf.Open(a.binary(t)))(t)
		defer func() { Check(t, file.Close()) }()
		Equal(t, "machine", file.Machine, a.machine)
		Equal(t, "dynamic", slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP || p.Type == elf.PT_DYNAMIC }), false)
		if version, ok := strings.CutPrefix(a.name, "armv"); ok {
			Equal(t, "built for "+a.name, strings.Contains(Must(buildinfo.ReadFile(a.binary(t)))(t).String(), "GOARM="+version), true)
		}
	})
}

func TestPublishKillRestartAndDrain(t *testing.T) {
	eachTarget(t, func(t *testing.T, a target) {
		const half = 15_000 // with this max_size, over several segments
		pki, address := Must(rig.NewPKI(t.TempDir()))(t), rig.FreeAddress()
		upstream := Run(targets[0].gateway(t, fmt.Sprintf("[[listener]]\nurl = \"mqtts://%s\"\ncert_file = %q\nkey_file = %q", address, pki.ServerCert, pki.ServerKey)), nil)(t)
		var checker load.Checker
		Collect(t, load.Target{URL: upstream.URL()}, 1, &checker)()
		upstream.Kill()

		edge := Run(a.gateway(t, fmt.Sprintf("max_size = \"32MiB\"\n[[bridge]]\nname = \"dc\"\nservers = [\"mqtts://%s\"]\nca_file = %q\n[[bridge.out]]\nfilter = \"plant/#\"", address, pki.CA)), nil)(t)
		for i := range uint64(2) {
			Readings(t, load.Target{URL: edge.URL()}, 1, 300, i*half, (i+1)*half)
			edge.Kill()
			Check(t, edge.Start())
		}
		Equal(t, "waiting", Must(edge.Status())(t).Bridges[0].Waiting, 2*half)
		Check(t, upstream.Start())
		Collect(t, load.Target{URL: upstream.URL()}, 1, &checker)
		Equal(t, "repeats", AwaitReadings(t, &checker, 2*half), 0)
		Eventually(t, "the backlog is gone", func() bool { return Must(edge.Status())(t).Bridges[0].Waiting == 0 })
		Equal(t, "exit code", edge.Signal(syscall.SIGTERM), 0)
	})
}
