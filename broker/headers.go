package broker

import (
	"strconv"

	"weir/broker/props"
	"weir/broker/topic"
)

// The headers that the broker acts on, whichever protocol brought them. They
// have Artemis's names.
const (
	PriorityHeader  = "priority"
	GroupHeader     = "JMSXGroupID"
	DuplicateHeader = "_AMQ_DUPL_ID"
	// DelayHeader is in milliseconds, and DueHeader in Unix milliseconds.
	DelayHeader = "AMQ_SCHEDULED_DELAY"
	DueHeader   = "AMQ_SCHEDULED_TIME"

	// These are added to a message that is diverted, expired or dead-lettered.
	OriginAddressHeader = "_AMQ_ORIG_ADDRESS"
	OriginQueueHeader   = "_AMQ_ORIG_QUEUE"
	ReasonHeader        = "weir-reason"

	coreGroupHeader = "_AMQ_GROUP_ID"
	coreDueHeader   = "_AMQ_SCHED_DELIVERY"
)

// DefaultPriority is the priority of a message that gives none.
const DefaultPriority = 4

// maxDelay keeps a delay from overflowing the clock: about a hundred years.
const maxDelay = 100 * 365 * 24 * 3600 * 1000

func isSchedule(key string) bool {
	return key == DelayHeader || key == DueHeader || key == coreDueHeader
}

// readHeaders takes a new message's priority and group, and returns when it is
// due, or 0, and its duplicate identifier. A value that makes no sense is left
// as an ordinary header. Of several, the first counts.
func (tx *Tx) readHeaders(m *Message) (due int64, duplicateID string) {
	var timed, ranked bool
	for p := range props.All(m.Props) {
		switch key := p.Key; {
		case key == PriorityHeader && !ranked && len(p.Value) == 1 && p.Value[0]-'0' <= 9:
			m.priority, ranked = int8(p.Value[0]-'0')-DefaultPriority, true
		case key == GroupHeader || key == coreGroupHeader:
			m.grouped = true
		case key == DuplicateHeader && duplicateID == "":
			duplicateID = p.Value
		case !timed && isSchedule(key):
			if n, err := strconv.ParseInt(p.Value, 10, 64); err == nil && key == DelayHeader {
				due, timed = tx.now+min(n, maxDelay), true
			} else if err == nil {
				due, timed = min(tx.b.FromWall(n), tx.now+maxDelay), true
			}
		}
	}
	if timed { // or the next broker would delay it again
		m.Props = props.Without(m.Props, isSchedule)
	}
	if due <= tx.now {
		due = 0
	}
	return due, duplicateID
}

// Unlabel takes from a message that is not yet published what would have it
// taken for one that has been: its duplicate identifier, and its priority and
// group until its headers are read again.
func (m *Message) Unlabel() {
	m.Props, m.priority, m.grouped = props.Without(m.Props, func(key string) bool { return key == DuplicateHeader }), 0, false
}

func (m *Message) group() string {
	group, ok := props.Find(m.Props, props.User, GroupHeader)
	if !ok {
		group, _ = props.Find(m.Props, props.User, coreGroupHeader)
	}
	return group
}

// fields shows a message to a selector.
type fields struct {
	*Message
	b *Broker
}

// fieldsOf returns m's fields, valid until the next call.
func (b *Broker) fieldsOf(m *Message) *fields {
	b.fields = fields{m, b}
	return &b.fields
}

func (f *fields) matches(m Match) bool { return topic.Match(m.Filter, f.Topic) && m.Selector.Match(f) }

// Matches reports whether a message that is not yet published matches.
func (b *Broker) Matches(match Match, m *Message) bool {
	return topic.Match(match.Filter, m.Topic) && (match.Selector == nil || match.Selector.Match(&fields{m, b}))
}

// Field implements selector.Fields. A header of the message's own comes before
// the names that JMS and Artemis reserve.
func (f *fields) Field(name string) (string, bool) {
	if value, ok := props.Find(f.Props, props.User, name); ok {
		return value, true
	}
	number := func(n int64) (string, bool) { return strconv.FormatInt(n, 10), true }
	switch name {
	case "JMSPriority", "AMQPriority", PriorityHeader:
		return number(int64(f.Priority()))
	case "JMSTimestamp", "AMQTimestamp":
		return number(f.b.Wall(f.Time))
	case "JMSExpiration", "AMQExpiration":
		if f.Expires == 0 {
			return number(0)
		}
		return number(f.b.Wall(f.Expires))
	case "JMSXDeliveryCount":
		return number(int64(f.Attempts) + 1)
	case "AMQSize":
		return number(f.Size())
	case "JMSCorrelationID", "correlation-id":
		return props.Find(f.Props, props.Correlation, "")
	case "content-type":
		return props.Find(f.Props, props.ContentType, "")
	case "JMSType":
		return props.Find(f.Props, props.User, "type")
	case "AMQGroupID", GroupHeader:
		return f.group(), f.grouped
	case "AMQAddress":
		return f.Topic, true
	case "JMSDeliveryMode":
		return [...]string{"NON_PERSISTENT", "PERSISTENT"}[min(f.QoS, 1)], true
	case "AMQDurable":
		return [...]string{"NON_DURABLE", "DURABLE"}[min(f.QoS, 1)], true
	}
	return "", false
}
