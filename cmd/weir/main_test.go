package main

import (
	"os"
	"path/filepath"
	"testing"

	. "weir/test/harness"
)

func TestABareCommandMeansThePackagedGateway(t *testing.T) {
	state := t.TempDir()
	t.Setenv("XDG_STATE_HOME", state)
	packaged := filepath.Join(t.TempDir(), "weir.toml")
	aim := func(at target) string {
		at.preferPackaged(packaged)
		return at.configFile
	}
	Equal(t, "with no package", aim(target{}), "")
	Check(t, os.WriteFile(packaged, nil, 0o644))
	Equal(t, "with one", aim(target{}), packaged)
	Equal(t, "with --data-dir", aim(target{dataDir: state}), "")
	own := Configure(t, "")
	own.Config.Storage.Dir = ""
	own.Restart()
	Equal(t, "beside the user's own gateway", aim(target{}), "")
}
