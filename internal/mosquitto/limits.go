package mosquitto

import (
	"fmt"
	"math"
	"slices"
	"strconv"

	"weir/broker/mqtt"
)

// The range of mqtt.max_packet_size, and what is allowed beside a payload for its topic and properties.
const (
	minPacket, maxPacket = 64, 254 << 20
	headroom             = 1024
)

func (c *converter) convertLimits() {
	started := false
	set := func(key, value string) {
		if !started {
			started = true
			c.out.header("[mqtt]")
		}
		c.out.set(key, value)
	}
	if size := c.packetSize(); size > 0 {
		set("max_packet_size", strconv.Itoa(size))
	}
	if line := c.global["max_inflight_messages"]; line != nil {
		window := line.number
		if window <= 0 || window > mqtt.MaxInFlight {
			window = mqtt.MaxInFlight
			line.say(Changed, "mqtt.max_in_flight = %d, which is Weir's most", window)
		}
		set("max_in_flight", strconv.Itoa(window))
	}
	if line := c.global["max_keepalive"]; line != nil && line.number > 0 && line.number < math.MaxUint16 {
		line.say(Changed, "mqtt.max_keep_alive caps version 5 clients, and older ones are let in with their own")
		set("max_keep_alive", seconds(line.number))
	}
	if line := c.global["persistent_client_expiration"]; line != nil {
		const hour, day = 3600, 24 * 3600
		last := len(line.value) - 1
		unit := map[byte]int64{'s': 1, 'h': hour, 'd': day, 'w': 7 * day, 'm': 30 * day, 'y': 365 * day}[line.value[last]]
		n, err := strconv.ParseInt(line.value[:last], 10, 32)
		switch {
		case err != nil || n <= 0 || unit == 0 || n*unit >= math.MaxUint32:
			c.failf(line, "%q is not a time such as 12h, 14d, 2w, 6m (months) or 1y", line.value)
		case unit >= day:
			set("max_session_expiry", fmt.Sprintf(`"%dd"`, n*unit/day))
		default:
			set("max_session_expiry", quote(fmt.Sprint(n, line.value[last:])))
		}
	}
}

// convertConnections takes the lowest of the limits on all clients, among them the sum of the listeners' if each has one.
func (c *converter) convertConnections(listeners []*listener) {
	var limits []int
	for _, key := range []string{"global_max_connections", "global_max_clients"} {
		if line := c.global[key]; line != nil && line.number > 0 {
			limits = append(limits, line.number)
		}
	}
	if len(listeners) > 0 && !slices.ContainsFunc(listeners, func(l *listener) bool { return !l.on("max_connections") || l.settings["max_connections"].number < 0 }) {
		sum := 0
		for _, l := range listeners {
			line := l.settings["max_connections"]
			line.say(Changed, "limits.max_connections is for all listeners together")
			sum += min(line.number, math.MaxInt32-sum)
		}
		limits = append(limits, sum)
	}
	if len(limits) > 0 {
		c.out.header("[limits]")
		c.out.set("max_connections", strconv.Itoa(slices.Min(limits)))
	}
}

// packetSize returns the lower of Mosquitto's two limits, or 0 if there is none.
func (c *converter) packetSize() (size int) {
	for key, extra := range map[string]int{"max_packet_size": 0, "message_size_limit": headroom} {
		line := c.global[key]
		if line == nil {
			continue
		}
		if line.number <= 0 {
			line.say(Changed, "Weir takes packets of up to 16 MiB, unless mqtt.max_packet_size is set")
			continue
		}
		limit := max(minPacket, min(line.number, maxPacket-extra)+extra)
		if limit != line.number {
			line.say(Changed, "a limit of %d bytes on the whole packet, topic and properties included", limit)
		}
		if size == 0 || limit < size {
			size = limit
		}
	}
	return size
}

func seconds(n int) string { return fmt.Sprintf(`"%ds"`, n) }
