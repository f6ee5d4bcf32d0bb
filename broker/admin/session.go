package admin

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"weir/broker/auth"
	"weir/broker/front"
	"weir/broker/transport"
)

const (
	ticketLife  = 10 * time.Minute
	sessionIdle = 12 * time.Hour
	// maxSessions is how many one caller has, with its tickets. The oldest makes way.
	maxSessions = 32
)

// sessions is the console's logins. Each is known by a token that the page
// sends itself: a cookie would go with other sites' requests too.
type sessions struct {
	mu  sync.Mutex
	all map[[sha256.Size]byte]*session
}

type session struct {
	// pass is nil for one that a ticket began, which is an admin's.
	pass   *auth.Pass
	owner  string
	ticket bool // it can only be exchanged, once
	used   time.Time
	over   context.Context //nolint:containedctx // ends its calls with it
	end    context.CancelCauseFunc
}

// Revoke implements auth.Holder.
func (s *session) Revoke(cause error) { s.end(cause) }

func (s *session) lapsed() bool {
	return s.over.Err() != nil || time.Since(s.used) > map[bool]time.Duration{true: ticketLife, false: sessionIdle}[s.ticket]
}

func (s *session) close() {
	if s.end(errLogin); s.pass != nil {
		s.pass.Release()
	}
}

func (all *sessions) begin(s *session) (token string) {
	s.used, token = time.Now(), rand.Text()
	if s.over, s.end = context.WithCancelCause(context.Background()); s.pass != nil {
		s.pass.Hold(s)
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.all == nil {
		all.all = map[[sha256.Size]byte]*session{}
	}
	oldest, count := s, 0
	for key, other := range all.all {
		if other.lapsed() {
			other.close()
			delete(all.all, key)
		} else if other.owner == s.owner {
			if count++; other.used.Before(oldest.used) {
				oldest = other
			}
		}
	}
	if count >= maxSessions {
		oldest.close()
	}
	all.all[sha256.Sum256([]byte(token))] = s
	return token
}

// find returns a session, or uses up a ticket, or returns nil.
func (all *sessions) find(token string, ticket bool) *session {
	all.mu.Lock()
	defer all.mu.Unlock()
	s := all.all[sha256.Sum256([]byte(token))]
	if s == nil || s.lapsed() || s.ticket != ticket {
		return nil
	}
	if s.used = time.Now(); ticket {
		s.close()
	}
	return s
}

// resume makes a call a session's, and returns what to do once it is over.
func (all *sessions) resume(c *Request, token string) (release func(), err error) {
	s := all.find(token, false)
	if s == nil {
		return nil, errLogin
	}
	if c.By, c.Admin = "the console link of "+s.owner+", at "+c.RemoteAddr, true; s.pass != nil {
		c.setUser(s.pass)
	}
	ctx, cancel := context.WithCancel(c.Context())
	stop := context.AfterFunc(s.over, cancel)
	c.Request = c.WithContext(ctx)
	return func() { stop(); cancel() }, nil
}

// LoginRequest is a password, a ticket, or neither for a client certificate.
type LoginRequest struct {
	User     string `json:"user,omitempty" log:"-"`
	Password string `json:"password,omitempty" log:"-"`
	Ticket   string `json:"ticket,omitempty" log:"-" doc:"From the link that weir console prints"`
}

// Session is a login.
type Session struct {
	Token string `json:"token,omitempty" log:"-" doc:"To send as Authorization: Bearer TOKEN"`
	User  string `json:"user"`
	// Admin is false for a user who may only manage the queues that the ACL gives it.
	Admin bool `json:"admin"`
}

// Ticket lets a browser in once.
type Ticket struct {
	Ticket string `json:"ticket" log:"-"`
}

func (s *Server) routeSessions() {
	Handle(s, Op{Path: "login", Summary: "Begin a session, which lasts until it has been unused for 12 hours", open: true}, s.login)
	Handle(s, Op{Path: "session", Summary: "Say who the caller is", forUsers: true}, func(c *Request, _ None) (Session, error) {
		return Session{User: c.User, Admin: c.Admin}, nil
	})
	Handle(s, Op{Path: "logout", Summary: "End the caller's session", Changes: true, forUsers: true}, func(c *Request, _ None) (None, error) {
		if session := s.sessions.find(strings.TrimPrefix(c.Header.Get("Authorization"), "Bearer "), false); session != nil {
			session.close()
		}
		return None{}, nil
	})
	Handle(s, Op{Path: "ticket", Summary: "On the socket only: make a ticket for one login as an admin, within 10 minutes", Changes: true}, func(c *Request, _ None) (Ticket, error) {
		if c.door != nil { // or it would outlast its maker's rights
			return Ticket{}, fmt.Errorf("%w: tickets are made on the socket", auth.ErrDenied)
		}
		return Ticket{s.sessions.begin(&session{owner: c.By, ticket: true})}, nil
	})
}

func (s *Server) login(c *Request, r LoginRequest) (answer Session, err error) {
	begun := &session{}
	switch {
	case c.door == nil || c.Method != http.MethodPost || c.URL.RawQuery != "":
		return answer, errors.New("a login is posted to a listener, in the body")
	case r.Ticket != "":
		ticket := s.sessions.find(r.Ticket, true)
		if ticket == nil {
			return answer, statusError{http.StatusUnauthorized, errors.New("the link has been used, or is over 10 minutes old: run weir console again")}
		}
		begun.owner, c.By, c.Admin = ticket.owner, "the console link of "+ticket.owner+", at "+c.RemoteAddr, true
	default:
		if begun.pass, err = front.Admit(c.door, transport.ConnOf(c.Request), auth.Credentials{User: r.User, Password: r.Password}); err != nil {
			return answer, err
		} else if begun.pass.User == "" {
			return answer, errLogin
		}
		c.setUser(begun.pass)
		begun.owner = "user " + c.User
	}
	s.Log.Info("management login", "by", c.By, "admin", c.Admin)
	return Session{s.sessions.begin(begun), c.User, c.Admin}, nil
}
