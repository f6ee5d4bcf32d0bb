package mqttsn

import (
	"slices"
	"time"

	"weir/broker/mqttsn/packet"
)

// maxRemembered and maxAwaited limit a sensor's recent and unanswered requests.
const maxRemembered, maxAwaited = 64, 64

// exchange is a PUBLISH, PUBREL, SUBSCRIBE or UNSUBSCRIBE, and its answer.
type exchange struct {
	sum            uint64 // of its contents
	at             time.Duration
	msgID, topicID uint16
	asked          packet.Type
	qos            int8
	dup            bool

	answered bool
	answer   packet.Type
	code     packet.Code
	// released is a QoS 2 message whose PUBREL has come.
	released bool
	// doubtful means that a CONNECT has come since, so a sensor that was reset
	// may be using the identifier again.
	doubtful bool
	// muted keeps the answer back, as the sensor would take it for another's.
	muted bool
}

func (e *exchange) reply() *packet.Packet {
	return &packet.Packet{Type: e.answer, MsgID: e.msgID, TopicID: e.topicID, QoS: e.qos, Code: e.code}
}

func (e *exchange) isPublish() bool { return e.asked == packet.Publish }

// history tells a copy of a request from a new one, which TCP does for MQTT.
// Where it cannot tell, it never acknowledges what it has not passed on.
type history struct {
	recent  []*exchange // the oldest first
	awaited []*exchange // what the session has yet to answer, in order
}

// verdict is what to do with a request.
type verdict uint8

const (
	carryOut verdict = iota
	// ignore is safe either way: a new request will be sent again.
	ignore
	answerAgain
)

// judge looks for an earlier copy of a request.
func (h *history) judge(e *exchange, lateness time.Duration) (verdict, *exchange) {
	i := slices.IndexFunc(h.recent, func(old *exchange) bool { return old.sum == e.sum })
	if i < 0 {
		return carryOut, nil
	}
	old := h.recent[i]
	alike := func(other *exchange) bool { return other.isPublish() == e.isPublish() }
	young, latest := e.at-old.at < lateness, !slices.ContainsFunc(h.recent[i+1:], alike)
	// Some clients give every request the same identifier.
	counts := slices.ContainsFunc(h.recent, func(other *exchange) bool { return alike(other) && other.msgID != e.msgID })
	switch {
	case !old.answered:
		return ignore, old
	case old.code != packet.Accepted:
	case old.answer == packet.Pubrec && !old.released:
		return answerAgain, old
	case old.answer == packet.Pubrec:
		if young {
			return ignore, old
		}
	case old.doubtful:
	case latest && (young || e.dup) && (counts || !e.isPublish()):
		return answerAgain, old
	case young && counts:
		return ignore, old
	}
	h.recent = slices.Delete(h.recent, i, i+1)
	return carryOut, nil
}

// remember notes a request that goes to the session. It reports whether it takes
// the identifier of a QoS 2 message that the sensor never released.
func (h *history) remember(e *exchange, lateness time.Duration) (abandons bool) {
	h.recent = slices.DeleteFunc(h.recent, func(old *exchange) bool {
		if old.msgID != e.msgID || old.isPublish() != e.isPublish() {
			return false
		}
		unreleased := old.isPublish() && old.qos == 2 && !old.released
		old.muted, abandons = true, abandons || unreleased
		return unreleased || !old.answered
	})
	stale := max(0, len(h.recent)+1-maxRemembered)
	for stale < len(h.recent)-1 && e.at-h.recent[stale].at >= lateness {
		stale++
	}
	h.recent = append(slices.Delete(h.recent, 0, stale), e)
	return abandons
}

// release notes a PUBREL, and reports false if its message has had no PUBREC yet.
func (h *history) release(msgID uint16, now time.Duration) bool {
	for _, e := range h.recent {
		if e.isPublish() && e.qos == 2 && e.msgID == msgID && !e.released {
			e.released, e.at = e.answered, now
			return e.answered
		}
	}
	return true
}

func (h *history) doubt() {
	for _, e := range h.recent {
		e.doubtful = true
	}
}
