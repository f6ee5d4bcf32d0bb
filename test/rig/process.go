// Package rig is what the tests, the benchmark and the demo share: real
// processes, certificates, and a link that can be made slow or cut. Everything
// stays on loopback.
package rig

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"weir"
	"weir/broker/admin"
)

// Patience is how long Until waits.
const Patience = 60 * time.Second

// Until polls a condition, and reports whether it came true in time.
func Until(condition func() bool) bool { return Within(Patience, condition) }

// Within is Until with a limit of its own.
func Within(limit time.Duration, condition func() bool) bool {
	for start, pause := time.Now(), 200*time.Microsecond; !condition(); pause = min(2*pause, 10*time.Millisecond) {
		if time.Since(start) > limit {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

var lastPort atomic.Uint32

// FreeAddress returns a loopback address that nothing listens on. Its port is
// below those that the kernel hands out, and its host is this process's own, so
// that it stays free while a server is down.
func FreeAddress() string {
	pid := os.Getpid()
	host := fmt.Sprintf("127.%d.%d.%d", 1+pid>>16&63, pid>>8&255, pid&255)
	if runtime.GOOS != "linux" {
		host = "127.0.0.1"
	}
	for {
		address := net.JoinHostPort(host, strconv.Itoa(int(20000+lastPort.Add(1)%12000)))
		if l, err := net.Listen("tcp", address); err == nil && l.Close() == nil {
			return address
		}
	}
}

// Process is a server that can be stopped and started again.
type Process struct {
	// Address is where it listens once it is ready.
	Address string
	// Dir holds its configuration, its log and its data.
	Dir  string
	Args []string

	cmd    *exec.Cmd
	exited chan struct{}
}

// NewProcess writes config to Dir/config, for a server that takes its path last.
func NewProcess(dir, address, config string, args ...string) (*Process, error) {
	path := filepath.Join(dir, "config")
	p := &Process{Address: address, Dir: dir, Args: append(args, path)}
	return p, errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(path, []byte(config), 0o644))
}

// NewWeir prepares a gateway that serves MQTT at a free address. Its
// configuration starts with storage.dir, and config goes on from there.
func NewWeir(binary, dir, config string) (*Process, error) {
	address := FreeAddress()
	config = fmt.Sprintf("[storage]\ndir = \"data\"\n%s\n[[listener]]\nurl = \"mqtt://%s\"\n", config, address)
	return NewProcess(dir, address, config, binary, "serve", "--config")
}

// NewMosquitto prepares a Mosquitto with its limits lifted and Nagle off. The
// config goes after its listener.
func NewMosquitto(binary, dir, config string) (*Process, error) {
	address := FreeAddress()
	host, port, _ := net.SplitHostPort(address)
	me, err := user.Current()
	if err != nil {
		return nil, err
	}
	config = fmt.Sprintf("user %s\nallow_anonymous true\nmax_queued_messages 0\nset_tcp_nodelay true\nlistener %s %s\n%s\n", me.Username, port, host, config)
	return NewProcess(dir, address, config, binary, "-c")
}

// URL returns the address as a plain MQTT URL.
func (p *Process) URL() string { return "mqtt://" + p.Address }

// Launch runs the server.
func (p *Process) Launch() error {
	log, err := os.OpenFile(filepath.Join(p.Dir, "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd, exited := exec.Command(p.Args[0], p.Args[1:]...), make(chan struct{})
	cmd.Stdout, cmd.Stderr, cmd.Dir = log, log, p.Dir
	if err := cmd.Start(); err != nil {
		return err
	}
	p.cmd, p.exited = cmd, exited
	go func() {
		_ = cmd.Wait() // ProcessState has it
		close(exited)
	}()
	return nil
}

// Listening reports whether the server takes connections.
func (p *Process) Listening() bool {
	conn, err := net.Dial("tcp", p.Address)
	return err == nil && conn.Close() == nil
}

// Start runs the server, and waits until it takes connections.
func (p *Process) Start() error {
	if err := p.Launch(); err != nil {
		return err
	}
	if !Until(func() bool { return !p.Running() || p.Listening() }) || !p.Running() {
		p.Kill()
		return fmt.Errorf("%s did not start:\n%s", p.Args[0], p.Log())
	}
	return nil
}

// Running reports whether the server has been started and has not ended.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return p.cmd != nil
	}
}

// Pid returns the process's identifier.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Signal sends a signal, waits for the process to end, and returns its exit code.
func (p *Process) Signal(signal syscall.Signal) int {
	if p.cmd == nil {
		return 0
	}
	_ = p.cmd.Process.Signal(signal) // it may have ended
	<-p.exited
	return p.cmd.ProcessState.ExitCode()
}

// Kill ends the process with SIGKILL.
func (p *Process) Kill() { p.Signal(syscall.SIGKILL) }

// Log returns what the server has printed.
func (p *Process) Log() string {
	text, _ := os.ReadFile(filepath.Join(p.Dir, "log")) // there may be none yet
	return string(text)
}

// Status asks a gateway from NewWeir.
func (p *Process) Status() (weir.Status, error) {
	return admin.Call[weir.Status](context.Background(), filepath.Join(p.Dir, "data"), "status", struct{}{})
}

// counter reads a number from one of the process's files in /proc.
func (p *Process) counter(file, name string) (int64, error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", p.Pid(), file))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(text), "\n"+name+":")
	var n int64
	_, err = fmt.Sscan(rest, &n)
	return n, err
}

// RSS returns the resident memory in bytes, mapped files included.
func (p *Process) RSS() (int64, error) {
	kib, err := p.counter("status", "VmRSS")
	return kib << 10, err
}

// PeakRSS returns the most that RSS has been.
func (p *Process) PeakRSS() (int64, error) {
	kib, err := p.counter("status", "VmHWM")
	return kib << 10, err
}

// Written returns the bytes that the process has sent towards storage. The file
// system's own journal is not in it.
func (p *Process) Written() (int64, error) { return p.counter("io", "write_bytes") }
