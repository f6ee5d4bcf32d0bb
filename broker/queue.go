package broker

import (
	"time"

	"weir/internal/ring"
)

// QueueOptions says how a queue behaves. The options are not stored.
type QueueOptions struct {
	// Durable queues outlast a restart, and publishers wait for them. Others
	// use the disk only when they outgrow memory.
	Durable bool
	// KeepQoS0 makes the queue keep QoS 0 messages as it keeps the others.
	KeepQoS0 bool
	// Owner is the Publisher.Owner that NoLocal bindings keep out.
	Owner string

	// MaxMessages and MaxBytes limit the queue; 0 is no limit.
	MaxMessages uint64
	MaxBytes    int64
	// DropOldest makes room at the limit, rather than refusing. Messages that a
	// consumer holds, or that are scheduled, are not dropped and do not count.
	DropOldest bool

	// Priorities delivers by the priority header, and puts a message that falls
	// due ahead of its equals. Without it sequence numbers are in delivery order.
	Priorities bool
	// Exclusive gives everything to the consumer that has been there longest.
	Exclusive bool
	// MaxAge expires messages that have waited this long; 0 is no limit.
	MaxAge time.Duration
	// ExpiryAddress, unless it is empty, takes the messages that expire.
	ExpiryAddress string
	// LastValueKey names the header of which only the newest message is kept.
	LastValueKey string
	// Retention keeps messages for Replay, for this long after they arrive.
	Retention time.Duration
	Retry     RetryPolicy
}

func (o *QueueOptions) exceeded(messages uint64, bytes int64) bool {
	return o.MaxMessages > 0 && messages > o.MaxMessages || o.MaxBytes > 0 && bytes > o.MaxBytes
}

// Queue holds messages in order until a consumer acknowledges them.
//
// Its entries are in lanes, one for each priority in use. QoS 0 messages are
// not entries: they wait beside the main lane, in memory only, and are merged
// in at their place on delivery.
type Queue struct {
	name      string
	opts      QueueOptions
	claimed   bool
	deleted   bool
	isHistory bool // its messages go by their age alone
	paused    bool
	personal  bool // see Tx.Assign
	gated     bool // listed to be offered after the next commit
	touched   bool // likewise, at the end of the Tx
	screen    Permit

	main  lane
	lanes []*lane // in order of delivery

	bindings  bindingSet
	consumers []*Consumer
	nextOffer int    // the consumer whose turn is next
	promised  uint64 // messages set aside for consumers that were woken
	picky     int    // consumers that are selective or exclusive
	heldBytes int64
	feeds     []*Feed

	volatile      ring.Ring[volatile]
	volatileBytes int64
	crowded, slow bool // see Broker.Pace

	*extras
	pass, turn uint64 // the router's
	slot       int
	reserved   load // by the messages of a Send that is being checked

	counters Counters
	swept    uint64 // its traffic so far, as of the last sweep
}

// extras is the state of the features that most queues do not use. It is nil
// until one does.
type extras struct {
	named      *named
	groups     *[groupBuckets]*Consumer
	values     *valueIndex
	history    *history
	scheduled  load
	nextDue    int64 // of a scheduled message
	nextExpiry int64 // of an entry, if the queue has an expiry address
	// No scheduled message's key is below firstKey. A search from further back
	// would cross what the store keeps of all that have gone.
	firstKey string
}

func (q *Queue) extra() *extras {
	if q.extras == nil {
		q.extras = &extras{}
	}
	return q.extras
}

// load is an amount of messages.
type load struct {
	messages uint64
	bytes    int64
}

func (l *load) add(size int64)    { l.messages, l.bytes = l.messages+1, l.bytes+size }
func (l *load) remove(size int64) { l.messages, l.bytes = l.messages-1, l.bytes-size }

// Name returns the queue's name.
func (q *Queue) Name() string { return q.name }

// ID returns a number that no other queue of this store has had.
func (q *Queue) ID() uint64 { return q.main.id }

func (q *Queue) ready() (n uint64) {
	for _, l := range q.lanes {
		n += l.ready.Len()
	}
	return n
}

// load returns everything that the queue holds, but QoS 0 messages.
func (q *Queue) load() (total load) {
	if q.extras != nil {
		total = q.scheduled
	}
	for _, l := range q.lanes {
		total.messages, total.bytes = total.messages+l.depth(), total.bytes+l.bytes
	}
	return total
}

