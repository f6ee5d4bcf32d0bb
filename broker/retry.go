package broker

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"weir/broker/props"
	"weir/broker/topic"
)

// RetryPolicy says what becomes of a message that a consumer rejects.
type RetryPolicy struct {
	// Delay is the wait after the first failure. It doubles with each, up to MaxDelay.
	Delay, MaxDelay time.Duration
	// MaxAttempts is how many deliveries may fail; 0 is no limit.
	MaxAttempts int
	// DeadLetterAddress takes the message then. If it is empty, it is dropped.
	DeadLetterAddress string
}

// Rejection is a failed attempt at a message.
type Rejection struct {
	// Reason is recorded if it is dead-lettered.
	Reason string
	// Final dead-letters it at once. Prompt spares it the delay, and so keeps its place.
	Final, Prompt bool
}

// Reject counts a failed attempt against a held entry, which is then delivered
// again or dead-lettered, as its queue's policy says.
func (tx *Tx) Reject(c *Consumer, seq uint64, why Rejection) bool {
	l, _, ok := tx.unhold(c, seq)
	if !ok {
		return false
	}
	if s := l.inTail(seq); s != nil {
		tx.retry(l, Entry{s.msg, s.grant, seq}, why)
		return true
	}
	if l.failed == nil {
		l.failed, l.failures = &window{lane: l}, map[uint64]Rejection{}
	}
	l.held++
	l.failures[seq] = why
	tx.requestLoad(l.failed)
	return true
}

// retry replaces an entry that has failed with a copy, in this queue or another.
func (tx *Tx) retry(l *lane, e Entry, f Rejection) {
	q, policy, attempts := l.q, &l.q.opts.Retry, min(int(e.Msg.Attempts)+1, math.MaxUint16)
	exhausted := f.Final || policy.MaxAttempts > 0 && attempts >= policy.MaxAttempts
	switch {
	case exhausted && policy.DeadLetterAddress == "":
		tx.b.count(q, Rejected, 1)
	case exhausted && tx.reroute(q, e.Msg, policy.DeadLetterAddress, fmt.Sprintf("%s, on attempt %d", f.Reason, attempts)):
		tx.b.count(q, MovedRejected, 1)
	case q.takeBack(e.Seq):
		tx.dropReplaced(l, e.Seq, e.Msg.Size())
		return
	default: // which includes a message that is in the dead-letter queue already
		m := tx.copyOf(e.Msg)
		if m.Attempts = uint16(attempts); attempts == 1 {
			m.Origin = e.Seq
		}
		delay := policy.Delay
		for n := 1; n < attempts && delay > 0 && delay < policy.MaxDelay; n++ {
			delay = min(2*delay, policy.MaxDelay)
		}
		switch {
		case f.Prompt:
			tx.place(q, m, e.Grant, resumed)
		case delay > 0:
			tx.schedule(q, m, e.Grant, tx.now+max(1, delay.Milliseconds()))
			if q.rest(e.Seq, m); q.history != nil {
				q.history.resting[m.Origin] = true
			}
		default:
			tx.place(q, m, e.Grant, fallenDue)
		}
	}
	tx.settle(l, e.Seq, e.Msg.Size())
}

// reroute sends a copy of a message from a queue to an address, past any limit,
// with headers that say where it came from and why. A durable queue is made
// there if none would keep it. It reports false if there is nowhere else to go.
func (tx *Tx) reroute(from *Queue, original *Message, address, reason string) bool {
	if address == "" || original.Topic == address && from.opts.Priorities {
		return false
	}
	draft := *original
	draft.Topic, draft.Time, draft.Expires, draft.Attempts, draft.Retain, draft.QoS = address, tx.now, 0, 0, false, max(draft.QoS, 1)
	draft.Origin, draft.Rerouted = 0, true
	draft.Props = props.Without(draft.Props, isOrigin)
	origin := strings.TrimPrefix(from.name, namedPrefix)
	for _, header := range [][2]string{{OriginAddressHeader, original.Topic}, {OriginQueueHeader, origin}, {ReasonHeader, reason}} {
		draft.Props = props.AppendUser(draft.Props, header[0], strings.ToValidUTF8(header[1][:min(len(header[1]), props.MaxLength)], ""))
	}
	r := &tx.b.router
	targets := slices.Clone(r.route(r.lookup(address, from.opts.Owner), tx.b.fieldsOf(&draft), Either))
	targets = slices.DeleteFunc(targets, func(t target) bool { return t.queue == from || t.queue.screensOut(&draft) })
	if !slices.ContainsFunc(targets, func(t target) bool { return t.queue.extras != nil && t.queue.named != nil }) {
		q, _ := tx.openAt(address, nil)
		if q == nil || q == from {
			return false
		}
		targets = append(targets, target{q, &q.bindings.get(q.named.Address).Grant})
	}
	m := tx.copyOf(&draft)
	for _, t := range targets {
		tx.enqueue(t.queue, m, t.grant)
	}
	return true
}

func isOrigin(key string) bool {
	return key == OriginAddressHeader || key == OriginQueueHeader || key == ReasonHeader
}

// Retry sends messages of a dead-letter or expiry queue back to the queues that
// they came from. It also returns how many stayed, as their queues have gone or have no
// room, or as they were sent there and are no dead letters.
func (b *Broker) Retry(q *Queue, pick Pick) (p Pass, left uint64, err error) {
	p, err = b.each(q, pick, true, func(tx *Tx, item Item) verdict {
		draft := *item.Msg
		origin, _ := props.Find(draft.Props, props.User, OriginQueueHeader)
		to := cmp.Or(tx.named(origin), tx.Queue(origin))
		draft.Topic, _ = props.Find(draft.Props, props.User, OriginAddressHeader)
		if !draft.Rerouted || to == nil || !to.claimed || to == q || topic.CheckName(draft.Topic) != nil || errors.Is(tx.fits(to, draft.Size(), false), ErrQueueFull) {
			left++
			return ignore
		}
		draft.Props, draft.Time, draft.Attempts, draft.Origin, draft.Rerouted = props.Without(draft.Props, isOrigin), tx.now, 0, 0, false
		tx.enqueue(to, tx.copyOf(&draft), item.Grant)
		return carry
	})
	return p, left, err
}
