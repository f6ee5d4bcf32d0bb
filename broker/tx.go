package broker

import "time"

// Tx is the broker, locked for one caller. Everything done through it is
// committed together. It must not be used after End, nor held across I/O.
type Tx struct {
	b       *Broker
	pub     *Publisher
	elapsed time.Duration // since the broker started
	now     int64         // the broker's clock
	receipt *Receipt
	haste   haste
	awaited bool // somebody waits to be told that it is done
	// carrying is set once it has moved a message from one place to another.
	carrying bool
	entries  int // that its messages have become
	plan     []routed
	wakers   []Waker
	touched  []*Queue // to offer to their consumers at End

	room      int64 // in the store, once roomKnown
	roomKnown bool
}

// Begin locks the broker. Messages and records of the Tx are pub's, which may
// be nil if nobody waits for them.
func (b *Broker) Begin(pub *Publisher) *Tx {
	tx := b.txs.Get().(*Tx)
	tx.pub = pub
	b.mu.Lock()
	tx.elapsed = time.Since(b.started)
	tx.now = b.epoch + tx.elapsed.Milliseconds()
	return tx
}

// Now returns the broker's clock as of Begin.
func (tx *Tx) Now() int64 { return tx.now }

// End unlocks the broker, and wakes each consumer that has work, once. It
// returns what to wait for before acknowledging the Tx, or nil for nothing.
func (tx *Tx) End() *Receipt {
	b := tx.b
	if tx.receipt != nil && b.resident > b.budget {
		tx.relieve()
	}
	for i := 0; i < len(tx.touched); i++ {
		q := tx.touched[i]
		tx.trim(q)
		tx.offer(q)
		q.touched = false
	}
	r := tx.submit()
	b.mu.Unlock()
	for _, w := range tx.wakers {
		w.Wake()
	}
	clear(tx.wakers)
	clear(tx.touched)
	*tx = Tx{b: b, wakers: tx.wakers[:0], touched: tx.touched[:0], plan: tx.plan}
	b.txs.Put(tx)
	return r
}

// Heavy reports whether the Tx has fanned out so much that its caller should end it, and go on in another.
func (tx *Tx) Heavy() bool { return tx.entries > 1<<17 }

// Then has End wake w.
func (tx *Tx) Then(w Waker) { tx.wakers = append(tx.wakers, w) }

func (tx *Tx) touch(q *Queue) {
	if !q.touched {
		q.touched = true
		tx.touched = append(tx.touched, q)
	}
}

// Put stores a record, with the Tx's messages if it has any. Unless Sync is
// called too, it may wait a moment for another commit. The value must not be
// nil, nor changed afterwards. A front end starts its keys with its own name.
func (tx *Tx) Put(key string, value []byte) {
	tx.b.records[key] = value
	tx.b.recordBytes += int64(len(key) + len(value))
	tx.commitWithin(lazyDelay)
}

// PutAnchor is Put for a record that a backlog is no use without, such as its subscription.
func (tx *Tx) PutAnchor(key string, value []byte) {
	tx.b.anchor = true
	tx.Put(key, value)
}

// Delete removes a record, as Put stores one.
func (tx *Tx) Delete(key string) { tx.Put(key, nil) }

// Sync makes the Tx's receipt wait for a commit of all that has happened so far.
func (tx *Tx) Sync() { tx.await(hasteNow).pinned = true }

// SyncSoon is Sync for a caller that can wait a moment.
func (tx *Tx) SyncSoon() { tx.await(hasteLazy).pinned = true }

// TrySync is Sync for as long as commits succeed. It is for replies that should
// follow the disk, but not hang on a broken one. Whatever else in the Tx needs
// the disk still keeps the receipt waiting.
func (tx *Tx) TrySync() {
	if tx.b.failure == nil {
		tx.await(hasteNow).trying = true
	}
}

// Receipt returns the Tx's receipt ahead of End.
func (tx *Tx) Receipt() *Receipt { return tx.own() }

// Failure returns the store's error for as long as commits are failing.
func (tx *Tx) Failure() error { return tx.b.failure }

// Pin says how much memory the Tx's messages share and so keep alive, such as
// the buffer that they were parsed from. Call it before publishing them.
func (tx *Tx) Pin(size int64, messages int) {
	r := tx.own()
	size += int64(messages) * messageOverhead
	r.size += size
	if r.refs > 0 {
		tx.b.resident += size
	}
}

// copyOf returns a copy of a message for the Tx to place. Entries that the Tx
// settles after this are safe only once its commit is done.
func (tx *Tx) copyOf(original *Message) *Message {
	var m *Message
	// A message that was read back shares a page, which the copy must not keep alive.
	if original.Size() < maxPage {
		m = original.detached()
	} else {
		m = new(*original)
	}
	m.receipt = tx.own()
	tx.Pin(m.Size(), 1)
	tx.carrying = true
	return m
}

// Move puts a copy of a held entry at the end of another queue, past any
// limit, and acknowledges the original in the same commit.
func (tx *Tx) Move(c *Consumer, e Entry, to *Queue, grant *Grant) {
	tx.enqueue(to, tx.copyOf(e.Msg), grant)
	tx.Ack(c, e.Seq)
}

// Enqueue adds a new message to one queue, past any limit.
func (tx *Tx) Enqueue(q *Queue, m *Message) {
	m.Time, m.receipt = tx.now, tx.own()
	tx.Pin(m.Size(), 1)
	tx.enqueue(q, m, &Grant{QoS: 2, KeepRetain: true})
}

// Atomic makes the Tx a transaction: nothing that it sends is delivered, and
// nothing that it acknowledges counts, until its commit is done.
func (tx *Tx) Atomic() {
	tx.Sync()
	tx.receipt.atomic, tx.carrying = true, true
}
