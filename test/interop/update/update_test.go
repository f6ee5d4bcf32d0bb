//go:build interop

// Package update_test runs weir update against a mock of RAUC on a private bus.
// test/firmware has the real one.
package update_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/godbus/dbus/v5"
	"github.com/godbus/dbus/v5/prop"

	"weir/firmware"
	. "weir/test/harness"
)

const (
	raucName  = "de.pengutronix.rauc"
	installer = raucName + ".Installer"
	allowAll  = `<allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/>`
)

var binary string

func TestMain(m *testing.M) { WithBinary(m, &binary) }

// bus is a private system bus, and the folder in which weir runs.
type bus struct {
	t            *testing.T
	dir, address string
}

func newBus(t *testing.T, policy string) *bus {
	dir := Must(os.MkdirTemp("", "bus"))(t) // t.TempDir is too long for a socket
	t.Cleanup(func() { os.RemoveAll(dir) })
	config := fmt.Sprintf(`<busconfig><listen>unix:path=%s/bus</listen><policy context="default">%s</policy></busconfig>`, dir, policy)
	Check(t, os.WriteFile(dir+"/bus.conf", []byte(config), 0o600))
	Check(t, os.WriteFile(dir+"/new.raucb", nil, 0o600))
	daemon := exec.CommandContext(t.Context(), "dbus-daemon", "--nofork", "--print-address", "--config-file", dir+"/bus.conf")
	out := Must(daemon.StdoutPipe())(t)
	Check(t, daemon.Start())
	t.Cleanup(func() { _ = daemon.Wait() })
	return &bus{t, dir, strings.TrimSpace(Must(bufio.NewReader(out).ReadString('\n'))(t))}
}

