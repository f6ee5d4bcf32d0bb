package psk

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func load(t *testing.T, text string) (Keys, error) {
	path := filepath.Join(t.TempDir(), "keys")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(path)
}

func TestAFileIsReadAsPeopleSaveIt(t *testing.T) {
	for _, text := range []string{
		"a:00ff\nurn:dev:1:ab\n",
		"\ufeffa:00FF\r\n\r\n# the pump\r\n  urn:dev:1 : 0xAB",
	} {
		if keys, err := load(t, text); err != nil || fmt.Sprint(keys) != "map[a:[0 255] urn:dev:1:[171]]" {
			t.Errorf("%q: got %v (%v)", text, keys, err)
		}
	}
}

func TestMistakesAreNamedByLineAndShowNoKey(t *testing.T) {
	_, err := load(t, "a:5ec2e7\n5ec2e7\nb:5ec2e7z0\nc:5ec2e70\na:5ec2e7\n:5ec2e7\nd:\n")
	for _, want := range []string{
		"line 2: it is not identity:hexkey", "line 3: the key is not hexadecimal", "line 4: the key has an odd number",
		`line 5: "a" has a key on line 1`, "line 6: the identity is empty", "line 7: the key is empty",
	} {
		if text := fmt.Sprint(err); !strings.Contains(text, want) || strings.Contains(text, "5ec2e7") {
			t.Errorf("wanted %q and no key in %v", want, err)
		}
	}
}

func TestEditingKeepsTheOtherLines(t *testing.T) {
	const text = "# a:00\r\na:01\r\nb:02"
	for _, c := range []struct {
		identity string
		key      []byte
		want     string
		found    bool
	}{
		{"a", []byte{9}, "# a:00\r\na:09\r\nb:02\r\n", true},
		{"a", nil, "# a:00\r\nb:02\r\n", true},
		{"c", []byte{3}, "# a:00\r\na:01\r\nb:02\r\nc:03\r\n", false},
	} {
		if got, found := Edit(text, []string{c.identity}, Keys{c.identity: c.key}); got != c.want || found[c.identity] != c.found {
			t.Errorf("%s: got %q and %v", c.identity, got, found)
		}
	}
}
