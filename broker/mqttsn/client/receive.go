package client

import (
	"cmp"
	"errors"
	"io"
	"net"
	"slices"

	"weir/broker/mqtt/client"
	"weir/broker/mqtt/wire"
	"weir/broker/mqttsn/packet"
)

// remembered is how many deliveries are kept in mind, to know a late copy.
const remembered = 64

func (c *Client) learn(id uint16, name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.names[id], c.ids[name] = name, id
}

func (c *Client) read() {
	defer close(c.done)
	var taken []uint16
	for buf := make([]byte, cmp.Or(c.opts.MaxPacket, packet.MaxSize)); c.err == nil; {
		n, err := c.conn.Read(buf)
		if timeout := net.Error(nil); errors.As(err, &timeout) && timeout.Timeout() {
			err = ErrNoAnswer
		} else if errors.Is(err, io.EOF) {
			err = ErrDisconnected
		}
		p, junk := packet.Decode(buf[:n])
		switch c.err = err; {
		case err != nil || junk != nil:
		case p.Type == packet.Publish:
			taken, c.err = c.deliver(&p, taken)
		default:
			c.err = c.handle(p)
		}
	}
}

// handle takes any packet but PUBLISH. An answer that is not sent counts as lost.
func (c *Client) handle(p packet.Packet) error {
	c.mu.Lock()
	leaving, subscribing := c.leaving, c.subscribing
	c.mu.Unlock()
	switch p.Type {
	case packet.Register:
		c.learn(p.TopicID, string(p.Data))
		_ = c.send(&packet.Packet{Type: packet.Regack, TopicID: p.TopicID, MsgID: p.MsgID})
		return nil
	case packet.Pubrel:
		_ = c.send(&packet.Packet{Type: packet.Pubcomp, MsgID: p.MsgID})
		return nil
	case packet.Pingreq:
		_ = c.send(&packet.Packet{Type: packet.Pingresp})
		return nil
	case packet.Disconnect:
		if !leaving {
			return ErrDisconnected
		}
	case packet.Suback:
		if p.MsgID == subscribing.MsgID && p.TopicID != 0 && subscribing.Naming == packet.Registered {
			c.learn(p.TopicID, string(subscribing.Data))
		}
	}
	p.Data = nil
	select {
	case c.answers <- p:
	default:
	}
	return nil
}

// deliver takes a PUBLISH, unless its id is among those last taken, which it returns.
func (c *Client) deliver(p *packet.Packet, taken []uint16) ([]uint16, error) {
	m := wire.Message{Payload: p.Data, QoS: byte(max(p.QoS, 0)), Retain: p.Retain}
	switch p.Naming {
	case packet.Short:
		m.Topic = packet.ShortName(p.TopicID)
	case packet.Predefined:
		m.Topic = c.opts.Predefined[p.TopicID]
	default:
		c.mu.Lock()
		m.Topic = c.names[p.TopicID]
		c.mu.Unlock()
	}
	answer := packet.Packet{Type: packet.Puback, TopicID: p.TopicID, MsgID: p.MsgID}
	switch {
	case m.Topic == "":
		answer.Code = packet.InvalidTopicID
	case m.QoS > 0 && slices.Contains(taken, p.MsgID):
	case c.opts.Message == nil:
		return taken, nil
	default:
		if err := c.opts.Message(&m); errors.Is(err, client.ErrLeave) {
			return taken, nil
		} else if err != nil || m.QoS == 0 {
			return taken, err
		}
		taken = append(taken[max(0, len(taken)+1-remembered):], p.MsgID)
	}
	if m.QoS == 2 && answer.Code == packet.Accepted {
		answer.Type = packet.Pubrec
	}
	_ = c.send(&answer)
	return taken, nil
}
