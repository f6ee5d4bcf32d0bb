package firmware

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/godbus/dbus/v5"
)

const (
	raucName   = "de.pengutronix.rauc"
	installer  = raucName + ".Installer"
	busName    = "org.freedesktop.DBus"
	properties = busName + ".Properties"
)

// Updater drives RAUC over the system bus.
type Updater struct {
	bus  *dbus.Conn
	rauc dbus.BusObject
}

// Progress is how far an install has come.
type Progress struct {
	Percent int32  `json:"percent"`
	Step    string `json:"step"`
	Depth   int32  `json:"-"`
}

// Open connects to the system bus.
func Open() (*Updater, error) {
	// The default handler reorders signals when they come faster than they are read.
	bus, err := dbus.ConnectSystemBus(dbus.WithSignalHandler(dbus.NewSequentialSignalHandler()))
	if err != nil {
		return nil, fmt.Errorf("updates need the system bus and RAUC, as in Weir's firmware image: %w", err)
	}
	return &Updater{bus, bus.Object(raucName, "/")}, nil
}

// Close leaves the bus. An install goes on without its client.
func (u *Updater) Close() { _ = u.bus.Close() }

func (u *Updater) call(ctx context.Context, method string, args ...any) *dbus.Call {
	call := u.rauc.CallWithContext(ctx, method, 0, args...)
	if refusal, ok := errors.AsType[dbus.Error](call.Err); ok {
		switch strings.TrimPrefix(refusal.Name, busName+".Error.") {
		case "ServiceUnknown":
			call.Err = errors.New("this system has no RAUC service: weir update is for Weir's firmware image, and a package is updated by its package manager")
		case "AccessDenied":
			call.Err = errors.New("the bus does not let this user reach RAUC: run this as root")
		default:
			call.Err = fmt.Errorf("RAUC: %w", call.Err)
		}
	}
	return call
}

// Install writes a bundle, given as a path or a URL, to the slot that is not
// running, and has the next boot try it.
func (u *Updater) Install(ctx context.Context, bundle string, report func(Progress)) error {
	source, err := locate(bundle)
	if err != nil {
		return err
	}
	switch status, err := u.Status(ctx); {
	case err != nil:
		return err
	case status.Installing != nil:
		return errors.New("another install is under way: weir update status shows it")
	case status.OnTrial:
		return ErrOnTrial
	}
	// Signals are taken from RAUC's unique name alone, as anybody may send one to this connection.
	var owner string
	signals := make(chan *dbus.Signal, 16)
	u.bus.Signal(signals)
	defer u.bus.RemoveSignal(signals)
	if err := cmp.Or(
		u.bus.AddMatchSignalContext(ctx, dbus.WithMatchSender(raucName)),
		u.bus.AddMatchSignalContext(ctx, dbus.WithMatchSender(busName), dbus.WithMatchMember("NameOwnerChanged"), dbus.WithMatchArg(0, raucName)),
		u.bus.BusObject().CallWithContext(ctx, busName+".GetNameOwner", 0, raucName).Store(&owner),
	); err != nil {
		return fmt.Errorf("listening to RAUC: %w", err)
	}
	if err := u.call(ctx, installer+".InstallBundle", source, map[string]dbus.Variant{}).Err; err != nil {
		return err
	}
	if installed, err := follow(ctx, signals, owner, report); err != nil || installed {
		return err
	}
	var cause string
	if err := u.call(ctx, properties+".Get", installer, "LastError").Store(&cause); err != nil {
		return fmt.Errorf("the install failed, and so did asking why: %w", err)
	}
	return fmt.Errorf("%s was not installed: %s", hideURLs(bundle), hideURLs(cause))
}

// ErrOnTrial refuses an install that would overwrite the only good slot.
var ErrOnTrial = errors.New("the running firmware is still on trial, and an install would overwrite the slot that it falls back on: wait until weir update status calls it good")

// locate returns a bundle as RAUC, which has its own working folder, needs it.
func locate(bundle string) (string, error) {
	if strings.Contains(bundle, "://") {
		u, err := url.Parse(bundle)
		if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
			return "", errors.New("a bundle is a file, or an http:// or https:// URL")
		}
		return u.String(), nil
	}
	if info, err := os.Stat(bundle); err != nil {
		return "", err
	} else if !info.Mode().IsRegular() {
		return "", fmt.Errorf("%s is not a file", bundle)
	}
	return filepath.Abs(bundle)
}

// hideURLs takes the login and the query, which may be a token, out of each URL in a text.
func hideURLs(text string) string {
	return regexp.MustCompile(`(://)(?:[^/\s]*@)?([^?\s]*)(?:\?\S*)?`).ReplaceAllString(text, "$1$2")
}

// follow reports an install's progress, until it ends.
func follow(ctx context.Context, signals <-chan *dbus.Signal, owner string, report func(Progress)) (installed bool, err error) {
	for {
		select {
		case <-ctx.Done():
			return false, errors.New("no longer watching, but the install goes on: weir update status shows it")
		case signal, open := <-signals:
			switch {
			case !open:
				return false, errors.New("the system bus went away during the install: weir update status shows how it ended")
			case signal.Sender == busName && signal.Name == busName+".NameOwnerChanged":
				return false, errors.New("RAUC stopped during the install; the running firmware is untouched")
			case signal.Sender != owner:
			case signal.Name == installer+".Completed":
				var result int32
				err := dbus.Store(signal.Body, &result)
				return result == 0, err
			case signal.Name == properties+".PropertiesChanged" && len(signal.Body) > 1:
				changed, _ := signal.Body[1].(map[string]dbus.Variant)
				var progress Progress
				if value, ok := changed["Progress"]; ok && value.Store(&progress) == nil {
					report(progress)
				}
			}
		}
	}
}

// MarkGood ends the booted slot's trial.
func (u *Updater) MarkGood(ctx context.Context) error {
	return u.call(ctx, installer+".Mark", "good", "booted").Err
}

// Reboot asks systemd to stop everything in order, and restart the box.
func (u *Updater) Reboot(ctx context.Context) error {
	const systemd = "org.freedesktop.systemd1"
	return u.bus.Object(systemd, "/org/freedesktop/systemd1").
		CallWithContext(ctx, systemd+".Manager.StartUnit", 0, "reboot.target", "replace-irreversibly").Err
}
