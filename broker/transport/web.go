package transport

import (
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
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
	if l.lists(origin) {
		return true
	}
	hosts := func(o string) bool { u, err := url.Parse(o); return err == nil && strings.EqualFold(u.Host, r.Host) }
	if !l.answersTo(r) && !slices.ContainsFunc(l.live.Load().Origins, hosts) {
		return false
	}
	if origin != "" {
		return hosts(origin)
	}
	if r.Method == http.MethodGet && r.URL.Path == "/" && !l.opts.Endpoint.WebSocket {
		return true // a link to the console, whose page holds nothing
	}
	// An image or a link on another site sends no origin either, and sends
	// Sec-Fetch-Site only to HTTPS and localhost.
	if site := r.Header.Get("Sec-Fetch-Site"); site == "cross-site" || site == "same-site" {
		return false
	}
	page, err := url.Parse(r.Referer())
	return r.Referer() == "" || hosts(r.Referer()) || err == nil && l.lists(page.Scheme+"://"+page.Host)
}

func (l *Listener) lists(origin string) bool {
	return slices.ContainsFunc(l.live.Load().Origins, func(o string) bool { return o == "*" || strings.EqualFold(strings.TrimSuffix(o, "/"), origin) })
}

// answersTo reports whether a request's host can be taken for the listener's. A
// page can make its own name resolve to this machine, and so pass for the
// listener, unless a certificate has to vouch for the name.
func (l *Listener) answersTo(r *http.Request) bool {
	e, host := l.opts.Endpoint, strings.TrimSuffix((&url.URL{Host: r.Host}).Hostname(), ".")
	switch {
	case e.Loopback():
		return isLoopback(host)
	case e.TLS, e.WebSocket && !saysMozilla(r): // WebSocket libraries send an origin too
		return true
	case !e.WebSocket && !namesPage(r) && !isBrowser(r):
		return true
	}
	_, err := netip.ParseAddr(host)
	machine, _ := os.Hostname() // if it has no name, the others will do
	short, _, _ := strings.Cut(machine, ".")
	return err == nil || slices.ContainsFunc([]string{"localhost", e.Host, machine, short, short + ".local"}, func(name string) bool { return strings.EqualFold(name, host) })
}

func saysMozilla(r *http.Request) bool { return strings.HasPrefix(r.UserAgent(), "Mozilla/") }

// namesPage reports whether a request says where in a browser it comes from.
func namesPage(r *http.Request) bool {
	return r.Header.Get("Origin") != "" || r.Referer() != "" || r.Header.Get("Sec-Fetch-Site") != ""
}

// isBrowser tells a browser by what it accepts. Some programs say Mozilla too,
// or accept HTML and images, but not in these ways.
func isBrowser(r *http.Request) bool {
	accept := r.Header.Get("Accept")
	return saysMozilla(r) && r.Header["Accept-Language"] != nil ||
		strings.Contains(accept, "application/xhtml+xml") || strings.HasPrefix(accept, "image/") && strings.Contains(accept, "*/*;q=0.")
}

// FromUnknownPage reports whether a browser made a request without saying for
// which page, as it does for an image or a link that withholds its referrer.
// Such a request must change nothing.
func FromUnknownPage(r *http.Request) bool { return isBrowser(r) && !namesPage(r) }