func (b *Broker) addQueue(name string) *Queue {
	q := &Queue{name: name}
	q.main.init(q, 0)
	q.lanes = []*lane{&q.main}
	b.queues[name], b.state = q, b.state+q.cost()
	return q
}

func (b *Broker) newID() uint64 {
	b.lastID++
	return b.lastID
}

// Declare returns the queue of this name, making it if there is none, and sets
// its options. A queue that is durable stays so.
func (tx *Tx) Declare(name string, opts QueueOptions) *Queue {
	q := tx.b.queues[name]
	if q == nil {
		q = tx.b.addQueue(name)
		q.main.id = tx.b.newID()
	}
	was := q.opts.Durable
	opts.Durable = opts.Durable || was
	if q.extras != nil && opts.LastValueKey != q.opts.LastValueKey {
		q.values = nil
	}
	q.opts, q.claimed = opts, true
	if opts.Durable && !was {
		for _, l := range q.lanes {
			tx.startStoring(l)
		}
	}
	if opts.Retention > 0 {
		tx.keepHistory(q)
	} else if q.extras != nil && q.history != nil {
		tx.DeleteQueue(q.history.Queue)
		q.history = nil
	}
	if opts.ExpiryAddress != "" && q.ready() > 0 {
		q.extra().nextExpiry = 1 // not known
	}
	tx.touch(q)
	return q
}

// Queue returns the queue of this name, or nil.
func (tx *Tx) Queue(name string) *Queue { return tx.b.queues[name] }

// Depth returns how many messages the queue holds, not counting QoS 0 ones.
func (tx *Tx) Depth(q *Queue) uint64 { return q.load().messages }

// The next four are for queues without priorities.

// Next returns the sequence number that the queue's next entry will have.
func (tx *Tx) Next(q *Queue) uint64 { return q.main.next }

// Front returns the sequence number of the first entry that no consumer holds.
func (tx *Tx) Front(q *Queue) (seq uint64, ok bool) { return q.main.ready.Next(0) }

// Sent returns the sequence number below which the queue's entries have been
// delivered before.
func (tx *Tx) Sent(q *Queue) uint64 { return q.main.sent }

// SetSent restores Sent, which is not stored, after a restart.
func (tx *Tx) SetSent(q *Queue, seq uint64) {
	q.main.sent, q.main.returned = min(seq, q.main.next), q.main.ready.Within(0, seq)
	q.main.front = front{}
}

// restore rebuilds the queues from their stored lanes, and deletes those that
// were there only because they had outgrown memory.
func (tx *Tx) restore(lanes []SavedQueue) {
	b := tx.b
	for _, saved := range lanes {
		q := b.queues[saved.Name]
		if q == nil {
			q = b.addQueue(saved.Name)
		}
		q.opts.Durable = q.opts.Durable || saved.Durable
		q.laneOf(saved.Next).restore(saved)
		q.counters.Accepted += saved.Live.Len()
	}
	for _, q := range b.queues {
		if q.main.id == 0 {
			q.main.id, q.main.storeFrom = b.newID(), 0
		}
		if !q.opts.Durable {
			tx.DeleteQueue(q)
		}
	}
}

// DeleteQueue discards a queue with its bindings, consumers and messages.
func (tx *Tx) DeleteQueue(q *Queue) {
	if q.deleted {
		return
	}
	for len(q.consumers) > 0 {
		tx.Detach(q.consumers[0])
	}
	for _, filter := range q.bindings.filters() {
		tx.Unbind(q, filter)
	}
	for len(q.feeds) > 0 {
		tx.CloseFeed(q.feeds[0])
	}
	tx.b.count(q, Discarded, q.load().messages)
	for _, l := range q.lanes {
		tx.discard(l)
	}
	q.deleted = true
	delete(tx.b.queues, q.name)
	tx.b.state -= q.cost()
	tx.SetPaused(q, false)
	if q.extras == nil {
		return
	}
	if q.values = nil; q.scheduled.messages > 0 {
		tx.schedulerDue(q, 1) // to delete them
	}
	if q.history != nil {
		tx.DeleteQueue(q.history.Queue)
	}
	if q.named != nil && !q.named.declared {
		tx.b.created--
		tx.Delete(definitionPrefix + q.name)
	}
}

