// Package auth says who a client is, and what it may do, for every protocol.
//
// A Realm holds the users and the ACL, a Door is one listener's way in, and a
// Pass is a client that came through. A reload changes all three in place: a
// right is looked up each time that it is used, and Review sends away the
// clients that would no longer get in.
//
// A name counts only if a password, a certificate or a key has proved it.
package auth

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"weir/broker"
)

// Policy is what a configuration says of users. A nil field is no such file.
type Policy struct {
	Passwords *Passwords
	ACL       *ACL
	Admins    []string
}

// Realm is the users and rights of a gateway.
type Realm struct {
	log      *slog.Logger
	policy   atomic.Pointer[Policy]
	acl      atomic.Pointer[ACL]
	verifier *verifier
	closing  context.Context //nolint:containedctx // ends the logins that wait at Close
	cancel   context.CancelFunc
	reviews  sync.WaitGroup

	// Failed and Denied count refused logins, and messages that were not taken for lack of a right.
	Failed, Denied atomic.Uint64

	mu      sync.Mutex
	doors   []*Door
	noticed [2]time.Time // when each of those was last logged
}

// NewRealm returns a realm.
func NewRealm(policy Policy, log *slog.Logger) *Realm {
	r := &Realm{log: log, verifier: newVerifier()}
	r.closing, r.cancel = context.WithCancel(context.Background())
	r.policy.Store(&Policy{})
	r.Set(policy)
	return r
}

// Set changes the users and the ACL. Call Review once the doors are set too.
func (r *Realm) Set(policy Policy) {
	policy.Passwords.inherit(r.policy.Load().Passwords)
	r.policy.Store(&policy)
	r.acl.Store(policy.ACL)
}

// Close refuses the logins that are waiting.
func (r *Realm) Close() {
	r.cancel()
	r.reviews.Wait()
}

// IsAdmin reports whether a user may manage the whole gateway.
func (r *Realm) IsAdmin(user string) bool {
	return user != "" && slices.Contains(r.policy.Load().Admins, user)
}

// TakesLogins reports whether there is a password file.
func (r *Realm) TakesLogins() bool { return r.policy.Load().Passwords != nil }

func (r *Realm) admitsAnonymous() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.doors, (*Door).AdmitsAnonymous)
}

// Review sends away the clients that would no longer get in. Those whose hashes
// have changed follow in the background, as their passwords are checked again.
func (r *Realm) Review() {
	r.mu.Lock()
	var passes []*Pass
	for _, d := range r.doors {
		passes = d.appendPasses(passes)
	}
	r.doors = slices.DeleteFunc(r.doors, func(d *Door) bool { return d.rules.Load().closed })
	r.mu.Unlock()
	doubted := slices.DeleteFunc(passes, (*Pass).review)
	if len(doubted) > 0 {
		r.reviews.Go(func() {
			for _, p := range doubted {
				p.reviewPassword()
			}
		})
	}
}

// NoteDenied counts a message that a client had no right to send.
func (r *Realm) NoteDenied(who *broker.Principal, topic string) {
	if n := r.Denied.Add(1); r.isTimeToLog(0) {
		r.log.Warn("a client may not send to a topic", "user", who.User, "client", who.Client, "topic", topic, "denied_in_all", n)
	}
}

// isTimeToLog keeps a client that tries again and again from filling the log.
func (r *Realm) isTimeToLog(kind int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.noticed[kind]) < 10*time.Second {
		return false
	}
	r.noticed[kind] = time.Now()
	return true
}
