package mosquitto

import (
	"cmp"
	"fmt"
	"math"
	"net"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"weir/broker/transport"
)

const (
	defaultPort = 1883
	loopback    = "127.0.0.1"
	everyIPv4   = "0.0.0.0"
	// everywhere is IPv4 and IPv6, in Weir.
	everywhere = "::"
)

type listener struct {
	// head is the line that started it, if there is one.
	head *Line
	settings
	lines   []*Line
	plugins []*plugin

	host string
	port int
	// local means that Mosquitto was given no listener, and served this machine.
	local bool
	access
}

func (l *listener) add(line *Line) {
	if l.lines = append(l.lines, line); line.key != "websockets_origin" {
		l.put(line)
	}
}

func (l *listener) String() string {
	if l.port == 0 {
		return "the listener on " + l.host
	}
	return fmt.Sprint("the listener on port ", l.port)
}

func (l *listener) secure() bool { return l.text("certfile") != "" }

func (l *listener) url() string {
	scheme := "mqtt"
	if l.text("protocol") == "websockets" {
		scheme = "ws"
	}
	if l.secure() {
		scheme += "s"
	}
	return hostURL(scheme, l.host, l.port)
}

func hostURL(scheme, host string, port int) string {
	return (&url.URL{Scheme: scheme, Host: net.JoinHostPort(host, strconv.Itoa(port))}).String()
}

// isHost reports whether text is a name or an address, and nothing more.
func isHost(text string) bool {
	_, notIP := netip.ParseAddr(text)
	_, err := transport.ParseEndpoint(hostURL("mqtt", text, 1))
	return err == nil && (notIP == nil || regexp.MustCompile(`^[\w.-]+$`).MatchString(text))
}

func (c *converter) newListener(line *Line) *listener {
	l, parts := &listener{head: line, settings: settings{}}, append(words(line.value), "", "")
	port, err := strconv.ParseUint(parts[0], 10, 16)
	if l.port, l.host = int(port), parts[1]; err != nil || port == 0 && l.host == "" || port != 0 && l.host != "" && !isHost(l.host) {
		c.failf(line, "write a listener as: listener PORT [ADDRESS], with a port from 1 to 65535")
	}
	c.listeners = append(c.listeners, l)
	return l
}

func (c *converter) implicitListener(line *Line) *listener {
	if c.implicit == nil {
		c.implicit = &listener{head: line, settings: settings{}, port: defaultPort}
		c.listeners = append(c.listeners, c.implicit)
	}
	return c.implicit
}

// placeImplicit decides where the listener is that no listener line describes.
func (c *converter) placeImplicit() {
	if len(c.listeners) == 0 {
		c.implicitListener(nil)
	}
	l := c.implicit
	if l == nil {
		return
	}
	port, address := l.settings["port"], l.settings["bind_address"]
	if l.head = cmp.Or(port, address, l.head); port != nil {
		if l.port = port.number; l.port < 1 || l.port > math.MaxUint16 {
			c.failf(port, "a port is from 1 to 65535")
		}
	}
	if l.host = l.text("bind_address"); address != nil && !isHost(l.host) {
		c.failf(address, "bind_address takes a host name or an IP address")
	}
	switch {
	case port != nil || address != nil:
	case c.version == v1:
		c.notef("Mosquitto 1 listened on port 1883 of every address without being told to, and so will Weir.")
	case len(c.listeners) == 1:
		l.host, l.local = loopback, true
		c.notef("With no listener Mosquitto 2 served this machine alone, and so will Weir, at %s.", l.url())
	default:
		l.host = loopback
		c.notef("%s has no listener above it in its file, so Mosquitto may have opened port 1883 for it. Weir does that on loopback alone.", l.head.place())
	}
}

