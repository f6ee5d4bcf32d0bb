package stomp

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"weir/broker"
	"weir/broker/address"
	"weir/broker/front"
	"weir/broker/stomp/frame"
)

// stepOverhead is what a frame counts towards the limit of open transactions,
// beyond its message.
const stepOverhead = 256

type destination = address.Destination

// step is a SEND, ACK or NACK, parsed and waiting to be applied.
type step struct {
	receipt string
	// A SEND has a message.
	message broker.Message
	to      broker.Envelope
	// An ACK or NACK has the two halves of a message-id.
	queue, origin uint64
	nack, final   bool
	isSend        bool
	// idle marks a frame that went into a transaction, of which only the receipt is left.
	idle bool
}

// handle acts on the frames that the last read completed.
func (c *conn) handle() error {
	for f := &c.frame; ; {
		whole, err := c.in.Next(f)
		if whole {
			err = c.dispatch(f)
		}
		if whole && err == nil {
			continue
		}
		if err != nil && !errors.As(err, new(mistake)) && !errors.Is(err, errStopping) {
			err = mistake{err, f.Get("receipt")}
		}
		clear(f.Headers[:cap(f.Headers)])
		f.Command, f.Body = "", nil
		return cmp.Or(c.apply(), err) // what came before a bad frame stands
	}
}

func (c *conn) dispatch(f *frame.Frame) error {
	if c.in.Version == frame.V10 && f.Command != "SEND" { // its specification pads the values in its examples
		for i := range f.Headers {
			f.Headers[i].Value = strings.TrimSpace(f.Headers[i].Value)
		}
	}
	if !c.connected {
		return c.connect(f)
	}
	var s step
	var err error
	switch f.Command {
	case "SEND":
		err = c.parseSend(f, &s)
	case "ACK", "NACK":
		err = parseAck(f, &s)
	default:
		if err := c.apply(); err != nil {
			return err
		}
		return c.control(f)
	}
	if s.receipt = f.Get("receipt"); err == nil && f.Get("transaction") != "" {
		err = c.stage(f.Get("transaction"), s)
		s = step{receipt: s.receipt, idle: true}
	}
	if err == nil {
		c.steps = append(c.steps, s)
	}
	return err
}

func (c *conn) control(f *frame.Frame) error {
	switch f.Command {
	case "SUBSCRIBE":
		return c.subscribe(f)
	case "UNSUBSCRIBE":
		return c.unsubscribe(f)
	case "BEGIN", "COMMIT", "ABORT":
		return c.transaction(f)
	case "DISCONNECT":
		return errGoodbye
	case "CONNECT", "STOMP":
		return errors.New("the client is already connected")
	}
	return fmt.Errorf("%.40s is not a command that a client sends", f.Command)
}

// destination reads a frame's destination, whose routing a header may give.
func (c *conn) destination(f *frame.Frame, typeHeader string) (d destination, err error) {
	text := strings.TrimSpace(f.Get("destination"))
	if text == "" {
		return d, fmt.Errorf("%s needs a destination header", f.Command)
	}
	if text != c.lastText {
		text = strings.Clone(text)
		if d, err = address.Parse(text); err != nil {
			return d, fmt.Errorf("the destination %.80q: %w", text, err)
		}
		c.lastText, c.last = text, d
	}
	switch d = c.last; strings.ToUpper(f.Get(typeHeader)) {
	case "":
	case "ANYCAST":
		d.Routing = broker.Anycast
	case "MULTICAST":
		d.Routing = broker.Multicast
	default:
		return d, fmt.Errorf("%s must be ANYCAST or MULTICAST", typeHeader)
	}
	return d, nil
}

func (c *conn) parseSend(f *frame.Frame, s *step) error {
	to, err := c.destination(f, "destination-type")
	if err == nil && to.Temporary {
		to.Address, err = c.temporary(to, "")
	}
	s.isSend, s.message = true, broker.Message{Payload: f.Body, QoS: 1}
	draft := front.Draft{Message: &s.message, Broker: c.srv.broker}
	for i := 0; i < len(f.Headers) && err == nil; i++ {
		switch h := f.Headers[i]; {
		case frame.IsFraming(h.Key) || h.Key == "destination-type":
		case h.Key == front.ReplyToHeader && strings.HasPrefix(h.Value, "/temp-"):
			var reply destination
			if reply, err = address.Parse(h.Value); err == nil {
				reply.Address, err = c.temporary(reply, h.Value)
			}
			err = cmp.Or(err, draft.Add(h.Key, "/queue/"+reply.Address))
		default:
			err = draft.Add(h.Key, h.Value)
		}
	}
	if err == nil {
		s.to, err = to.Envelope(&s.message)
	}
	if err == nil {
		err = c.writes.MaySend(&s.to)
	}
	return err
}

