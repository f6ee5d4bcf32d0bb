//go:build interop

package systemd_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/godbus/dbus/v5"

	"weir"
	"weir/broker"
	"weir/systemd"
	. "weir/test/harness"
)

// listener stands for a gateway, and counts what it is told.
type listener struct {
	systemd.Steered
	retries, steps        atomic.Uint64
	metered, synchronized atomic.Bool
}

func (l *listener) Summary() weir.Summary {
	return weir.Summary{Clock: broker.ClockStatus{Steps: l.steps.Load()}}
}
func (l *listener) RetryUplinks()                 { l.retries.Add(1) }
func (l *listener) SetMetered(metered bool)       { l.metered.Store(metered) }
func (l *listener) SetClockSynchronized(yes bool) { l.synchronized.Store(yes) }

// A test can neither synchronize the kernel's clock, nor tell a retry from the
// next attempt of a real bridge. So this one has its own timedated and gateway.
func TestConnectivityCausesARetryAndTheClockIsAskedAboutAgain(t *testing.T) {
	b := boot(t)
	b.startNetworkManager("no")
	t.Setenv("DBUS_SYSTEM_BUS_ADDRESS", "unix:path=/proc/"+b.pid+"/root/run/dbus/system_bus_socket")
	timedated := Must(dbus.ConnectSystemBus())(t)
	defer func() { Check(t, timedated.Close()) }()
	var synchronized atomic.Bool
	var asked atomic.Int64
	Check(t, timedated.ExportMethodTable(map[string]any{"Get": func(_, name string) (dbus.Variant, *dbus.Error) {
		defer asked.Add(1)
		return dbus.MakeVariant(name == "NTPSynchronized" && synchronized.Load()), nil
	}}, "/org/freedesktop/timedate1", "org.freedesktop.DBus.Properties"))
	Equal(t, "owning the name", Must(timedated.RequestName("org.freedesktop.timedate1", 0))(t), dbus.RequestNameReplyPrimaryOwner)

	g := &listener{}
	_, log := NewLog(t)
	ctx, stop := context.WithCancel(t.Context())
	var serving sync.WaitGroup
	defer serving.Wait()
	defer stop()
	serving.Go(func() { systemd.ServeBus(ctx, g, log) })
	Eventually(t, "timedated is asked", func() bool { return asked.Load() > 0 })
	synchronized.Store(true)
	Eventually(t, "it is asked again", g.synchronized.Load)
	synchronized.Store(false)
	g.steps.Add(1)
	Eventually(t, "it is asked after a step", func() bool { return !g.synchronized.Load() })

	b.run("nmcli connection modify wan connection.metered yes; nmcli device reapply wan")
	Eventually(t, "it is metered", g.metered.Load)
	b.run("nmcli networking off")
	Eventually(t, "the connection is gone", func() bool { return !g.metered.Load() })
	before := g.retries.Load()
	b.run("nmcli networking on")
	Eventually(t, "the uplinks are retried", func() bool { return g.retries.Load() > before })
}
