package broker

import (
	"math"

	"weir/broker/seqset"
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
	// consumer holds are not dropped, and do not count.
	DropOldest bool
}

func (o *QueueOptions) exceeded(messages uint64, bytes int64) bool {
	return o.MaxMessages > 0 && messages > o.MaxMessages || o.MaxBytes > 0 && bytes > o.MaxBytes
}

// notStoring is Queue.storeFrom for a queue that keeps its messages in memory.
const notStoring = math.MaxUint64

// Queue holds messages in order until a consumer acknowledges them.
//
// Its entries are numbered densely. An entry is ready, or held by a consumer,
// or gone. Its message is in the tail, from its arrival until it is written and
// no longer worth keeping, and after that it is read back through the page.
//
// QoS 0 messages are not numbered. They wait beside the entries, in memory only,
// and are merged in at their place on delivery.
type Queue struct {
	id      uint64
	name    string
	opts    QueueOptions
	claimed bool
	deleted bool

	bindings  map[string]*bound
	consumers []*Consumer
	nextOffer int    // the consumer whose turn is next
	promised  uint64 // messages set aside for consumers that were woken

	next      uint64 // the next sequence number
	sent      uint64 // entries below this have been delivered before
	ready     seqset.Set
	held      uint64
	bytes     int64 // of ready and held entries
	heldBytes int64
	front     front

	tail                  ring.Ring[slot] // the entries just below next
	tailBytes             int64
	storeFrom             uint64     // entries from here on are owed to the disk
	staged                uint64     // entries below this have been given to a commit
	written               uint64     // entries below this are on disk, or gone
	removed               seqset.Set // staged entries that have gone since the last commit
	inStore, savedDurable bool       // what the store has been told
	dirty                 bool       // listed for the next commit
	gated                 bool       // listed to be offered after the next commit
	prompt                bool       // its consumer has lately been quicker than the disk

	page      []Entry
	pageBytes int64
	loading   bool
	feeds     []*Feed

	volatile      ring.Ring[volatile]
	volatileBytes int64
	crowded, slow bool // see Broker.Pace

	touched    bool
	pass, turn uint64 // the router's
	slot       int

	counters Counters
	swept    uint64 // its traffic so far, as of the last sweep
}

// slot is an entry of the tail. Its msg is nil once it has left memory.
type slot struct {
	msg   *Message
	grant *Grant
}

// front remembers the first ready entry, so that its age and expiry are known
// without keeping it in memory.
type front struct {
	seq           uint64
	time, expires int64
}

// Name returns the queue's name.
func (q *Queue) Name() string { return q.name }

func (q *Queue) depth() uint64 { return q.ready.Len() + q.held }
func (q *Queue) storing() bool { return q.storeFrom != notStoring }
func (q *Queue) base() uint64  { return q.next - uint64(q.tail.Len()) }

// Declare returns the queue of this name, making it if there is none, and sets
// its options. A queue that is durable stays so.
func (tx *Tx) Declare(name string, opts QueueOptions) *Queue {
	b := tx.b
	q := b.queues[name]
	if q == nil {
		b.lastID++
		q = &Queue{id: b.lastID, name: name, next: 1, storeFrom: notStoring}
		b.queues[name] = q
	}
	was := q.opts.Durable
	opts.Durable = opts.Durable || was
	q.opts, q.claimed = opts, true
	if opts.Durable && !was {
		tx.startStoring(q)
	}
	tx.touch(q)
	return q
}

// Queue returns the queue of this name, or nil.
func (tx *Tx) Queue(name string) *Queue { return tx.b.queues[name] }

// Depth returns how many messages the queue holds, not counting QoS 0 ones.
func (tx *Tx) Depth(q *Queue) uint64 { return q.depth() }

// Next returns the sequence number that the queue's next entry will have.
func (tx *Tx) Next(q *Queue) uint64 { return q.next }

// Front returns the sequence number of the first entry that no consumer holds.
func (tx *Tx) Front(q *Queue) (seq uint64, ok bool) { return q.ready.Next(0) }

// Sent returns the sequence number below which the queue's entries have been
// delivered before.
func (tx *Tx) Sent(q *Queue) uint64 { return q.sent }

// SetSent restores Sent, which is not stored, after a restart.
func (tx *Tx) SetSent(q *Queue, seq uint64) { q.sent = min(seq, q.next) }

