// Command keeper is the part of the firmware image that is not Debian's or the
// gateway's. It applies the box's settings, judges each boot, and is RAUC's way
// to the boot loader. It is apart from weir so that it can roll back a weir
// that does not run.
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"weir/firmware"
	"weir/internal/safefile"
)

const usage = `usage: weir-keeper check [FILE]    check the box's settings, or a file of them
The image and its build run: new-state FILE, setup, confirm, pre-install, get-primary, set-primary SLOT, get-state SLOT, set-state SLOT good|bad`

// commandTimeout keeps a program that hangs from holding up a verdict.
const commandTimeout = 30 * time.Second

// box is the machine. Tests give it a folder for a root, and programs of their own.
type box struct {
	root   string
	booted string
	// poll is the pause between looks at Weir's health.
	poll time.Duration
	run  func(command ...string) (string, error)
	// online lists the network interfaces that have an address.
	online   func() []string
	markGood func() error
}

func main() {
	b := &box{root: "/", booted: bootedSlot(), poll: 2 * time.Second, run: run, online: online, markGood: markGood}
	if err := b.do(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func (b *box) do(args []string) error {
	is := func(name string, operands int) bool { return len(args) == 1+operands && args[0] == name }
	switch {
	case is("check", 0), is("check", 1):
		_, err := readSettings(append(args, b.path(settingsFile))[1])
		return err
	case is("new-state", 1):
		partition, err := (&firmware.BootState{{Name: "A", Standing: firmware.Good, Tries: firmware.GoodTries}, {Name: "B", Standing: firmware.Bad}}).Partition()
		return errors.Join(err, os.WriteFile(args[1], partition, 0o644))
	case is("setup", 0):
		return b.setup()
	case is("confirm", 0):
		return b.confirm()
	case is("pre-install", 0):
		return b.preInstall()
	case is("set-primary", 1):
		return b.change(func(s *firmware.BootState) error { return s.Prefer(args[1], b.booted) })
	case is("set-state", 2) && (args[2] == "good" || args[2] == "bad"):
		return b.mark(args[1], firmware.Standing(args[2]))
	case is("get-primary", 0):
		state, err := b.state()
		if err == nil {
			fmt.Println(state.Next())
		}
		return err
	case is("get-state", 1):
		return b.printState(args[1])
	}
	return errors.New(usage)
}

func (b *box) printState(name string) error {
	state, err := b.state()
	if err != nil {
		return err
	}
	slot, _, err := state.Slot(name)
	if err != nil {
		return err
	}
	if slot.Bootable() {
		fmt.Println(firmware.Good)
	} else {
		fmt.Println(firmware.Bad)
	}
	return nil
}

func (b *box) path(name string) string { return filepath.Join(b.root, name) }

func (b *box) state() (firmware.BootState, error) {
	return firmware.ReadBootState(b.path(firmware.StateDevice))
}

func (b *box) change(change func(*firmware.BootState) error) error {
	return firmware.ChangeBootState(b.path(firmware.StateDevice), change)
}

func (b *box) mark(slot string, standing firmware.Standing) error {
	return b.change(func(s *firmware.BootState) error { return s.Mark(slot, standing) })
}

// onTrial takes a record that cannot be read as no trial: nothing could have been installed.
func (b *box) onTrial() bool {
	state, err := b.state()
	return err == nil && state.OnTrial(b.booted)
}

// read returns a file, or nothing if there is none.
func (b *box) read(name string) []byte {
	data, _ := os.ReadFile(b.path(name))
	return data
}

// write replaces a file so that a power cut leaves the old or the new. It
// spares the card a file that is the same already.
func (b *box) write(name string, data []byte, mode os.FileMode) error {
	path := b.path(name)
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, data) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return safefile.Replace(path, data, mode)
}

func (b *box) copy(from, to string, mode os.FileMode) error {
	data, err := os.ReadFile(b.path(from))
	if err != nil {
		return err
	}
	return b.write(to, data, mode)
}

func bootedSlot() string {
	line, _ := os.ReadFile("/proc/cmdline") // without it, each use of the slot's name fails
	for word := range strings.FieldsSeq(string(line)) {
		if name, ok := strings.CutPrefix(word, "rauc.slot="); ok {
			return name
		}
	}
	return ""
}

// run returns what a program printed. If it fails, that is the error.
func run(command ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.WaitDelay = time.Second
	out, err := cmd.CombinedOutput()
	text := strings.TrimSpace(string(out))
	if err != nil && text != "" {
		err = errors.New(strings.ReplaceAll(text, "\n", "; "))
	}
	return text, err
}
