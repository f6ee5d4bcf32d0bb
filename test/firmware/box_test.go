//go:build firmware

package firmware_test

import (
	"crypto/ed25519"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"

	"weir/firmware"
	. "weir/test/harness"
	"weir/test/rig"
)

// patience is for an emulator on a busy machine.
const patience = 20 * time.Minute

// The partitions, by number.
const (
	bootPartition  = 1
	statePartition = 3
	slotB          = 5
	dataPartition  = 6
)

// build runs one of the scripts in firmware/, with more in its environment.
func build(t *testing.T, env []string, script string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "nice", append([]string{"-n", "15", "../../firmware/" + script}, args...)...)
	cmd.Env = append(os.Environ(), env...)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("firmware/%s: %v\n%s", script, err, out)
	}
}

// folder makes a folder of files, which are all executable.
func folder(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, text := range files {
		path := filepath.Join(dir, name)
		Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
		Check(t, os.WriteFile(path, []byte(text), 0o755))
	}
	return dir
}

// maker builds and signs firmware.
type maker struct{ arch, cert, key string }

func newMaker(t *testing.T, arch string) maker {
	dir := t.TempDir()
	m := maker{arch, dir + "/cert.pem", dir + "/key.pem"}
	build(t, nil, "keygen", m.cert, m.key)
	return m
}

// release builds a version with files laid over it, and returns its path less the extension.
func (m maker) release(t *testing.T, version string, overlay map[string]string) string {
	out := filepath.Join(t.TempDir(), "weir")
	env := []string{"VERSION=" + version, "CERT=" + m.cert, "KEY=" + m.key, "OVERLAY=" + folder(t, overlay)}
	build(t, env, "bundle", m.arch, Must(filepath.Abs("../../bin/firmware/dist"))(t), out)
	return out
}

// box is a machine under QEMU, whose network reaches nothing.
type box struct {
	*rig.Process
	disk, mqtt string
	operator   ssh.Signer
	hostKey    ssh.PublicKey
	link       *ssh.Client
}

func newOperator(t *testing.T) ssh.Signer {
	_, key, err := ed25519.GenerateKey(nil)
	Check(t, err)
	return Must(ssh.NewSignerFromKey(key))(t)
}

// newBox writes version 1 to a disk of 2 GiB. Its settings are as Notepad would save them.
func newBox(t *testing.T, m maker, config string) *box {
	release := m.release(t, "1", nil)
	b := &box{disk: release + ".img", mqtt: rig.FreeAddress(), operator: newOperator(t)}
	settings := fmt.Sprintf("\ufeffname = 'line-7'\r\nssh_keys = [%q]\r\nntp = ['127.0.0.1']\r\n[trial]\r\nhealthy_for = '20s'\r\ngive_up_after = '3m'",
		ssh.MarshalAuthorizedKey(b.operator.PublicKey()))
	build(t, []string{"VERSION=1", "SETTINGS=" + folder(t, map[string]string{"settings.toml": settings, "weir/weir.toml": config})}, "disk", m.arch, release)
	Check(t, os.Truncate(b.disk, 2<<30))

	machine := map[string]string{
		"amd64": "qemu-system-x86_64 -machine q35 -global ICH9-LPC.noreboot=false -vga none -bios /usr/share/ovmf/OVMF.fd",
		"arm64": "qemu-system-aarch64 -machine virt -cpu cortex-a53 -device i6300esb -bios /usr/share/qemu-efi-aarch64/QEMU_EFI.fd",
	}[m.arch]
	b.Process = &rig.Process{Address: rig.FreeAddress(), Dir: t.TempDir()}
	b.Args = append(strings.Fields("nice -n 15 "+machine+" -accel tcg -smp 1 -m 320 -no-reboot -display none -monitor none -serial stdio -device virtio-rng-pci"),
		"-drive", "if=virtio,format=raw,file="+b.disk,
		"-nic", fmt.Sprintf("user,model=virtio-net-pci,restrict=on,hostfwd=tcp:%s-:22,hostfwd=tcp:%s-:1883", b.Address, b.mqtt))
	t.Cleanup(func() {
		if t.Failed() && b.link != nil && b.Running() {
			time.AfterFunc(time.Minute, func() { _ = b.link.Close() })
			journal, _ := b.try("journalctl -b -n 100", nil)
			t.Logf("journal:\n%s", journal)
		}
		if b.Kill(); t.Failed() {
			log := b.Log()
			t.Logf("console:\n%s", strings.ReplaceAll(log[max(0, len(log)-8000):], "\x1b", ""))
		}
	})
	return b
}

