package transport

import (
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/coder/websocket"
)

type connKey struct{}

// ConnOf returns the connection that a listener's request came on.
func ConnOf(r *http.Request) *Conn { return wrap(r.Context().Value(connKey{}).(net.Conn)) }

func (l *Listener) upgrade(w http.ResponseWriter, r *http.Request, handle func(*Conn)) {
	if path := l.opts.Endpoint.Path; path != "" && r.URL.Path != path {
		http.NotFound(w, r)
		return
	}
	ws, err := websocket.Accept(w, r, &websocket.AcceptOptions{
		Subprotocols:       []string{MQTT, "mqttv3.1", "v12.stomp", "v11.stomp", "v10.stomp", STOMP},
		InsecureSkipVerify: true, // of the origin, which guard has checked
	})
	if err != nil {
		return // Accept has answered
	}
	ws.SetReadLimit(-1) // the protocols have their own, and frames are streamed
	c := ConnOf(r)
	switch c.ws = ws; {
	case strings.HasPrefix(ws.Subprotocol(), MQTT):
		c.Protocol = MQTT
	case strings.HasSuffix(ws.Subprotocol(), STOMP):
		c.Protocol = STOMP
	default:
		c.SetReadDeadline(time.Now().Add(HandshakeTimeout))
		if c.awaitMessage() != nil {
			c.Close()
			return
		}
	}
	go handle(c)
}

// guard keeps out web pages from origins that are not allowed, and gives the
// allowed ones what their browsers ask for.
func (l *Listener) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		origin, header := r.Header.Get("Origin"), w.Header()
		if !l.allows(r) {
			l.opts.Log.Info("refused a web page that allow_origins does not list", "origin", origin, "host", r.Host, "remote", r.RemoteAddr)
			http.Error(w, "this origin or host is not in the listener's allow_origins", http.StatusForbidden)
			return
		}
		if origin != "" {
			header.Set("Access-Control-Allow-Origin", origin)
			header.Set("Access-Control-Expose-Headers", "*")
			header.Set("Vary", "Origin")
		}
		if r.Method == http.MethodOptions && origin != "" {
			header.Set("Access-Control-Allow-Methods", "GET, POST, DELETE")
			header.Set("Access-Control-Allow-Headers", "*")
			w.WriteHeader(http.StatusNoContent)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// allows reports whether a request may go on. Programs send no origin, or the
// listener's own.
func (l *Listener) allows(r *http.Request) bool {
	origin := r.Header.Get("Origin")
	if slices.ContainsFunc(l.opts.Origins, func(o string) bool { return o == "*" || strings.EqualFold(strings.TrimSuffix(o, "/"), origin) }) {
		return true
	}
	// A page can make its own name resolve to loopback, and so pass for the listener.
	hosts := func(o string) bool { u, err := url.Parse(o); return err == nil && strings.EqualFold(u.Host, r.Host) }
	if l.opts.Endpoint.Loopback() && !isLoopback((&url.URL{Host: r.Host}).Hostname()) && !slices.ContainsFunc(l.opts.Origins, hosts) {
		return false
	}
	if origin == "" { // an image or a link on another site sends none either
		site := r.Header.Get("Sec-Fetch-Site")
		return site != "cross-site" && site != "same-site"
	}
	return hosts(origin)
}
