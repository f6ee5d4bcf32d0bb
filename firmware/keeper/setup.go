package main

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"weir/firmware"
)

const (
	bootDir      = "/run/boot"
	settingsFile = "/data/settings.toml"
	// workingSettings is the last settingsFile that was valid.
	workingSettings = "/data/firmware/settings.toml"
	// importedDir has the checksum of each file that was taken from the boot partition.
	importedDir  = "/data/firmware/imported"
	configDir    = "/etc/weir"
	configFile   = configDir + "/weir.toml"
	hostnameFile = "/run/weir-keeper/hostname"
	keysFile     = "/run/weir-keeper/ssh_keys"
)

// setup runs before systemd. It does all that it can, and returns what it could not.
func (b *box) setup() error {
	problems := []error{b.importSettings(), b.importConfig()}
	s, err := b.settings()
	problems = append(problems, err)
	if text := b.read(settingsFile); err == nil && text != nil {
		problems = append(problems, b.write(workingSettings, text, 0o600))
	}
	// The name is in each bridge's client identifier, so no two boxes may share the default.
	s.Name = cmp.Or(s.Name, fmt.Sprintf("weir-%.8s", b.read("/etc/machine-id")))
	for name, text := range s.files() {
		problems = append(problems, b.write(name, []byte(text), 0o644))
	}
	if err = errors.Join(append(problems, b.checkConfig())...); err != nil {
		return errors.Join(err, b.write(firmware.ProblemsFile, []byte(err.Error()+"\n"), 0o600))
	}
	return nil
}

// settings always returns some: a slip in the file must not lock out an operator who is far away.
func (b *box) settings() (*settings, error) {
	s, err := readSettings(b.path(settingsFile))
	if err == nil {
		return s, nil
	}
	if s, _ = readSettings(b.path(workingSettings)); s != nil {
		return s, fmt.Errorf("%w; the last valid settings are in force", err)
	} else if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return defaults(), err
}

func (b *box) importSettings() error {
	const name = "settings.toml"
	if _, err := readSettings(b.path(bootDir + "/" + name)); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return b.importFile(name, settingsFile)
}

// importConfig takes the boot partition's weir folder into configDir.
func (b *box) importConfig() error {
	return fs.WalkDir(os.DirFS(b.path(bootDir)), "weir", func(name string, entry fs.DirEntry, err error) error {
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil || entry.IsDir() || strings.HasPrefix(entry.Name(), ".") {
			return err
		}
		return b.importFile(name, filepath.Join(configDir, strings.TrimPrefix(name, "weir/")))
	})
}

// importFile copies a file from the boot partition if it has changed there, so
// that a later edit on the box lasts.
func (b *box) importFile(name, to string) error {
	data, err := os.ReadFile(b.path(filepath.Join(bootDir, name)))
	if err != nil {
		return err
	}
	record, sum := filepath.Join(importedDir, name), fmt.Appendf(nil, "%x\n", sha256.Sum256(data))
	if bytes.Equal(b.read(record), sum) {
		return nil
	}
	// configDir hands its group, which is Weir's, to what is made in it.
	if err := b.write(to, data, 0o640); err != nil {
		return err
	}
	return b.write(record, sum, 0o600)
}

// workingConfig is the last configuration that the booted slot's Weir was seen
// to accept. It lies beside the original, for the sake of relative paths.
func (b *box) workingConfig() string { return configFile + ".slot-" + b.booted }

func (b *box) accepts(config string) error {
	_, err := b.run("weir", "check", b.path(config))
	return err
}

// keepConfig notes the configuration as one that works, if it does.
func (b *box) keepConfig() error {
	if bytes.Equal(b.read(configFile), b.read(b.workingConfig())) {
		return nil
	}
	if b.accepts(configFile) == nil {
		return b.copy(configFile, b.workingConfig(), 0o640)
	}
	return nil
}

// checkConfig goes back to the working configuration if this slot's Weir
// refuses the present one, as it may after a rollback. A Weir on trial gets no
// such help: it has to run with what the last one ran with.
func (b *box) checkConfig() error {
	if b.onTrial() || bytes.Equal(b.read(configFile), b.read(b.workingConfig())) {
		return nil
	}
	refusal := b.accepts(configFile)
	if refusal == nil || b.accepts(b.workingConfig()) != nil {
		return refusal
	}
	const rejected = configFile + ".rejected"
	err := b.write(rejected, b.read(configFile), 0o640)
	if err == nil {
		err = b.copy(b.workingConfig(), configFile, 0o640)
	}
	if err != nil {
		return errors.Join(refusal, err)
	}
	return fmt.Errorf("%w; that file is now %s, and the last one that worked is back", refusal, rejected)
}
