package admin

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"weir/broker"
	"weir/broker/front"
	"weir/broker/props"
)

// Message is a message as the API shows it, and a line of an export.
type Message struct {
	ID string `json:"id,omitempty"`
	front.JSONMessage
	// Size is the payload's, and Truncated says that only its start is given.
	Size      int  `json:"size"`
	Truncated bool `json:"truncated,omitempty"`
	// UTF8 is MQTT 5's payload format indicator.
	UTF8       bool      `json:"utf8,omitempty"`
	Received   time.Time `json:"received,omitzero"`
	Expires    time.Time `json:"expires,omitzero"`
	Due        time.Time `json:"due,omitzero" doc:"When a scheduled message will be ready"`
	Attempts   int       `json:"attempts,omitempty" doc:"Deliveries that have failed"`
	DeadLetter bool      `json:"dead_letter,omitempty" doc:"It failed or expired in the queue that its headers name, and retry can send it back"`
	InFlight   bool      `json:"in_flight,omitempty" doc:"A consumer has it, and has not acknowledged it"`
}

func (s *Server) wall(clock int64) time.Time {
	if clock == 0 {
		return time.Time{}
	}
	return time.UnixMilli(s.Broker.Wall(clock)).UTC()
}

func (s *Server) clock(wall time.Time) int64 {
	if wall.IsZero() {
		return 0
	}
	return s.Broker.FromWall(wall.UnixMilli())
}

// show describes a message, with at most so many bytes of its payload unless that is 0.
func (s *Server) show(item broker.Item, preview int) Message {
	m, size := *item.Msg, len(item.Msg.Payload)
	if preview > 0 && size > preview {
		end := preview
		for ; end > 0 && end > preview-utf8.UTFMax && !utf8.RuneStart(m.Payload[end]); end-- { //nolint:revive // it only looks
		}
		m.Payload = m.Payload[:end]
	}
	format, _ := props.Find(m.Props, props.PayloadFormat, "")
	return Message{
		ID: item.ID, JSONMessage: front.AsJSON(&m), Size: size, Truncated: len(m.Payload) < size, UTF8: format == "\x01",
		Received: s.wall(m.Time), Expires: s.wall(m.Expires), Due: s.wall(item.Due), Attempts: int(m.Attempts), InFlight: item.Held, DeadLetter: m.Rerouted,
	}
}

// Content is what a message says.
type Content struct {
	Payload *string     `json:"payload,omitempty" log:"-"`
	Base64  []byte      `json:"payload_base64,omitzero" log:"-" doc:"In place of payload, for bytes that are not UTF-8"`
	Headers [][2]string `json:"headers,omitzero" log:"-" doc:"Pairs of a name and a value"`
}

// fill sets what the content gives of a message. Headers are taken as they
// stand, or if sent is set, as STOMP would take them.
func (s *Server) fill(m *broker.Message, c Content, sent bool) (err error) {
	switch {
	case c.Payload != nil && c.Base64 != nil:
		return errors.New("give payload or payload_base64, not both")
	case c.Payload != nil:
		m.Payload = []byte(*c.Payload)
	case c.Base64 != nil:
		m.Payload = bytes.Clone(c.Base64)
	}
	if c.Headers != nil {
		m.Props = nil
	}
	draft := front.Draft{Message: m, Broker: s.Broker, Verbatim: !sent}
	for _, h := range c.Headers {
		err = cmp.Or(err, draft.Add(h[0], h[1]))
	}
	if int64(len(m.Payload)+len(m.Props)) > s.MaxMessage {
		return fmt.Errorf("the message is over the limit of %d bytes", s.MaxMessage)
	}
	return err
}

// read is the reverse of show.
func (s *Server) read(in *Message) (m broker.Message, err error) {
	if in.Truncated || in.QoS > 2 {
		return m, errors.New("the payload is truncated, or the qos is over 2")
	}
	m = broker.Message{Topic: in.Topic, QoS: in.QoS, Retain: in.Retain, Rerouted: in.DeadLetter, Time: s.clock(in.Received), Expires: s.clock(in.Expires)}
	if err = s.fill(&m, Content{in.Payload, in.Base64, in.Headers}, false); in.UTF8 && utf8.Valid(m.Payload) {
		m.Props = append(m.Props, props.PayloadFormat, 1)
	}
	return m, err
}
