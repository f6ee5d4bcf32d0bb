package auth

import (
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	"weir/broker"
)

// The reasons for which a client is not let in, besides ErrDenied.
var (
	ErrBadLogin = errors.New("the user name or the password is wrong")
	ErrBusy     = errors.New("too many logins are waiting: try again later")
	// The rest are ErrDenied too. ErrShut alone says nothing against the client.
	ErrShut    = fmt.Errorf("%w: the listener has been removed", ErrDenied)
	ErrNoLogin = fmt.Errorf("%w: this listener needs a login or a client certificate, or allow_anonymous = true", ErrDenied)
)

// IsRefusal reports whether an error is one of Admit's, which it has logged.
func IsRefusal(err error) bool {
	return errors.Is(err, ErrDenied) || errors.Is(err, ErrBadLogin) || errors.Is(err, ErrBusy)
}

// Rules says whom a listener admits.
type Rules struct {
	// Anonymous admits clients that prove no name.
	Anonymous bool
	// Trust, unless it is nil, is the client certificates that count.
	Trust  *Trust
	closed bool
}

// Door is a listener's way into a realm.
type Door struct {
	*Realm
	rules atomic.Pointer[Rules]

	passMu sync.Mutex
	passes map[*Pass]struct{}
}

// NewDoor adds a door, which is shut until SetRules.
func (r *Realm) NewDoor() *Door {
	d := &Door{Realm: r, passes: map[*Pass]struct{}{}}
	d.Shut()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.doors = append(r.doors, d)
	return d
}

// SetRules changes whom the door admits.
func (d *Door) SetRules(rules Rules) { d.rules.Store(&rules) }

// Shut admits nobody more. The next Review sends its clients away.
func (d *Door) Shut() { d.SetRules(Rules{closed: true}) }

// AdmitsAnonymous reports whether a client needs no name.
func (d *Door) AdmitsAnonymous() bool { return d.rules.Load().Anonymous }

// Clients returns how many are in.
func (d *Door) Clients() int {
	d.passMu.Lock()
	defer d.passMu.Unlock()
	return len(d.passes)
}

func (d *Door) appendPasses(passes []*Pass) []*Pass {
	d.passMu.Lock()
	defer d.passMu.Unlock()
	for p := range d.passes {
		passes = append(passes, p)
	}
	return passes
}

// Credentials is what a client has shown.
type Credentials struct {
	// Chain is its verified certificate, and Key the identity of its pre-shared key.
	Chain []*x509.Certificate
	Key   string
	// User and Password are its login, and Client what it calls itself.
	User, Password, Client string
}

// Holder is the connection that holds a pass.
type Holder interface {
	// Revoke ends it. It is called with no lock held.
	Revoke(cause error)
}

// Pass is a client that has been let in.
type Pass struct {
	broker.Principal
	*Door
	// shown is nil for a client that showed nothing.
	shown  *Credentials
	holder Holder
}

// Admit lets a client in, or says why not. It may wait, for its turn at hashing
// or because of earlier failures from its address.
func (d *Door) Admit(remote string, c Credentials) (*Pass, error) {
	c.User, c.Password, c.Client = strings.Clone(c.User), strings.Clone(c.Password), strings.Clone(c.Client)
	passwords := d.policy.Load().Passwords
	user, byLogin, err := d.identify(&c, passwords)
	if byLogin {
		err = d.verifier.login(d.closing, remote, passwords.account(user), user, c.Password)
	}
	if err != nil {
		if n := d.Failed.Add(1); d.isTimeToLog(1) {
			if !passwords.Has(user) && byLogin {
				user = "(unknown)" // it may be a password in the wrong field
			}
			d.log.Warn("a login was refused", "user", user, "remote", remote, "reason", err, "refused_in_all", n)
		}
		return nil, err
	}
	p := &Pass{Principal: broker.Principal{User: user, Client: c.Client}, Door: d}
	if c.Chain != nil || c.Key != "" || c.User != "" {
		p.shown = new(c)
	}
	return p, nil
}

// identify returns who a client is, and whether its password has yet to prove that.
func (d *Door) identify(c *Credentials, passwords *Passwords) (user string, byLogin bool, err error) {
	rules := d.rules.Load()
	switch {
	case rules.closed:
		return "", false, ErrShut
	case c.Key != "":
		return c.Key, false, nil
	}
	if user, err = rules.Trust.identify(c.Chain); err != nil || user != "" {
		return user, false, err
	}
	switch {
	case c.User != "" && passwords != nil:
		return c.User, true, nil
	case rules.Anonymous:
		return "", false, nil
	}
	return "", false, ErrNoLogin
}

// Hold has the holder told if a reload takes the pass away, until Release. Call
// it with no lock held.
func (p *Pass) Hold(holder Holder) {
	p.passMu.Lock()
	p.holder, p.passes[p] = holder, struct{}{}
	p.passMu.Unlock()
	if !p.review() { // a reload may have come since it was let in
		p.reviewPassword()
	}
}

// Release ends Hold.
func (p *Pass) Release() {
	p.passMu.Lock()
	defer p.passMu.Unlock()
	delete(p.passes, p)
}

// review revokes the pass if it no longer holds, and reports whether that is settled without hashing.
func (p *Pass) review() (settled bool) {
	shown := p.shown
	if shown == nil {
		shown = &Credentials{}
	}
	passwords := p.policy.Load().Passwords
	user, byLogin, err := p.identify(shown, passwords)
	if err == nil && user != p.User {
		err = fmt.Errorf("%w: the rules for logins have changed", ErrDenied)
	}
	if err == nil && byLogin {
		var right bool
		if right, settled = p.verifier.recall(passwords.account(user), shown.Password); !settled && passwords.Has(user) {
			return false
		} else if !right {
			err = errRevoked
		}
	}
	if err != nil {
		p.holder.Revoke(err)
	}
	return true
}

var errRevoked = fmt.Errorf("%w: the user has been removed, or has a new password", ErrDenied)

func (p *Pass) reviewPassword() {
	if a := p.policy.Load().Passwords.account(p.User); a != nil && errors.Is(p.verifier.verify(p.closing, a, p.shown.Password), ErrBadLogin) {
		p.holder.Revoke(errRevoked)
	}
}
