package systemd

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/godbus/dbus/v5"
)

const (
	// busTimeout is how long the bus, or a service on it, has to answer.
	busTimeout = 10 * time.Second
	// The wait for a bus that is not there doubles from minRedial to maxRedial.
	minRedial = 100 * time.Millisecond
	maxRedial = time.Minute

	busDaemon  = "org.freedesktop.DBus"
	properties = "org.freedesktop.DBus.Properties"
)

// Steered is the part of a gateway that the bus shows and steers.
type Steered interface {
	Watched
	Reload() error
	PauseBridge(name string) error
	ResumeBridge(name string) error
	RetryUplinks()
	SetMetered(metered bool)
	SetClockSynchronized(synchronized bool)
}

// ServeBus keeps a gateway on the system bus until ctx ends, through restarts of the bus.
func ServeBus(ctx context.Context, g Steered, log *slog.Logger) {
	for wait := minRedial; ; wait = min(2*wait, maxRedial) {
		began := time.Now()
		l := &link{gateway: g, log: log, signals: make(chan *dbus.Signal, 64), online: make(chan struct{}, 1)}
		if err := l.serve(ctx); l.conn == nil {
			log.Debug("the system bus cannot be reached", "error", err)
		} else if ctx.Err() == nil {
			log.Warn("lost the system bus, and will connect again", "error", err)
			if time.Since(began) > wait {
				wait = minRedial
			}
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return
		}
	}
}

// dial connects to the system bus, until ctx ends or hangUp is called.
func dial(ctx context.Context, options ...dbus.ConnOption) (conn *dbus.Conn, hangUp func(), err error) {
	ctx, hangUp = context.WithCancel(ctx)
	defer time.AfterFunc(busTimeout, hangUp).Stop()
	conn, err = dbus.ConnectSystemBus(append(options, dbus.WithContext(ctx), dbus.WithAuth(dbus.AuthExternal(strconv.Itoa(os.Geteuid()))))...)
	return conn, hangUp, err
}

// call makes one call, which starts its service only if flags allow that.
func call(ctx context.Context, object dbus.BusObject, flags dbus.Flags, method string, args ...any) *dbus.Call {
	ctx, cancel := context.WithTimeout(ctx, busTimeout)
	defer cancel()
	return object.CallWithContext(ctx, method, flags, args...)
}

// link is one connection to the bus.
type link struct {
	gateway Steered
	log     *slog.Logger
	conn    *dbus.Conn
	ready   sync.WaitGroup // calls wait here until conn is set
	signals chan *dbus.Signal
	online  chan struct{} // told when the network comes up
}

// DeliverSignal implements dbus.SignalHandler. A signal is only a cue to ask, so
// one that finds the channel full is not missed.
func (l *link) DeliverSignal(_, _ string, signal *dbus.Signal) {
	select {
	case l.signals <- signal:
	default:
	}
}

func (l *link) serve(ctx context.Context) error {
	l.ready.Add(1)
	conn, hangUp, err := dial(ctx, dbus.WithHandler(node{l, "/"}), dbus.WithSignalHandler(l))
	l.conn = conn
	l.ready.Done()
	var workers sync.WaitGroup
	defer workers.Wait()
	defer hangUp()
	if err != nil {
		return err
	}
	ctx = conn.Context()
	told := l.properties()
	l.claimName(ctx)
	workers.Go(func() { l.followNetwork(ctx) })
	workers.Go(func() { l.followClock(ctx) })
	every(ctx, lookInterval, func() { told = l.tellChanges(told) })
	return errors.New("the connection was closed")
}

// claimName asks for the name, and queues for it if another gateway has it.
// Without it, the link still listens to the network and the clock.
func (l *link) claimName(ctx context.Context) {
	var reply uint32
	switch err := call(ctx, l.conn.BusObject(), 0, busDaemon+".RequestName", BusName, uint32(0)).Store(&reply); {
	case err != nil:
		l.log.Info("the system bus does not let this gateway own its name", "name", BusName, "error", err)
	case dbus.RequestNameReply(reply) == dbus.RequestNameReplyInQueue:
		l.log.Info("another gateway has the name on the system bus", "name", BusName)
	default:
		l.log.Info("on the system bus", "name", BusName)
	}
}
