package broker

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"weir/broker/selector"
	"weir/broker/topic"
)

const (
	// DefaultDeleteAfter is the default for Options.DeleteAfter.
	DefaultDeleteAfter = 30 * time.Second
	// MaxCreatedQueues is how many queues may be created on use.
	MaxCreatedQueues = 100_000
	// TempPrefix starts the addresses of queues that belong to one connection.
	// No named queue is made there, so a reply to one that has gone is dropped.
	TempPrefix = "$temp/"

	namedPrefix = "queue/"
	// durablePrefix keeps subscriptions apart, so that no client can take a queue's name with one.
	durablePrefix    = "durable/"
	definitionPrefix = "definition/"
)

// Definition is a named queue: a durable one that any client can consume from.
type Definition struct {
	Name string `json:"name"`
	// Address is a filter.
	Address  string `json:"address"`
	Anycast  bool   `json:"anycast,omitempty"`
	Selector string `json:"selector,omitempty"`
	// Subscription marks a durable subscription, which stays until it is ended.
	Subscription bool `json:"subscription,omitempty"`
	// Owner is the client whose subscription it is, or that bound it to a wildcard under an ACL.
	Owner *Principal `json:"owner,omitempty"`
	// Kept marks a queue that an operator made, which stays until it is deleted.
	Kept bool `json:"kept,omitempty"`
	// Adopted marks one that took over an orphan's backlog on use. It drops none of it by default.
	Adopted bool `json:"adopted,omitempty"`
}

func (d *Definition) queueName() string {
	if d.Subscription {
		return durablePrefix + d.Name
	}
	return namedPrefix + d.Name
}

// IsPlain reports whether the queue is called as its address is, and so takes only what is sent to it.
func (d *Definition) IsPlain() bool {
	return d.Anycast && d.Name == d.Address && !strings.ContainsAny(d.Address, "+#")
}

// DeclaredQueue is a named queue of the configuration.
type DeclaredQueue struct {
	Definition
	Options QueueOptions
}

type named struct {
	Definition
	declared bool
	used     time.Duration
}

// owner returns whose subscription it is. The gateway's own is as open as an anonymous client's.
func (n *named) owner() Principal { return *cmp.Or(n.Owner, &Principal{}) }

// vouched reports whether a right on the queue can stand for one on all its
// messages. That is not so if a client could choose what it holds.
func (n *named) vouched() bool { return n.declared || n.Kept || n.IsPlain() && !n.Adopted }

func (tx *Tx) restoreNamed() error {
	b := tx.b
	b.router.diverts, b.router.generation = b.opts.Diverts, 1
	var errs error
	for _, declared := range b.opts.Queues {
		_, err := tx.define(declared.Definition, declared.Options, true)
		errs = errors.Join(errs, err)
	}
	return errors.Join(errs, b.Records(definitionPrefix, func(key string, value []byte) {
		var def Definition
		if json.Unmarshal(value, &def) != nil || tx.claimed(def.queueName()) != nil {
			tx.Delete(key) // the configuration has taken it over
		} else if _, err := tx.define(def, b.opts.Defaults, false); err != nil {
			b.log.Error("a stored queue cannot be bound", "queue", def.Name, "error", err)
		}
	}))
}

func (tx *Tx) named(name string) *Queue { return tx.claimed(namedPrefix + name) }

func (tx *Tx) claimed(name string) *Queue {
	if q := tx.b.queues[name]; q != nil && q.claimed {
		return q
	}
	return nil
}

