package weir

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"weir/broker/admin"
)

// Severity is how a check came out.
type Severity string

// The severities.
const (
	Passed  Severity = "ok"
	Skipped Severity = "skipped"
	Warning Severity = "warning"
	Failed  Severity = "failed"
)

// Finding is the outcome of one of Diagnose's checks.
type Finding struct {
	// Subject is a part of the gateway, or a bridge and one of its servers.
	Subject  string   `json:"subject"`
	Check    string   `json:"check"`
	Severity Severity `json:"severity"`
	Result   string   `json:"result"`
	// Advice says what to do. Every warning and failure has it.
	Advice string `json:"advice,omitempty"`
}

// DiagnoseOptions limits what Diagnose does.
type DiagnoseOptions struct {
	// NoLogin stops at each server's TLS handshake.
	NoLogin bool
}

// findings collects those of one subject.
type findings struct {
	subject string
	list    []Finding
}

func (f *findings) add(severity Severity, check, advice, format string, args ...any) {
	f.list = append(f.list, Finding{f.subject, check, severity, fmt.Sprintf(format, args...), advice})
}

func (f *findings) pass(check, format string, args ...any) { f.add(Passed, check, "", format, args...) }

const statusTimeout = 10 * time.Second

// Diagnose checks a gateway, whether it is running or not: its settings, clock, certificates
// and disk, and each bridge's servers step by step. It publishes nothing, subscribes to
// nothing, and does not log in to a server that the running bridge is using.
func (f *ConfigFile) Diagnose(ctx context.Context, opts DiagnoseOptions) []Finding {
	p := f.plan()
	gateway, clock, certificates, disk := &findings{subject: "gateway"}, &findings{subject: "clock"}, &findings{subject: "certificates"}, &findings{subject: "disk"}
	all := []*findings{gateway, clock, certificates, disk}
	gateway.checkSettings(f, p)
	status := gateway.checkRunning(ctx, p)

	var probes sync.WaitGroup
	for _, b := range p.bridges {
		if len(p.mistakes) > 0 { // a server would be shown the wrong certificate or password
			all = append(all, &findings{subject: "bridge " + b.Name})
			all[len(all)-1].add(Skipped, "servers", "", "the configuration must be put right first")
			continue
		}
		for _, probe := range newProbes(b, status, opts) {
			all = append(all, &probe.findings)
			probes.Go(func() { probe.run(ctx) })
		}
	}
	clock.checkClock(time.Now(), status)
	certificates.checkCertificates(&f.Config)
	disk.checkDisk(ctx, p, status)
	probes.Wait()

	var list []Finding
	for _, part := range all {
		list = append(list, part.list...)
	}
	return list
}

func (f *findings) checkSettings(file *ConfigFile, p *plan) {
	for _, mistake := range p.mistakes {
		advice := "Correct that setting: the gateway will not start or reload with it."
		if strings.Contains(mistake.Problem, syscall.EACCES.Error()) {
			advice = "Let the gateway's user read that file, and run this as that user."
		}
		f.add(Failed, "settings", advice, "%s", file.place(mistake))
	}
	for _, warning := range p.warnings {
		f.add(Warning, "settings", "Change that setting, unless it is meant.", "%s", file.place(warning))
	}
	switch {
	case len(f.list) > 0:
	case file.path == "":
		f.pass("settings", "the defaults, as no --config was given")
	default:
		f.pass("settings", "%s is valid", file.path)
	}
}

// checkRunning returns the gateway's status, or nil if it gives none.
func (f *findings) checkRunning(ctx context.Context, p *plan) *Status {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	status, err := admin.Call[Status](ctx, p.storage.Dir, "status", admin.None{})
	switch {
	case errors.Is(err, admin.ErrNotRunning):
		f.add(Warning, "process", "Start it, or give the --config that it runs with.", "%v", err)
		f.checkPorts(p)
		return nil
	case errors.Is(err, syscall.EACCES):
		f.add(Failed, "process", "Run this as the gateway's user, or as root.", "%s is closed to this user", p.storage.Dir)
	case err != nil:
		f.add(Failed, "process", "Read its log, and restart it if it stays so.", "the gateway does not answer: %v", err)
	}
	if err != nil {
		return &Status{} // it may well be running
	}
	f.pass("process", "Weir %s has been up for %v, and has %d clients", status.Version, time.Duration(status.UptimeSeconds)*time.Second, status.Connected)
	for _, concern := range status.Attention {
		advice, passedOn := map[string]string{ // the other kinds have checks of their own
			"queue":  "See its messages with weir queues browse. Then weir retry sends dead letters again, and weir queues can resume, move or purge it.",
			"bridge": "If it is down, doctor with the gateway's --config tries its servers step by step. Otherwise check its rights and limits on the server; weir bridges resumes or switches it.",
			"config": "Put the files right, and run weir reload.",
		}[concern.Kind]
		if passedOn {
			f.add(map[bool]Severity{true: Failed, false: Warning}[concern.Urgent], concern.Kind, advice, "%s", concern.Text)
		}
	}
	return &status
}

// checkPorts tries the ports of a gateway that is not running.
func (f *findings) checkPorts(p *plan) {
	before := len(f.list)
	for _, l := range p.listeners {
		err := tryPort(l.Endpoint.Address(), isForSensors(l.Endpoint))
		switch {
		case errors.Is(err, syscall.EADDRINUSE):
			f.add(Warning, "ports", "Stop the broker that has it before starting Weir, unless that is weir.socket.", "%s is in use", l.Endpoint)
		case errors.Is(err, syscall.EACCES):
			f.add(Warning, "ports", "Add it to weir.socket, or choose a port above 1023.", "this user may not listen on %s", l.Endpoint)
		case err != nil:
			f.add(Failed, "ports", "Name an address that this machine has, or 0.0.0.0.", "%s cannot be opened: %v", l.Endpoint, cause(err))
		}
	}
	if len(f.list) == before && len(p.listeners) > 0 {
		f.pass("ports", "every listener's port is free")
	}
}

func tryPort(address string, udp bool) error {
	if udp {
		socket, err := net.ListenPacket("udp", address)
		if err != nil {
			return err
		}
		return socket.Close()
	}
	socket, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	return socket.Close()
}

// cause strips a network error of the operation and the address, which the finding has.
func cause(err error) error {
	if errno := syscall.Errno(0); errors.As(err, &errno) {
		return errno
	}
	return err
}

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

// brief rounds a measured time for showing.
func brief(d time.Duration) time.Duration {
	if d >= 10*time.Millisecond {
		return d.Round(time.Millisecond)
	}
	return d.Round(10 * time.Microsecond)
}