// convertListeners returns those that can be served, and the files that decide who gets in.
func (c *converter) convertListeners() ([]*listener, authFiles) {
	c.placeImplicit()
	c.judgePlugins()
	listeners := slices.Clone(c.listeners)
	keep := func(obstacle func(*listener) string) {
		listeners = slices.DeleteFunc(listeners, func(l *listener) bool {
			why := obstacle(l)
			if why != "" {
				c.leaveOut(l.String(), why, l.head, l.lines)
			}
			return why != ""
		})
	}
	listeners = slices.DeleteFunc(listeners, c.joinTwin)
	keep(c.obstacle)
	keep(c.bind)
	keep(c.admit)
	taken := map[string]bool{}
	keep(func(l *listener) string {
		address := hostURL("", l.host, l.port)
		unasked := l == c.implicit && l.text("port")+l.text("bind_address") == ""
		if taken[address] || unasked && slices.ContainsFunc(c.listeners, func(other *listener) bool { return other != l && other.port == l.port }) {
			return "another listener has its address"
		}
		taken[address] = true
		return ""
	})
	auth := chooseAuth(listeners)
	keep(func(l *listener) string { return l.widenedBy(auth) })
	return listeners, auth
}

// family returns "ipv4" or "ipv6" for a listener on every address of one of those.
func (l *listener) family() string {
	ip, notIP := netip.ParseAddr(l.host)
	switch {
	case notIP == nil && ip.IsUnspecified():
		return map[bool]string{true: "ipv4", false: "ipv6"}[ip.Is4()]
	case l.host == "":
		return l.text("socket_domain")
	}
	return ""
}

// joinTwin reports whether a listener is for IPv6 what another is for IPv4, and makes that one serve both.
func (c *converter) joinTwin(l *listener) bool {
	terms := func(l *listener) (all []string) {
		for _, line := range l.lines {
			if line.key != "socket_domain" {
				all = append(all, line.key+" "+line.value)
			}
		}
		return all
	}
	for _, twin := range c.listeners {
		if l.family() == "ipv6" && twin.family() == "ipv4" && twin.port == l.port && slices.Equal(terms(l), terms(twin)) && slices.Equal(l.plugins, twin.plugins) {
			twin.host = ""
			delete(twin.settings, "socket_domain")
			l.head.say(Changed, "one listener serves IPv4 and IPv6, with %s", twin.head.place())
			return true
		}
	}
	return false
}

// obstacle says why Weir cannot serve a listener, if it cannot.
func (c *converter) obstacle(l *listener) string {
	switch protocol := l.text("protocol"); {
	case protocol == "http_api":
		return "Weir has an HTTP API of its own, on an http:// listener"
	case protocol != "" && protocol != "mqtt" && protocol != "websockets":
		c.failf(l.settings["protocol"], "the protocol is mqtt or websockets, and not %q", protocol)
	case l.port == 0:
		return "Weir does not serve MQTT on Unix sockets, and a port would let in every local user"
	case l.text("mount_point") != "":
		return "Weir has no mount_point, so its clients would reach every topic; confine them with an ACL"
	case l.text("psk_hint") != "":
		return "Weir has no TLS-PSK for MQTT; give its clients certificates with weir cert"
	case l.text("enable_proxy_protocol") != "":
		return "Weir does not speak the PROXY protocol"
	case c.global.text("clientid_prefixes") != "":
		return "Weir has no clientid_prefixes, so it would let in every client identifier; use logins instead"
	case l.text("tls_keyform") == "engine":
		return "its key is in an OpenSSL engine, and Weir reads keys from PEM files alone"
	case l.secure() != (l.text("keyfile") != ""), !l.secure() && l.text("cafile")+l.text("capath") != "":
		return "TLS needs both certfile and keyfile"
	}
	return ""
}

// bind gives a listener its address, or says why it has none.
func (c *converter) bind(l *listener) string {
	domain, name := l.text("socket_domain"), l.text("bind_interface")
	if domain != "" && domain != "ipv4" && domain != "ipv6" {
		c.failf(l.settings["socket_domain"], "socket_domain is ipv4 or ipv6, and not %q", domain)
	}
	if family := l.family(); family != "" {
		l.host, domain = "", family
	}
	switch {
	case l.host != "" && (name == "" || l.local):
	case name != "":
		address := interfaceAddress(name, domain, l.host)
		if address == "" {
			return fmt.Sprintf("Weir listens on addresses, and the interface %s has no such address here; name one on the listener line, in place of bind_interface", name)
		}
		l.host = address
		l.settings["bind_interface"].say(Changed, "Weir listens on %s, the address that it has now", address)
	case domain == "ipv4":
		l.host = everyIPv4
	case domain == "ipv6":
		return "it is for IPv6 alone, and Weir's [::] takes IPv4 too; name one address, or leave the address out to serve both"
	default:
		l.host = everywhere
	}
	return ""
}