// define makes a named queue, or binds it anew.
func (tx *Tx) define(def Definition, opts QueueOptions, declared bool) (*Queue, error) {
	filter, err := selector.Parse(def.Selector)
	if err != nil {
		return nil, fmt.Errorf("the selector is wrong %w", err)
	}
	def.Name, def.Address, def.Selector = strings.Clone(def.Name), strings.Clone(def.Address), filter.String()
	opts.Durable, opts.KeepQoS0, opts.Priorities = true, true, true
	if def.Address == opts.ExpiryAddress || def.Address == opts.Retry.DeadLetterAddress {
		opts.MaxAge, opts.ExpiryAddress = 0, "" // it is the end of the line
	}
	if def.Adopted {
		opts.MaxAge, opts.DropOldest = 0, false
	}
	q := tx.Declare(def.queueName(), opts)
	if was := q.extra().named; was != nil {
		if was.Address != def.Address {
			tx.Unbind(q, was.Address)
		}
		if declared && !was.declared { // the configuration takes it over
			tx.b.created--
			tx.Delete(definitionPrefix + q.name)
		}
	} else if !declared {
		tx.b.created++
	}
	q.named, q.screen, q.personal = &named{def, declared, tx.elapsed}, nil, false
	tx.Assign(q, def.Owner)
	q.personal = q.personal && def.Subscription
	tx.Bind(q, Binding{Match: Match{def.Address, filter}, Anycast: def.Anycast, Grant: Grant{QoS: 2, KeepRetain: true}})
	return q, nil
}

// create defines a queue on use, and stores its definition.
func (tx *Tx) create(def Definition) (*Queue, error) {
	switch err := topic.CheckFilter(def.Address); {
	case err != nil:
		return nil, err
	case len(def.Name) > topic.MaxLength:
		return nil, fmt.Errorf("a queue's name has at most %d bytes", topic.MaxLength)
	case def.Anycast && !def.Kept && strings.ContainsAny(def.Address, "+#"):
		// It would take turns with every queue under the wildcard, for ever.
		return nil, fmt.Errorf("no queue is declared at the wildcard %.80q: name one queue, or subscribe to it as a topic", def.Address)
	case tx.b.created >= MaxCreatedQueues:
		return nil, fmt.Errorf("%d queues have been created on use, which is the limit", MaxCreatedQueues)
	}
	if was := tx.Queue(def.queueName()); was != nil {
		def.Adopted = !was.claimed || was.named.Adopted
	}
	q, err := tx.define(def, tx.b.opts.Defaults, false)
	if err == nil {
		record, _ := json.Marshal(def) // it always encodes
		tx.PutAnchor(definitionPrefix+q.name, record)
	}
	return q, err
}

// open returns a named queue, and creates it if there is none. There is never
// one for a temporary address, and that is not an error.
func (tx *Tx) open(def Definition, who *Principal) (*Queue, error) {
	if q := tx.named(def.Name); q != nil || strings.HasPrefix(def.Address, TempPrefix) {
		return q, nil
	}
	if who != nil {
		if err := tx.AffordsQueue(def.Name, len(def.Address), true); err != nil {
			return nil, err
		}
	}
	if who != nil && tx.b.opts.Authority.Restricts() {
		if err := tx.mayCreate(who, def); err != nil {
			return nil, err
		} else if strings.ContainsAny(def.Address, "+#") {
			def.Owner = new(*who)
		}
	}
	return tx.create(def)
}

// openAt is open for the queue that is called as an address is.
func (tx *Tx) openAt(address string, who *Principal) (*Queue, error) {
	return tx.open(Definition{Name: address, Address: address, Anycast: true}, who)
}

// openQualified is open for ADDRESS::QUEUE, whose queue must be on that address.
func (tx *Tx) openQualified(address string, routing Routing, name string) (*Queue, error) {
	isOn := func(q *Queue) bool { return q.named.Address == address || topic.Match(q.named.Address, address) }
	if q := tx.claimed(durablePrefix + name); q != nil && (tx.named(name) == nil || !isOn(tx.named(name))) && isOn(q) {
		return q, nil
	}
	q, err := tx.open(Definition{Name: name, Address: address, Anycast: routing != Multicast}, tx.pub.who())
	if q != nil && !isOn(q) {
		return nil, fmt.Errorf("the queue %.80q is on the address %.80q, not on %.80q", name, q.named.Address, address)
	}
	return q, err
}

// anycastAt returns an anycast queue that is bound at exactly this filter, or nil.
func (tx *Tx) anycastAt(filter string, declared bool) (first *Queue) {
	if bindings := tx.b.router.tree.Get(filter); bindings != nil {
		for _, b := range *bindings {
			if q := b.queue; b.Anycast && q.extras != nil && q.named != nil && (q.named.declared || !declared) && (first == nil || q.name < first.name) {
				first = q
			}
		}
	}
	return first
}