func (tx *Tx) restore(saved SavedQueue) {
	q := &Queue{
		id: saved.ID, name: saved.Name, opts: QueueOptions{Durable: saved.Durable}, inStore: true, savedDurable: saved.Durable,
		next: max(saved.Next, 1), staged: saved.Next, written: saved.Next, ready: saved.Live,
	}
	if q.depth() > 0 {
		q.bytes = saved.Bytes
	}
	tx.b.queues[q.name] = q
	if !saved.Durable {
		tx.DeleteQueue(q)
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
	for filter := range q.bindings {
		tx.Unbind(q, filter)
	}
	for seq := q.base(); seq < q.next; seq++ {
		tx.forgive(q, seq)
		tx.evict(q, seq)
	}
	tx.b.count(q, Discarded, q.depth())
	tx.dropPage(q)
	q.ready, q.bytes, q.deleted = seqset.Set{}, 0, true
	delete(tx.b.queues, q.name)
	if q.inStore {
		tx.markDirty(q)
		tx.commitWithin(lazyDelay)
	}
}

// DeleteEmptyOrphans deletes the restored queues that nobody has declared and
// that hold nothing. The others stay, flagged, until somebody does.
func (tx *Tx) DeleteEmptyOrphans() {
	for _, q := range tx.b.queues {
		if !q.claimed && q.depth() == 0 {
			tx.DeleteQueue(q)
		}
	}
}

func (tx *Tx) enqueue(q *Queue, m *Message, grant *Grant) {
	if min(m.QoS, grant.QoS) == 0 && !q.opts.KeepQoS0 {
		tx.enqueueVolatile(q, m, grant)
		return
	}
	if !q.storing() && q.tailBytes > tx.b.queueBudget() {
		tx.startStoring(q)
	}
	if q.storing() {
		h := hasteWaiting
		switch {
		case m.QoS == 0:
			h = hasteLazy
		case m.QoS == 2:
			h = hasteNow
		case q.prompt:
			h = hasteRacing
		}
		tx.await(h).owed++
		tx.markDirty(q)
	}
	tx.b.ref(m)
	q.tail.Push(slot{m, grant})
	q.tailBytes += m.Size() + messageOverhead
	q.ready.Add(q.next, q.next+1)
	q.next++
	q.bytes += m.Size()
	q.counters.Accepted++
	tx.touch(q)
}

// startStoring sends what the queue holds, and all that follows, to the disk.
func (tx *Tx) startStoring(q *Queue) {
	q.storeFrom = min(q.storeFrom, q.next)
	tx.markDirty(q)
	if q.depth() > 0 {
		tx.commitWithin(0)
	} else {
		tx.commitWithin(lazyDelay)
	}
}

// settle removes an entry that is neither ready nor held any more.
func (tx *Tx) settle(q *Queue, seq uint64, size int64) {
	tx.forgive(q, seq)
	tx.evict(q, seq)
	q.bytes -= size
	if seq < q.staged {
		q.removed.Add(seq, seq+1)
		tx.markDirty(q)
		tx.commitWithin(lazyDelay)
	}
	if q.depth() == 0 {
		q.bytes = 0 // the size of entries lost to damage is not known
		if !q.opts.Durable {
			q.storeFrom = notStoring
		}
	}
}

// forgive notes that an entry no longer needs the disk, which may be the last
// thing that its publisher was waiting for.
func (tx *Tx) forgive(q *Queue, seq uint64) {
	s := q.inTail(seq)
	if s == nil || seq < q.storeFrom || !s.msg.receipt.pending() {
		return
	}
	r := s.msg.receipt
	q.prompt = len(q.consumers) > 0 && tx.elapsed-r.began < tx.b.syncTime
	if r.owed--; r.owed == 0 && !r.pinned && r != tx.receipt {
		tx.finish(r)
	}
}

// first returns the first ready entry, or nothing if it is still to be read back.
func (tx *Tx) first(q *Queue) (Entry, bool) {
	seq := q.ready.Min()
	if s := q.inTail(seq); s != nil {
		return Entry{s.msg, s.grant, seq}, true
	}
	for len(q.page) > 0 && q.page[0].Seq < seq {
		q.page = q.page[1:]
	}
	if len(q.page) > 0 && q.page[0].Seq == seq {
		return q.page[0], true
	}
	tx.requestLoad(q)
	return Entry{}, false
}

func (q *Queue) overflowing() bool {
	return q.opts.DropOldest && q.opts.exceeded(q.ready.Len(), q.bytes-q.heldBytes)
}

// trim drops entries from the front for as long as they are expired or over
// the limit, and notes the entry that it stops at.
func (tx *Tx) trim(q *Queue) {
	for q.ready.Len() > 0 {
		over := q.overflowing()
		if q.front.seq == q.ready.Min() && !over && !lapsed(q.front.expires, tx.now) {
			return
		}
		e, ok := tx.first(q)
		if !ok {
			return
		}
		q.front = front{e.Seq, e.Msg.Time, e.Msg.Expires}
		if e.Msg.expired(tx.now) {
			tx.dropReady(q, e, Expired)
		} else if over {
			tx.dropReady(q, e, Overflow)
		}
	}
}

func (tx *Tx) dropReady(q *Queue, e Entry, cause Cause) {
	q.ready.Remove(e.Seq, e.Seq+1)
	tx.b.count(q, cause, 1)
	tx.settle(q, e.Seq, e.Msg.Size())
}
