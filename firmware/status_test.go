package firmware

import (
	"archive/tar"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	. "weir/test/harness"
)

func record(lines string) BootState {
	return parseBootState([]byte(header + strings.ReplaceAll(lines, " ", "\n") + "\n####"))
}

func TestStatusSaysWhyTheBoxIsBackInItsOldSlot(t *testing.T) {
	for _, c := range []struct{ record, next, slot, why string }{
		{"first=B B=trial B_tries=2", "B", "{B trial 2 today}", ""},
		{"first=B B=trial B_tries=0", "A", "{B failed 2 today}", "used up its boots"},
		{"first=B B=good B_tries=0", "A", "{B failed 2 today}", "used up its boots"},
		{"first=B B=failed B_tries=0", "A", "{B failed 2 today}", "not healthy"},
		{"first=B B=bad B_tries=0 A_tries=0", "A", "{B bad  }", ""},
	} {
		state := record(c.record)
		status := Status{Booted: "A", Slots: []Slot{{"A", Good, "1", ""}, {"B", Bad, "2", "today"}}}
		status.refine(state, "not healthy\n\nthe journal", "")
		Equal(t, c.record, fmt.Sprint(state.Next(), status.Slots[1]), fmt.Sprint(c.next, c.slot))
		if !strings.Contains(status.RolledBack, c.why) || (c.why == "") != (status.RolledBack == "") || strings.Contains(status.RolledBack, "journal") {
			t.Errorf("%s: rolled back for %q", c.record, status.RolledBack)
		}
	}
}

func TestAChangeMendsADamagedRecordAndTouchesOneSectorOfASoundOne(t *testing.T) {
	device := filepath.Join(t.TempDir(), "state")
	Check(t, os.WriteFile(device, []byte(Noise(archiveSize)), 0o600))
	Check(t, ChangeBootState(device, func(b *BootState) error { return b.Mark("A", Good) }))
	before := string(Must(os.ReadFile(device))(t))
	Equal(t, "the archive's file", Must(tar.NewReader(strings.NewReader(before)).Next())(t).Name, "state")
	Equal(t, "slot C is refused", ChangeBootState(device, func(b *BootState) error { return b.Prefer("C", "A") }) != nil, true)

	Check(t, ChangeBootState(device, func(b *BootState) error { return b.Prefer("B", "A") }))
	Equal(t, "the record", Must(ReadBootState(device))(t), record("first=B B=trial B_tries=2"))
	after := string(Must(os.ReadFile(device))(t))
	Equal(t, "the rest", after[:sector]+after[2*sector:], before[:sector]+before[2*sector:])
}

func TestABundleRefusesAnotherKindOfBox(t *testing.T) {
	check := exec.Command("./install-check")
	check.Env = []string{"RAUC_MF_COMPATIBLE=weir-arm64", "RAUC_SYSTEM_COMPATIBLE=weir-amd64"}
	out, _ := check.CombinedOutput()
	Equal(t, "the answer", fmt.Sprint(check.ProcessState.ExitCode(), " ", string(out)), "10 it is for weir-arm64, and this box is weir-amd64\n")
}
