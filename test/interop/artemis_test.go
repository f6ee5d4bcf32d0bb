//go:build interop

package interop_test

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/Azure/go-amqp"

	"weir/bridge"
	"weir/broker/mqtt/wire"
	"weir/broker/props"
	"weir/internal/load"
	. "weir/test/harness"
	"weir/test/rig"
)

const readingsAddresses = `<addresses>
<address name="readings"><anycast><queue name="readings"/></anycast></address>
<address name="all"><multicast><queue name="historian"/><queue name="dashboard"/></multicast></address>
</addresses>`

// clustered returns the settings that join a server to another.
func clustered(self, other string) string {
	return fmt.Sprintf(`<connectors><connector name="self">tcp://%s</connector><connector name="other">tcp://%s</connector></connectors>
<cluster-connections><cluster-connection name="dc"><connector-ref>self</connector-ref><message-load-balancing>ON_DEMAND</message-load-balancing>
<static-connectors><connector-ref>other</connector-ref></static-connectors></cluster-connection></cluster-connections>`, self, other)
}

// drain empties queues through JMS, and returns what each held, and the headers of the last message.
func drain(t *testing.T, server *rig.Process, queues ...string) (held map[string]*load.Checker, headers string) {
	t.Helper()
	held = map[string]*load.Checker{}
	for _, queue := range queues {
		held[queue] = &load.Checker{}
	}
	classes := filepath.Join(peers(t), "jms") + ":" + filepath.Join(peers(t), "artemis", "lib", "*")
	for line := range strings.Lines(output(t, append([]string{"java", "-cp", classes, "Drain", "tcp://" + server.Address}, queues...)...)) {
		if fields := strings.SplitN(strings.TrimSpace(line), " ", 3); held[fields[0]] != nil {
			held[fields[0]].Take(Must(base64.StdEncoding.DecodeString(fields[1]))(t))
			headers = fields[2]
		}
	}
	return held, headers
}

// startPair starts a live server and its backup, which share a store, and returns their TLS URLs.
func startPair(t *testing.T, pki rig.PKI) (live, backup *rig.Process, urls []string) {
	store, plain := t.TempDir(), []string{rig.FreeAddress(), rig.FreeAddress()}
	keys := filepath.Join(store, "keys")
	Check(t, os.WriteFile(keys, fmt.Appendf(nil, "source.key=%s\nsource.cert=%s\n", pki.ServerKey, pki.ServerCert), 0o600))
	var pair []*rig.Process
	for i, role := range []string{"<primary/>", "<backup><allow-failback>true</allow-failback><restart-backup>true</restart-backup></backup>"} {
		secure := rig.FreeAddress()
		server := rig.Artemis{
			Address: plain[i], Settings: clustered(plain[i], plain[1-i]) + readingsAddresses + "<ha-policy><shared-store>" + role + "</shared-store></ha-policy>",
			Acceptors: fmt.Sprintf(`<acceptor name="tls">tcp://%s?protocols=AMQP;sslEnabled=true;keyStoreType=PEMCFG;keyStorePath=%s;`+
				`needClientAuth=true;trustStoreType=PEM;trustStorePath=%s;saslMechanisms=EXTERNAL</acceptor>`, secure, keys, pki.CA),
		}
		for _, folder := range []string{"journal", "bindings", "paging", "large-messages"} {
			server.Settings += fmt.Sprintf("<%s-directory>%s</%[1]s-directory>", folder, filepath.Join(store, folder))
		}
		pair, urls = append(pair, Must(server.New(peers(t), t.TempDir()))(t)), append(urls, "amqps://"+secure)
	}
	Run(pair[0], nil)(t)
	t.Cleanup(pair[1].Kill)
	Check(t, pair[1].Launch())
	Eventually(t, "the backup is ready", func() bool { return strings.Contains(pair[1].Log(), "backup announced") })
	return pair[0], pair[1], urls
}

