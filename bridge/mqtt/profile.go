package mqtt

import (
	"fmt"
	"net/url"
	"strings"

	"weir/bridge"
	"weir/broker/mqtt/wire"
	"weir/broker/props"
)

// Profile holds a server's limits that it does not announce, and would hang up
// over. A zero field is no limit.
type Profile struct {
	// MaxPayload is in bytes. For IoTHub the topic counts too.
	MaxPayload          int
	MaxTopic, MaxLevels int
	NoRetain, NoQoS2    bool
	Window              int
	Version             wire.Version
	Pace                bridge.Pace
	// IoTHub sends everything to the device's one topic, with the rest as properties.
	IoTHub bool
}

// Profiles returns the profiles of cloud services, by name.
func Profiles() map[string]Profile {
	return map[string]Profile{
		// It hangs up on a retained message unless the device's policy allows those.
		"aws-iot": {
			MaxPayload: 128 << 10, MaxTopic: 256, MaxLevels: 8, NoRetain: true, NoQoS2: true, Window: 100,
			Pace: bridge.Pace{MessagesPerSecond: 100, BytesPerSecond: 512 << 10},
		},
		"azure-iot-hub": {MaxPayload: 256 << 10, NoRetain: true, NoQoS2: true, Window: 16, Version: wire.V311, IoTHub: true},
	}
}

// address puts a message's topic in the form that the server takes.
func (p *Profile) address(m *wire.Message, device string) {
	if !p.IoTHub {
		return
	}
	bag := []string{bridge.TopicHeader + "=" + escape(m.Topic)}
	for property := range props.All(m.Props) {
		if key := map[byte]string{props.User: escape(property.Key), props.ContentType: "$.ct", props.Correlation: "$.cid"}[property.Kind]; key != "" {
			bag = append(bag, key+"="+escape(property.Value))
		}
	}
	m.Topic = "devices/" + device + "/messages/events/" + strings.Join(bag, "&")
}

func escape(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }

// check reports why the server would not take a message.
func (p *Profile) check(m *wire.Message) error {
	size, name := len(m.Payload), m.Topic
	if p.IoTHub {
		size += len(name)
	}
	if rule, ok := strings.CutPrefix(name, "$aws/rules/"); ok && p.MaxLevels > 0 { // which does not count
		_, name, _ = strings.Cut(rule, "/")
	}
	switch {
	case p.MaxPayload > 0 && size > p.MaxPayload:
		return fmt.Errorf("%d bytes are over the server's limit of %d for a payload", size, p.MaxPayload)
	case p.MaxTopic > 0 && len(name) > p.MaxTopic, len(m.Topic) > props.MaxLength:
		return fmt.Errorf("a topic of %d bytes is over the server's limit", len(name))
	case p.MaxLevels > 0 && strings.Count(name, "/") >= p.MaxLevels:
		return fmt.Errorf("the topic has more than the server's limit of %d levels", p.MaxLevels)
	}
	return nil
}
