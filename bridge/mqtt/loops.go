package mqtt

import (
	"hash/maphash"
	"slices"
	"sync"
	"time"

	"weir/bridge"
	"weir/broker/mqtt/wire"
	"weir/broker/props"
	"weir/broker/topic"
)

// A bridge never sends back what it brought in, and version 5's No Local stops
// the server sending back what went out. What is left: Weirs that bridge in a
// ring, 3.1.1 servers, and parallel connections.

// viaProperty is the user property that lists the Weirs that a message has been
// through. It is added only on a link between two of them.
const viaProperty = "weir-via"

func markVia(headers []byte, gateway string) []byte {
	return props.AppendUser(headers, viaProperty, gateway)
}

func wentVia(headers []byte, gateway string) bool {
	for p := range props.All(headers) {
		if p.Key == viaProperty && p.Value == gateway {
			return true
		}
	}
	return false
}

const (
	// An echo is expected for between one and two of echoPeriod, or of maxEchoes.
	echoPeriod = 30 * time.Second
	maxEchoes  = 1 << 16
)

// echoes counts the messages that a server is about to send back.
type echoes struct {
	mu            sync.Mutex
	seed          maphash.Seed
	recent, older map[uint64]int
	turned        time.Time
}

func (u *Upstream) expectEcho(m *wire.Message) {
	if !slices.ContainsFunc(u.opts.In, func(r bridge.Route) bool { return topic.Match(r.Filter, m.Topic) }) {
		return
	}
	e := &u.echoes
	e.mu.Lock()
	defer e.mu.Unlock()
	key := e.key(m)
	e.recent[key]++
}

// take reports whether m is an echo, and if so expects one fewer.
func (e *echoes) take(m *wire.Message) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.recent)+len(e.older) == 0 {
		return false
	}
	key := e.key(m)
	for _, counts := range []map[uint64]int{e.older, e.recent} {
		if counts[key] > 0 {
			if counts[key]--; counts[key] == 0 {
				delete(counts, key)
			}
			return true
		}
	}
	return false
}

// key forgets what is too old, and returns a message's fingerprint.
func (e *echoes) key(m *wire.Message) uint64 {
	if age := time.Since(e.turned); age > 2*echoPeriod {
		e.seed, e.older, e.recent, e.turned = maphash.MakeSeed(), nil, map[uint64]int{}, time.Now()
	} else if age > echoPeriod || len(e.recent) >= maxEchoes {
		e.older, e.recent, e.turned = e.recent, map[uint64]int{}, time.Now()
	}
	return 31*maphash.String(e.seed, m.Topic) + maphash.Bytes(e.seed, m.Payload)
}
