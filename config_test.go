package weir_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"weir"
	. "weir/test/harness"
)

func read(t *testing.T, text string) (*weir.ConfigFile, error) {
	path := filepath.Join(t.TempDir(), "weir.toml")
	Check(t, os.WriteFile(path, []byte(text), 0o600))
	return weir.ReadConfig(path)
}

func TestMistakesGiveTheFileTheLineAndTheFix(t *testing.T) {
	const bridge = "[[bridge]]\nname = \"dc\"\nservers = [\"mqtt://a\"]\n"
	for text, want := range map[string]string{
		"\n[storage]\nmax_sise = \"1GB\"":                      `:3: unknown key "max_sise": did you mean "max_size"?`,
		"[[listeners]]\nurl = \"mqtt://a\"":                    `:1: unknown key "listeners": did you mean "listener"?`,
		"[storage]\nurl = \"x\"":                               `:2: unknown key "url": it belongs under [[listener]]`,
		"Name = \"x\"":                                         `:1: unknown key "Name": did you mean "name"?`,
		"[listener]\nurl = \"mqtt://a\"":                       `:1: start each listener with [[listener]]`,
		"[[bridge.out]]\nfilter = \"a\"":                       `:1: start each bridge with [[bridge]]`,
		"[[storage]]":                                          `:1: there is only one [storage]`,
		"[storage]\nmax_size = 4GB":                            `:2: .*put text, sizes and times in "quotes"`,
		"[storage]\nmax_size = \"1,5GB\"":                      `:2: storage.max_size: the comma`,
		"[storage]\nmax_size = \"1MB\"":                        `:2: storage.max_size: 977 KiB is too small: the least is 8.0 MiB`,
		"name =\u00a0\"x\"":                                    `:1: .*no-break`,
		"name = \"x\"\r[storage]\n":                            `:1: .*CR alone`,
		"name = “x”":                                           `:1: .*straight quotes`,
		"name = \"a\"\nname = \"b\"":                           `:2: .*remove one`,
		"listener 1883":                                        `:1: .*key = "value"`,
		"[mqtt]\nmax_keep_alive = 60":                          `:2: mqtt.max_keep_alive: "60" is not a time: write one such as "30s"`,
		"[[listener]]\nallow_anonymous = \"true\"":             `:2: listener.allow_anonymous must be true or false`,
		"[[listener]]\nurl = \"localhost:1883\"":               `:2: listener.url: the URL has no scheme`,
		"[[listener]]\nurl = \"tcp://localhost\"":              `:2: listener.url: .*write mqtt://`,
		"[[listener]]\nurl = \"mqtts://localhost\"":            `:2: listener.url: mqtts:// needs cert_file and key_file`,
		"[[listener]]\n[[listener]]":                           `:2: listener.url: 127.0.0.1:1883 is taken`,
		"[[bridge]]\nservers = [\"mqtt://a\"]":                 `:1: bridge.name: a bridge needs one`,
		"[[bridge]]\nname = \"dc\"\nservers = \"mqtt://a\"":    `:3: bridge.servers must be a list`,
		"[[bridge]]\nservers = [\n\"mqtt://a\",\n\"x://b\"\n]": `:4: bridge.servers: the scheme x://`,
		bridge + bridge:                                        `:5: bridge.name: another bridge`,
		bridge + "ca_file = \"none.pem\"":                      `:3: .*no server uses TLS(.|\n)*:4: bridge.ca_file: open .*none.pem`,
		bridge + "out = [{filter = \"a/#/b\"}]":                `:4: bridge.out.filter: # must be the last level`,
		bridge + "[[bridge.out]]\n[[bridge.out]]\nqos = 3":     `:6: bridge.out.qos`,
		bridge + "[[bridge.in]]\nstrip_prefix = \"b/\"":        `:5: bridge.in.strip_prefix: it must be the start`,
		bridge + "client_id = \"{name}\"":                      `:4: bridge.client_id: .*not one of [{gateway}]`,
		"[mqttsn]\nmax_topics = 99999":                         `:2: mqttsn.max_topics`,
		"[storage]\ndir = \"weir.toml\"":                       `:2: storage.dir: .* is a file`,
		bridge + "password = \"hunter2":                        `:4: `,
	} {
		file, err := read(t, text)
		if err == nil {
			_, err = file.Check()
		}
		pattern := strings.NewReplacer("[", `\[`, "?", `\?`).Replace(want)
		if err == nil || !regexp.MustCompile("weir.toml"+pattern).MatchString(err.Error()) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q\ngave %v\nwant %s", text, err, want)
		}
	}
}

func TestFileAsPeopleSaveIt(t *testing.T) {
	const text = "\uFEFF# saved on Windows\r\n\r\n[storage]\r\ndir = \"data\"\r\nmax_size = \"4 GiB\"\r\nmemory = 8_000_000\r\n[mqtt]\r\nmax_packet_size = \"1mb\"\r\nmax_session_expiry = \"1.5d 1h\""
	c := Must(read(t, text))(t)
	Must(c.Check())(t)
	Equal(t, "sizes", []int64{int64(c.Storage.MaxSize), int64(c.Storage.Memory), int64(c.MQTT.MaxPacketSize)}, []int64{4 << 30, 8e6, 1e6})
	Equal(t, "time", time.Duration(c.MQTT.MaxSessionExpiry), 37*time.Hour)
	Equal(t, "the folder is beside the file", filepath.IsAbs(c.Storage.Dir), true)
}

func TestExamplesInTheDocsAreValid(t *testing.T) {
	var examples int
	for _, page := range append(Must(filepath.Glob("docs/*.md"))(t), "README.md") {
		for _, example := range regexp.MustCompile("(?s)```toml\n(.*?)```").FindAllSubmatch(Must(os.ReadFile(page))(t), -1) {
			examples++
			_, err := Must(read(t, string(example[1])))(t).Check()
			for line := range strings.Lines(strings.TrimPrefix(fmt.Sprint(err), "<nil>")) {
				if !strings.Contains(line, "no such file") { // the reader's own certificates
					t.Errorf("%s: %s", page, line)
				}
			}
		}
	}
	Equal(t, "there are examples", examples > 0, true)
}
