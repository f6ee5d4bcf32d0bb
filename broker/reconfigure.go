package broker

import (
	"cmp"
	"errors"
	"slices"
)

// Reconfigure takes new queues, diverts and defaults. Call it outside a Tx.
func (b *Broker) Reconfigure(opts Options) (err error) {
	tx := b.Begin(nil)
	b.opts.Queues, b.opts.Diverts, b.opts.Defaults = opts.Queues, opts.Diverts, opts.Defaults
	b.opts.DeleteAfter, b.opts.DuplicateIDs = cmp.Or(opts.DeleteAfter, DefaultDeleteAfter), cmp.Or(opts.DuplicateIDs, DefaultDuplicateIDs)
	b.router.diverts, b.opts.StateMemory = opts.Diverts, opts.StateMemory
	var unindexed []*Queue
	for _, q := range b.queues {
		switch {
		case q.extras == nil || q.named == nil:
		case !q.named.declared:
			_, failed := tx.define(q.named.Definition, opts.Defaults, false)
			err = errors.Join(err, failed)
		case !slices.ContainsFunc(opts.Queues, func(d DeclaredQueue) bool { return d.Name == q.named.Name }):
			tx.Abandon(q)
		}
	}
	for _, declared := range opts.Queues {
		was := tx.named(declared.Name)
		indexed := was != nil && was.opts.LastValueKey == declared.Options.LastValueKey
		q, failed := tx.define(declared.Definition, declared.Options, true)
		if err = errors.Join(err, failed); failed == nil && !indexed {
			unindexed = append(unindexed, q)
		}
	}
	tx.Reauthorize()
	tx.End()
	for _, q := range unindexed {
		err = errors.Join(err, b.IndexLastValues(q))
	}
	return err
}

// Abandon takes a queue out of use. If it holds messages it stays as an orphan,
// with no limit and no expiry, until it is declared again or emptied.
func (tx *Tx) Abandon(q *Queue) {
	tx.dismiss(q)
	if q.load().messages == 0 {
		tx.DeleteQueue(q)
		return
	}
	for _, filter := range q.bindings.filters() {
		tx.Unbind(q, filter)
	}
	tx.Declare(q.name, QueueOptions{Durable: true})
	if q.claimed, q.screen, q.personal = false, nil, false; q.extras != nil {
		q.named = nil
	}
}
