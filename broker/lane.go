package broker

import (
	"math"
	"slices"

	"weir/broker/seqset"
	"weir/internal/ring"
)

// lane is a run of a queue's entries, and what the store knows as a queue.
//
// Its entries are numbered densely. An entry is ready, or held, or gone. Its
// message is in the tail from its arrival until it is written and no longer
// worth keeping, and after that it is read back through a window.
type lane struct {
	q  *Queue
	id uint64

	next     uint64 // the next sequence number
	sent     uint64 // no entry from here on has been delivered
	ready    seqset.Set
	returned seqset.Set // ready entries that may have been
	held     uint64     // by consumers, or as failures
	bytes    int64      // of ready and held entries
	front    front
	head     window

	// failures holds the entries that were rejected and are to be read back.
	failures map[uint64]Rejection
	failed   *window

	tail                  ring.Ring[slot] // the entries just below next
	tailBytes             int64
	storeFrom             uint64     // entries from here on are owed to the disk
	staged                uint64     // entries below this have been given to a commit
	written               uint64     // entries below this are on disk, or gone
	removed               seqset.Set // staged entries that have gone since the last commit
	inStore, savedDurable bool       // what the store has been told
	dirty                 bool       // listed for the next commit
	prompt                bool       // its consumer has lately been quicker than the disk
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

// frontOf describes an entry. One that an MQTT client may have had at QoS 2 no
// longer expires, or its identifier would never be released: [MQTT-4.3.3-7].
func (l *lane) frontOf(e Entry) front {
	if e.Msg.Expires != 0 && l.awaitsRelease(e) {
		return front{e.Seq, e.Msg.Time, 0}
	}
	return front{e.Seq, e.Msg.Time, e.Msg.Expires}
}

// awaitsRelease reports whether an MQTT client may have had a ready entry at QoS 2.
func (l *lane) awaitsRelease(e Entry) bool {
	return e.QoS() == 2 && !l.q.opts.Priorities && l.returned.Contains(e.Seq)
}

const (
	// notStoring is lane.storeFrom while messages are kept in memory only.
	notStoring = math.MaxUint64
	// A sequence number's top bits say which lane it is in. They are 0 for the
	// main lane, and otherwise one more than the lane's rank.
	laneShift = 56
	mainRank  = standings * DefaultPriority
)

// standing orders the lanes of one priority. The highest is delivered first.
type standing uint8

const (
	inTurn standing = iota
	fallenDue
	// resumed is for an entry that was at the front, and failed with no delay to serve.
	resumed
	standings = 3
)

func (l *lane) init(q *Queue, code uint64) {
	l.q, l.next, l.storeFrom, l.head.lane = q, code<<laneShift+1, notStoring, l
}

func (l *lane) restore(saved SavedQueue) {
	l.id, l.inStore, l.savedDurable, l.storeFrom = saved.ID, true, saved.Durable, 0
	l.next, l.staged, l.written, l.ready = max(saved.Next, 1), saved.Next, saved.Next, saved.Live
	if l.ready.Len() > 0 {
		l.bytes = saved.Bytes
	}
}

func (l *lane) depth() uint64 { return l.ready.Len() + l.held }
func (l *lane) storing() bool { return l.storeFrom != notStoring }
func (l *lane) base() uint64  { return l.next - uint64(l.tail.Len()) }

func (l *lane) rank() uint64 {
	if code := l.next >> laneShift; code > 0 {
		return code - 1
	}
	return mainRank
}

// laneOf returns the lane of a sequence number, adding it if there is none.
func (q *Queue) laneOf(seq uint64) *lane {
	code := seq >> laneShift
	if code == 0 {
		return &q.main
	}
	i := 0
	for ; i < len(q.lanes) && q.lanes[i].rank() > code-1; i++ { //nolint:revive // it only looks
	}
	if i == len(q.lanes) || q.lanes[i].rank() != code-1 {
		l := &lane{}
		l.init(q, code)
		q.lanes = slices.Insert(slices.Clip(q.lanes), i, l) // a copy, as it may be being ranged over
	}
	return q.lanes[i]
}

// openLane is laneOf for a lane that is about to take an entry.
func (tx *Tx) openLane(q *Queue, seq uint64) *lane {
	l := q.laneOf(seq)
	if l.id == 0 {
		if l.id = tx.b.newID(); q.opts.Durable {
			l.storeFrom = 0
		}
	}
	return l
}

func (tx *Tx) laneFor(q *Queue, priority int, s standing) *lane {
	rank := uint64(standings*priority) + uint64(s)
	return tx.openLane(q, (rank+1)<<laneShift)
}

// push appends an entry, and returns its sequence number.
func (tx *Tx) push(l *lane, m *Message, grant *Grant) uint64 {
	if !l.storing() && l.tailBytes > tx.b.queueBudget() {
		tx.startStoring(l)
	}
	if l.storing() {
		h := hasteWaiting
		switch {
		case m.QoS == 0:
			h = hasteLazy
		case m.QoS == 2:
			h = hasteNow
		case l.prompt:
			h = hasteRacing
		}
		tx.await(h).owed++
		tx.markDirty(l)
	}
	tx.b.ref(m)
	l.tail.Push(slot{m, grant})
	l.tailBytes += m.Size() + messageOverhead
	l.ready.Add(l.next, l.next+1)
	l.next++
	l.bytes += m.Size()
	l.q.counters.Bytes += m.Size()
	tx.touch(l.q)
	return l.next - 1
}

// startStoring sends what the lane holds, and all that follows, to the disk.
func (tx *Tx) startStoring(l *lane) {
	l.storeFrom = min(l.storeFrom, l.next)
	tx.markDirty(l)
	if l.depth() > 0 {
		tx.commitWithin(0)
	} else {
		tx.commitWithin(lazyDelay)
	}
}

// settle removes an entry that is neither ready nor held any more.
func (tx *Tx) settle(l *lane, seq uint64, size int64) {
	if l.q.deleted {
		return
	}
	if s := l.inTail(seq); s != nil {
		tx.forgive(l, seq, s.msg.receipt)
		tx.evict(l, seq)
	}
	if x := l.q.extras; x != nil {
		if x.values != nil {
			x.values.settled(seq)
		}
		if x.history != nil {
			delete(x.history.copies, seq)
		}
	}
	l.bytes -= size
	l.returned.Remove(seq, seq+1)
	if seq < l.staged {
		l.removed.Add(seq, seq+1)
		tx.markDirty(l)
		tx.commitWithin(lazyDelay)
	}
	if l.depth() == 0 {
		l.bytes = 0 // the size of entries lost to damage is not known
		if !l.q.opts.Durable {
			l.storeFrom = notStoring
		}
	}
}

// forgive notes that an entry no longer needs the disk, which may be the last
// thing that its publisher was waiting for. That is not so if the Tx is carrying
// the message elsewhere: then it is safe only once the commit is done.
func (tx *Tx) forgive(l *lane, seq uint64, r *Receipt) {
	if seq < l.storeFrom || !r.pending() || tx.carrying {
		return
	}
	l.prompt = len(l.q.consumers) > 0 && tx.elapsed-r.began < tx.b.syncTime
	if r.owed--; r.needless() && r != tx.receipt {
		tx.finish(r)
	}
}

// discard empties the lane of a queue that is being deleted.
func (tx *Tx) discard(l *lane) {
	for l.tail.Len() > 0 {
		tx.forgive(l, l.base(), l.tail.At(0).msg.receipt)
		tx.evict(l, l.base())
	}
	tx.dropPage(&l.head)
	l.ready, l.held, l.bytes, l.failures = seqset.Set{}, 0, 0, nil
	if l.inStore {
		tx.markDirty(l)
		tx.commitWithin(lazyDelay)
	}
}
