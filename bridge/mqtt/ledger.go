package mqtt

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"weir/broker"
	"weir/broker/front"
	"weir/broker/mqtt/wire"
)

// A ledger keeps the QoS 2 exchanges of one session on one server. A packet
// identifier is on disk before its PUBLISH is sent, and its release before its
// PUBREL, so after any crash the exchange goes on where the server thinks it is.
// A record is deleted only after its message has left its queue.
type ledger struct {
	prefix string // of its records' keys

	mu        sync.Mutex
	exchanges map[uint16]*exchange
	byMessage map[string]*exchange
	last      uint16
}

type exchange struct {
	// Message is the duplicate identifier.
	Message  string `json:"message"`
	Released bool   `json:"released,omitempty"`

	id uint16
	// claimed is set while it is this link's Outgoing with the ID outgoing.
	claimed  bool
	outgoing uint64
}

func (u *Upstream) ledgerPrefix() string { return "qos2/" + u.opts.Name + "/" }

// ledgerAt returns the ledger whose keys have a prefix. Call it with u.mu.
func (u *Upstream) ledgerAt(prefix string) *ledger {
	if u.ledgers[prefix] == nil {
		u.ledgers[prefix] = &ledger{prefix: prefix, exchanges: map[uint16]*exchange{}, byMessage: map[string]*exchange{}}
	}
	return u.ledgers[prefix]
}

func (u *Upstream) restoreLedgers() error {
	return u.opts.Broker.Records(u.ledgerPrefix(), func(key string, value []byte) {
		cut := strings.LastIndexByte(key, ' ') + 1
		id, err := strconv.ParseUint(key[cut:], 10, 16)
		if x := (&exchange{id: uint16(id)}); err == nil && json.Unmarshal(value, x) == nil {
			book := u.ledgerAt(key[:cut])
			book.exchanges[x.id], book.byMessage[x.Message] = x, x
		}
	})
}

// openLedger gives a link the exchanges of its session, when it first needs them.
func (l *link) openLedger() error {
	u := l.upstream
	u.mu.Lock()
	book := u.ledgerAt(fmt.Sprintf("%s%s %d ", u.ledgerPrefix(), l.server, l.role.Index))
	moved := u.current != "" && u.current != l.server
	u.current = l.server
	u.mu.Unlock()
	book.mu.Lock()
	for _, x := range book.exchanges {
		if x.claimed = false; !l.conn.Ack.SessionPresent { // the server may have lost the message with the session
			x.Released = false
		}
	}
	book.mu.Unlock()
	if l.ledger.Store(book); moved { // its messages have gone to another server meanwhile
		return l.closeUnclaimed()
	}
	return nil
}

// closeUnclaimed ends the exchanges whose messages have not come round again.
// The server would take a later message with one of their identifiers for a repeat.
func (l *link) closeUnclaimed() error {
	book := l.ledger.Load()
	if book == nil {
		return nil
	}
	var out []byte
	book.mu.Lock()
	for _, x := range book.exchanges {
		if !x.claimed {
			delete(book.byMessage, x.Message)
			out = wire.Ack{Type: wire.Pubrel, ID: x.id}.Append(out, l.conn.Version)
		}
	}
	book.mu.Unlock()
	return l.conn.Write(out)
}

// claim returns the exchange of a message, and whether it had one already.
func (book *ledger) claim(message string, outgoing uint64) (_ exchange, resumed bool) {
	book.mu.Lock()
	defer book.mu.Unlock()
	x, resumed := book.byMessage[message]
	for x == nil {
		book.last = (book.last + 1) % exactIDs
		if id := plainIDs + 1 + book.last; book.exchanges[id] == nil {
			x = &exchange{Message: message, id: id}
			book.exchanges[id], book.byMessage[message] = x, x
		}
	}
	x.claimed, x.outgoing = true, outgoing
	return *x, resumed
}

// advance notes the server's PUBREC or PUBCOMP, and returns the exchange.
func (book *ledger) advance(ack wire.Ack) (_ exchange, known bool) {
	book.mu.Lock()
	defer book.mu.Unlock()
	x := book.exchanges[ack.ID]
	if x == nil {
		return exchange{}, false
	}
	x.Released = x.Released || !ack.Reason.Failed()
	return *x, true
}

// store writes exchanges, and waits until they are on disk.
func (book *ledger) store(ctx context.Context, b *broker.Broker, exchanges []exchange) error {
	if len(exchanges) == 0 {
		return nil
	}
	return front.Do(ctx, b, nil, func(tx *broker.Tx) error {
		for _, x := range exchanges {
			record, _ := json.Marshal(x) // it always encodes
			tx.Put(book.prefix+strconv.Itoa(int(x.id)), record)
		}
		tx.Sync()
		return nil
	})
}

// forget deletes exchanges whose outcomes the bridge has acted on.
func (book *ledger) forget(b *broker.Broker, exchanges []exchange) {
	book.mu.Lock()
	defer book.mu.Unlock()
	tx := b.Begin(nil)
	defer tx.End()
	for _, x := range exchanges {
		if delete(book.exchanges, x.id); book.byMessage[x.Message] != nil && book.byMessage[x.Message].id == x.id {
			delete(book.byMessage, x.Message)
		}
		tx.Delete(book.prefix + strconv.Itoa(int(x.id)))
	}
}
