package broker

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"weir/broker/props"
	"weir/broker/topic"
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
	MayCreate(who Principal, def *Definition) error
	// MaySendTo is asked about the named queue that a message would go to, once its topic has been allowed.
	MaySendTo(who *Principal, def *Definition, topic string) error
	// MayConsume also reports whether the right was given for that queue, rather than for its address.
	MayConsume(who Principal, def *Definition) (given bool, err error)
}

var (
	// ErrDenied marks what a client has no right to.
	ErrDenied = errors.New("not authorized")
	// ErrNotYours refuses what belongs to another user.
	ErrNotYours = errors.New("it belongs to another user")
)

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
	if q.screen = permit; q.bindings.len() > 0 {
		tx.b.router.generation++
	}
}

func (q *Queue) screensOut(m *Message) bool { return !allows(q.screen, m) }

// allows reports whether a permit, which may be nil, covers a message. One that
// has been rerouted is still a message of the address that it came from.
func allows(p Permit, m *Message) bool {
	if p == nil || !m.Rerouted {
		return p == nil || p.Permits(m.Topic)
	}
	origin, _ := props.Find(m.Props, props.User, OriginAddressHeader)
	return p.Permits(m.Topic) && (strings.HasPrefix(origin, TempPrefix) || p.Permits(origin))
}

// mayCreate reports why a client may not make a queue. An anycast one would take
// turns with those that match its address, so it needs the right to theirs.
func (tx *Tx) mayCreate(who *Principal, def Definition) error {
	err := tx.b.opts.Authority.MayCreate(*who, &def)
	tx.b.router.tree.Match(def.Address, func(bindings *[]*bound) {
		for _, b := range *bindings {
			if def.Anycast && b.Anycast {
				err = cmp.Or(err, tx.MayConsume(who, b.queue))
			}
		}
	})
	return err
}

// maySend reports why the Tx's client may not send a message to one of the named queues that would take it.
func (tx *Tx) maySend(m *Message, targets []target) (err error) {
	if who := tx.pub.who(); who != nil && tx.b.opts.Authority.Restricts() {
		for i := 0; i < len(targets) && err == nil; i++ {
			if q := targets[i].queue; q.extras != nil && q.named != nil && q.named.Anycast {
				err = tx.b.opts.Authority.MaySendTo(who, &q.named.Definition, m.Topic)
			}
		}
	}
	return err
}

// isDeadEnd reports whether dead letters or expired messages are sent to an address that a filter matches.
func (b *Broker) isDeadEnd(filter string) bool {
	takes := func(o QueueOptions) bool {
		return o.ExpiryAddress != "" && topic.Match(filter, o.ExpiryAddress) || topic.Match(filter, o.Retry.DeadLetterAddress)
	}
	return takes(b.opts.Defaults) || slices.ContainsFunc(b.opts.Queues, func(q DeclaredQueue) bool { return takes(q.Options) })
}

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
		var given bool
		given, err = authority.MayConsume(*who, &q.named.Definition)
		mixed := strings.ContainsAny(q.named.Address, "+#") || tx.b.isDeadEnd(q.named.Address)
		all = !authority.Restricts() || q.named.vouched() && (given || !mixed)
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
