package broker

import "weir/broker/seqset"

// Store keeps queues and records through a power cut. Commit has one caller at
// a time; the other methods may run beside it.
type Store interface {
	// Restore returns what the store held when it was opened.
	Restore() Saved
	// Commit makes all of c durable, or none of it. After an error the broker
	// calls it again with the same c.
	Commit(c *Commit) error
	// Read returns a queue's stored entries from a sequence number on: about
	// limit bytes of them, and at least one if there is any. Entries lost to
	// damage are left out; an error means that it is worth trying again.
	Read(queue, from uint64, limit int64) (Page, error)
	// Scan visits, in key order, the records that have the prefix and are not
	// before from, until visit returns false. A value is valid during its call.
	Scan(prefix, from string, visit func(key string, value []byte) bool) error
	// Room returns how many more bytes of messages the store will take.
	Room() int64
}

// Saved is a store's content at start-up.
type Saved struct {
	// Time is that of the latest commit, or 0.
	Time int64
	// LastQueueID is the highest that the store has seen; none is used twice.
	LastQueueID uint64
	Queues      []SavedQueue
}

// SavedQueue is a stored queue.
type SavedQueue struct {
	QueueInfo
	// Next is above every sequence number that the queue has stored.
	Next uint64
	Live seqset.Set
}

// QueueInfo describes a queue as of a commit.
type QueueInfo struct {
	ID      uint64
	Name    string
	Durable bool
	// Bytes is the size of the messages that it holds.
	Bytes int64
}

// Commit is everything that changed since the commit before it.
type Commit struct {
	Time int64
	// Messages holds each payload once, however many queues take it.
	Messages []*Message
	Queues   []Change
	Records  []Record
	// Anchor means that it makes a queue, or has a record that a backlog is no use
	// without, which the store should soon keep apart from the messages.
	Anchor bool
}

// Change is what happened to one queue.
type Change struct {
	QueueInfo
	Deleted bool
	// Added is in order of sequence, and follows everything added before.
	Added   []Run
	Removed []seqset.Range
}

// Run is Count entries with consecutive sequence numbers from Seq, which hold
// consecutive messages of their commit from Index, on the same terms.
type Run struct {
	Seq          uint64
	Index, Count uint32
	Grant        *Grant
}

// Add appends an entry to the change, and its message to the commit unless it is there.
func (c *Commit) Add(change *Change, e Entry) {
	m := e.Msg
	if int(m.index) >= len(c.Messages) || c.Messages[m.index] != m {
		m.index = uint32(len(c.Messages))
		c.Messages = append(c.Messages, m)
	}
	if n := len(change.Added); n > 0 {
		last := &change.Added[n-1]
		if last.Grant == e.Grant && last.Seq+uint64(last.Count) == e.Seq && last.Index+last.Count == m.index {
			last.Count++
			return
		}
	}
	change.Added = append(change.Added, Run{e.Seq, m.index, 1, e.Grant})
}

// Record is a piece of long-lived state. A nil Value deletes the key.
type Record struct {
	Key   string
	Value []byte
}

// Page is a stretch of a queue, read back from the store.
type Page struct {
	Entries []Entry
	// End is where the stretch ends: the store has no other entry before it.
	End uint64
	// Size is the memory that the messages' bytes take.
	Size int64
}
