package stomp

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"weir/bridge"
	"weir/broker"
	"weir/broker/front"
	"weir/broker/stomp/frame"
)

const (
	prefetch = 1000
	// A server hangs up on a SUBSCRIBE that it refuses, so that route is left
	// out for refusedPause, and the others work meanwhile.
	refusedPause = time.Minute
	// subscribeReceipt starts the receipt of a SUBSCRIBE, and the route's number ends it.
	subscribeReceipt = "in-"
)

type refusal struct {
	until  time.Time
	reason error
}

// appendSubscriptions appends a SUBSCRIBE for each in route that is due one.
func (l *link) appendSubscriptions(out []byte) []byte {
	if len(l.unsubscribed) == 0 {
		return out
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unsubscribed = slices.DeleteFunc(l.unsubscribed, func(i int) bool {
		switch route := &l.In[i]; {
		case l.product == "RabbitMQ" && route.FromQueue() && route.Selector != nil:
			l.problem = fmt.Errorf("the in route %q gets nothing: RabbitMQ cannot apply a selector to a queue", route.Label())
		case time.Now().Before(l.refusals[i].until):
			l.problem = l.refusals[i].reason
			return false
		default:
			f := l.subscription(i)
			out = f.Append(out, l.version)
		}
		return true
	})
	return out
}

func (l *link) subscription(i int) frame.Frame {
	route, rest := &l.In[i], "#"
	if l.product == "ActiveMQ" {
		rest = ">"
	}
	headers := append(l.destination(route.Source(rest), route.Anycast, "subscription-type"), header("id", strconv.Itoa(i)),
		header("receipt", subscribeReceipt+strconv.Itoa(i)), header("ack", "client-individual"), header("prefetch-count", strconv.Itoa(prefetch)))
	if l.isArtemis() {
		headers = append(headers, header("consumer-window-size", strconv.Itoa(1<<20)))
	}
	switch name := route.Subscription(); {
	case route.FromQueue() && route.Selector != nil:
		headers = append(headers, header("selector", route.Selector.String()))
	case route.FromQueue():
	case l.product == "RabbitMQ":
		headers = append(headers, header("durable", "true"), header("auto-delete", "false"), header("x-queue-name", l.ClientID+"."+name))
	default:
		headers = append(headers, header("durable-subscription-name", name), header("activemq.subscriptionName", name))
	}
	return frame.Frame{Command: "SUBSCRIBE", Headers: headers}
}

func (l *link) Receive(into *bridge.Arrivals) error {
	readErr := l.conn.Receive(l.in.Feed)
	l.mu.Lock()
	into.Problem, l.problem = l.problem, nil
	l.mu.Unlock()
	for into.Pinned = int64(l.in.Size); ; {
		f := &l.frame
		whole, err := l.in.Next(f)
		switch into.Midway = l.in.Midway(); {
		case f.Command == "MESSAGE" && errors.Is(err, frame.ErrTooLarge):
			into.Messages, into.Problem = append(into.Messages, bridge.Incoming{ID: l.prepare("NACK", f)}), l.TooLarge()
		case !whole:
			return cmp.Or(err, readErr)
		case f.Command == "RECEIPT":
			if id, err := strconv.ParseUint(f.Get("receipt-id"), 10, 64); err == nil {
				into.Outcomes = append(into.Outcomes, bridge.Outcome{ID: id})
			}
		case f.Command == "MESSAGE":
			into.Messages = append(into.Messages, l.incoming(f))
		default:
			return l.failed(f)
		}
	}
}

// failed returns the error for an ERROR frame. STOMP has no codes, so a server
// that has no room is known by its words, outside any names that it quotes.
func (l *link) failed(f *frame.Frame) error {
	err := serverError(f)
	number, subscribing := strings.CutPrefix(f.Get("receipt-id"), subscribeReceipt)
	if i, _ := strconv.Atoi(number); subscribing && i >= 0 && i < len(l.In) {
		err = fmt.Errorf("the in route %q gets nothing: %w", l.In[i].Label(), err)
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.refusals == nil {
			l.refusals = map[int]refusal{}
		}
		l.refusals[i] = refusal{time.Now().Add(refusedPause), err}
	}
	words := regexp.MustCompile(`"[^"]*"`).ReplaceAllString(err.Error(), "")
	noRoom := regexp.MustCompile(`(?i) is full| limit.* reached| at its limit|disk capacity| is stopping|shutting down|been shutdown`)
	if subscribing || f.Get("receipt-id") == "" && len(l.In) > 0 || noRoom.MatchString(words) {
		return fmt.Errorf("%w: %w", bridge.ErrStalled, err)
	}
	return err
}

// prepare keeps the ACK or NACK of a message, and returns its ID for Confirm.
func (l *link) prepare(command string, f *frame.Frame) uint64 {
	answer := frame.Frame{Command: command, Headers: []frame.Header{header("id", f.Get("ack"))}}
	if l.version != frame.V12 {
		answer.Headers = []frame.Header{header("message-id", f.Get("message-id")), header("subscription", f.Get("subscription"))}
	}
	if command == "NACK" {
		answer.Headers = append(answer.Headers, header("requeue", "false"))
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lastIn++
	l.acks[l.lastIn] = answer.Append(nil, l.version)
	return l.lastIn
}

func (l *link) incoming(f *frame.Frame) bridge.Incoming {
	in := bridge.Incoming{ID: l.prepare("ACK", f), Msg: broker.Message{Payload: f.Body, QoS: 1}}
	if i, err := strconv.Atoi(f.Get("subscription")); err == nil && i >= 0 && i < len(l.In) {
		in.Route = &l.In[i]
		in.Msg.Topic = in.Route.TopicOf(f.Get("destination"))
	}
	draft := front.Draft{Message: &in.Msg, Broker: l.Broker}
	for _, h := range f.Headers {
		if !frame.IsFraming(h.Key) && h.Key != "persistent" && !bridge.IsSpent(h.Key) {
			_ = draft.Add(h.Key, h.Value) // a header that makes no sense here is left out
		}
	}
	return in
}
