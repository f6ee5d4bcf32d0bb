package load

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"weir/broker/mqtt/client"
	"weir/broker/mqtt/wire"
	"weir/broker/transport"
)

const dialTimeout = 20 * time.Second

// Target is a broker to load.
type Target struct {
	URL string
	// Client's Version is 3.1.1 by default.
	Client client.Options
	// Root is what topics start with, "plant" by default, and Prefix what client identifiers do.
	Root, Prefix string
	// Dial, unless it is nil, connects in place of URL and Client, of which only KeepAlive then counts.
	Dial func(id string, persistent bool) (*client.Conn, error)
}

func (t Target) root() string { return cmp.Or(t.Root, "plant") }

func (t Target) dial(id string, persistent bool) (*client.Conn, error) {
	if t.Dial != nil {
		return t.Dial(id, persistent)
	}
	server, err := transport.ParseEndpoint(t.URL)
	if err != nil {
		return nil, err
	}
	opts := t.Client
	opts.ClientID, opts.Version = id, cmp.Or(opts.Version, wire.V311)
	if persistent {
		opts.SessionExpiry = 24 * time.Hour
	}
	ctx, cancel := context.WithTimeout(context.Background(), dialTimeout)
	defer cancel()
	return client.Connect(ctx, server, opts)
}

// Sensor publishes numbered readings.
type Sensor struct {
	*client.Session
	// Message is what each reading is sent as.
	Message wire.Message
	Next    uint64
	// dress is as in Stream, and sent is what timed readings are stamped with.
	dress    func(m *wire.Message, n uint64)
	sent     time.Duration
	id       int
	readings Readings
}

// Sensor connects the id-th publisher, which publishes on ROOT/ID/reading.
func (t Target) Sensor(id int, qos byte, window int, readings Readings, progress *Progress) (*Sensor, error) {
	conn, err := t.dial(fmt.Sprintf("%ssensor-%d", t.Prefix, id), false)
	if err != nil {
		return nil, err
	}
	var acknowledged uint64
	session := client.NewSession(conn, client.SessionOptions{
		Window: window, KeepAlive: t.Client.KeepAlive,
		Answered: func(_ uint64, reason wire.Reason) {
			if reason.Failed() {
				progress.Refused.Add(1)
			} else {
				acknowledged++
			}
		},
		Idle: func() error {
			progress.Acknowledged.Add(acknowledged)
			acknowledged = 0
			return nil
		},
	})
	return &Sensor{Session: session, id: id, readings: readings, Message: wire.Message{Topic: fmt.Sprintf("%s/%d/reading", t.root(), id), QoS: qos}}, nil
}

// Send queues the next n readings. Flush or Drain follows it.
func (s *Sensor) Send(n int) error {
	for range n {
		s.Message.Payload = s.readings.Append(s.Message.Payload[:0], s.id, s.Next)
		if s.readings.timed {
			stamp(s.Message.Payload, s.sent)
		}
		if s.dress != nil {
			s.dress(&s.Message, s.Next)
		}
		if err := s.Publish(&s.Message); err != nil {
			return err
		}
		s.Next++
	}
	return nil
}

// Subscribe connects a subscriber that gives its messages to a checker, and
// then calls after, if it is not nil. Above QoS 0 its session is persistent.
func (t Target) Subscribe(id, filter string, qos byte, checker *Checker, after func(delivered uint64)) (*client.Session, error) {
	conn, err := t.dial(t.Prefix+id, qos > 0)
	if err != nil {
		return nil, err
	}
	var batch uint64
	session := client.NewSession(conn, client.SessionOptions{
		KeepAlive: t.Client.KeepAlive,
		Message: func(m *wire.Message) error {
			if batch++; batch == 1 {
				checker.Lock()
			}
			checker.Take(m.Payload)
			return nil
		},
		Idle: func() error {
			if batch > 0 {
				if checker.Unlock(); after != nil {
					after(batch)
				}
			}
			batch = 0
			return nil
		},
	})
	if err := session.Subscribe(wire.Filter{Filter: filter, Qos: qos}); err != nil {
		session.Close()
		return nil, err
	}
	return session, nil
}
