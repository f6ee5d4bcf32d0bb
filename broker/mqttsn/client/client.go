// Package client is the sensor's end of MQTT-SN 1.2. It has one request under
// way at a time, and sends it again until it is answered.
package client

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"weir/broker/mqtt/wire"
	"weir/broker/mqttsn/packet"
)

// The errors that say what became of a request.
var (
	ErrNoAnswer     = errors.New("the gateway does not answer")
	ErrDisconnected = errors.New("the gateway disconnected")
)

// Refusal is a return code other than Accepted.
type Refusal packet.Code

func (r Refusal) Error() string {
	hint := map[packet.Code]string{packet.Congestion: " (it is full, or busy)", packet.NotSupported: " (which is also how MQTT-SN says not allowed)"}
	return "the gateway refused it: " + packet.Code(r).String() + hint[packet.Code(r)]
}

// Options describes the client.
type Options struct {
	ID    string
	Clean bool
	// KeepAlive is in whole seconds. 0 is none.
	KeepAlive time.Duration
	// Will is nil for none.
	Will *wire.Message
	// Predefined holds the topics that need no registering.
	Predefined map[uint16]string
	// Retry is the wait for an answer, and Tries how often a request is sent. By
	// default they are 2 s and 10.
	Retry time.Duration
	Tries int
	// MaxPacket is the largest packet to receive, by default packet.MaxSize.
	MaxPacket int
	// Message takes a delivery, on the client's reader. It is acknowledged unless that
	// fails, and the client ends unless the error is MQTT's client.ErrLeave.
	Message func(*wire.Message) error
}

// Client is a sensor. Its methods are safe for concurrent use.
type Client struct {
	conn    net.Conn
	opts    Options
	answers chan packet.Packet
	done    chan struct{}
	closing atomic.Bool // requests give up sooner
	err     error       // set before done is closed

	// turn is held for a request, and guards what follows it.
	turn      sync.Mutex
	lastID    uint16
	connected bool
	asleep    bool
	doze      time.Duration
	pinger    *time.Timer

	mu    sync.Mutex
	names map[uint16]string
	ids   map[string]uint16
	// leaving means that a DISCONNECT is an answer, or a late copy of one.
	leaving bool
	// subscribing is the SUBSCRIBE under way. The reader takes the topic id from its
	// SUBACK, as a retained message may follow at once.
	subscribing packet.Packet
}

// New takes over a connection from datagram.Dialer. Until Connect, it can publish only at QoS -1.
func New(conn net.Conn, opts Options) *Client {
	opts.Retry, opts.Tries = cmp.Or(opts.Retry, 2*time.Second), cmp.Or(opts.Tries, 10)
	c := &Client{
		conn: conn, opts: opts, answers: make(chan packet.Packet, 8), done: make(chan struct{}),
		names: map[uint16]string{}, ids: map[string]uint16{},
		lastID: rand.N[uint16](1<<16 - 1), // or a session's unfinished QoS 2 message would stand for our first
	}
	go c.read()
	return c
}

// Done is closed when the client has ended.
func (c *Client) Done() <-chan struct{} { return c.done }

// Err returns why, once Done is closed.
func (c *Client) Err() error { return c.err }

func (c *Client) send(p *packet.Packet) error {
	const maxRecord, maxUDP = 1 << 14, 65507
	limit := maxRecord
	if _, plain := c.conn.(*net.UDPConn); plain {
		limit = maxUDP
	}
	if p.Size() > limit {
		return fmt.Errorf("a packet of %d bytes is over the %d that a datagram holds", p.Size(), limit)
	}
	_, err := c.conn.Write(p.Append(nil))
	return err
}

// ask sends a request until an answer of a type comes, or a refusal. Call it with turn.
func (c *Client) ask(p packet.Packet, wanted packet.Type) (packet.Packet, error) {
	for len(c.answers) > 0 {
		<-c.answers
	}
	timer := time.NewTimer(c.opts.Retry)
	defer timer.Stop()
	err := c.send(&p)
	for tries := 1; err == nil; {
		select {
		case a := <-c.answers:
			refuses := a.Code != packet.Accepted && (a.Type == wanted || a.Type == packet.Puback && p.Type == packet.Publish || a.Type == packet.Connack && !c.connected)
			if a.MsgID == p.MsgID && refuses {
				return a, Refusal(a.Code)
			} else if a.MsgID == p.MsgID && a.Type == wanted {
				return a, nil
			}
		case <-timer.C:
			if tries++; tries > c.opts.Tries || tries > 2 && c.closing.Load() {
				return p, ErrNoAnswer
			}
			p.Dup = p.Type == packet.Publish || p.Type == packet.Subscribe
			err = c.send(&p)
			timer.Reset(c.opts.Retry)
		case <-c.done:
			err = c.err
		}
	}
	return p, err
}

func (c *Client) nextID() uint16 {
	c.lastID = c.lastID%(1<<16-1) + 1
	return c.lastID
}

func (c *Client) setLeaving(leaving bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.leaving = leaving
}

