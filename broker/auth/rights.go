package auth

import (
	"fmt"
	"strings"

	"weir/broker"
	"weir/broker/topic"
)

// ErrDenied marks what a client has no right to.
var ErrDenied = broker.ErrDenied

// Checker answers whether somebody has one right on topics, under whichever ACL
// is in force. It remembers the last answer, so it is not for concurrent use.
type Checker struct {
	realm *Realm
	who   *broker.Principal
	right Right
	last  *answer
}

type answer struct {
	acl     *ACL
	topic   []byte
	allowed bool
}

// Checker returns a checker of Read or Write.
func (r *Realm) Checker(who *broker.Principal, right Right) Checker {
	return Checker{realm: r, who: who, right: right}
}

// Permits implements broker.Permit.
func (c *Checker) Permits(name string) bool {
	if name != "" && name[0] == '$' {
		if allowed, reserved := reserved(name, c.right); reserved {
			return allowed
		}
	}
	acl := c.realm.acl.Load()
	if acl == nil {
		return true
	}
	if c.last == nil {
		c.last = new(answer)
	}
	if a := c.last; a.acl != acl || string(a.topic) != name {
		*a = answer{acl, append(a.topic[:0], name...), acl.onTopic(*c.who, name)&c.right != 0}
	}
	return c.last.allowed
}

// reserved decides for the topics that no ACL has a say in. Whoever knows a
// temporary queue's address may reply to it, and only its maker reads it. $SYS
// is the gateway's, but for the state that a Mosquitto bridge reports there.
func reserved(name string, right Right) (allowed, is bool) {
	switch {
	case strings.HasPrefix(name, broker.TempPrefix):
		return right == Write, true
	case right == Write && (strings.HasPrefix(name, "$SYS") || strings.HasPrefix(name, "$share")):
		return false, !topic.Match("$SYS/broker/connection/+/state", name)
	}
	return false, false
}

// May reports whether somebody has Read or Write on a topic.
func (r *Realm) May(who broker.Principal, right Right, name string) bool {
	if allowed, reserved := reserved(name, right); reserved {
		return allowed
	}
	acl := r.acl.Load()
	return acl == nil || acl.onTopic(who, name)&right != 0
}

// MaySend reports why a client, whose checker of Write this is, may not send a
// message. A right on a queue adds to those on topics, and does not retain.
func (c *Checker) MaySend(e *broker.Envelope) error {
	name, v := e.Msg.Topic, unspoken
	if acl := c.realm.acl.Load(); acl != nil && len(acl.queues) > 0 && (e.Queue != "" || e.Routing == broker.Anycast) {
		if e.Queue != "" {
			name = e.Queue
		}
		v = acl.onQueue(*c.who, Send, name)
	}
	if v == granted && !e.Msg.Retain || v != forbidden && c.Permits(e.Msg.Topic) {
		return nil
	}
	c.realm.NoteDenied(c.who, name)
	return fmt.Errorf("%w to send to %.80q", ErrDenied, name)
}

// Restricts implements broker.Authority.
func (r *Realm) Restricts() bool { return r.acl.Load() != nil }

// Reader implements broker.Authority.
func (r *Realm) Reader(who *broker.Principal) broker.Permit { return new(r.Checker(who, Read)) }

// MayWrite implements broker.Authority.
func (r *Realm) MayWrite(who broker.Principal, name string) bool { return r.May(who, Write, name) }

// MayTake implements broker.Authority. What an anonymous client left may pass
// to a user once no listener admits such clients, or turning logins on would
// lock every device out of its own session.
func (r *Realm) MayTake(who, owner broker.Principal) bool {
	return who.User == owner.User || owner.User == "" && !r.admitsAnonymous()
}

// MaySendTo implements broker.Authority. A queue that is reached by its name needs the right on its address too.
func (r *Realm) MaySendTo(who *broker.Principal, def *broker.Definition, name string) error {
	acl := r.acl.Load()
	if acl == nil {
		return nil
	}
	if v := acl.onQueue(*who, Send, def.Name); v == granted || v != forbidden && (topic.Match(def.Address, name) || acl.onTopic(*who, def.Address)&Write != 0) {
		return nil
	}
	r.Denied.Add(1) // and not logged, as the broker is locked
	return fmt.Errorf("%w to send to the queue %.80q", ErrDenied, def.Name)
}

// MayCreate implements broker.Authority. It takes a right on the queue's name,
// and unless that is its address, the right to read the address.
func (r *Realm) MayCreate(who broker.Principal, def *broker.Definition) error {
	acl := r.acl.Load()
	if acl == nil {
		return nil
	}
	v := acl.onQueue(who, Create, def.Name)
	if (v == granted || v == unspoken && acl.onTopic(who, def.Name) != 0) && (def.IsPlain() || acl.onTopic(who, def.Address)&Read != 0) {
		return nil
	}
	return fmt.Errorf("%w to create the queue %.80q", ErrDenied, def.Name)
}

// MayConsume implements broker.Authority.
func (r *Realm) MayConsume(who broker.Principal, def *broker.Definition) (given bool, err error) {
	acl := r.acl.Load()
	if acl == nil {
		return true, nil
	}
	v := acl.onQueue(who, Consume, def.Name)
	if v == granted || v == unspoken && (strings.ContainsAny(def.Address, "+#") || acl.onTopic(who, def.Address)&Read != 0) {
		return v == granted, nil
	}
	return false, fmt.Errorf("%w to consume from the queue %.80q", ErrDenied, def.Name)
}

// MayManage reports whether the ACL lets a user manage a named queue.
func (r *Realm) MayManage(user, queue string) bool {
	acl := r.acl.Load()
	return acl != nil && user != "" && acl.onQueue(broker.Principal{User: user}, Manage, queue) == granted
}
