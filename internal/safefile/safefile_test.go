package safefile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

func TestReplaceKeepsTheGroupsRightsAndFollowsLinks(t *testing.T) {
	dir := t.TempDir()
	path, link := filepath.Join(dir, "key"), filepath.Join(dir, "link")
	expect := func(err error, text string, mode fs.FileMode) {
		t.Helper()
		data, readErr := os.ReadFile(path)
		info, statErr := os.Stat(path)
		if err := errors.Join(err, readErr, statErr); err != nil {
			t.Fatal(err)
		}
		if string(data) != text || info.Mode() != mode {
			t.Fatalf("got %q with %v, want %q with %v", data, info.Mode(), text, mode)
		}
	}
	expect(Replace(path, []byte("one"), 0o600), "one", 0o600)
	expect(errors.Join(os.Chmod(path, 0o644), os.Symlink(path, link), Replace(link, []byte("two"), 0o600)), "two", 0o640)
	if entries, _ := os.ReadDir(dir); len(entries) != 2 {
		t.Errorf("the folder holds %v", entries)
	}
	if Replace(dir, nil, 0o600) == nil {
		t.Error("a folder was replaced")
	}
}
