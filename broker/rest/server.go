// Package rest serves messaging over HTTP, after ActiveMQ's REST API.
//
// A 2xx answer to a send or an acknowledgement comes after its receipt. A
// message that is received is only lent: unless it is acknowledged in time it
// goes back to its queue, so a reply that is lost loses nothing.
package rest

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"

	"weir/broker"
	"weir/broker/address"
	"weir/broker/auth"
	"weir/broker/front"
)

// DefaultMaxBodySize is the default for Options.MaxBodySize.
const DefaultMaxBodySize = 16 << 20

// Options configures a Server. A zero field takes its default.
type Options struct{ MaxBodySize int64 }

// Server holds the messages that are lent, and the consumers that hold them.
type Server struct {
	broker *broker.Broker
	opts   Options
	// serving is read-locked by each request, so that Close can wait for them.
	serving sync.RWMutex
	closed  bool

	mu      sync.Mutex
	pollers map[pollerKey]*poller
	leases  map[string]*lease
}

// NewServer returns a server.
func NewServer(b *broker.Broker, opts Options) *Server {
	opts.MaxBodySize = cmp.Or(opts.MaxBodySize, DefaultMaxBodySize)
	return &Server{broker: b, opts: opts, pollers: map[pollerKey]*poller{}, leases: map[string]*lease{}}
}

// Close waits for the requests under way, whose listeners must have been closed.
// What is lent stays in its queue.
func (srv *Server) Close() {
	srv.serving.Lock()
	defer srv.serving.Unlock()
	srv.mu.Lock()
	defer srv.mu.Unlock()
	srv.closed = true
	for _, l := range srv.leases {
		l.timer.Stop()
	}
	for _, p := range srv.pollers {
		p.timer.Stop()
	}
}

// request is a call, with what follows its path's prefix.
type request struct {
	*http.Request
	name  string
	query url.Values
	pass  *auth.Pass
}

// failure is an error with its HTTP status. Any other error is the client's mistake.
type failure struct {
	status int
	error
}

const usage = `not found; these are the calls:
  POST   /api/message/NAME?type=queue|topic   send
  GET    /api/message/NAME?type=queue         receive
  POST   /api/ack/TOKEN, /api/nack/TOKEN      acknowledge, or reject
  DELETE /api/subscription/NAME?clientId=ID   end a topic's subscription
  GET    /api/retained/NAME                   read a retained value
  GET    /api/events/NAME                     follow a topic`

// Handler returns the handler for a listener.
func (srv *Server) Handler(door *auth.Door) http.Handler {
	// ServeMux would clean the path, and a topic may hold "//" or "..".
	routes := map[string]func(http.ResponseWriter, request) error{
		"POST message": srv.send, "GET message": srv.receive, "DELETE message": srv.receive,
		"POST ack": srv.ack, "POST nack": srv.nack, "DELETE subscription": srv.unsubscribe,
		"GET retained": srv.retained, "GET events": srv.events,
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		srv.serving.RLock()
		defer srv.serving.RUnlock()
		// A payload is anybody's, and must not run as a page of this origin.
		w.Header().Set("Content-Security-Policy", "sandbox; default-src 'none'")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		kind, name, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/api/"), "/")
		query, err := url.ParseQuery(r.URL.RawQuery)
		r, pass, refusal := front.AdmitRequest(door, r, query.Get("clientId"))
		if refusal == nil {
			defer pass.Release()
		}
		switch route := routes[r.Method+" "+kind]; {
		case refusal != nil:
			if err = refusal; door.TakesLogins() && !errors.Is(err, auth.ErrBusy) {
				w.Header().Set("WWW-Authenticate", front.Challenge)
				err = failure{http.StatusUnauthorized, refusal}
			}
		case srv.closed:
			err = broker.ErrClosed
		case route == nil:
			err = failure{http.StatusNotFound, errors.New(usage)}
		case err == nil:
			err = route(w, request{r, name, query, pass})
		}
		if err != nil {
			http.Error(w, err.Error(), statusOf(err))
		}
	})
}

func statusOf(err error) int {
	var f failure
	switch {
	case errors.As(err, &f):
		return f.status
	case errors.Is(err, broker.ErrStoreFull), errors.Is(err, broker.ErrQueueFull), errors.Is(err, broker.ErrStateFull):
		return http.StatusInsufficientStorage
	case errors.Is(err, auth.ErrDenied), errors.Is(err, broker.ErrNotYours):
		return http.StatusForbidden
	case errors.Is(err, broker.ErrClosed), errors.Is(err, auth.ErrBusy):
		return http.StatusServiceUnavailable
	}
	return http.StatusBadRequest
}

// destination reads where a request is for. Its type is needed unless it has a default.
func (r request) destination(byDefault string) (address.Destination, error) {
	text, kind := r.query.Get("destination"), cmp.Or(r.query.Get("type"), byDefault)
	switch {
	case text != "":
	case kind == "queue" || kind == "topic":
		text = "/" + kind + "/" + r.name
	default:
		return address.Destination{}, errors.New("add ?type=queue or ?type=topic to the URL")
	}
	d, err := address.Parse(text)
	if err == nil && d.Temporary {
		err = front.ErrTemporary
	}
	if err != nil {
		return d, fmt.Errorf("the destination %.80q: %w", text, err)
	}
	return d, nil
}