func TestExactlyOnceIntoArtemisThroughFailoverFailbackAndKills(t *testing.T) {
	const total, part = 100_000, 20_000
	pki := Must(rig.NewPKI(t.TempDir()))(t)
	live, backup, urls := startPair(t, pki)
	edge := startWeir(t, `[[bridge]]
name = "dc"
servers = [%q, %q]
ca_file = %q
cert_file = %q
key_file = %q
[[bridge.out]]
name = "work"
filter = "plant/#"
address = "readings"
routing = "anycast"
[[bridge.out]]
filter = "plant/#"
address = "all"
[[bridge.in]]
address = "commands.7"
routing = "anycast"`, urls[0], urls[1], pki.CA, pki.ClientCert, pki.ClientKey)
	state := func() bridge.Status { return Must(edge.Status())(t).Bridges[0] }
	restart := func() { edge.Kill(); Check(t, edge.Start()) }
	session := "-c -i valve -q 1 -t commands/#"
	run(t, "mosquitto_sub", edge.Address, session+" -E")

	for i, step := range []struct {
		active *rig.Process
		fault  func()
	}{
		{live, restart},
		{live, func() { live.Kill(); Eventually(t, "the backup takes over", backup.Listening) }},
		{backup, restart},
		{backup, func() { Check(t, live.Start()) }},
		{live, func() {}},
	} {
		Eventually(t, "the bridge has caught up", func() bool { return state().Waiting == 0 && state().State == bridge.Connected })
		Readings(t, load.Target{URL: edge.URL()}, 1, 128, uint64(i)*part, uint64(i+1)*part)
		ConnectStomp(t, step.active.Address).Send("/queue/commands.7", fmt.Sprint(i), "persistent:true").Leave()
		Eventually(t, "messages are flowing", func() bool { return state().Waiting < 2*part-2000 })
		t.Logf("fault %d, with %d waiting", i, state().Waiting)
		step.fault()
	}
	Eventually(t, "the bridge has finished", func() bool { return state().Waiting == 0 && state().Server == urls[0] })

	held, _ := drain(t, live, "readings", "all::historian", "all::dashboard")
	for queue, checker := range held {
		Equal(t, queue, checker.Snapshot(), load.Tally{Distinct: total})
	}
	valve := Connect(t, edge.Address, 4, "valve", func(p *wire.Packet) { p.Connect.Clean = false })
	numbers(t, 5, func() []byte { return valve.Message().Payload })
}

func TestTwentyGatewaysFeedACluster(t *testing.T) {
	const gateways, each = 20, 2000
	addresses := []string{rig.FreeAddress(), rig.FreeAddress()}
	var nodes, edges []*rig.Process
	for i, address := range addresses {
		nodes = append(nodes, Run(rig.Artemis{Address: address, Settings: clustered(address, addresses[1-i]) + readingsAddresses}.New(peers(t), t.TempDir()))(t))
	}
	for i := range gateways {
		edges = append(edges, startWeir(t, "[[bridge]]\nname = \"dc\"\nclient_id = \"gw%d\"\nservers = [\"amqp://%s\", \"amqp://%s\"]\n[[bridge.out]]\naddress = \"readings\"\nrouting = \"anycast\"",
			i, addresses[i%2], addresses[1-i%2]))
		sensor := Must(load.Target{URL: edges[i].URL()}.Sensor(i, 1, 1000, load.NewReadings(128), &load.Progress{}))(t)
		Check(t, sensor.Send(each))
		Check(t, sensor.Drain())
		sensor.Close()
	}
	nodes[1].Kill()
	for _, edge := range edges {
		Eventually(t, "a gateway has finished", func() bool { return Must(edge.Status())(t).Bridges[0].Waiting == 0 })
	}
	Check(t, nodes[1].Start())

	// Two servers keep no order between them, and know nothing of each other's duplicates.
	far, seen := ConnectStomp(t, addresses[0]).Subscribe("/queue/readings"), map[[2]uint64]bool{}
	for len(seen) < gateways*each {
		sensor, n, ok := load.Parse(far.Message().Body)
		Equal(t, "a reading", ok, true)
		seen[[2]uint64{uint64(sensor), n}] = true
	}
}

