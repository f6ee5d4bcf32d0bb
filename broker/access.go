package broker

import (
	"errors"
	"fmt"
	"slices"
)

// Principal is who a client is. An anonymous one has no User.
type Principal struct {
	User   string `json:"user,omitempty"`
	Client string `json:"client,omitempty"`
}

// Permit says which topics' messages somebody may have. It is called with the broker's lock.
type Permit interface{ Permits(topic string) bool }

// Authority decides what clients may do. After its answers change, call Tx.Reauthorize.
type Authority interface {
	// Restricts reports whether there is an ACL.
	Restricts() bool
	Reader(who *Principal) Permit
	MayWrite(who Principal, topic string) bool
	// MayTake reports whether who may use what another has made for itself.
	MayTake(who, owner Principal) bool
	MayCreate(who Principal, def Definition) error
	// MayConsume also reports whether that covers all of the queue's messages.
	// If not, it covers those that who may read.
	MayConsume(who Principal, def Definition, declared bool) (all bool, err error)
}

// ErrNotYours refuses what belongs to another user.
var ErrNotYours = errors.New("it belongs to another user")

// nothing is the Permit of a consumer that has lost its right to a queue.
type nothing struct{}

func (nothing) Permits(string) bool { return false }

// Assign makes a queue one client's own. It is given only what that client may
// read, and drops what it holds if the right is withdrawn. Nil changes nothing.
func (tx *Tx) Assign(q *Queue, who *Principal) {
	if who != nil {
		tx.Screen(q, tx.b.opts.Authority.Reader(who))
		q.personal = true
	}
}

// Screen keeps what permit refuses from being routed to a queue.
func (tx *Tx) Screen(q *Queue, permit Permit) {
	if q.screen = permit; len(q.bindings) > 0 {
		tx.b.router.generation++
	}
}

func (q *Queue) screensOut(topic string) bool { return q.screen != nil && !q.screen.Permits(topic) }

// MayConsume reports why a client may not consume from a queue. Nil may.
func (tx *Tx) MayConsume(who *Principal, q *Queue) error {
	_, err := tx.permit(who, q)
	return err
}

// permit returns which of a queue's messages a client may take, or nil for all.
func (tx *Tx) permit(who *Principal, q *Queue) (_ Permit, err error) {
	authority, all := tx.b.opts.Authority, false
	switch {
	case who == nil:
		return nil, nil
	case q.extras == nil || q.named == nil:
		all = q.personal || !authority.Restricts()
	case !q.named.Subscription:
		all, err = authority.MayConsume(*who, q.named.Definition, q.named.declared)
	case !authority.MayTake(*who, q.named.owner()):
		err = fmt.Errorf("the subscription %.80q: %w", q.named.Name, ErrNotYours)
	default:
		all = q.personal && *who == *q.named.Owner || !authority.Restricts()
	}
	if err != nil {
		return nothing{}, err
	} else if all {
		return nil, nil
	}
	return authority.Reader(who), nil
}

// authorize gives a consumer its permit, and counts it as picky if it takes only some messages.
func (tx *Tx) authorize(c *Consumer) {
	if c.picky {
		c.q.picky--
	}
	c.permit, _ = tx.permit(c.terms.Who, c.q) // its front end asks why
	if c.picky = c.permit != nil || c.terms != (Terms{Who: c.terms.Who}); c.picky {
		c.q.picky++
	}
}

// Reauthorize applies the Authority's present answers to every queue and consumer.
func (tx *Tx) Reauthorize() {
	tx.b.router.generation++
	for _, q := range tx.b.queues {
		for _, c := range q.consumers {
			tx.closeViews(c)
			if tx.authorize(c); c.permit == (nothing{}) {
				tx.Then(c.waker)
			}
		}
		tx.touch(q)
	}
}

// ErrQueueGone ends a consumer whose queue has been deleted, or is no longer in the configuration.
var ErrQueueGone = errors.New("the queue has been removed")

// Lost reports why a consumer that its front end has not detached will get no more, or nil.
func (tx *Tx) Lost(c *Consumer) error {
	if c.detached {
		return ErrQueueGone
	} else if c.permit == (nothing{}) {
		return tx.MayConsume(c.terms.Who, c.q)
	}
	return nil
}

// dismiss detaches a queue's consumers, and wakes them to find that out.
func (tx *Tx) dismiss(q *Queue) {
	for _, c := range slices.Clone(q.consumers) {
		tx.Detach(c)
		tx.Then(c.waker)
	}
}

// sourceMayRetain reports whether whoever set a retained value still could.
func (b *Broker) sourceMayRetain(source *Principal, topic string) bool {
	return source == nil || b.opts.Authority.MayWrite(*source, topic)
}
