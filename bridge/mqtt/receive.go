package mqtt

import (
	"cmp"
	"errors"
	"fmt"

	"weir/bridge"
	"weir/broker"
	"weir/broker/mqtt/client"
	"weir/broker/mqtt/wire"
)

func (l *link) Receive(into *bridge.Arrivals) error {
	b := l.upstream.opts.Broker
	if len(l.settled) > 0 { // by now their messages have left their queues
		l.ledger.Load().forget(b, l.settled)
		l.settled = l.settled[:0]
	}
	whole, readErr := l.conn.Read()
	into.Pinned, into.Midway = int64(cap(whole)), l.conn.Midway()
	l.mu.Lock()
	var err error
	for len(whole) > 0 && err == nil {
		var f wire.Frame
		f, whole = wire.Next(whole)
		err = l.handle(f, into)
	}
	l.mu.Unlock()
	if err = cmp.Or(err, readErr); err != nil || len(l.released) == 0 {
		return err
	}
	var out []byte
	for _, x := range l.released {
		out = wire.Ack{Type: wire.Pubrel, ID: x.id}.Append(out, l.conn.Version)
	}
	if err = l.ledger.Load().store(l.ctx, b, l.released); err == nil {
		err = l.conn.Write(out)
	}
	l.released = l.released[:0]
	return err
}

func (l *link) handle(f wire.Frame, into *bridge.Arrivals) error {
	switch f.Type() {
	case wire.Puback, wire.Pubrec, wire.Pubcomp:
		return l.acknowledged(f, into)
	case wire.Publish:
		return l.delivered(f, into)
	case wire.Oversized:
		var m wire.Message
		err := m.Decode(f, wire.V311) // it has neither properties nor payload
		into.Messages = append(into.Messages, bridge.Incoming{ID: uint64(m.ID)})
		into.Problem = fmt.Errorf("an incoming message on %q is over max_packet_size, and is dropped", m.Topic)
		return err
	}
	return l.control(f, into)
}

func (l *link) acknowledged(f wire.Frame, into *bridge.Arrivals) error {
	ack, err := wire.DecodeAck(f, l.conn.Version)
	if err != nil {
		return err
	}
	o := bridge.Outcome{ID: l.newest - (l.newest%plainIDs+1+plainIDs-uint64(ack.ID))%plainIDs}
	if ack.Type != wire.Puback {
		book := l.ledger.Load()
		if book == nil {
			return nil
		}
		if ack.Type == wire.Pubcomp { // that the server does not know it means that it has completed it before
			ack.Reason = wire.Success
		}
		x, known := book.advance(ack)
		switch o.ID = x.outgoing; {
		case !known:
			return nil
		case ack.Type == wire.Pubrec && !ack.Reason.Failed():
			l.released = append(l.released, x)
			return nil
		}
		if l.settled = append(l.settled, x); !x.claimed {
			return nil
		}
	}
	switch ack.Reason {
	case wire.NotAuthorized, wire.BadTopic, wire.BadPayloadFormat, wire.PacketTooLarge:
		o.Verdict, o.Reason = bridge.Rejected, &wire.Error{Reason: ack.Reason}
	case wire.QuotaExceeded, 0x91: // which is "packet identifier in use"
		o.Verdict, o.Reason = bridge.Deferred, &wire.Error{Reason: ack.Reason}
	default:
		if ack.Reason.Failed() {
			o.Verdict, o.Reason = bridge.Doubted, &wire.Error{Reason: ack.Reason}
		}
	}
	into.Outcomes = append(into.Outcomes, o)
	return nil
}

func (l *link) delivered(f wire.Frame, into *bridge.Arrivals) error {
	var m wire.Message
	if err := m.Decode(f, l.conn.Version); err != nil {
		return err
	}
	if m.QoS == 2 || m.Alias != 0 {
		return errors.New("the server sent QoS 2 or a topic alias, which were not asked for")
	}
	in, opts := bridge.Incoming{ID: uint64(m.ID)}, &l.upstream.opts
	if !l.upstream.echoes.take(&m) && !wentVia(m.Props, opts.GatewayID) {
		in.Msg = broker.Message{Topic: m.Topic, Payload: m.Payload, Props: m.Props, QoS: m.QoS, Retain: m.Retain, Expires: opts.Broker.ExpiresIn(m.Expiry)}
		if l.peer != "" {
			in.Msg.Props = markVia(m.Props, l.peer)
		}
	}
	into.Messages = append(into.Messages, in)
	return nil
}

func (l *link) control(f wire.Frame, into *bridge.Arrivals) error {
	p, err := wire.Decode(f, l.conn.Version)
	if err != nil {
		return err
	}
	switch f.Type() {
	case wire.Pingresp:
		if l.barriers.Len() > 0 {
			for _, id := range l.barriers.Pop() {
				into.Outcomes = append(into.Outcomes, bridge.Outcome{ID: id})
			}
		}
	case wire.Suback:
		into.Problem = l.granted(p)
	case wire.Disconnect:
		switch err = client.Farewell(p); wire.Reason(p.ReasonCode) {
		case wire.SessionTakenOver:
			err = fmt.Errorf("%w: %w; another gateway has the same name or client_id", bridge.ErrStalled, err)
		case wire.QuotaExceeded, wire.ShuttingDown, 0x89, 0x96: // busy, or too fast: no message is to blame
			err = fmt.Errorf("%w: %w", bridge.ErrStalled, err)
		}
	default:
		err = fmt.Errorf("the server sent packet type %d", f.Type())
	}
	return err
}
