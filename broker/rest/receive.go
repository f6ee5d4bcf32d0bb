package rest

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode"

	"weir/broker"
	"weir/broker/address"
	"weir/broker/front"
	"weir/broker/props"
	"weir/broker/transport"
)

const (
	defaultReadTimeout = 20 * time.Second
	defaultAckTimeout  = time.Minute
	maxTimeout         = 24 * time.Hour
	// pollerLife is how long a consumer outlasts its last request, so that a
	// selector goes on from where it had got to.
	pollerLife = 30 * time.Second
	// MaxLeases is how many messages may be lent, and how many consumers wait, at once.
	MaxLeases = 10_000
)

type pollerKey struct {
	address.Destination
	selector, durable string
	who               broker.Principal
}

// poller is the consumer that requests for one destination and selector share.
type poller struct {
	*front.Receiver
	key   pollerKey
	users int // requests and leases
	timer *time.Timer
}

// lease is a message that has been lent.
type lease struct {
	*poller
	seq   uint64
	timer *time.Timer
}

func (r request) millis(key string, byDefault time.Duration) (time.Duration, error) {
	if !r.query.Has(key) {
		return byDefault, nil
	}
	n, err := strconv.ParseUint(r.query.Get(key), 10, 63)
	if err != nil || n > uint64(maxTimeout.Milliseconds()) {
		return 0, fmt.Errorf("%s must be a number of milliseconds, up to %d", key, maxTimeout.Milliseconds())
	}
	return time.Duration(n) * time.Millisecond, nil
}

func (r request) subscription(byDefault string) (s front.Subscription, err error) {
	s.Owner, s.Who = "http", new(r.pass.Principal)
	if s.Destination, err = r.destination(byDefault); err == nil {
		s.Selector, err = front.ParseSelector(cmp.Or(r.query.Get("selector"), r.Header.Get("Selector")))
	}
	if id := r.query.Get("clientId"); id != "" && s.Routing != broker.Anycast {
		s.Durable = address.SubscriptionName(id, s.Address)
	}
	return s, err
}

// borrow returns the consumer for a subscription, to give back with release.
func (srv *Server) borrow(ctx context.Context, s front.Subscription) (*poller, error) {
	key := pollerKey{s.Destination, s.Selector.String(), s.Durable, *s.Who}
	srv.mu.Lock()
	p, crowded := srv.pollers[key], max(len(srv.pollers), len(srv.leases)) >= MaxLeases
	if p != nil && !crowded {
		p.users++
	}
	srv.mu.Unlock()
	if crowded {
		return nil, failure{http.StatusTooManyRequests, fmt.Errorf("%d messages or consumers are waiting, which is the limit", MaxLeases)}
	} else if p != nil {
		return p, nil
	}
	srv.dropIdle(on(s.Durable)) // its selector has changed
	receiver, err := front.NewReceiver(ctx, srv.broker, s)
	if err != nil {
		return nil, err
	}
	srv.mu.Lock()
	defer srv.mu.Unlock()
	if p = srv.pollers[key]; p != nil {
		receiver.Close()
	} else {
		p = &poller{Receiver: receiver, key: key}
		p.timer = time.AfterFunc(pollerLife, func() {
			srv.mu.Lock()
			defer srv.mu.Unlock()
			srv.dropIfIdle(p)
		})
		srv.pollers[key] = p
	}
	p.users++
	return p, nil
}

func (srv *Server) release(p *poller) {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	if p.users--; p.users == 0 && !srv.closed {
		p.timer.Reset(pollerLife)
	}
}

func (srv *Server) dropIfIdle(p *poller) {
	if p.users == 0 && srv.pollers[p.key] == p {
		p.Close()
		delete(srv.pollers, p.key)
	}
}

// on picks the consumers of a durable subscription.
func on(durable string) func(*poller) bool {
	return func(p *poller) bool { return durable != "" && p.key.durable == durable }
}

// dropIdle closes the consumers that are picked, if nobody is using them.
func (srv *Server) dropIdle(picked func(*poller) bool) {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	for _, p := range srv.pollers {
		if picked(p) {
			srv.dropIfIdle(p)
		}
	}
}