func (b *bus) join() *dbus.Conn {
	conn := Must(dbus.Connect(b.address))(b.t)
	b.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (b *bus) update(succeeds bool, args string, parts ...string) string {
	b.t.Helper()
	cmd := exec.CommandContext(b.t.Context(), binary, strings.Fields("update "+args)...)
	cmd.Dir, cmd.Env = b.dir, []string{"DBUS_SYSTEM_BUS_ADDRESS=" + b.address}
	out, err := cmd.CombinedOutput()
	if (err == nil) != succeeds {
		b.t.Fatalf("weir update %s: %v\n%s", args, err, out)
	}
	for _, part := range parts {
		if !strings.Contains(string(out), part) {
			b.t.Errorf("weir update %s: no %q in:\n%s", args, part, out)
		}
	}
	return string(out)
}

type progress struct {
	Percent int32
	Step    string
	Depth   int32
}

type slot struct {
	Name  string
	Facts map[string]any
}

// rauc answers as RAUC 1.8 does, and leaves an install to its test.
type rauc struct {
	*dbus.Conn
	props *prop.Properties
}

func (b *bus) rauc(install func(r *rauc, source string)) *rauc {
	r := &rauc{Conn: b.join()}
	values := map[string]*prop.Prop{}
	for name, value := range map[string]any{"Operation": "idle", "LastError": "", "Progress": progress{}, "Compatible": "weir-arm64", "BootSlot": "B"} {
		values[name] = &prop.Prop{Value: value, Emit: prop.EmitTrue}
	}
	r.props = Must(prop.Export(r.Conn, "/", prop.Map{installer: values}))(b.t)
	Check(b.t, r.ExportMethodTable(map[string]any{
		// It may all be over before the answer.
		"InstallBundle": func(source string, _ map[string]dbus.Variant) *dbus.Error { install(r, source); return nil },
		"GetPrimary":    func() (string, *dbus.Error) { return "root.1", nil },
		"GetSlotStatus": func() ([]slot, *dbus.Error) {
			return []slot{
				{"root.1", map[string]any{"bootname": "B", "boot-status": "good", "bundle.version": "2\x1b[2J", "installed.count": uint32(1)}},
				{"data.0", map[string]any{}},
				{"root.0", map[string]any{"bootname": "A", "boot-status": "bad"}},
			}, nil
		},
	}, "/", installer))
	Must(r.RequestName(raucName, 0))(b.t)
	return r
}

func (r *rauc) set(name string, value any) { r.props.SetMust(installer, name, value) }

func complete(conn *dbus.Conn, result int32) { _ = conn.Emit("/", installer+".Completed", result) }

func TestInstallShowsEveryStepInOrderAndRebootsOnlyIfAsked(t *testing.T) {
	b, sources, units := newBus(t, allowAll), make(chan string, 2), make(chan string, 2)
	b.rauc(func(r *rauc, source string) {
		sources <- source
		for percent := range int32(101) {
			r.set("Progress", progress{percent, "Copying", 2})
		}
		complete(r.Conn, 0)
	})
	systemd := b.join()
	Check(t, systemd.ExportMethodTable(map[string]any{
		"StartUnit": func(unit, _ string) (dbus.ObjectPath, *dbus.Error) { units <- unit; return "/job", nil },
	}, "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager"))
	Must(systemd.RequestName("org.freedesktop.systemd1", 0))(t)

	var steps strings.Builder
	for percent := range 101 {
		fmt.Fprintf(&steps, "%3d%% Copying\n", percent)
	}
	b.update(true, "install new.raucb", steps.String(), "The next boot tries it")
	Equal(t, "the bundle", <-sources, filepath.Join(b.dir, "new.raucb"))
	Equal(t, "reboots", len(units), 0)
	b.update(true, "install --reboot new.raucb", "Rebooting")
	Equal(t, "the unit", <-units, "reboot.target")
}

func TestARefusalGivesItsCauseAndNoSecret(t *testing.T) {
	b := newBus(t, allowAll)
	b.rauc(func(r *rauc, source string) {
		r.set("LastError", "Failed to download bundle "+source+" in time")
		complete(r.Conn, 1)
	})
	const cause = "Failed to download bundle https://127.0.0.1/new.raucb in time"
	out := b.update(false, "install --reboot https://me:secret@127.0.0.1/new.raucb?token=secret", cause) + b.update(true, "status", cause)
	if strings.Contains(out, "secret") || strings.Contains(out, "Rebooting") {
		t.Error(out)
	}
	b.update(false, "install missing.raucb", "no such file")
	b.update(false, "install .", "is not a file")
	b.update(false, "install ftp://127.0.0.1/new.raucb", "a file, or an http")
}

func TestInstallEndsIfRAUCDoes(t *testing.T) {
	b := newBus(t, allowAll)
	b.rauc(func(r *rauc, _ string) { _, _ = r.ReleaseName(raucName) })
	b.update(false, "install new.raucb", "RAUC stopped during the install")
}

func TestStatus(t *testing.T) {
	b := newBus(t, allowAll)
	r := b.rauc(func(*rauc, string) { t.Error("a second install began") })
	b.update(true, "status", "Next boot  slot B", "A     bad       -", `B     good      2\x1b[2J`)
	var status firmware.Status
	Check(t, json.Unmarshal([]byte(b.update(true, "status --json")), &status))
	Equal(t, "the status", fmt.Sprint(status.Compatible, " ", status.Booted, " ", len(status.Slots)), "weir-arm64 B 2")

	r.set("Operation", "installing")
	r.set("Progress", progress{80, "Copying image", 3})
	b.update(true, "status", "80% Copying image")
	b.update(false, "install new.raucb", "another install is under way")
}

func TestWithoutRAUCOrTheRightToUseIt(t *testing.T) {
	newBus(t, allowAll).update(false, "status", "no RAUC service")
	(&bus{t, t.TempDir(), "unix:path=" + t.TempDir() + "/none"}).update(false, "status", "need the system bus")
	b := newBus(t, allowAll+`<deny send_destination="`+raucName+`"/>`)
	b.rauc(nil)
	b.update(false, "install new.raucb", "run this as root")
}