// Connect connects, or makes a sleeper active again.
func (c *Client) Connect() (err error) {
	c.turn.Lock()
	defer c.turn.Unlock()
	will := c.opts.Will
	p := packet.Packet{
		Type: packet.Connect, Protocol: packet.Version, Clean: c.opts.Clean && !c.asleep, Will: will != nil,
		Duration: uint16(c.opts.KeepAlive / time.Second), Data: []byte(c.opts.ID),
	}
	if will != nil {
		if _, err = c.ask(p, packet.WillTopicReq); err == nil {
			_, err = c.ask(packet.Packet{Type: packet.WillTopic, QoS: int8(will.QoS), Retain: will.Retain, Data: []byte(will.Topic)}, packet.WillMsgReq)
		}
		p = packet.Packet{Type: packet.WillMsg, Data: will.Payload}
	}
	if err == nil {
		_, err = c.ask(p, packet.Connack)
	}
	if err != nil {
		return err
	}
	c.connected, c.asleep = true, false
	c.setLeaving(false)
	c.pingAfter(c.opts.KeepAlive)
	return nil
}

// ping keeps an active client alive, or wakes one that dozes.
func (c *Client) ping() {
	c.turn.Lock()
	defer c.turn.Unlock()
	p, interval := packet.Packet{Type: packet.Pingreq}, c.opts.KeepAlive
	if c.asleep {
		p.Data, interval = []byte(c.opts.ID), c.doze
	}
	if !c.connected || interval == 0 {
		return
	}
	if _, err := c.ask(p, packet.Pingresp); err != nil {
		c.connected = false
		_ = c.conn.SetReadDeadline(time.Now()) // which ends the reader
	}
	c.pingAfter(interval)
}

func (c *Client) pingAfter(interval time.Duration) {
	if c.pinger != nil {
		c.pinger.Stop()
	}
	if interval > 0 {
		c.pinger = time.AfterFunc(interval, c.ping)
	}
}

// name fills in a topic that needs no registering, and reports whether it is one.
func (c *Client) name(p *packet.Packet, topic string) bool {
	for id, name := range c.opts.Predefined {
		if name == topic {
			p.Naming, p.TopicID = packet.Predefined, id
			return true
		}
	}
	if len(topic) == 2 && !strings.ContainsAny(topic, "+#") {
		p.Naming, p.TopicID = packet.Short, packet.ShortID(topic)
	}
	return p.Naming == packet.Short
}

// Publish sends a message, and waits until it is acknowledged if its QoS is 1 or 2.
func (c *Client) Publish(topic string, qos int8, retain bool, payload []byte) error {
	c.turn.Lock()
	defer c.turn.Unlock()
	p := packet.Packet{Type: packet.Publish, QoS: qos, Retain: retain, Data: payload}
	fixed := c.name(&p, topic)
	if !fixed && qos < 0 {
		return errors.New("QoS -1 needs a predefined topic, or one of two bytes")
	}
	c.mu.Lock()
	id, known := c.ids[topic]
	c.mu.Unlock()
	if !fixed && !known {
		ack, err := c.ask(packet.Packet{Type: packet.Register, MsgID: c.nextID(), Data: []byte(topic)}, packet.Regack)
		if err != nil {
			return fmt.Errorf("registering %q: %w", topic, err)
		}
		id = ack.TopicID
		c.learn(id, topic)
	}
	if p.TopicID = cmp.Or(p.TopicID, id); qos <= 0 {
		return c.send(&p)
	}
	if p.MsgID = c.nextID(); qos == 1 {
		_, err := c.ask(p, packet.Puback)
		return err
	}
	_, err := c.ask(p, packet.Pubrec)
	if err == nil {
		_, err = c.ask(packet.Packet{Type: packet.Pubrel, MsgID: p.MsgID}, packet.Pubcomp)
	}
	return err
}

// Subscribe adds a filter, and waits until it is granted.
func (c *Client) Subscribe(filter string, qos int8) error {
	c.turn.Lock()
	defer c.turn.Unlock()
	p := packet.Packet{Type: packet.Subscribe, QoS: qos, MsgID: c.nextID()}
	if !c.name(&p, filter) {
		p.Data = []byte(filter)
	}
	c.mu.Lock()
	c.subscribing = p
	c.mu.Unlock()
	if _, err := c.ask(p, packet.Suback); err != nil {
		return fmt.Errorf("subscribing to %q: %w", filter, err)
	}
	return nil
}

// Sleep has the gateway keep the client's messages, for whole seconds.
func (c *Client) Sleep(d time.Duration) error {
	c.turn.Lock()
	defer c.turn.Unlock()
	c.setLeaving(true)
	_, err := c.ask(packet.Packet{Type: packet.Disconnect, Duration: uint16(d / time.Second)}, packet.Disconnect)
	c.asleep = err == nil
	return err
}

// Doze is Sleep, and a Wake each time that has passed.
func (c *Client) Doze(d time.Duration) error {
	err := c.Sleep(d)
	c.turn.Lock()
	defer c.turn.Unlock()
	c.doze = d
	c.pingAfter(d)
	return err
}

// Wake takes the messages that were kept, and goes back to sleep.
func (c *Client) Wake() error {
	c.turn.Lock()
	defer c.turn.Unlock()
	_, err := c.ask(packet.Packet{Type: packet.Pingreq, Data: []byte(c.opts.ID)}, packet.Pingresp)
	return err
}

// Close says goodbye, if the client is connected, and closes the connection.
func (c *Client) Close() {
	c.closing.Store(true)
	c.turn.Lock()
	defer c.turn.Unlock()
	if c.setLeaving(true); c.connected {
		_, _ = c.ask(packet.Packet{Type: packet.Disconnect}, packet.Disconnect) // it is closing either way
	}
	c.connected = false
	c.pingAfter(0)
	_ = c.conn.Close()
	<-c.done
}
