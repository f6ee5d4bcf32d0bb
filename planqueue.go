package weir

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"weir/broker"
	"weir/broker/address"
	"weir/broker/selector"
	"weir/broker/topic"
)

const (
	defaultMaxAttempts     = 10
	defaultRedeliveryDelay = 100 * time.Millisecond
	// The longest delay is by default this many times the first, as in Artemis.
	defaultDelayCap   = 10
	defaultDeadLetter = "DLQ"
	century           = 100 * 365 * 24 * 3600 * second
)

func (p *plan) addQueues(c *Config) {
	const key = "queue_defaults"
	p.broker.Defaults = p.queuePolicy(key, c.QueueDefaults.QueuePolicy, broker.QueueOptions{Retry: broker.RetryPolicy{
		Delay: defaultRedeliveryDelay, MaxDelay: defaultDelayCap * defaultRedeliveryDelay,
		MaxAttempts: defaultMaxAttempts, DeadLetterAddress: defaultDeadLetter,
	}})
	p.broker.DeleteAfter = time.Duration(within(p, key+".delete_after", c.QueueDefaults.DeleteAfter, 0, second, century))
	p.broker.DuplicateIDs = within(p, key+".duplicate_ids", c.QueueDefaults.DuplicateIDs, 0, 1, 100_000_000)
	for i, q := range c.Queues {
		p.addQueue(fmt.Sprintf("queue[%d]", i), q)
	}
	for i, d := range c.Diverts {
		key := fmt.Sprintf("divert[%d]", i)
		if d.Address == "" || d.To == "" {
			p.failf(key, `a divert needs both, such as address = "plant/#" and to = "audit"`)
		} else if p.address(key+".address", d.Address, topic.CheckFilter) && p.address(key+".to", d.To, topic.CheckName) && d.To == d.Address {
			p.failf(key+".to", "it is the divert's own address")
		}
		p.broker.Diverts = append(p.broker.Diverts, broker.Divert{
			Match: broker.Match{Filter: d.Address, Selector: p.selector(key, d.Selector)}, To: d.To, Exclusive: d.Exclusive,
		})
	}
}

func (p *plan) addQueue(key string, c QueueConfig) {
	name := address.QueueName(cmp.Or(c.Name, c.Address))
	def := broker.Definition{Name: name, Address: cmp.Or(c.Address, name), Selector: c.Selector}
	switch {
	case def.Name == "":
		p.failf(key, `a queue needs a name or an address, such as name = "jobs"`)
	case slices.ContainsFunc(p.broker.Queues, func(other broker.DeclaredQueue) bool { return other.Name == def.Name }):
		p.failf(key+".name", "another queue is called %q: give each its own name", def.Name)
	case strings.Contains(def.Name+" "+def.Address, "::"):
		p.failf(key, `"::" is for clients to join an address and a queue: set name and address apart`)
	default:
		p.address(key+".address", def.Address, topic.CheckFilter)
	}
	def.Anycast = p.isAnycast(key, c.Routing, true)
	p.selector(key, c.Selector)
	if c.RingSize != 0 {
		if c.MaxMessages != 0 || c.WhenFull != "" {
			p.failf(key+".ring_size", `it stands for max_messages with when_full = "drop-oldest": set one or the other`)
		}
		c.MaxMessages, c.WhenFull = within(p, key+".ring_size", c.RingSize, 0, 1, math.MaxInt), "drop-oldest"
	}
	opts := p.queuePolicy(key, c.QueuePolicy, p.broker.Defaults)
	opts.Exclusive, opts.LastValueKey = c.Exclusive, c.LastValueKey
	p.broker.Queues = append(p.broker.Queues, broker.DeclaredQueue{Definition: def, Options: opts})
}

// queuePolicy returns opts with the settings that c has.
func (p *plan) queuePolicy(key string, c QueuePolicy, opts broker.QueueOptions) broker.QueueOptions {
	p.limits(key, c.Limits, &opts)
	duration := func(name string, value Duration, byDefault time.Duration) time.Duration {
		return time.Duration(within(p, key+name, value, Duration(byDefault), second/1000, century))
	}
	setAddress := func(name string, value, setting *string) {
		if value != nil && (*value == "" || p.address(key+name, *value, topic.CheckName)) {
			*setting = *value
		}
	}
	retry := &opts.Retry
	opts.MaxAge, opts.Retention = duration(".max_age", c.MaxAge, opts.MaxAge), duration(".retention", c.Retention, opts.Retention)
	setAddress(".expiry_address", c.ExpiryAddress, &opts.ExpiryAddress)
	setAddress(".dead_letter_address", c.DeadLetterAddress, &retry.DeadLetterAddress)
	if c.MaxAttempts != nil {
		retry.MaxAttempts = within(p, key+".max_attempts", *c.MaxAttempts, 0, 1, math.MaxUint16)
	}
	if c.RedeliveryDelay != nil {
		retry.Delay = duration(".redelivery_delay", *c.RedeliveryDelay, 0)
		retry.MaxDelay = max(retry.Delay, defaultDelayCap*retry.Delay)
	}
	retry.MaxDelay = duration(".max_redelivery_delay", c.MaxRedeliveryDelay, retry.MaxDelay)
	return opts
}

// address checks an address. A dotted one could be meant as STOMP's or as MQTT's.
func (p *plan) address(key, text string, check func(string) error) bool {
	if d, err := address.Parse(text); err == nil && d.Address != text && d.Queue == "" {
		p.failf(key, "an address is spelled as an MQTT topic: for STOMP's %s write %q", text, d.Address)
		return false
	}
	return p.check(key, check(text))
}

func (p *plan) selector(key, text string) *selector.Selector {
	s, err := selector.Parse(text)
	p.check(key+".selector", err)
	return s
}
