// Package systemd ties a gateway to the machine's service manager and system
// bus. Each part does nothing where its counterpart is missing, so that a
// gateway runs the same without them.
package systemd

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/dustin/go-humanize"

	"weir"
)

// lookInterval is how often a gateway's state is compared with what was last told.
const lookInterval = time.Second

// Watched is the part of a gateway that is reported on.
type Watched interface {
	Summary() weir.Summary
	Stalled() time.Duration
}

// Notifier tells the service manager how the gateway is doing, as sd_notify(3) describes.
type Notifier struct {
	Log *slog.Logger

	mu       sync.Mutex
	stopping bool
	refused  bool // the latest reload was
}

// managed reports whether a service manager is listening.
func managed() bool { return os.Getenv("NOTIFY_SOCKET") != "" }

// send tells the service manager, unless it has been told of the stop.
func (n *Notifier) send(lines ...string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.stopping {
		return
	}
	n.stopping = lines[0] == daemon.SdNotifyStopping
	if _, err := daemon.SdNotify(false, strings.Join(lines, "\n")); err != nil {
		n.Log.Warn("cannot notify the service manager", "error", err)
	}
}

// StandBy reports that the process waits for another's data folder, and feeds
// the watchdog until ctx ends.
func (n *Notifier) StandBy(ctx context.Context) {
	n.send(daemon.SdNotifyReady, "STATUS=Standing by: another Weir has the data folder")
	n.feed(ctx, func() time.Duration { return 0 })
}

// Serve reports that the gateway is ready, and keeps the status line and the
// watchdog up until ctx ends. Then it reports the stop.
func (n *Notifier) Serve(ctx context.Context, g Watched) {
	if !managed() {
		return
	}
	var feeder sync.WaitGroup
	defer feeder.Wait()
	feeder.Go(func() { n.feed(ctx, g.Stalled) })
	told := n.status(g.Summary())
	n.send(daemon.SdNotifyReady, told)
	every(ctx, lookInterval, func() {
		if status := n.status(g.Summary()); status != told {
			told = status
			n.send(status)
		}
	})
	n.send(daemon.SdNotifyStopping, "STATUS=Writing what is pending")
}

// Reloading reports that a reload begins, and returns how to report its end.
func (n *Notifier) Reloading() (done func(error)) {
	n.send(daemon.SdNotifyReloading, strings.TrimSpace(daemon.SdNotifyMonotonicUsec()))
	return func(err error) {
		n.mu.Lock()
		n.refused = err != nil
		n.mu.Unlock()
		n.send(daemon.SdNotifyReady)
	}
}

// feed keeps the watchdog quiet for as long as stalled returns, and says little.
func (n *Notifier) feed(ctx context.Context, stalled func() time.Duration) {
	limit, err := daemon.SdWatchdogEnabled(false)
	if err != nil {
		n.Log.Warn("the watchdog is not fed", "error", err)
	}
	if limit <= 0 {
		return
	}
	var starving bool
	look := func() {
		was, stall := starving, stalled()
		if starving = stall > limit/2; !starving {
			n.send(daemon.SdNotifyWatchdog)
		} else if !was {
			n.Log.Error("the store has stopped answering: the watchdog is not fed until it does", "for", stall.Round(time.Second))
		}
	}
	look()
	every(ctx, max(limit/4, time.Millisecond), look)
}

// status returns the line that systemctl status shows.
func (n *Notifier) status(s weir.Summary) string {
	var parts []string
	for _, b := range s.Bridges {
		parts = append(parts, strings.TrimSuffix(fmt.Sprintf("%s %s to %s", b.Name, b.State, b.Server), " to "))
	}
	line := "No uplink"
	if parts != nil {
		line = fmt.Sprintf("Uplink %s (%s); %s waiting", s.Uplink, strings.Join(parts, ", "), humanize.Comma(int64(s.Backlog)))
	}
	if s.StoreFull {
		line += "; the store is full or failing"
	}
	if !s.Clock.State.Believed() {
		line += "; the clock is " + string(s.Clock.State)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.refused {
		line += "; the last reload was refused"
	}
	return "STATUS=" + strings.Join(strings.Fields(line), " ")
}

func every(ctx context.Context, interval time.Duration, do func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			do()
		case <-ctx.Done():
			return
		}
	}
}
