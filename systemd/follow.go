package systemd

import (
	"context"
	"errors"
	"time"

	"github.com/godbus/dbus/v5"
)

const (
	networkManager = "org.freedesktop.NetworkManager"
	networkPath    = "/org/freedesktop/NetworkManager"
	// From NetworkManager's NMState and NMMetered.
	connectedLocal             = 50
	meteredYes, meteredGuessed = 1, 3
	// startTimeout is how long a start waits for a bus or a NetworkManager that is there but silent.
	startTimeout = 5 * time.Second

	timedated     = "org.freedesktop.timedate1"
	timedatedPath = "/org/freedesktop/timedate1"
	// timedated signals no change of NTPSynchronized, and is started by each
	// question. The wait between those doubles from minAsk to maxAsk.
	minAsk = 4 * time.Second
	maxAsk = time.Hour
)

// network is what NetworkManager says.
type network struct {
	owner              string // its name on the bus
	connected, metered bool
}

// askNetwork does not start NetworkManager, which may have been stopped on purpose.
func askNetwork(ctx context.Context, conn *dbus.Conn) (n network, err error) {
	if err := call(ctx, conn.BusObject(), 0, busDaemon+".GetNameOwner", networkManager).Store(&n.owner); err != nil {
		return n, err
	}
	var all map[string]dbus.Variant
	err = call(ctx, conn.Object(networkManager, networkPath), dbus.FlagNoAutoStart, properties+".GetAll", networkManager).Store(&all)
	state, _ := all["State"].Value().(uint32)
	metered, _ := all["Metered"].Value().(uint32)
	n.connected, n.metered = state >= connectedLocal, metered == meteredYes || metered == meteredGuessed
	return n, err
}

// Metered reports whether NetworkManager says that the connection is metered.
// It is for before the start, when a bridge has not yet had a chance to send.
func Metered(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	conn, hangUp, err := dial(ctx)
	defer hangUp()
	if err != nil {
		return false
	}
	n, _ := askNetwork(ctx, conn) // ServeBus asks again
	return n.metered
}

// followNetwork passes on what NetworkManager says. While that is away, its last word holds.
func (l *link) followNetwork(ctx context.Context) {
	for _, rule := range []string{
		"type='signal',sender='" + networkManager + "',path='" + networkPath + "',interface='" + properties + "',member='PropertiesChanged'",
		"type='signal',sender='" + busDaemon + "',member='NameOwnerChanged',arg0='" + networkManager + "'",
	} {
		if err := call(ctx, l.conn.BusObject(), 0, busDaemon+".AddMatch", rule).Err; err != nil && ctx.Err() == nil {
			l.log.Warn("cannot follow NetworkManager", "error", err)
		}
	}
	for moved := true; ctx.Err() == nil; {
		n, err := askNetwork(ctx, l.conn)
		var again <-chan time.Time
		if err == nil {
			l.gateway.SetMetered(n.metered) // first, or the retry could send what should wait
		} else if n.owner != "" { // it is there, and may be starting
			again = time.After(minAsk)
		}
		if err == nil && n.connected && moved {
			l.gateway.RetryUplinks()
			select {
			case l.online <- struct{}{}:
			default:
			}
		}
		moved = l.awaitNetwork(ctx, n.owner, again)
	}
}

// awaitNetwork waits for a reason to ask again, and reports whether connectivity may have changed.
func (l *link) awaitNetwork(ctx context.Context, owner string, again <-chan time.Time) (moved bool) {
	for {
		select {
		case signal := <-l.signals:
			if signal.Sender == busDaemon && signal.Name == busDaemon+".NameOwnerChanged" {
				return true
			} else if signal.Sender != owner || len(signal.Body) < 2 { // anybody can address a signal to Weir
				continue
			}
			changed, _ := signal.Body[1].(map[string]dbus.Variant)
			has := func(name string) bool { _, ok := changed[name]; return ok }
			if moved = has("State") || has("Connectivity") || has("PrimaryConnection"); moved || has("Metered") {
				return moved
			}
		case <-again:
			return true
		case <-ctx.Done():
			return false
		}
	}
}

// followClock asks timedated whether the clock is synchronized: at once, after
// each step, and for as long as it is not, which is worth asking when the network comes up.
func (l *link) followClock(ctx context.Context) {
	ticker := time.NewTicker(lookInterval)
	defer ticker.Stop()
	var steps uint64
	for wait, due := minAsk, time.After(0); ; {
		select {
		case <-due:
			var synchronized bool
			err := call(ctx, l.conn.Object(timedated, timedatedPath), 0, properties+".Get", timedated, "NTPSynchronized").Store(&synchronized)
			if err == nil {
				l.gateway.SetClockSynchronized(synchronized)
			}
			var refusal dbus.Error
			if absent := errors.As(err, &refusal) && refusal.Name == "org.freedesktop.DBus.Error.ServiceUnknown"; synchronized || absent {
				due = nil
			} else {
				due, wait = time.After(wait), min(2*wait, maxAsk)
			}
		case <-l.online:
			if due != nil {
				due, wait = time.After(minAsk), minAsk
			}
		case <-ticker.C:
			if now := l.gateway.Summary().Clock.Steps; now != steps {
				steps, due, wait = now, time.After(0), minAsk
			}
		case <-ctx.Done():
			return
		}
	}
}
