// Package admin is the management API: HTTP and JSON, for the command line, the
// console and scripts alike.
//
// It is served on a socket in the data folder, which only the folder's owner can
// open, and on HTTP listeners, to a login. Each call is declared once, with Go
// types, from which its parsing, its OpenAPI description and its line in the log
// all follow.
package admin

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"weir/broker"
	"weir/broker/admin/console"
	"weir/broker/auth"
	"weir/broker/front"
	"weir/broker/transport"
)

// Prefix starts the path of every call.
const Prefix = "/api/v1/"

// Options configures a Server.
type Options struct {
	// Dir is the data folder, whose lock the caller holds.
	Dir        string
	Broker     *broker.Broker
	Realm      *auth.Realm
	MaxMessage int64
	Version    string
	Log        *slog.Logger
}

// Server serves the API.
type Server struct {
	Options
	routes   []*route
	pages    map[string]page
	sessions sessions
	http     *http.Server
	listener *net.UnixListener
	calls    sync.RWMutex // read-locked by each call
}

// page is a path beside the API, for monitoring.
type page struct {
	serve http.HandlerFunc
	open  bool
}

type peerKey struct{}

// Listen makes the socket. Calls wait until Serve.
func Listen(opts Options) (s *Server, err error) {
	s = &Server{Options: opts, pages: map[string]page{}}
	s.http = &http.Server{
		ReadHeaderTimeout: 10 * time.Second,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, peerKey{}, peerOf(conn))
		},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if p, ok := s.pages[r.URL.Path]; ok {
				p.serve(w, r)
			} else {
				s.serveCall(w, r, nil)
			}
		}),
	}
	s.routeSessions()
	s.routeQueues()
	s.routeMessages()
	s.routeTopics()
	s.routeDescription()
	if s.listener, err = listen(opts.Dir); err != nil {
		return nil, err
	}
	return s, nil
}

// Serve answers requests on the socket until Close.
func (s *Server) Serve() { _ = s.http.Serve(s.listener) }

// Close removes the socket.
func (s *Server) Close() {
	_, _, _ = s.http.Close(), s.listener.Close(), os.Remove(filepath.Join(s.Dir, SocketName))
}

// Wait returns once the calls under way have ended. Call it after Close.
func (s *Server) Wait() {
	s.calls.Lock()
	defer s.calls.Unlock()
}

// Page adds a path for monitoring, before Serve. Unless it is open to all, it is for whomever the listener admits.
func (s *Server) Page(path string, open bool, serve http.HandlerFunc) {
	s.pages[path] = page{serve, open}
}

// Handler returns the handler for a listener, which leaves the rest of /api/ to messaging.
func (s *Server) Handler(door *auth.Door, messaging http.Handler) http.Handler {
	// A listener may let other origins send messages, but none may manage.
	api := new(http.CrossOriginProtection).Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Del("Access-Control-Allow-Origin")
		s.serveCall(w, r, door)
	}))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch p, isPage := s.pages[r.URL.Path]; {
		case strings.HasPrefix(r.URL.Path, Prefix):
			api.ServeHTTP(w, r)
		case strings.HasPrefix(r.URL.Path, "/api/"):
			messaging.ServeHTTP(w, r)
		case !isPage:
			console.Serve(w, r)
		case p.open:
			p.serve(w, r)
		default:
			r, pass, err := front.AdmitRequest(door, r, "")
			if err != nil {
				w.Header().Set("WWW-Authenticate", front.Challenge)
				http.Error(w, err.Error(), http.StatusUnauthorized)
				return
			}
			defer pass.Release()
			p.serve(w, r)
		}
	})
}

var errLogin = errors.New("this needs the login of a user in auth.admins, or the link that weir console prints")

// identify finds out who makes a call. It returns what to do once that is over.
func (s *Server) identify(c *Request, door *auth.Door) (release func(), err error) {
	if door == nil {
		c.By, c.Admin = c.Context().Value(peerKey{}).(string), true
		return func() {}, nil
	}
	if err := transport.ConnOf(c.Request).Settle(); err != nil {
		return nil, statusError{http.StatusServiceUnavailable, err}
	}
	if token, ok := strings.CutPrefix(c.Header.Get("Authorization"), "Bearer "); ok {
		return s.sessions.resume(c, token)
	}
	var pass *auth.Pass
	if c.Request, pass, err = front.AdmitRequest(door, c.Request, ""); err != nil {
		return nil, err
	} else if pass.User == "" {
		pass.Release()
		return nil, errLogin
	}
	c.setUser(pass)
	return pass.Release, nil
}