// DeleteEmptyOrphans deletes the restored queues that nobody has declared and
// that hold nothing. The others stay, flagged, until somebody does.
func (tx *Tx) DeleteEmptyOrphans() {
	for _, q := range tx.b.queues {
		if !q.claimed && q.load().messages == 0 {
			tx.DeleteQueue(q)
		}
	}
}

// enqueue adds a message that has been admitted.
func (tx *Tx) enqueue(q *Queue, m *Message, grant *Grant) {
	if min(m.QoS, grant.QoS) == 0 && !q.opts.KeepQoS0 {
		tx.enqueueVolatile(q, m, grant)
		return
	}
	q.counters.Accepted++
	tx.place(q, m, grant, inTurn)
}

// place adds an entry to the lane for its priority and standing.
func (tx *Tx) place(q *Queue, m *Message, grant *Grant, s standing) {
	l := &q.main
	if q.opts.Priorities && (s != inTurn || m.priority != 0) {
		l = tx.laneFor(q, m.Priority(), s)
	}
	seq := tx.push(l, m, grant)
	if q.extras == nil && q.opts.LastValueKey == "" && q.opts.ExpiryAddress == "" {
		return
	}
	if q.opts.LastValueKey != "" {
		tx.supersede(q, Entry{m, grant, seq})
	}
	if q.opts.ExpiryAddress != "" {
		q.extra().nextExpiry = earlier(q.extra().nextExpiry, m.Expires)
	}
	if q.extras != nil && q.history != nil {
		tx.record(q.history, Entry{m, grant, seq})
	}
}

// earlier returns the earlier of two times, where 0 is never.
func earlier(a, b int64) int64 {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}

// lapsed reports whether a message with these times has expired in the queue.
func (q *Queue) lapsed(received, expires, now int64) bool {
	return lapsed(expires, now) && !q.isHistory || q.opts.MaxAge > 0 && received+q.opts.MaxAge.Milliseconds() < now
}

func (q *Queue) overflowing() bool {
	if !q.opts.DropOldest {
		return false
	}
	var bytes int64
	for _, l := range q.lanes {
		bytes += l.bytes
	}
	return q.opts.exceeded(q.ready(), bytes-q.heldBytes)
}

// trim drops entries from the front for as long as they are expired or over the
// limit, and notes those that it stops at.
func (tx *Tx) trim(q *Queue) {
	for {
		var oldest *lane
		for _, l := range q.lanes {
			if !tx.trimExpired(l) {
				return
			}
			if l.ready.Len() > 0 && (oldest == nil || l.front.time <= oldest.front.time) {
				oldest = l
			}
		}
		if oldest == nil || !q.overflowing() {
			return
		}
		e, ok := tx.fetch(&oldest.head, oldest.ready.Min())
		if !ok {
			return
		}
		tx.dropReady(oldest, e, Overflow)
	}
}

// trimExpired reports whether the lane's front is now known.
func (tx *Tx) trimExpired(l *lane) bool {
	for l.ready.Len() > 0 && (l.front.seq != l.ready.Min() || l.q.lapsed(l.front.time, l.front.expires, tx.now)) {
		e, ok := tx.fetch(&l.head, l.ready.Min())
		if !ok {
			return false
		}
		if l.front = l.frontOf(e); l.q.lapsed(l.front.time, l.front.expires, tx.now) {
			tx.expire(l, e)
		}
	}
	return true
}

// take removes an entry from those that are ready.
func (tx *Tx) take(l *lane, e Entry) {
	if l.ready.Remove(e.Seq, e.Seq+1); l.q.opts.LastValueKey != "" {
		l.q.unindex(e)
	}
}

func (tx *Tx) dropReady(l *lane, e Entry, cause Cause) {
	tx.take(l, e)
	tx.b.count(l.q, cause, 1)
	tx.settle(l, e.Seq, e.Msg.Size())
}

func (tx *Tx) expire(l *lane, e Entry) {
	cause := Expired
	if tx.reroute(l.q, e.Msg, l.q.opts.ExpiryAddress, "expired") {
		cause = MovedExpired
	}
	tx.dropReady(l, e, cause)
}
