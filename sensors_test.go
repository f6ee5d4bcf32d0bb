package weir_test

import (
	"fmt"
	"regexp"
	"testing"
)

func TestMistakesInMQTTSNSettings(t *testing.T) {
	const plain = "[[listener]]\nurl = \"mqttsn://127.0.0.1\"\n"
	for text, want := range map[string]string{
		plain + `psk_file = "keys"`:                                                     `:2: listener.url: .*write mqttsns://`,
		"[[listener]]\nurl = \"mqttsns://127.0.0.1\"":                                   `:2: listener.url: mqttsns:// needs `,
		"[[listener]]\nurl = \"mqttsns://127.0.0.1\"\npsk_file = \"none\"":              `:3: listener.psk_file: open .*none`,
		"[[listener]]\nurl = \"mqttsns://127.0.0.1\"\npsk_file = \"weir.toml\"":         `:3: listener.psk_file: .*weir.toml, line 1: it is not identity:hexkey`,
		"[[listener]]\nurl = \"udp://127.0.0.1\"":                                       `:2: listener.url: .*write mqttsn://`,
		"[[bridge]]\nname = \"dc\"\nservers = [\"mqttsn://a\"]":                         `:3: bridge.servers: .*not mqttsn://`,
		plain + "[mqttsn]\nretries = -1":                                                `:4: mqttsn.retries: -1 is too small`,
		plain + "[mqttsn]\nadvertise_to = \"everyone\"":                                 `:4: mqttsn.advertise_to: "everyone" is not an IP address and a port`,
		plain + "[[mqttsn.predefined]]\nid = 0\ntopic = \"a\"":                          `:3: mqttsn.predefined: the id 0 is not from 1`,
		plain + "[[mqttsn.predefined]]\nid = 1\ntopic = \"a/#\"":                        `:3: mqttsn.predefined: .*wildcards`,
		plain + "[mqttsn]\npredefined = [{id = 1, topic = 'a'}, {id = 1, topic = 'b'}]": `:4: mqttsn.predefined: another topic has the id 1`,
	} {
		file, err := read(t, text)
		if err == nil {
			_, err = file.Check()
		}
		if !regexp.MustCompile(want).MatchString(fmt.Sprint(err)) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}
