package admin

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"weir/broker"
	"weir/broker/address"
	"weir/broker/front"
	"weir/broker/topic"
)

const (
	// A watch gives the latest value of up to watchTopics topics each watchInterval.
	watchInterval = 500 * time.Millisecond
	watchTopics   = 1000
	watchPreview  = 256
)

// RetainedRequest asks for a page of retained values.
type RetainedRequest struct {
	Filter  string `json:"filter,omitempty" doc:"An MQTT filter; # by default"`
	Cursor  string `json:"cursor,omitempty" doc:"The next of the answer to go on from"`
	Limit   int    `json:"limit,omitempty" doc:"How many to give: 100 by default, and at most 10,000"`
	Preview int    `json:"preview,omitempty" doc:"Give only so many bytes of each payload"`
}

// FilterRequest names some topics.
type FilterRequest struct {
	Filter string `json:"filter" doc:"An MQTT topic or filter"`
}

// PublishRequest is a message to route as a client's would be.
type PublishRequest struct {
	Topic string `json:"topic,omitempty" doc:"As in MQTT"`
	// Destination is in place of Topic.
	Destination string `json:"destination,omitempty" doc:"In place of topic, as in STOMP: /queue/jobs"`
	QoS         *byte  `json:"qos,omitempty" doc:"1 by default"`
	Retain      bool   `json:"retain,omitempty"`
	Content
}

// Sample is a topic's latest message.
type Sample struct {
	Message
	Count uint64 `json:"count" doc:"Messages on the topic since the last line for it"`
}

func (s *Server) routeTopics() {
	Handle(s, Op{Path: "retained", Summary: "List retained values, in order of topic"}, s.listRetained)
	Handle(s, Op{Path: "retained/clear", Summary: "Remove the retained values that a filter matches", Changes: true}, func(_ *Request, r FilterRequest) (Progress, error) {
		if err := topic.CheckFilter(r.Filter); err != nil {
			return Progress{}, err
		}
		count, err := s.Broker.ClearRetained(r.Filter)
		return Progress{Seen: count, Done: count}, after(count, err)
	})
	Handle(s, Op{Path: "publish", Summary: "Publish a message", Changes: true, bulky: true}, s.publish)
	HandleStream[Sample](s, Op{
		Path: "topics/watch", Gives: Lines,
		Summary: "Follow topics: twice a second, the start of the latest message of up to 1,000 of them, and then a blank line",
	}, s.watch)
}

func (s *Server) listRetained(_ *Request, r RetainedRequest) (page Page, err error) {
	filter := cmp.Or(r.Filter, "#")
	if err := topic.CheckFilter(filter); err != nil {
		return page, err
	}
	var values []*broker.Message
	values, page.Next, err = s.Broker.ListRetained(filter, r.Cursor, pageSize(r.Limit), pageBytes)
	page.Messages = make([]Message, len(values))
	for i, m := range values {
		page.Messages[i] = s.show(broker.Item{Entry: broker.Entry{Msg: m}}, r.Preview)
	}
	return page, err
}

func (s *Server) publish(c *Request, r PublishRequest) (_ None, err error) {
	m := &broker.Message{Topic: r.Topic, QoS: *cmp.Or(r.QoS, new(byte(1))), Retain: r.Retain}
	e := broker.Envelope{Msg: m}
	switch {
	case m.QoS > 2:
		err = errors.New("qos is 0, 1 or 2")
	case r.Destination == "":
		err = topic.CheckName(r.Topic)
	default:
		var to address.Destination
		if to, err = address.Parse(r.Destination); err == nil && (to.Temporary || r.Topic != "") {
			err = errors.New("give a topic, or a destination that is not temporary")
		} else if err == nil {
			e, err = to.Envelope(m)
		}
	}
	if err = cmp.Or(err, s.fill(m, r.Content, true)); err != nil {
		return None{}, err
	}
	return None{}, front.Send(c.Context(), s.Broker, nil, e)
}

// watch samples topics. It takes their messages at QoS 0, so it writes nothing and is never waited for.
func (s *Server) watch(w http.ResponseWriter, c *Request, r FilterRequest) error {
	filter := cmp.Or(r.Filter, "#")
	if err := topic.CheckFilter(filter); err != nil {
		return fmt.Errorf("the filter: %w", err)
	}
	receiver, err := front.NewReceiver(c.Context(), s.Broker, front.Subscription{Destination: address.Destination{Address: filter, Routing: broker.Multicast}, Owner: "console"})
	if err != nil {
		return err
	}
	defer receiver.Close()
	tx := s.Broker.Begin(nil)
	tx.Bind(receiver.Queue(), broker.Binding{Match: broker.Match{Filter: filter}, Grant: broker.Grant{KeepRetain: true}})
	tx.End()
	out := bytes.NewBufferString("\n")
	for encoder := json.NewEncoder(out); Send(w, out.Bytes()) == nil && c.Context().Err() == nil; out.WriteByte('\n') {
		out.Reset()
		latest, ok := s.sample(c.Context(), receiver)
		if !ok || c.User != "" && !s.Realm.IsAdmin(c.User) {
			break
		}
		for _, l := range latest {
			sample := Sample{s.show(broker.Item{Entry: broker.Entry{Msg: &l.Message}}, watchPreview), l.count}
			sample.Size, sample.Truncated = l.size, l.size > watchPreview
			_ = encoder.Encode(sample) // it always encodes
		}
	}
	return nil // the answer has begun, and the caller has gone
}

// latest is the start of a topic's last message.
type latest struct {
	broker.Message
	size  int
	count uint64
}

// sample gathers messages for watchInterval.
func (s *Server) sample(ctx context.Context, receiver *front.Receiver) (_ map[string]*latest, ok bool) {
	ctx, cancel := context.WithTimeout(ctx, watchInterval)
	defer cancel()
	topics, got := map[string]*latest{}, make([]broker.Delivery, 0, 1024)
	for ctx.Err() == nil {
		var err error
		if got, err = receiver.Receive(ctx, got[:0]); err != nil && ctx.Err() == nil {
			return nil, false
		}
		for _, d := range got {
			l, m := topics[d.Msg.Topic], d.Msg
			if l == nil && len(topics) < watchTopics {
				l = &latest{Message: broker.Message{Topic: strings.Clone(m.Topic)}}
				topics[l.Topic] = l
			}
			if l != nil {
				l.Payload = append(l.Payload[:0], m.Payload[:min(len(m.Payload), watchPreview+1)]...)
				l.Time, l.QoS, l.Retain, l.size, l.count = m.Time, m.QoS, m.Retain, len(m.Payload), l.count+1
			}
		}
		clear(got)
		tx := s.Broker.Begin(nil)
		tx.AckAll(receiver.Consumer) // any that came before its binding was lowered
		tx.End()
	}
	return topics, true
}
