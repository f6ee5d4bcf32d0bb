package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"weir/firmware"
)

// onlineFile lists the interfaces that had an address at the last install.
const onlineFile = "/data/firmware/online"

// preInstall notes what a trial is measured against, and what a rollback needs.
func (b *box) preInstall() error {
	if b.onTrial() {
		return firmware.ErrOnTrial
	}
	// A full disk is no reason to refuse the update that may cure it.
	if err := errors.Join(b.keepConfig(), b.write(onlineFile, []byte(strings.Join(b.online(), "\n")), 0o600)); err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
	return nil
}

// confirm judges this boot. An error has systemd reboot, so only a failed trial returns one.
func (b *box) confirm() error {
	var err error
	if b.onTrial() {
		s, _ := b.settings() // setup has reported it
		fmt.Printf("slot %s is on trial: Weir has to be healthy for %v, within %v\n", b.booted, s.Trial.HealthyFor, s.Trial.GiveUpAfter)
		if err := b.try(s.Trial.HealthyFor.Duration, s.Trial.GiveUpAfter.Duration); err != nil {
			return b.rollBack(err)
		}
	} else {
		// A reboot would not mend a slot that has worked, and would cut off whoever is mending it.
		for pause := b.poll; b.healthy() != nil; pause = min(pause+pause/4, 30*b.poll) {
			time.Sleep(pause)
		}
		err = b.mark(b.booted, firmware.Good)
	}
	if err = errors.Join(err, b.keepConfig()); err != nil {
		fmt.Fprintln(os.Stderr, err)
	} else {
		fmt.Printf("slot %s is good\n", b.booted)
	}
	return nil
}

// try marks the slot good once one run of Weir has been fit for long enough, or says why it was not.
func (b *box) try(healthyFor, giveUpAfter time.Duration) error {
	var since time.Time
	var lastRun string
	why := fmt.Errorf("the gateway was not healthy for %v on end", healthyFor)
	for start := time.Now(); time.Since(start) < giveUpAfter; time.Sleep(b.poll) {
		run, err := b.fit()
		switch {
		case err != nil:
			why, since = err, time.Time{}
		case since.IsZero() || run != lastRun:
			why, since, lastRun = fmt.Errorf("the gateway was not healthy for %v on end", healthyFor), time.Now(), run
		case time.Since(since) >= healthyFor:
			// Going through RAUC shows that this firmware can be updated in its turn.
			if why = b.markGood(); why == nil {
				return nil
			}
		}
	}
	return why
}

func (b *box) healthy() error {
	if _, err := b.run("weir", "health", "--config", b.path(configFile)); err != nil {
		return fmt.Errorf("the gateway was not healthy: %w", err)
	}
	return nil
}

// fit checks that Weir is healthy and the box within reach, and names this run of Weir.
func (b *box) fit() (run string, err error) {
	if err := b.healthy(); err != nil {
		return "", err
	}
	now := b.online()
	for name := range strings.FieldsSeq(string(b.read(onlineFile))) {
		if !slices.Contains(now, name) {
			return "", fmt.Errorf("%s had no address, and had one before the update", name)
		}
	}
	if s, _ := b.settings(); len(s.SSHKeys) > 0 {
		if _, err := b.run("systemctl", "is-active", "ssh.service"); err != nil {
			return "", fmt.Errorf("the SSH server was %w", err)
		}
	}
	return b.run("systemctl", "show", "--value", "--property=InvocationID", "weir.service")
}

// rollBack keeps the journal's end, which would not outlast the reboot.
func (b *box) rollBack(why error) error {
	why = fmt.Errorf("slot %s failed its trial: %w", b.booted, why)
	journal, _ := b.run("journalctl", "--boot", "--lines=500", "--output=short-monotonic")
	return errors.Join(why, b.write(firmware.FailureFile, fmt.Appendf(nil, "%v\n\n%s\n", why, journal), 0o600), b.mark(b.booted, firmware.Failed))
}

func online() (names []string) {
	interfaces, _ := net.Interfaces() // then none is
	for _, i := range interfaces {
		addresses, _ := i.Addrs()
		if slices.ContainsFunc(addresses, func(a net.Addr) bool { n, ok := a.(*net.IPNet); return ok && n.IP.IsGlobalUnicast() }) {
			names = append(names, i.Name)
		}
	}
	return names
}

func markGood() error {
	updater, err := firmware.Open()
	if err != nil {
		return err
	}
	defer updater.Close()
	ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
	defer cancel()
	return updater.MarkGood(ctx)
}