func parseAck(f *frame.Frame, s *step) error {
	id := f.Get("id", "message-id")
	queue, origin, _ := strings.Cut(id, "-")
	var queueErr, originErr error
	s.queue, queueErr = strconv.ParseUint(queue, 10, 64)
	if s.origin, originErr = strconv.ParseUint(origin, 10, 64); queueErr != nil || originErr != nil {
		return fmt.Errorf("%s needs the id of a message that takes one, not %.40q", f.Command, id)
	}
	s.nack, s.final = f.Command == "NACK", f.Get("requeue") == "false"
	return nil
}

// envelopes moves the messages of steps to memory of their own, which the broker
// keeps, and returns the memory of their headers.
func envelopes(steps []step) (props int64) {
	var count int
	for i := range steps {
		if steps[i].isSend {
			count++
		}
	}
	messages := make([]broker.Message, 0, count)
	for i := range steps {
		if s := &steps[i]; s.isSend {
			messages = append(messages, s.message)
			s.to.Msg, props = &messages[len(messages)-1], props+int64(cap(s.message.Props))
		}
	}
	return props
}

// apply acts on the steps that have been parsed.
func (c *conn) apply() (err error) {
	steps := c.steps
	if len(steps) == 0 {
		return nil
	}
	defer func() {
		if clear(steps); len(steps) < cap(steps)/8 {
			steps = nil
		}
		c.steps = steps[:0]
	}()
	pinned := envelopes(steps) + int64(c.in.Size)
	for left := steps; len(left) > 0 && err == nil; {
		err = c.transact(func(tx *broker.Tx) error {
			for tx.Pin(pinned, len(left)); len(left) > 0 && !tx.Heavy(); left = left[1:] {
				s := &left[0]
				if s.isSend {
					if err := tx.Send(s.to); err != nil {
						return mistake{fmt.Errorf("the message was refused: %w", err), s.receipt}
					}
					c.waits = c.waits || s.message.QoS > 0
				} else if !s.idle {
					c.settle(tx, s)
				}
				c.confirm(tx, s.receipt, !s.isSend && !s.idle)
			}
			return nil
		})
	}
	return err
}

// stage keeps a step for a transaction.
func (c *conn) stage(name string, s step) error {
	steps, open := c.transactions[name]
	if !open {
		return fmt.Errorf("the transaction %.40q has not begun", name)
	}
	if c.staged += stepOverhead + int(s.message.Size()); c.staged > 2*c.srv.opts.MaxFrameSize+1<<20 {
		return fmt.Errorf("open transactions are over the limit of %d bytes", 2*c.srv.opts.MaxFrameSize+1<<20)
	}
	s.receipt, s.message.Payload = "", bytes.Clone(s.message.Payload)
	c.transactions[strings.Clone(name)] = append(steps, s)
	return nil
}

func (c *conn) transaction(f *frame.Frame) error {
	name := f.Get("transaction")
	steps, open := c.transactions[name]
	switch begin := f.Command == "BEGIN"; {
	case name == "":
		return fmt.Errorf("%s needs a transaction header", f.Command)
	case begin && open:
		return fmt.Errorf("the transaction %.40q has already begun", name)
	case !begin && !open:
		return fmt.Errorf("the transaction %.40q has not begun", name)
	case begin && len(c.transactions) >= MaxSubscriptions:
		return fmt.Errorf("a connection has at most %d open transactions", MaxSubscriptions)
	case begin && c.transactions == nil:
		c.transactions = map[string][]step{strings.Clone(name): nil}
	case begin:
		c.transactions[strings.Clone(name)] = nil
	default:
		delete(c.transactions, name)
	}
	var sends []broker.Envelope
	var size int64
	envelopes(steps)
	for _, s := range steps {
		if size += s.message.Size(); s.isSend {
			sends = append(sends, s.to)
		}
	}
	for i := 0; i < len(sends) && f.Command == "COMMIT"; i++ { // a right may have gone since
		if err := c.writes.MaySend(&sends[i]); err != nil {
			return fmt.Errorf("the transaction was rolled back: %w", err)
		}
	}
	c.staged -= int(size) + stepOverhead*len(steps)
	return c.transact(func(tx *broker.Tx) error {
		if f.Command == "COMMIT" && len(steps) > 0 {
			tx.Pin(size, len(sends))
			err := cmp.Or(tx.Failure(), c.checkHeld(tx, steps))
			if err == nil {
				err = tx.Send(sends...)
			}
			if err != nil {
				return fmt.Errorf("the transaction was rolled back: %w", err)
			}
			tx.Atomic()
			for i := range steps {
				if !steps[i].isSend {
					c.settle(tx, &steps[i])
				}
			}
			c.waits = true
		}
		c.confirm(tx, f.Get("receipt"), false)
		return nil
	})
}
