package binary_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"weir"
	. "weir/test/harness"
	"weir/test/rig"
)

// expect runs a command, and checks whether it fails and what it prints.
func expect(t *testing.T, succeeds bool, pattern, input string, args ...string) string {
	t.Helper()
	cmd := exec.Command(binary, args...)
	cmd.Stdin = strings.NewReader(input)
	out, err := cmd.CombinedOutput()
	if (err == nil) != succeeds || !regexp.MustCompile(pattern).Match(out) {
		t.Fatalf("weir %q: %v\n%s\nwanted %s", args, err, out, pattern)
	}
	return string(out)
}

func TestPubSubAndStatus(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), strings.Repeat("long", 30)) // too long for a socket's address
	p := Run(rig.NewWeir(binary, dir, ""))(t)
	config := "--config=" + filepath.Join(dir, "config")
	sub := []string{"sub", config, "--id", "evil\x1b[2J", "--session", "1h", "a/#"}
	expect(t, false, "only 0 of 1 messages came", "", append(sub, "-n1", "--timeout", "50ms")...)
	expect(t, true, "^$", "1\r\n\x1b[31m\n\xff", "pub", config, "--lines", "-q2", "a/b")
	expect(t, true, "^$", "", "pub", "--url", p.URL(), "-p", "k=v=w", "a/c", "two\nlines")

	out := expect(t, true, `session/evil\\x1b\[2J +4 `, "", "status", config)
	Equal(t, "an escape reached the terminal", strings.Contains(out+p.Log(), "\x1b"), false)
	var status weir.Status
	Check(t, json.Unmarshal([]byte(expect(t, true, "", "", "status", "--json", config)), &status))
	Equal(t, "received and offline", []int{int(status.Received), status.OfflineSessions}, []int{4, 1})

	expect(t, true, `^a/b 1\na/b \\x1b\[31m\n$`, "", append(sub, "-n2")...)
	expect(t, true, `"payload_base64":"/w==".*\n.*"payload":"two\\nlines".*\[\["k","v=w"\]\]`, "", append(sub, "-n2", "--json")...)
	expect(t, false, "wildcards", "", "pub", config, "a/#", "x")
	expect(t, false, "another Weir is using it", "", "serve", config)
	expect(t, false, "is in use", "", "serve", config, "--data-dir", t.TempDir())
	p.Kill()
	expect(t, false, "no gateway is running", "", "status", config)
}

func TestCheckAndVersion(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "weir.toml")
	Check(t, os.WriteFile(path, []byte("[[listener]]\nurl = \"mqtt://0.0.0.0:1883\"\n"), 0o600))
	expect(t, true, `warning: .*weir.toml:2: .*admits nobody(.|\n)*is valid`, "", "check", path)
	Check(t, os.WriteFile(path, []byte("[storage]\ndirr = \"x\"\n"), 0o600))
	for _, command := range []string{"check", "serve"} {
		expect(t, false, `weir.toml:2: unknown key "dirr": did you mean "dir"`, "", command, "--config", path)
	}
	expect(t, true, `^weir \S+ \(data format 1,`, "", "version")
}

func TestUpstreamFlagBridgesEverything(t *testing.T) {
	t.Parallel()
	upstream, address := Start(t, ""), rig.FreeAddress()
	far := Connect(t, upstream.Address, 5, "far").Subscribe("#", 1)
	Run(&rig.Process{Address: address, Dir: t.TempDir(), Args: []string{
		binary, "serve", "--data-dir", "data", "--listen", "mqtt://" + address, "--upstream", "mqtt://" + rig.FreeAddress() + "," + upstream.URL(),
	}}, nil)(t)
	Connect(t, address, 4, "pub").Publish(Text("any/topic", 0, "x"))
	Equal(t, "QoS", far.Take("x").QoS, 1)
}

func TestReplay(t *testing.T) {
	t.Parallel()
	p := startWeir(t, "[[queue]]\nname = \"jobs\"\nretention = \"1h\"")
	config := "--config=" + filepath.Join(p.Dir, "config")
	expect(t, true, "^$", "", "pub", config, "jobs", "weld")
	expect(t, true, "^jobs weld\n$", "", "sub", config, "-n1", "$share/jobs/jobs")
	expect(t, true, "^1 message put back", "", "replay", config, "jobs", "--since", "5m")
	expect(t, true, "^jobs weld\n$", "", "sub", config, "-n1", "$share/jobs/jobs")
	expect(t, false, `no such queue as "other"`, "", "replay", config, "other", "--since", "5m")
}

func TestMistypedCommandsFailAndSayWhy(t *testing.T) {
	t.Parallel()
	config := "--config=" + filepath.Join(startWeir(t, "").Dir, "config")
	for typed, want := range map[string]string{
		"store verfy": "unknown command", "completion bsh": "unknown command", "staus": "weir: status", "serve weir.toml": "write --config weir.toml",
		"pub t -5": "put -- before", "serve --upstream live.example": "--upstream: .*no scheme", "clients --state conected": "connected, asleep or offline",
	} {
		expect(t, false, want, "", append(strings.Fields(typed), config)...)
	}
	expect(t, true, "no dead letters", "", "retry", config)
}
