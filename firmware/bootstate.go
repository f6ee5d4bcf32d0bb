// Package firmware is the updater of the A/B image: a client of RAUC, and the
// record that tells the boot loader which slot to start.
//
// The record is one sector, which is only ever overwritten whole, so a power
// cut leaves the old one or the new one. grub.cfg reads it and counts tries
// down; everything else that changes it is in this file.
package firmware

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Where the image keeps what the updater reads.
const (
	// StateDevice is the partition that holds the BootState.
	StateDevice = "/dev/weir/state"
	// FailureFile says in its first line why the last trial failed. The journal's end follows.
	FailureFile = "/data/firmware/failure.log"
	// ProblemsFile lists what was wrong with the settings at this boot, a line each.
	ProblemsFile = "/run/weir-keeper/problems"
)

const (
	sector = 512
	// The partition is a tar archive: a header, the record, and two empty sectors.
	archiveSize = 4 * sector
	header      = "# GRUB Environment Block\n"

	// GoodTries is how many boots in a row a good slot may fail. grub.cfg has it too.
	GoodTries = 3
	// trialTries leaves a new slot room for one power cut.
	trialTries = 2
)

// Standing is what is known of a slot.
type Standing string

// The standings. The boot loader starts slots that are Good or on Trial.
const (
	Good   Standing = "good"   // Weir has been healthy in it
	Trial  Standing = "trial"  // installed, and not yet proved
	Failed Standing = "failed" // lost its trial
	Bad    Standing = "bad"    // empty, or partly written
)

// BootSlot is one slot's entry in the BootState.
type BootSlot struct {
	Name     string
	Standing Standing
	// Tries is how many more times the boot loader will start it, unless Weir becomes healthy.
	Tries int
}

// Bootable reports whether the boot loader would start the slot.
func (s BootSlot) Bootable() bool { return s.Tries > 0 && (s.Standing == Good || s.Standing == Trial) }

// BootState is the two slots, in the order in which the boot loader tries them.
type BootState [2]BootSlot

// Slot returns the slot of a name, and the other one.
func (b *BootState) Slot(name string) (this, other *BootSlot, err error) {
	i := slices.IndexFunc(b[:], func(s BootSlot) bool { return s.Name == name })
	if i < 0 {
		return nil, nil, fmt.Errorf("there is no slot %q, only A and B", name)
	}
	return &b[i], &b[1-i], nil
}

// Next returns the slot that the next boot starts.
func (b *BootState) Next() string {
	i := slices.IndexFunc(b[:], BootSlot.Bootable)
	if i < 0 {
		i = slices.IndexFunc(b[:], func(s BootSlot) bool { return s.Standing == Good })
	}
	return b[max(i, 0)].Name
}

// OnTrial reports whether a slot has yet to prove itself, with a good one to fall back on.
func (b *BootState) OnTrial(name string) bool {
	this, other, err := b.Slot(name)
	return err == nil && this.Standing == Trial && other.Standing == Good
}

// Mark sets a slot's standing, with all the tries that go with it.
func (b *BootState) Mark(name string, standing Standing) error {
	this, _, err := b.Slot(name)
	if err == nil {
		this.Standing, this.Tries = standing, map[Standing]int{Good: GoodTries, Trial: trialTries}[standing]
	}
	return err
}

// Prefer puts a slot first. It has to stand trial, unless it is running and good.
func (b *BootState) Prefer(name, booted string) error {
	if b[1].Name == name {
		b[0], b[1] = b[1], b[0]
	}
	if name == booted && b[0].Standing == Good {
		return b.Mark(name, Good)
	}
	return b.Mark(name, Trial)
}

// parseBootState takes what is missing as grub.cfg does: both slots good, A first.
func parseBootState(block []byte) BootState {
	values := map[string]string{}
	if text, ok := strings.CutPrefix(string(block), header); ok {
		for line := range strings.Lines(text) {
			key, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "=")
			values[key] = value
		}
	}
	b := BootState{{"A", Good, GoodTries}, {"B", Good, GoodTries}}
	for i := range b {
		if standing, ok := values[b[i].Name]; ok {
			b[i].Standing = Bad
			if slices.Contains([]Standing{Good, Trial, Failed}, Standing(standing)) {
				b[i].Standing = Standing(standing)
			}
		}
		if tries, err := strconv.Atoi(values[b[i].Name+"_tries"]); err == nil {
			b[i].Tries = tries
		}
	}
	if values["first"] == "B" {
		b[0], b[1] = b[1], b[0]
	}
	return b
}

// Partition returns what the state partition starts with. GRUB overwrites only
// files, and a tar archive is the file system with nothing else to damage.
func (b *BootState) Partition() ([]byte, error) {
	text := fmt.Appendf(nil, "%sfirst=%s\n", header, b[0].Name)
	for _, s := range b {
		text = fmt.Appendf(text, "%s=%s\n%[1]s_tries=%[3]d\n", s.Name, s.Standing, s.Tries)
	}
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	if err := archive.WriteHeader(&tar.Header{Name: "state", Size: sector, Format: tar.FormatUSTAR}); err != nil {
		return nil, err
	}
	_, err := archive.Write(append(text, bytes.Repeat([]byte("#"), sector-len(text))...))
	err = errors.Join(err, archive.Close())
	return out.Bytes(), err
}

// ReadBootState reads the record from its partition.
func ReadBootState(device string) (BootState, error) {
	f, old, err := openState(device, os.O_RDONLY)
	if err != nil {
		return BootState{}, err
	}
	return parseBootState(old[sector : 2*sector]), f.Close()
}

// ChangeBootState applies a change, and writes if the partition then differs, as a damaged one does.
func ChangeBootState(device string, change func(*BootState) error) error {
	f, old, err := openState(device, os.O_RDWR)
	if err != nil {
		return err
	}
	defer f.Close()
	state := parseBootState(old[sector : 2*sector])
	if err := change(&state); err != nil {
		return err
	}
	changed, err := state.Partition()
	if err != nil || bytes.Equal(changed, old) {
		return err
	}
	_, err = f.WriteAt(changed, 0)
	return errors.Join(err, f.Sync())
}

// openState locks the partition, and reads the archive.
func openState(device string, mode int) (*os.File, []byte, error) {
	f, err := os.OpenFile(device, mode, 0)
	if err != nil {
		return nil, nil, err
	}
	archive := make([]byte, archiveSize)
	if err = unix.Flock(int(f.Fd()), unix.LOCK_EX); err == nil {
		_, err = f.ReadAt(archive, 0)
	}
	if err != nil {
		return nil, nil, errors.Join(fmt.Errorf("reading the boot state: %w", err), f.Close())
	}
	return f, archive, nil
}