func TestArtemisConsumersSeeHeadersAndAFullAddressStallsNoOther(t *testing.T) {
	t.Parallel()
	mqtt := rig.FreeAddress()
	artemis := Run(rig.Artemis{
		Address: rig.FreeAddress(), Settings: readingsAddresses, Acceptors: `<acceptor name="mqtt">tcp://` + mqtt + `?protocols=MQTT</acceptor>`,
	}.New(peers(t), t.TempDir()))(t)
	Eventually(t, "it serves MQTT", (&rig.Process{Address: mqtt}).Listening)
	link := Must(rig.NewLink(artemis.Address, 0))(t)
	defer link.Close()
	g := Start(t, `[[bridge]]
name = "dc"
servers = ["amqp://%s"]
timeout = "8s"
[[bridge.out]]
filter = "plant/#"
address = "small.queue"
routing = "anycast"
priority = 1
[[bridge.out]]
filter = "line/#"
address = "sites.{topic}"
[[bridge.out]]
filter = "one"
address = "all::historian"
routing = "multicast"`, link.Address())
	Readings(t, load.Target{URL: g.URL()}, 1, 1000, 0, 10_000)
	for connects := range uint64(3) { // nor does it after flaps
		Eventually(t, "the status says why", func() bool {
			b := g.Status().Bridges[0]
			return b.Connects == connects+1 && strings.Contains(b.Error, "may be full")
		})
		link.Cut()
	}

	overStomp, overMQTT := ConnectStomp(t, artemis.Address).Subscribe("/topic/sites.line.#"), Connect(t, mqtt, 5, "far")
	overMQTT.Request(0, wire.Filter{Filter: "sites/line/0"})
	pub, headers := Connect(t, g.Address, 5, "pub"), props.AppendUser(props.AppendUser(nil, "priority", "7"), "JMSXGroupID", "press")
	typed := props.Append(props.AppendUser(headers, "unit", "bar"), props.Property{Kind: props.ContentType, Value: "application/json"})
	pub.Publish(wire.Message{Topic: "line/0", QoS: 1, Expiry: 600, Props: typed, Payload: []byte("0")})
	m := overStomp.Take("0")
	Equal(t, "STOMP", fmt.Sprint(m.Get("content-type"), m.Get("priority"), m.Get("persistent"), m.Get("unit"), m.Get("expires") > "1"), "application/json7truebartrue")
	got := overMQTT.Take("0")
	unit, _ := props.Find(got.Props, props.User, "unit")
	contentType, _ := props.Find(got.Props, props.ContentType, "")
	Equal(t, "MQTT", got.Topic+" "+unit+" "+contentType, "sites/line/0 bar application/json")

	for i := 1; i < 2000; i++ {
		pub.Publish(Text(fmt.Sprint("line/", i), 0, fmt.Sprint(i-1)))
	}
	numbers(t, 1999, func() []byte { return overStomp.Message().Body })
	pub.Publish(wire.Message{Topic: "one", QoS: 1, Props: headers, Payload: load.NewReadings(100).Append(nil, 0, 0)})
	Eventually(t, "it is delivered", func() bool { return g.Status().Bridges[0].Routes[2].Delivered == 1 })
	held, seen := drain(t, artemis, "small.queue", "all::dashboard", "all::historian")
	Equal(t, "one queue of the address", fmt.Sprint(held["all::historian"].Distinct, held["all::dashboard"].Distinct), "1 0")
	Equal(t, "the full address, once it is read", held["small.queue"].Snapshot(), load.Tally{Distinct: 10_000})
	Equal(t, "JMS", seen, "7 press one")
	Equal(t, "connections", g.Status().Bridges[0].Connects, 4)
}

func TestNothingThatArtemisSendsDownIsLostOrLandsOutsideItsRoute(t *testing.T) {
	t.Parallel()
	artemis := Run(rig.NewArtemis(peers(t), t.TempDir()))(t)
	conn := Must(amqp.Dial(t.Context(), "amqp://"+artemis.Address, &amqp.ConnOptions{SASLType: amqp.SASLTypeAnonymous()}))(t)
	t.Cleanup(func() { _ = conn.Close() })
	sender := Must(Must(conn.NewSession(t.Context(), nil))(t).NewSender(t.Context(), "orders", &amqp.SenderOptions{TargetCapabilities: []string{"queue"}}))(t)
	g := Start(t, `[mqtt]
max_packet_size = "1KiB"
[[bridge]]
name = "dc"
servers = ["amqp://%s"]
[[bridge.in]]
address = "orders"
routing = "anycast"
filter = "cmd/#"
selector = "site = 'a'"`, artemis.Address)
	near := Connect(t, g.Address, 5, "near").Subscribe("#", 0)
	for _, m := range []struct{ site, to, body, topic string }{
		{"b", "cmd.valve", "another site's", ""},
		{"a", "cmd.valve", strings.Repeat("x", 2000), ""},
		{"a", "cmd.valve", "open", "cmd/valve"},
		{"a", "", "no address", "cmd"},
		{"a", "plant.alarm", "outside the filter", "cmd"},
	} {
		Check(t, sender.Send(t.Context(), &amqp.Message{
			Data: [][]byte{[]byte(m.body)}, Properties: &amqp.MessageProperties{To: &m.to}, ApplicationProperties: map[string]any{"site": m.site},
		}, nil))
		if m.topic != "" {
			Equal(t, "its topic", near.Take(m.body).Topic, m.topic)
		}
	}
	ConnectStomp(t, artemis.Address).Subscribe("/queue/orders").Take("another site's")
}
