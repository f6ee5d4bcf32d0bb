package mosquitto

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"weir/broker/topic"
)

// connection is a bridge.
type connection struct {
	head *Line
	settings
	lines []*Line
}

func (b *connection) secure() bool {
	return b.text("bridge_cafile")+b.text("bridge_capath") != "" || b.on("bridge_tls_use_os_certs")
}

func (c *converter) convertBridge(b *connection) {
	servers, routes := c.servers(b), c.routes(b)
	var caFile, why string
	switch {
	case b.text("bridge_psk")+b.text("bridge_identity") != "":
		why = "Weir has no TLS-PSK for bridges, and will not send in the clear instead; use certificates"
	case len(routes) == 0:
		why = "it has no topic that Weir can forward"
	case b.secure():
		caFile, why = b.authority()
	}
	if why != "" {
		c.out.line("")
		c.leaveOut("the bridge "+b.head.value, why, b.head, b.lines)
		return
	}
	name := strings.ReplaceAll(b.head.value, "/", "-")
	for slices.ContainsFunc(c.bridges, func(other *connection) bool { return other != b && other.head.value == name }) {
		name += "-"
	}
	original := b.head.value
	if b.head.value = name; name != original {
		b.head.say(Changed, "it is called %q, as a name has no slash; without remote_clientid that changes its client identifier", name)
	}
	c.out.header("[[bridge]]")
	c.out.text("name", name)
	c.out.list("servers", servers)
	c.file("ca_file", caFile)
	c.writeCredentials(b)
	c.writeSession(b)
	c.writeState(b, original)
	for _, r := range routes {
		c.out.header("[[bridge." + r.direction + "]]")
		c.out.text("filter", r.filter)
		c.out.text("strip_prefix", r.strip)
		c.out.text("add_prefix", r.add)
		c.out.set("qos", strconv.Itoa(r.qos))
	}
}

func (c *converter) servers(b *connection) (urls []string) {
	line := b.settings["address"]
	if line == nil || len(words(line.value)) == 0 {
		c.failf(b.head, "the connection has no address")
		return nil
	}
	for _, address := range words(line.value) {
		host, port, err := address, uint64(defaultPort), error(nil)
		if i := strings.LastIndexByte(address, ':'); i >= 0 { // so an IPv6 address needs its port
			host = strings.Trim(address[:i], "[]")
			port, err = strconv.ParseUint(address[i+1:], 10, 16)
		}
		if err != nil || port == 0 || !isHost(host) {
			c.failf(line, "write each address as HOST or HOST:PORT")
			return nil
		}
		urls = append(urls, hostURL(map[bool]string{true: "mqtts", false: "mqtt"}[b.secure()], host, int(port)))
		if strings.Contains(host, ".iot.") && strings.HasSuffix(host, ".amazonaws.com") {
			line.Note = `add profile = "aws-iot" to keep within that service's limits`
		}
	}
	return urls
}

// authority returns the bridge's ca_file, which is empty for the system's roots, or else an obstacle.
func (b *connection) authority() (file, why string) {
	own, folder, system := b.settings["bridge_cafile"], b.settings["bridge_capath"], (*Line)(nil)
	if b.on("bridge_tls_use_os_certs") {
		system = b.settings["bridge_tls_use_os_certs"]
	}
	if folder != nil && isSystemRoots(folder.value) {
		system, folder = folder, nil
	}
	if own == nil && folder == nil {
		return "", ""
	}
	system.say(Unsupported, "Weir trusts either ca_file or the system's roots: remove ca_file if the server's CA is a public one")
	if file = authority(own, folder, "ca_file"); file == "" {
		why = "bridge_capath has no certificate under a hashed name"
	}
	return file, why
}

func (c *converter) writeCredentials(b *connection) {
	if b.secure() {
		c.file("cert_file", b.text("bridge_certfile"))
		c.file("key_file", b.text("bridge_keyfile"))
		c.out.text("alpn", b.text("bridge_alpn"))
	}
	for _, key := range []string{"bridge_certfile", "bridge_keyfile", "bridge_alpn"} {
		if !b.secure() {
			b.settings[key].say(Changed, "left out, as without bridge_cafile Mosquitto did not use TLS")
		}
	}
	if c.out.text("username", b.text("remote_username")); b.text("remote_username") != "" {
		c.out.secret("password", b.text("remote_password"))
	} else {
		b.settings["remote_password"].say(Unsupported, "it needs remote_username")
	}
	// Without one, both call the client HOST.CONNECTION.
	c.out.text("client_id", b.text("remote_clientid"))
}