// interfaceAddress returns an interface's first address, or the wanted one if it has that.
func interfaceAddress(name, domain, wanted string) string {
	device, err := net.InterfaceByName(name)
	if err != nil {
		return ""
	}
	addresses, _ := device.Addrs() // without them it has none
	for _, address := range addresses {
		prefix, err := netip.ParsePrefix(address.String())
		ip := prefix.Addr()
		if err == nil && !ip.IsLinkLocalUnicast() && (domain == "" || ip.Is4() == (domain == "ipv4")) && (wanted == "" || wanted == ip.String()) {
			return ip.String()
		}
	}
	return ""
}

func (c *converter) writeListener(l *listener) {
	if l.head != nil && (l.head.key == "listener" || l.head.key == "port" || l.head.key == "bind_address") && l.head.Note == "" {
		l.head.Note = l.url()
	}
	c.out.header("[[listener]]")
	c.out.text("url", l.url())
	c.file("cert_file", l.text("certfile"))
	c.file("key_file", l.text("keyfile"))
	if l.clientCA != "" {
		c.file("client_ca_file", l.clientCA)
		c.file("crl_file", l.text("crlfile"))
		c.out.text("certificate_identity", l.identity)
	}
	c.out.set("allow_anonymous", strconv.FormatBool(l.anonymous))
	c.writeOrigins(l)
}

func (c *converter) writeOrigins(l *listener) {
	var origins []string
	web, listed := l.text("protocol") == "websockets", false
	for _, line := range l.lines {
		if line.key != "websockets_origin" {
			continue
		}
		listed = true
		if u, err := url.Parse(line.value); web && err == nil && u.Host != "" && u.Path == "" {
			origins = append(origins, line.value)
		} else {
			line.say(Unsupported, "it takes a WebSocket listener, and an origin such as https://hmi.example")
		}
	}
	if web && !listed {
		origins = []string{"*"}
		l.settings["protocol"].Note = "any web page may connect, as before: narrow allow_origins. Weir serves STOMP here too, to the same users"
	}
	if len(origins) > 0 {
		c.out.list("allow_origins", origins)
	}
}

// file writes a setting that names one, unless it is empty.
func (c *converter) file(key, path string) {
	if c.out.text(key, path); path != "" && !slices.Contains(c.Files, path) {
		c.Files = append(c.Files, path)
	}
}

// authority returns one file for a cafile and a capath, of which either may be nil.
// Of a folder OpenSSL trusts only the files that are named by their hashes.
func authority(file, folder *Line, key string) (chosen string) {
	var all []string
	if file != nil {
		all = append(all, file.value)
	}
	if folder != nil {
		entries, _ := os.ReadDir(folder.value) // reported below, as a folder with no certificate
		hashed := regexp.MustCompile(`^[0-9a-f]{8}\.\d+$`)
		for _, entry := range entries {
			if !hashed.MatchString(entry.Name()) {
				continue
			}
			if target, err := filepath.EvalSymlinks(filepath.Join(folder.value, entry.Name())); err == nil && !slices.Contains(all, target) {
				all = append(all, target)
			}
		}
	}
	switch len(all) {
	case 0:
		folder.say(Unsupported, "the folder has no certificate under a hashed name")
		return ""
	case 1:
		folder.say(Changed, "%s = %s", key, quote(all[0]))
	default:
		folder.say(Unsupported, "%s is one file, and has only %s: join all %d in a file, and name that", key, all[0], len(all))
	}
	return all[0]
}

func isSystemRoots(folder string) bool {
	return slices.Contains([]string{"/etc/ssl/certs", "/etc/pki/tls/certs", "/usr/lib/ssl/certs"}, strings.TrimSuffix(folder, "/"))
}

func isLoopback(url string) bool {
	endpoint, err := transport.ParseEndpoint(url)
	return err == nil && endpoint.Loopback()
}
