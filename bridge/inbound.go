package bridge

import (
	"cmp"
	"time"

	"weir/broker"
	"weir/broker/props"
	"weir/broker/topic"
)

// confirmation is incoming messages to confirm once their receipt is done.
type confirmation struct {
	receipt *broker.Receipt
	ids     []uint64
}

// receive takes what the server sends, and returns why it stopped.
func (u *uplink) receive() error {
	var got Arrivals
	for {
		err := u.link.Receive(&got)
		u.state.Lock()
		if u.heard = time.Now(); got.Midway {
			for i := range u.channels {
				u.channels[i].waitedFrom = u.heard
			}
		}
		err = cmp.Or(u.settle(got.Outcomes), err)
		if got.Problem != nil {
			u.complain(nil, got.Problem)
		}
		u.publish(&got)
		u.state.Unlock()
		if err != nil {
			return err
		}
		u.broker.Pace(&u.publisher)
		clear(got.Messages)
		got = Arrivals{Outcomes: got.Outcomes[:0], Messages: got.Messages[:0]}
	}
}

// localTopic returns the topic that a message's in route gives it, or "" if it
// is for none, or is one of this gateway's own.
func (b *Bridge) localTopic(in *Incoming) string {
	route, m := in.Route, &in.Msg
	for i := 0; i < len(b.config.In) && route == nil && m.Topic != ""; i++ {
		if b.broker.Matches(b.config.In[i].Match, m) {
			route = &b.config.In[i]
		}
	}
	if route == nil || m.Topic == "" {
		return ""
	}
	if in.Route != nil && !route.FromQueue() && !b.broker.Matches(broker.Match{Filter: m.Topic, Selector: route.Selector}, m) {
		return ""
	}
	local := route.AddPrefix + route.strip(m.Topic)
	gateway, _ := props.Find(m.Props, props.User, GatewayHeader)
	if origin, _ := props.Find(m.Props, props.User, TopicHeader); len(local) > topic.MaxLength || gateway == b.config.Gateway && origin == local {
		return ""
	}
	return local
}

// publish hands incoming messages to the broker. One that it refuses is left
// unconfirmed: waiting for room here would stop the acknowledgements that make it.
func (u *uplink) publish(got *Arrivals) {
	if len(got.Messages) == 0 {
		return
	}
	messages, ids := make([]broker.Message, len(got.Messages)), make([]uint64, 0, len(got.Messages))
	for i, in := range got.Messages {
		messages[i] = in.Msg
		messages[i].Topic = u.localTopic(&in)
	}
	var received, ignored uint64
	tx := u.broker.Begin(&u.publisher)
	tx.Pin(got.Pinned, len(messages))
	for i := range messages {
		if m := &messages[i]; m.Topic == "" {
			ignored++
		} else if tx.Publish(m) == nil {
			received++
		} else {
			u.refused = true
			continue
		}
		if id := got.Messages[i].ID; id != 0 {
			ids = append(ids, id)
		}
	}
	if receipt := tx.End(); len(ids) > 0 {
		u.confirms.Push(confirmation{receipt, ids})
	}
	u.wake.Wake()
	u.note(func(s *Status) { s.Received, s.Ignored = s.Received+received, s.Ignored+ignored })
}

// confirm tells the server of the messages that are now safe, in order.
func (u *uplink) confirm() error {
	var ids []uint64
	u.state.Lock()
	for u.confirms.Len() > 0 && u.confirms.At(0).receipt.Done() {
		ids = append(ids, u.confirms.Pop().ids...)
	}
	u.state.Unlock()
	if len(ids) == 0 {
		return nil
	}
	u.wrote = time.Now()
	return u.link.Confirm(ids)
}

func (u *uplink) canResume() bool {
	tx := u.broker.Begin(nil)
	defer tx.End()
	return tx.CanResume(&u.publisher)
}