func (c *converter) writeSession(b *connection) {
	switch line := b.settings["bridge_protocol_version"]; b.text("bridge_protocol_version") {
	case "":
		b.head.Note = cmp.Or(b.head.Note, "Weir tries MQTT 5 before 3.1.1")
	case "mqttv50":
		c.out.text("mqtt_version", "5")
	case "mqttv31":
		line.say(Changed, "Weir's bridges speak 3.1.1 at the oldest")
		fallthrough
	case "mqttv311":
		c.out.text("mqtt_version", "3.1.1")
	default:
		c.failf(line, "the version is mqttv31, mqttv311 or mqttv50, and not %q", line.value)
	}
	if line := b.settings["keepalive_interval"]; line != nil {
		c.out.set("keep_alive", seconds(min(max(line.number, 5), math.MaxUint16))) // as Mosquitto bounds it
	}
	if line := b.settings["bridge_session_expiry_interval"]; line != nil && line.number > 0 {
		c.out.set("session_expiry", seconds(line.number))
	} else {
		line.say(Changed, "the server keeps the session for 7 days, so that in routes miss nothing while the link is down")
	}
	if line := b.settings["bridge_max_packet_size"]; line != nil && line.number > 0 {
		line.say(Changed, "max_payload_size counts the payload alone, and a larger message goes to DLQ")
		c.out.set("max_payload_size", strconv.Itoa(min(line.number, maxPacket)))
	}
	if b.on("round_robin") {
		c.out.set("failback", "false")
	}
}

func (c *converter) writeState(b *connection, name string) {
	custom := b.settings["notification_topic"]
	if b.text("notifications") == "false" {
		custom.say(Changed, "left out, as notifications is false")
		return
	}
	state, id := b.text("notification_topic"), cmp.Or(b.text("remote_clientid"), "{gateway}."+name)
	if state == "" {
		state = "$SYS/broker/connection/" + id + "/state"
	}
	if topic.CheckName(state) != nil || strings.ContainsAny(strings.Replace(state, "{gateway}.", "", 1), "{}") {
		cmp.Or(custom, b.head).say(Changed, "the link's state is not published, as %q cannot be a state_topic", state)
		return
	}
	c.out.text("state_topic", state)
	const localOnly = "the link's 1 or 0 is published on this side alone; status_topic tells the upstream, as JSON"
	if line := cmp.Or(b.settings["notifications_local_only"], b.settings["notifications"], custom); b.on("notifications_local_only") {
		return
	} else if line != nil {
		line.say(Changed, localOnly)
	} else {
		c.notef("For the bridge %s %s.", name, localOnly)
	}
}

type route struct {
	direction, filter, strip, add string
	qos                           int
}

func (c *converter) routes(b *connection) (routes []route) {
	for _, line := range b.lines {
		if line.key != "topic" {
			continue
		}
		found, err := parseTopic(line)
		if err != nil {
			c.failf(line, "%v", err)
		}
		for _, r := range found {
			i := slices.IndexFunc(routes, func(other route) bool { return other.direction == r.direction && other.filter == r.filter })
			switch {
			case strings.ContainsAny(r.filter+r.add, "{}"), strings.HasPrefix(r.filter, "$share/"):
				line.say(Unsupported, "a route cannot have braces, or be a shared subscription")
			case i >= 0:
				routes[i].qos = max(routes[i].qos, r.qos)
				line.say(Changed, "joined to the earlier %s route for the same topics, whose prefixes count", r.direction)
			default:
				routes = append(routes, r)
			}
		}
	}
	return routes
}

// parseTopic reads: PATTERN [[[out | in | both] QOS] LOCAL-PREFIX REMOTE-PREFIX].
func parseTopic(line *Line) (routes []route, err error) {
	pattern, rest := cutWord(line.value)
	if quoted, ok := strings.CutPrefix(line.value, `"`); ok {
		if pattern, rest, ok = strings.Cut(quoted, `"`); !ok {
			return nil, fmt.Errorf("the topic %s has no closing quote", line.value)
		}
	}
	fields := append(words(rest), "", "", "", "")
	prefix := func(field string) string { return map[bool]string{false: field}[field == `""`] }
	direction, local, remote := cmp.Or(strings.ToLower(fields[0]), "out"), prefix(fields[2]), prefix(fields[3])
	qos, known := map[string]int{"0": 0, "1": 1, "2": 2, "": 1}[fields[1]]
	switch {
	case direction != "out" && direction != "in" && direction != "both":
		return nil, fmt.Errorf("the direction is out, in or both, and not %q", fields[0])
	case !known:
		return nil, fmt.Errorf("the QoS is 0, 1 or 2, and not %q", fields[1])
	case strings.ContainsAny(local+remote, "+#"):
		return nil, fmt.Errorf("the prefixes %q and %q cannot have wildcards", local, remote)
	case fields[1] == "":
		line.say(Changed, "%s, at QoS 1: Mosquitto's default of 0 lost whatever was on its way when the link broke", direction)
	case qos == 0:
		line.Note = "QoS 0 is not acknowledged: with qos = 1 nothing is lost"
	case qos == 2 && direction != "out":
		line.say(Changed, "an in route is QoS 1 at the most, so a message can come twice after a broken link")
	}
	for _, filter := range []string{local + pattern, remote + pattern} {
		if err := topic.CheckFilter(filter); err != nil {
			return nil, fmt.Errorf("%q: %w", filter, err)
		}
	}
	if direction != "in" {
		routes = append(routes, route{direction: "out", filter: local + pattern, strip: local, add: remote, qos: qos})
	}
	if direction != "out" {
		routes = append(routes, route{direction: "in", filter: remote + pattern, strip: remote, add: local, qos: min(qos, 1)})
	}
	return routes, nil
}
