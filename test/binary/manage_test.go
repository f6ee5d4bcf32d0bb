package binary_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"weir/broker/mqtt/wire"
	. "weir/test/harness"
	"weir/test/rig"
)

func withLogin(user, password string) Option {
	return func(p *wire.Packet) {
		c := &p.Connect
		c.UsernameFlag, c.Username, c.PasswordFlag, c.Password = true, []byte(user), true, []byte(password)
	}
}

func TestPasswdAndReload(t *testing.T) {
	t.Parallel()
	p := Must(rig.NewWeir(binary, t.TempDir(), "[auth]\npassword_file = \"passwd\"\n[reload]\nwatch = false"))(t)
	file, config := filepath.Join(p.Dir, "passwd"), "--config="+filepath.Join(p.Dir, "config")
	Check(t, os.WriteFile(file, []byte("# the press\r\nplain:old secret"), 0o600))
	expect(t, false, `passwd:2: the password is not hashed`, "", "check", config)
	expect(t, true, "1 user changed", "", "passwd", config, "--upgrade")
	expect(t, true, "ann changed", "with: spaces \r\n", "passwd", config, "ann")
	expect(t, false, "line 2: it is not USER:PASSWORD", "a:1\nb", "passwd", config, "--batch")
	expect(t, false, "no colon", "x", "passwd", config, "a:b")
	Run(p, nil)(t)
	ann, plain := Connect(t, p.Address, 5, "1", withLogin("ann", "with: spaces ")), Connect(t, p.Address, 5, "2", withLogin("plain", "old secret"))

	expect(t, false, "Add --yes", "", "passwd", config, "--delete", "plain")
	expect(t, true, "", "", "passwd", config, "--delete", "plain", "--yes")
	expect(t, true, "^ann\n$", "", "passwd", config, "--list")
	Equal(t, "the comment", strings.HasPrefix(string(Must(os.ReadFile(file))(t)), "# the press\nann:$argon2id$"), true)
	Check(t, syscall.Kill(p.Pid(), syscall.SIGHUP))
	plain.Dismissed(wire.NotAuthorized)

	good := Must(os.ReadFile(filepath.Join(p.Dir, "config")))(t)
	Check(t, os.WriteFile(filepath.Join(p.Dir, "config"), append(good, "ulr = 1"...), 0o600))
	expect(t, false, `config:9: unknown key "ulr"`, "", "reload", config)
	expect(t, true, `Note +The configuration's files have been refused`, "", "status", config)
	Check(t, os.WriteFile(filepath.Join(p.Dir, "config"), good, 0o600))
	expect(t, true, "^Reloaded.\n$", "", "reload", config)
	expect(t, true, "healthy", "", "health", config)
	ann.Quiet()
}

func TestManagingFromTheCommandLine(t *testing.T) {
	t.Parallel()
	p := startWeir(t, "[[bridge]]\nname = \"dc\"\nservers = [\"mqtt://%s\"]\n[[bridge.out]]\nfilter = \"plant/#\"", rig.FreeAddress())
	weir := func(succeeds bool, pattern, args string) {
		t.Helper()
		out := expect(t, succeeds, pattern, "", append(strings.Split(args, " "), "--config="+filepath.Join(p.Dir, "config"))...)
		Equal(t, "an escape reached the terminal", strings.Contains(out, "\x1b"), false)
	}
	pub := Connect(t, p.Address, 5, "$(evil)\x1b[2J", Persistent).Subscribe("cmd/\x1b[2J", 1)
	for i := range 30 {
		pub.Publish(Retained(fmt.Sprint("plant/", i), fmt.Sprint("\x1b[31m", i)))
	}
	export, backup := filepath.Join(t.TempDir(), "export"), filepath.Join(t.TempDir(), "backup")
	weir(true, `\$\(evil\)\\x1b\[2J .* connected`, "clients")
	weir(true, `cmd/\\x1b\[2J +1 `, "clients inspect $(evil)\x1b[2J")
	weir(true, `(?s)plant/19 +\\x1b\[31m19\n\(more: add --cursor`, "queues browse bridge/dc/plant/#")
	weir(true, `"payload": "\\u001b\[31m7"`, "queues browse bridge/dc/plant/# --json --selector AMQAddress='plant/7'")
	weir(true, "30 messages written", "queues export bridge/dc/plant/# "+export)
	weir(false, "Replace .* Add --yes", "queues export bridge/dc/plant/# "+export)
	weir(true, "made", "queues create spare")
	weir(true, "30 messages imported", "queues import spare "+export)
	weir(true, "A copy is in spare", "queues copy spare 1 --payload edited --header line=7")
	weir(true, `edited\n +line: +7`, "queues browse spare --id 31")
	weir(false, "Discard all the 30 messages in bridge/dc/plant/#\\? Add --yes", "queues purge bridge/dc/plant/#")
	weir(false, "is empty", "queues purge bridge/dc/plant/# --yes --id=")
	weir(true, "30 messages discarded", "queues purge bridge/dc/plant/# --yes")
	weir(true, "1 message moved", "queues move spare bridge/dc/plant/# --selector line=7")
	weir(true, "paused", "bridges pause dc")
	weir(true, `dc +paused`, "bridges")
	weir(true, "1 removed", "retained clear plant/0 -y")
	weir(true, `^TOPIC.*\nplant/1 `, "retained")
	expect(t, true, "^spare\n:4\n", "", "__complete", "queues", "purge", "--config="+filepath.Join(p.Dir, "config"), "s")
	expect(t, true, "^:4\n", "", "__complete", "clients", "end", "--config="+filepath.Join(p.Dir, "config"), "")
	weir(true, "written to", "backup "+backup)
	weir(true, "has ended", "clients end $(evil)\x1b[2J --yes")

	p.Kill()
	Check(t, os.RemoveAll(filepath.Join(p.Dir, "data")))
	weir(true, "Restored", "restore "+backup)
	Check(t, p.Start())
	weir(true, `(?s)queue/spare +30 .*bridge/dc/plant/# +1 .*session/`, "queues list")
	weir(true, "deleted", "queues delete spare -y")
	weir(false, "there is no such queue", "queues inspect spare")
}
