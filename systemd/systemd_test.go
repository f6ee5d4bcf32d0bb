package systemd

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coreos/go-systemd/v22/journal"

	"weir"
	"weir/bridge"
	. "weir/test/harness"
	"weir/test/rig"
)

type watched struct {
	backlog, stalled, looks atomic.Int64
}

func (w *watched) Summary() weir.Summary {
	return weir.Summary{Uplink: weir.UplinkDown, Backlog: uint64(w.backlog.Load()), Bridges: []bridge.Status{{Name: "dc\nREADY=1", State: bridge.Connecting}}}
}

func (w *watched) Stalled() time.Duration {
	w.looks.Add(1)
	return time.Duration(w.stalled.Load())
}

// manager listens as a service manager does, and returns how to read up to a
// notification. That gives those before it.
func manager(t *testing.T) (until func(string) string) {
	path := filepath.Join(t.TempDir(), "n")
	conn := Must(net.ListenPacket("unixgram", path))(t)
	t.Cleanup(func() { Check(t, conn.Close()) })
	t.Setenv("NOTIFY_SOCKET", path)
	heard := make(chan string, 1<<16)
	go func() {
		for buffer := make([]byte, 4096); ; {
			n, _, err := conn.ReadFrom(buffer)
			if err != nil {
				return
			}
			heard <- string(buffer[:n])
		}
	}()
	return func(want string) (before string) {
		t.Helper()
		for timeout := time.After(rig.Patience); ; {
			select {
			case got := <-heard:
				if strings.HasPrefix(got, want) {
					return before
				}
				before += got + "\n"
			case <-timeout:
				t.Fatalf("no %q came", want)
			}
		}
	}
}

func TestWatchdogIsFedOnlyWhileThereIsProgress(t *testing.T) {
	until := manager(t)
	t.Setenv("WATCHDOG_USEC", "40000")
	log, logger := NewLog(t)
	n, g := &Notifier{Log: logger}, &watched{}
	ctx, stop := context.WithCancel(t.Context())
	var serving sync.WaitGroup
	defer serving.Wait()
	defer stop()
	serving.Go(func() { n.Serve(ctx, g) })
	until("READY=1\nSTATUS=Uplink down (dc READY=1 connecting); 0 waiting")
	until("WATCHDOG=1")

	g.stalled.Store(int64(time.Second))
	Eventually(t, "the stall is logged", func() bool { return strings.Contains(log.String(), "the watchdog is not fed") })
	done := n.Reloading()
	until("RELOADING=1\nMONOTONIC_USEC=")
	looks := g.looks.Load()
	Eventually(t, "it has looked again", func() bool { return g.looks.Load() > looks+3 })
	g.backlog.Store(1234)
	done(errors.New("bad"))
	Equal(t, "fed in a stall", strings.Contains(until("READY=1"), "WATCHDOG"), false)

	g.stalled.Store(0)
	until("WATCHDOG=1")
	g.backlog.Store(4321)
	until("STATUS=Uplink down (dc READY=1 connecting); 4,321 waiting; the last reload was refused")
	stop()
	until("STOPPING=1")
}

func TestJournalHasFieldsAndCountsRepeats(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sent, fieldsSent := make(chan string, 1000), make(chan map[string]string, 1000)
		lines := func() (all []string) {
			for synctest.Wait(); len(sent) > 0; {
				all = append(all, <-sent)
			}
			return all
		}
		j := &Journal{repeats: &repeats{recent: map[string]*repeat{}, send: func(message string, p journal.Priority, fields map[string]string) error {
			sent <- fmt.Sprint(p, " ", message)
			fieldsSent <- fields
			return nil
		}}}
		defer j.Flush()
		log := slog.New(j).With("bridge", "dc")
		log.WithGroup("tls").Error("failed", "client-id", "a\nPRIORITY=0\x1b[2J", slog.Group("peer", "port", 1))
		log.Debug("hidden")
		Equal(t, "lines", lines(), []string{`3 failed bridge=dc tls.client-id="a\nPRIORITY=0\x1b[2J" tls.peer.port=1`})
		Equal(t, "fields", <-fieldsSent, map[string]string{
			"SYSLOG_IDENTIFIER": "weir", "WEIR_EVENT": "failed", "WEIR_BRIDGE": "dc", "WEIR_TLS_CLIENT_ID": "a\nPRIORITY=0\x1b[2J", "WEIR_TLS_PEER_PORT": "1",
		})

		for port := range 100 {
			log.Warn("refused", "remote", fmt.Sprint("10.0.0.1:", port), "error", fmt.Sprint("read from 10.0.0.1:", port))
			log.Info("deleted", "queue", fmt.Sprint("q", port))
		}
		Equal(t, "lines at once", len(lines()), repeatBurst+100)
		time.Sleep(repeatWindow)
		Equal(t, "the count", lines(), []string{`4 refused bridge=dc remote=10.0.0.1:99 error="read from 10.0.0.1:99" repeated=95`})
		Equal(t, "lines remembered", len(j.recent), 0)
		for i := range 3 * maxRepeats {
			log.Info("distinct", "n", i)
		}
		Equal(t, "lines remembered", len(j.recent), maxRepeats)
	})
}