func (srv *Server) receive(w http.ResponseWriter, r request) error {
	if transport.FromUnknownPage(r.Request) {
		return failure{http.StatusForbidden, errors.New("a browser receives only by a script, on a page that allow_origins lists")}
	}
	s, err := r.subscription("")
	wait, waitErr := r.millis("readTimeout", defaultReadTimeout)
	loan, loanErr := r.millis("ackTimeout", defaultAckTimeout)
	if err = cmp.Or(err, waitErr, loanErr); err != nil {
		return err
	}
	if s.Routing != broker.Anycast && s.Durable == "" && s.Queue == "" {
		return errors.New("to receive from a topic add &clientId=ID, which makes a durable subscription, or follow /api/events")
	}
	p, err := srv.borrow(r.Context(), s)
	if err != nil {
		return err
	}
	// A message on disk takes a moment to be read, however short the wait.
	ctx, cancel := context.WithTimeout(r.Context(), max(wait, 100*time.Millisecond))
	defer cancel()
	got, err := p.Receive(ctx, make([]broker.Delivery, 0, 1))
	if err != nil {
		if srv.release(p); ctx.Err() == nil {
			srv.dropIdle(func(other *poller) bool { return other == p }) // it may have lost its queue
			return err
		} else if r.Context().Err() != nil {
			return context.Cause(r.Context())
		}
		w.WriteHeader(http.StatusNoContent)
		return nil
	}
	d, token := got[0], rand.Text()
	srv.mu.Lock()
	srv.leases[token] = &lease{p, d.Seq, time.AfterFunc(loan, func() {
		_ = srv.settle(context.Background(), token, func(tx *broker.Tx, l *lease) { // or it has just been settled
			tx.Reject(l.Consumer, l.seq, broker.Rejection{Reason: "an HTTP client did not acknowledge it in time", Prompt: true})
		})
	})}
	srv.mu.Unlock()
	w.Header().Set("Weir-Ack", "/api/ack/"+token)
	w.Header().Set("Weir-Id", fmt.Sprintf("%d-%d", p.Queue().ID(), d.ID()))
	w.Header().Set("Weir-Delivery-Count", strconv.Itoa(int(d.Msg.Attempts)+1))
	writeMessage(w, d.Msg)
	return nil
}

// writeMessage answers with a message. Its topic and headers are URL-encoded,
// as HTTP's own could not hold every text, nor keep a name's case.
func writeMessage(w http.ResponseWriter, m *broker.Message) {
	headers := url.Values{}
	front.Headers(m, headers.Add)
	if len(headers) > 0 {
		w.Header().Set("Weir-Headers", headers.Encode())
	}
	contentType, _ := props.Find(m.Props, props.ContentType, "")
	if _, _, err := mime.ParseMediaType(contentType); err != nil || strings.ContainsFunc(contentType, unicode.IsControl) {
		contentType = "application/octet-stream"
	}
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Length", strconv.Itoa(len(m.Payload)))
	w.Header().Set("Weir-Topic", (&url.URL{Path: m.Topic}).EscapedPath())
	_, _ = w.Write(m.Payload) // if it is lost, so is the acknowledgement
}

// settle ends a lease, and waits until the store knows how.
func (srv *Server) settle(ctx context.Context, token string, act func(*broker.Tx, *lease)) error {
	srv.mu.Lock()
	l := srv.leases[token]
	delete(srv.leases, token)
	srv.mu.Unlock()
	if l == nil {
		return failure{http.StatusGone, errors.New("no message is lent under this token: it was settled, its ackTimeout passed, or the broker restarted")}
	}
	l.timer.Stop()
	defer srv.release(l.poller)
	return front.Do(ctx, srv.broker, nil, func(tx *broker.Tx) error {
		act(tx, l)
		tx.TrySync()
		return nil
	})
}

func noContent(w http.ResponseWriter, err error) error {
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

func (srv *Server) ack(w http.ResponseWriter, r request) error {
	return noContent(w, srv.settle(r.Context(), r.name, func(tx *broker.Tx, l *lease) { tx.Ack(l.Consumer, l.seq) }))
}

func (srv *Server) nack(w http.ResponseWriter, r request) error {
	why := broker.Rejection{Reason: "an HTTP client rejected it", Final: r.query.Get("requeue") == "false"}
	return noContent(w, srv.settle(r.Context(), r.name, func(tx *broker.Tx, l *lease) { tx.Reject(l.Consumer, l.seq, why) }))
}

func (srv *Server) unsubscribe(w http.ResponseWriter, r request) error {
	s, err := r.subscription("topic")
	if err != nil || s.Durable == "" {
		return cmp.Or(err, errors.New("add ?clientId=ID, to say whose subscription it is"))
	}
	srv.dropIdle(on(s.Durable))
	return noContent(w, front.Do(r.Context(), srv.broker, s.Who, func(tx *broker.Tx) error {
		if err := tx.Unsubscribe(s.Durable); errors.Is(err, broker.ErrNotYours) {
			return err
		} else if err != nil {
			return failure{http.StatusConflict, err}
		}
		tx.TrySync()
		return nil
	}))
}