// await also carries out the box's resets, each with a new QEMU. One that resets in place
// keeps the code that it has translated, which can slow the UEFI's timer handler to a standstill.
func (b *box) await(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for start := time.Now(); !condition(); time.Sleep(2 * time.Second) { // each look costs the emulator
		if !b.Running() {
			Equal(t, "QEMU's exit code", b.Signal(syscall.SIGKILL), 0)
			Check(t, b.Launch())
		}
		if time.Since(start) > patience {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// login holds the box to the host key that it showed first.
func (b *box) login(auth ssh.AuthMethod) (*ssh.Client, error) {
	conn, err := net.Dial("tcp", b.Address)
	if err != nil {
		return nil, err
	}
	// QEMU takes the connection whether or not the box is up, and retries ever more slowly.
	silence := time.AfterFunc(5*time.Second, func() { conn.Close() })
	c, channels, requests, err := ssh.NewClientConn(heard{conn, silence}, b.Address, &ssh.ClientConfig{
		User: "root", Auth: []ssh.AuthMethod{auth}, Config: ssh.Config{Ciphers: []string{ssh.CipherChaCha20Poly1305}},
		HostKeyCallback: func(host string, remote net.Addr, key ssh.PublicKey) error {
			if b.hostKey == nil {
				b.hostKey = key
			}
			return ssh.FixedHostKey(b.hostKey)(host, remote, key)
		},
	})
	if err != nil {
		return nil, err
	}
	return ssh.NewClient(c, channels, requests), nil
}

// heard stops a timer once the other end has spoken.
type heard struct {
	net.Conn
	silence *time.Timer
}

func (h heard) Read(p []byte) (int, error) {
	defer h.silence.Stop()
	return h.Conn.Read(p)
}

func (b *box) connect(t *testing.T) {
	t.Helper()
	b.await(t, "SSH", func() bool {
		link, err := b.login(ssh.PublicKeys(b.operator))
		if err != nil && strings.Contains(err.Error(), "mismatch") {
			t.Fatal(err)
		}
		b.link = link
		return err == nil
	})
}

// powerOn starts the box, and waits until it has marked slot A good.
func (b *box) powerOn(t *testing.T) {
	t.Helper()
	seen, start := len(b.Log()), time.Now()
	Check(t, b.Launch())
	b.settle(t, seen, "A")
	t.Logf("slot A was good %.0f s after power-on", time.Since(start).Seconds())
}

// hears waits for a line on the console, past the part that has been seen.
func (b *box) hears(t *testing.T, seen int, line string) {
	t.Helper()
	b.await(t, line, func() bool { return strings.Contains(b.Log()[seen:], line) })
}

func (b *box) settle(t *testing.T, seen int, slot string) {
	t.Helper()
	b.hears(t, seen, " is good")
	contains(t, b.Log()[seen:], "slot "+slot+" is good")
	b.connect(t)
}

func (b *box) try(command string, input io.Reader) (string, error) {
	session, err := b.link.NewSession()
	if err != nil {
		return "", err
	}
	defer func() { _ = session.Close() }()
	session.Stdin = input
	out, err := session.CombinedOutput(command)
	return strings.TrimSpace(string(out)), err
}

func (b *box) run(t *testing.T, command string) string {
	t.Helper()
	out, err := b.try(command, nil)
	if err != nil {
		t.Fatalf("%s: %v\n%s", command, err, out)
	}
	return out
}

func (b *box) refuses(t *testing.T, command, why string) {
	t.Helper()
	out, err := b.try(command, nil)
	if err == nil {
		t.Fatalf("%s succeeded:\n%s", command, out)
	}
	contains(t, out, why)
}

// send puts a release's bundle on the box, as update.raucb.
func (b *box) send(t *testing.T, release string) {
	t.Helper()
	bundle := Must(os.Open(release + ".raucb"))(t)
	defer bundle.Close()
	if out, err := b.try("cat >update.raucb && sync", bundle); err != nil {
		t.Fatalf("sending a bundle: %v\n%s", err, out)
	}
}

// update installs a bundle and reboots, and returns how much of the console came before.
func (b *box) update(t *testing.T, bundle string) (seen int) {
	t.Helper()
	seen = len(b.Log())
	out, _ := b.try("weir update install --reboot "+bundle, nil) // the reboot may cut off the exit code
	contains(t, out, "% Copying image", "100% Installing done.", "Rebooting")
	return seen
}

// slots checks the status against a line such as "A good 1, B bad, next A".
func (b *box) slots(t *testing.T, want string) (status firmware.Status) {
	t.Helper()
	Check(t, json.Unmarshal([]byte(b.run(t, "weir update status --json")), &status))
	got := ""
	for _, s := range status.Slots {
		got += strings.TrimSpace(fmt.Sprint(s.Name, " ", s.Standing, " ", s.Version)) + ", "
	}
	Equal(t, "slots", got+"next "+status.Next, want)
	return status
}

// partition opens the disk, and returns where a partition lies in it.
func (b *box) partition(t *testing.T, number int64) (disk *os.File, start, size int64) {
	disk = Must(os.OpenFile(b.disk, os.O_RDWR, 0))(t)
	t.Cleanup(func() { disk.Close() })
	var sectors [2]int64 // of its GPT entry
	Check(t, binary.Read(io.NewSectionReader(disk, 1024+(number-1)*128+32, 16), binary.LittleEndian, &sectors))
	return disk, sectors[0] * 512, (sectors[1] - sectors[0] + 1) * 512
}

// wipe cuts the power, and zeroes a partition.
func (b *box) wipe(t *testing.T, number int64) {
	b.Kill()
	disk, start, size := b.partition(t, number)
	Check(t, unix.Fallocate(int(disk.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, start, size))
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("no %q in:\n%s", part, text)
		}
	}
}
