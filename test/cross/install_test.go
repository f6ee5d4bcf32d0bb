//go:build cross

package cross_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"weir"
	. "weir/test/harness"
)

// shell runs a script in a folder, with arguments, and returns what it printed.
func shell(t *testing.T, dir, script string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", append([]string{"-euc", script, "sh"}, args...)...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "MAKEFLAGS=")
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is not in:\n%.3000s", part, text)
		}
	}
}

// clone commits the working tree to a new repository, and returns a clone of that.
func clone(t *testing.T) string {
	dir := t.TempDir()
	shell(t, dir, `mkdir origin; tar -C "$1" --exclude=./bin --exclude=./.git -cf - . | tar -C origin -xf -
		git -C origin init -q; git -C origin add -A; git -C origin -c user.name=test -c user.email=test@localhost commit -qm test
		git clone -q "file://$PWD/origin" clone`, inRepo(t))
	return filepath.Join(dir, "clone")
}

func TestFreshCloneInstallsAndRunsTheReadmesExample(t *testing.T) {
	t.Parallel()
	source, home := clone(t), t.TempDir()
	shell(t, source, `make install PREFIX="$1/my prefix"; make install PREFIX=/usr DESTDIR="$1/stage"`, home)
	contains(t, shell(t, home, `cat "my prefix/lib/systemd/system/weir.service"`), `ExecStart="`+home+`/my prefix/bin/weir" serve --config "`+home+`/my prefix/etc/weir/weir.toml"`)
	contains(t, shell(t, home, `find stage -type f; cat stage/usr/lib/systemd/system/weir.service`),
		"stage/usr/bin/weir\n", "stage/etc/weir/weir.toml", "stage/usr/share/dbus-1/system.d/weir.Gateway1.conf", "ExecStart=/usr/bin/weir serve --config /etc/weir/weir.toml")
	Equal(t, "what is left", shell(t, source, `echo '# mine' >"$1/stage/etc/weir/weir.toml"
		make -s install uninstall PREFIX=/usr DESTDIR="$1/stage" >/dev/null; find "$1/stage" -type f -exec cat {} +`, home), "# mine\n")

	example := regexp.MustCompile(`(?m)(^(bin/)?weir (pub|sub|status)\b.*\n)+`).FindString(shell(t, source, "cat README.md"))
	Check(t, os.RemoveAll(source))
	// The example's ports are the default ones, so it gets a network of its own.
	contains(t, shell(t, home, `exec env -i HOME="$PWD" PATH="$PWD/my prefix/bin:/usr/sbin:/usr/bin:/sbin:/bin" DBUS_SYSTEM_BUS_ADDRESS=unix:path=none unshare -n sh -euc "$1"`, `
		ip link set lo up
		weir serve 2>log & trap "kill $!; wait" EXIT
		timeout 60 sh -c 'until grep -qs msg=ready log; do sleep 0.1; done'
		`+strings.ReplaceAll(example, "bin/weir", "weir")), "plant/press/temp 21.5\n", "127.0.0.1:1883")
}

func TestAnotherFolderAndTimeGiveTheSameBytes(t *testing.T) {
	t.Parallel()
	source, dist := clone(t), inRepo(t, "bin/dist")
	version := strings.Fields(shell(t, dist, "amd64/weir version"))[1]
	stamp := strings.TrimSpace(shell(t, dist, `date -u +%s -d "$(TZ=UTC tar --full-time -tvf weir_*_amd64.tar.gz | awk 'NR == 1 {print $4, $5}')"`))
	sums := shell(t, source, `umask 077; mkdir bin; cp "$1"/../nfpm-* bin
		TZ=Asia/Tokyo SOURCE_DATE_EPOCH=$3 make -s dist TARGETS="amd64 armv6" VERSION="$2" >/dev/null; cat bin/dist/SHA256SUMS`, dist, version, stamp)
	Equal(t, "files", strings.Count(sums, "\n"), 8)
	contains(t, shell(t, dist, "sha256sum --quiet -c SHA256SUMS; cat SHA256SUMS"), strings.SplitAfter(sums, "\n")...)
}

func TestPackagesAndArchivesHoldEverything(t *testing.T) {
	eachTarget(t, func(t *testing.T, a target) {
		for format, unpack := range map[string]string{
			"deb":    `dpkg-deb -x "$1" .; test "$(dpkg-deb -f "$1" Architecture)" = ` + a.deb,
			"ipk":    `tar -xf "$1"; tar -xf data.tar.gz; tar -xf control.tar.gz; test -x postinst; grep -qx /etc/weir/weir.toml conffiles; grep -qx "Architecture: ` + a.ipk + `" control`,
			"tar.gz": `tar -xf "$1"; PREFIX=/usr DESTDIR=$PWD weir_*/install`,
		} {
			file := Must(filepath.Glob(inRepo(t, "bin/dist/weir_*_"+a.name+"."+format)))(t)[0]
			contains(t, shell(t, t.TempDir(), unpack+`; cmp usr/bin/weir "$2"; find etc usr -type f -size +0; zcat usr/share/man/man1/weir.1.gz; grep ==== usr/share/doc/weir/THIRD-PARTY-LICENCES`, file, a.binary(t)),
				"etc/weir/weir.toml", "system/weir.service", "system/weir.socket", "sysusers.d/weir.conf", "system.d/weir.Gateway1.conf",
				"bash-completion/completions/weir", "/_weir", "weir.fish", ".TH ", "Go: LICENSE", "dgraph-io/badger", "godbus/dbus", "go-systemd")
		}
	})
}

func TestPackagedConfigurationIsValidAndItsCommentsAreRealKeys(t *testing.T) {
	Equal(t, "warnings", len(Must(Must(weir.ReadConfig(inRepo(t, "cross/weir.toml")))(t).Check())(t)), 0)
	dir := t.TempDir()
	shell(t, dir, `sed -E 's/^#([a-z[])/\1/' "$1" >all.toml`, inRepo(t, "cross/weir.toml"))
	Equal(t, "bridges", len(Must(weir.ReadConfig(filepath.Join(dir, "all.toml")))(t).Bridges), 1)
}