// Declared returns the queue of the configuration that is at a filter and has
// this name, or else any anycast one that is there, or nil.
func (tx *Tx) Declared(name, filter string) *Queue {
	if q := tx.named(name); q != nil && q.named.declared && q.named.Address == filter {
		return q
	}
	return tx.anycastAt(filter, true)
}

// Open returns the named queue that a consumer of a destination takes from,
// creating it if need be. It returns nil for a multicast address with no queue
// named: there each consumer has a queue of its own.
func (tx *Tx) Open(address string, routing Routing, queue string) (*Queue, error) {
	if strings.HasPrefix(address, TempPrefix) {
		return nil, errors.New("a temporary queue belongs to the connection that made it")
	}
	if queue != "" {
		return tx.openQualified(address, routing, queue)
	}
	if routing == Multicast {
		return nil, nil
	}
	if q := tx.named(address); q != nil && (q.named.Anycast || routing == Anycast) {
		return q, nil
	}
	if q := tx.anycastAt(address, false); q != nil || routing == Either {
		return q, nil
	}
	return tx.openAt(address, tx.pub.who())
}

// Subscribe returns the queue of a durable subscription, creating it if need
// be. One that comes back with another address or selector keeps its backlog.
func (tx *Tx) Subscribe(name, address, filter string) (*Queue, error) {
	if q := tx.named(name); q != nil && q.named.declared && !q.named.Anycast && q.named.Address == address {
		return q, nil
	}
	def, q := Definition{Name: name, Address: address, Selector: strings.TrimSpace(filter), Subscription: true}, tx.claimed(durablePrefix+name)
	if who := tx.pub.who(); who != nil {
		def.Owner = new(*who)
	}
	if q != nil {
		if err := tx.MayConsume(def.Owner, q); err != nil {
			return nil, err
		}
	}
	switch {
	case q == nil:
		if err := tx.AffordsQueue(name, len(address)+selectorCost*len(filter), true); err != nil {
			return nil, err
		}
	case q.named.Address == address && q.named.Selector == def.Selector && (def.Owner == nil || def.Owner.User == q.named.owner().User):
		return q, nil
	case len(q.consumers) > 0:
		return nil, fmt.Errorf("the subscription %q is in use, with another destination or selector", name)
	}
	if tx.b.failure != nil {
		return nil, ErrStoreFull
	}
	return tx.create(def)
}

// Unsubscribe ends a durable subscription, if there is one, and discards its messages.
func (tx *Tx) Unsubscribe(name string) error {
	q := tx.claimed(durablePrefix + name)
	if q == nil {
		return nil
	}
	if err := tx.MayConsume(tx.pub.who(), q); err != nil {
		return err
	}
	if len(q.consumers) > 0 {
		return fmt.Errorf("the subscription %q has other consumers", name)
	}
	tx.DeleteQueue(q)
	return nil
}

// sweepNamed deletes a queue that was created on use, once it is empty and unused.
func (tx *Tx) sweepNamed(q *Queue, traffic bool) {
	switch n := q.named; {
	case n == nil || n.declared || n.Subscription || n.Kept || q.paused:
	case traffic || len(q.consumers) > 0 || q.load().messages > 0 || q.history != nil && q.history.ready() > 0:
		n.used = tx.elapsed
	case tx.elapsed-n.used >= tx.b.opts.DeleteAfter:
		tx.DeleteQueue(q)
	}
}

// Private returns a queue for one consumer, which its caller deletes. It has
// the defaults of a queue that is created on use, and does not outlast a restart.
func (tx *Tx) Private(owner string, keepQoS0 bool) *Queue {
	opts := tx.b.opts.Defaults
	opts.Owner, opts.KeepQoS0, opts.Priorities, opts.Retention = owner, keepQoS0, true, 0
	return tx.Declare(fmt.Sprintf("subscription/%s/%d", owner, tx.b.lastID+1), opts)
}
