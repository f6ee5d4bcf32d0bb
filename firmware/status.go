package firmware

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/godbus/dbus/v5"
)

// Status is the state of a box's firmware.
type Status struct {
	// Compatible names the kind of box, which a bundle has to match.
	Compatible string `json:"compatible"`
	Booted     string `json:"booted"`
	// Next is the slot that the next boot starts.
	Next    string `json:"next,omitempty"`
	OnTrial bool   `json:"on_trial"`
	// Slots is empty during an install, when RAUC does not answer for them.
	Slots      []Slot    `json:"slots"`
	Installing *Progress `json:"installing,omitempty"`
	// LastError is why the last install since the boot failed.
	LastError string `json:"last_error,omitempty"`
	// RolledBack is why the last update was given up.
	RolledBack string `json:"rolled_back,omitempty"`
	// Problems is what was wrong with the settings at this boot.
	Problems []string `json:"problems,omitempty"`
}

// Slot is one of the root partitions.
type Slot struct {
	Name      string   `json:"name"`
	Standing  Standing `json:"standing"`
	Version   string   `json:"version,omitempty"`
	Installed string   `json:"installed,omitempty"`
}

// Status asks RAUC, and adds what only Weir's image knows, if this is that image.
func (u *Updater) Status(ctx context.Context) (Status, error) {
	var all map[string]dbus.Variant
	if err := u.call(ctx, properties+".GetAll", installer).Store(&all); err != nil {
		return Status{}, err
	}
	status := Status{Compatible: text(all, "Compatible"), Booted: text(all, "BootSlot"), LastError: hideURLs(text(all, "LastError")), Slots: []Slot{}}
	if text(all, "Operation") != "idle" {
		status.Installing = &Progress{}
		return status, all["Progress"].Store(status.Installing)
	}
	var slots []struct {
		Name  string
		Facts map[string]dbus.Variant
	}
	if err := u.call(ctx, installer+".GetSlotStatus").Store(&slots); err != nil {
		return status, err
	}
	var primary string
	_ = u.call(ctx, installer+".GetPrimary").Store(&primary) // it fails when no slot is bootable, which the slots show
	for _, slot := range slots {
		name := text(slot.Facts, "bootname")
		if name == "" {
			continue
		}
		if slot.Name == primary {
			status.Next = name
		}
		status.Slots = append(status.Slots, Slot{name, Standing(text(slot.Facts, "boot-status")),
			text(slot.Facts, "bundle.version"), text(slot.Facts, "installed.timestamp")})
	}
	slices.SortFunc(status.Slots, func(a, b Slot) int { return cmp.Compare(a.Name, b.Name) })

	state, err := ReadBootState(StateDevice)
	if errors.Is(err, fs.ErrNotExist) {
		return status, nil
	} else if err == nil {
		failure, _ := os.ReadFile(FailureFile) // either may be absent
		problems, _ := os.ReadFile(ProblemsFile)
		status.refine(state, string(failure), string(problems))
	}
	return status, err
}

// refine tells apart what RAUC knows only as good and bad.
func (s *Status) refine(state BootState, failure, problems string) {
	s.OnTrial = state.OnTrial(s.Booted)
	s.Problems = strings.FieldsFunc(problems, func(r rune) bool { return r == '\n' })
	for i := range s.Slots {
		slot := &s.Slots[i]
		entry, _, err := state.Slot(slot.Name)
		if err != nil {
			continue
		}
		switch slot.Standing = entry.Standing; {
		case slot.Name == s.Booted:
		case entry.Standing == Bad: // RAUC remembers what the slot held before
			slot.Version, slot.Installed = "", ""
		case entry.Standing == Failed:
			why, _, _ := strings.Cut(failure, "\n")
			s.RolledBack = cmp.Or(why, "slot "+slot.Name+" failed its trial")
		case entry.Tries == 0:
			slot.Standing, s.RolledBack = Failed, "slot "+slot.Name+" used up its boots: each crashed, hung or lost power before Weir was healthy"
		}
	}
}

func text(values map[string]dbus.Variant, key string) string {
	value, _ := values[key].Value().(string)
	return value
}
