package gateway_test

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"weir/broker"
	"weir/broker/mqtt/wire"
	"weir/broker/mqttsn/packet"
	. "weir/test/harness"
	"weir/test/rig"
)

// unhurried keeps retransmissions out of a test that scripts each packet.
const unhurried = "retry_interval = \"2m\"\n"

// sensorSite is a gateway with a plain MQTT-SN listener.
type sensorSite struct {
	*Gateway
	udp string
	t   *testing.T
}

// startSensorSite starts a gateway whose configuration goes on from [mqttsn].
func startSensorSite(t *testing.T, config string) sensorSite {
	t.Helper()
	address := rig.FreeAddress()
	return sensorSite{Start(t, "[mqttsn]\n%s\n[[listener]]\nurl = \"mqttsn://%s\"", config, address), address, t}
}

func (g sensorSite) sensor() *Sensor { return DialSensor(g.t, g.udp) }

// office returns an MQTT client.
func (g sensorSite) office(id string, options ...Option) *Peer {
	return Connect(g.t, g.Address, wire.V5, id, options...)
}

func (g sensorSite) dropped(cause string) uint64 { return g.Sensors().Dropped[cause] }

// state returns a client's state, or "" if it is not connected.
func (g sensorSite) state(id string) string {
	for _, c := range g.Status().Clients {
		if c.ID == id {
			return c.State
		}
	}
	return ""
}

func named(naming packet.Naming, p packet.Packet) packet.Packet {
	p.Naming = naming
	return p
}

func TestSensorsPublishAtEachQoSToEachKindOfTopic(t *testing.T) {
	t.Parallel()
	g := startSensorSite(t, unhurried+"qos_minus_one = true\npredefined = [{ id = 1, topic = \"plant/fixed\" }]")
	office, s := g.office("office").Subscribe("#", 1), g.sensor().Connect("s", true)
	id := s.Register("plant/temp")
	Equal(t, "the id of a topic that is registered twice", s.Register("plant/temp"), id)
	for _, qos := range []int8{-1, 0, 1, 2} {
		for topic, p := range map[string]packet.Packet{
			"plant/temp":  s.Message(id, qos, "x"),
			"plant/fixed": named(packet.Predefined, s.Message(1, qos, "x")),
			"ab":          named(packet.Short, s.Message(packet.ShortID("ab"), qos, "x")),
		} {
			s.Publish(p)
			m := office.Take("x")
			Equal(t, "message", fmt.Sprint(m.Topic, m.QoS), fmt.Sprint(topic, min(max(qos, 0), 1)))
		}
	}
	long := strings.Repeat("x", 5000)
	s.Publish(s.Message(id, 1, long))
	office.Take(long)

	for _, p := range []packet.Packet{s.Message(id+1, 0, ""), named(packet.Predefined, s.Message(2, 2, "")), named(packet.Short, s.Message(packet.ShortID("a#"), 1, ""))} {
		Equal(t, "an unknown topic", s.Ask(p, packet.Puback).Code, packet.InvalidTopicID)
	}
	Equal(t, "registering a filter", s.Ask(packet.Packet{Type: packet.Register, MsgID: 9, Data: []byte("a/#")}, packet.Regack).Code, packet.NotSupported)
	Equal(t, "a bad filter", s.Ask(packet.Packet{Type: packet.Subscribe, MsgID: 9, Data: []byte("#/a")}, packet.Suback).Code, packet.NotSupported)

	g.sensor().Send(packet.Packet{Type: packet.Publish, QoS: -1, Naming: packet.Predefined, TopicID: 1, Data: []byte("unconnected")})
	Equal(t, "topic", office.Take("unconnected").Topic, "plant/fixed")
}

func TestQoSMinusOneIsOffUntilConfigured(t *testing.T) {
	t.Parallel()
	g := startSensorSite(t, unhurried)
	office := g.office("office").Subscribe("#", 1)
	for _, s := range []*Sensor{g.sensor(), g.sensor().Connect("s", true)} {
		s.Send(named(packet.Short, s.Message(packet.ShortID("ab"), -1, "x")))
	}
	Eventually(t, "both are counted", func() bool { return g.dropped("forbidden") == 2 })
	office.Quiet()
}

func TestSensorsSubscribeInEachWay(t *testing.T) {
	t.Parallel()
	g := startSensorSite(t, unhurried+"predefined = [{ id = 7, topic = \"cmd/fixed\" }]")
	office, s := g.office("office"), g.sensor().Connect("s", true)
	office.Publish(Retained("cmd/exact", "kept"))
	exact := s.Subscribe("cmd/exact", 2)
	Equal(t, "retain", s.Take(exact, "kept").Retain, true)
	Equal(t, "a wildcard's id", s.Subscribe("all/#", 1), 0)
	Equal(t, "a predefined id", s.Accepted(packet.Packet{Type: packet.Subscribe, QoS: 1, Naming: packet.Predefined, TopicID: 7, MsgID: 50}, packet.Suback).TopicID, 7)
	s.Accepted(packet.Packet{Type: packet.Subscribe, Naming: packet.Short, TopicID: packet.ShortID("ab"), MsgID: 51}, packet.Suback)
	Equal(t, "an unknown id", s.Ask(packet.Packet{Type: packet.Subscribe, Naming: packet.Predefined, TopicID: 8, MsgID: 52}, packet.Suback).Code, packet.InvalidTopicID)

	for i, topic := range []string{"cmd/exact", "all/a", "all/a", "cmd/fixed", "ab"} {
		office.Publish(Text(topic, 2, fmt.Sprint(i)))
	}
	Equal(t, "QoS", s.Take(exact, "0").QoS, 2)
	learnt := s.Learn("all/a")
	s.Take(learnt, "1")
	s.Take(learnt, "2")
	Equal(t, "naming", s.Take(7, "3").Naming, packet.Predefined)
	Equal(t, "naming", s.Take(packet.ShortID("ab"), "4").Naming, packet.Short)

	// A refused REGISTER gives up that one topic, and a forgotten id is registered again.
	for _, topic := range []string{"all/b", "all/b", "all/a"} {
		office.Publish(Text(topic, 1, topic))
	}
	p := s.Next(packet.Register)
	p = s.Ask(packet.Packet{Type: packet.Regack, TopicID: p.TopicID, MsgID: p.MsgID, Code: packet.NotSupported}, packet.Publish)
	s.Send(packet.Packet{Type: packet.Puback, TopicID: p.TopicID, MsgID: p.MsgID, Code: packet.InvalidTopicID})
	s.Take(s.Learn("all/a"), "all/a")
	Equal(t, "dropped", g.Queue("session/s").Dropped, map[string]uint64{"rejected": 2})

	s.Accepted(packet.Packet{Type: packet.Unsubscribe, MsgID: 53, Data: []byte("all/#")}, packet.Unsuback)
	office.Publish(Text("all/a", 1, "late"))
	s.Quiet()

	retained := s.Message(s.Register("state"), 1, "on")
	retained.Retain = true
	s.Publish(retained)
	Equal(t, "retain", office.Subscribe("state", 1).Take("on").Retain, true)
}

func TestTopicIDsSurviveARestart(t *testing.T) {
	t.Parallel()
	g := startSensorSite(t, unhurried)
	s := g.sensor().Connect("s", false)
	up, down := s.Register("up/s"), s.Subscribe("down/s", 1)
	s.Sleep(0)
	office := g.office("office")
	for i := range 3 {
		office.Publish(Text("down/s", 1, fmt.Sprint(i)))
	}
	g.Restart()

	office = g.office("office").Subscribe("up/#", 1)
	s.Ask(s.Message(up, 1, "early"), packet.Disconnect)
	Equal(t, "the restored id", s.Connect("s", false).Learn("down/s"), down)
	for i := range 3 {
		s.Take(down, fmt.Sprint(i))
	}
	s.Publish(s.Message(up, 1, "x"))
	Equal(t, "topic", office.Take("x").Topic, "up/s")

	s.Connect("s", true).Sleep(0)
	g.Restart()
	Equal(t, "after a clean start", s.Connect("s", false).Ask(s.Message(up, 1, "x"), packet.Puback).Code, packet.InvalidTopicID)
}

func TestAFullTopicTableForgetsItsStalestID(t *testing.T) {
	t.Parallel()
	s := startSensorSite(t, unhurried+"max_topics = 2").sensor().Connect("s", false)
	first, second := s.Register("t/1"), s.Register("t/2")
	s.Publish(s.Message(first, 1, "x"))
	third := s.Register("t/3")
	Equal(t, "the stalest id", s.Ask(s.Message(second, 1, "x"), packet.Puback).Code, packet.InvalidTopicID)
	s.Publish(s.Message(first, 1, "x"))
	s.Publish(s.Message(third, 1, "x"))
}

func TestASleeperGetsItsMessagesOnceAndInOrder(t *testing.T) {
	t.Parallel()
	g := startSensorSite(t, unhurried)
	office, s := g.office("office"), g.sensor().Connect("s", true)
	id := s.Subscribe("cmd/s", 2)
	Equal(t, "state", g.state("s"), "connected")
	s.Sleep(600)
	Equal(t, "state", g.state("s"), "asleep")
	for i, qos := range []byte{1, 0, 2} {
		office.Publish(Text("cmd/s", qos, fmt.Sprint(i)))
	}

	s = g.sensor() // at another port, as behind a NAT
	s.Wake("s")
	s.Take(id, "0")
	s.Take(id, "1")
	Equal(t, "state", g.state("s"), "connected")
	s.Take(id, "2")
	s.Next(packet.Pingresp)
	Equal(t, "state", g.state("s"), "asleep")
	s.Wake("s")
	s.Next(packet.Pingresp)

	// Waking by CONNECT keeps the messages and the ids, and makes the session persistent.
	office.Publish(Text("cmd/s", 1, "3"))
	s.Connect("s", false).Take(id, "3")
	s.Sleep(0)
	g.Restart()
	g.office("office").Publish(Text("cmd/s", 1, "4"))
	s.Take(s.Connect("s", false).Learn("cmd/s"), "4")
}

func TestASleeperSleepsThroughARestart(t *testing.T) {
	t.Parallel()
	const backlog = 150
	g := startSensorSite(t, unhurried)
	g.office("watcher", Persistent).Subscribe("lost", 1).Leave()
	s := g.sensor().ConnectWithWill(Hello("s", false), "lost", "s")
	id := s.Subscribe("cmd/s", 1)
	s.Sleep(600)
	office := g.office("office")
	for i := range backlog {
		office.Offer(Text("cmd/s", 1, fmt.Sprint(i)))
	}
	for i := range uint16(backlog) {
		office.Acked(wire.Puback, i+1)
	}
	g.Restart()
	g.Restart()

	s.Wake("s")
	Equal(t, "id", s.Learn("cmd/s"), id)
	for i := range backlog {
		s.Take(id, fmt.Sprint(i))
	}
	s.Next(packet.Pingresp)
	watcher := g.office("watcher", Persistent)
	watcher.Quiet()

	s.Sleep(1)
	watcher.Take("s")
	s.Wake("s")
	s.Next(packet.Disconnect)
}

func TestASensorsWillAndItsUpdates(t *testing.T) {
	t.Parallel()
	g := startSensorSite(t, unhurried)
	watcher := g.office("watcher").Subscribe("lost/#", 1)
	// fall goes silent. Its keep-alive is short only now, or a slow test could outlast it.
	fall := func(s *Sensor, id string) {
		hello := Hello(id, false)
		hello.Duration = 1
		s.Accepted(hello, packet.Connack)
	}
	updated := g.sensor().ConnectWithWill(Hello("updated", false), "lost/old", "old")
	updated.Accepted(packet.Packet{Type: packet.WillMsgUpd, Data: []byte("new")}, packet.WillMsgResp)
	updated.Accepted(packet.Packet{Type: packet.WillTopicUpd, QoS: 1, Data: []byte("lost/new")}, packet.WillTopicResp)
	Equal(t, "a bad topic", updated.Ask(packet.Packet{Type: packet.WillTopicUpd, Data: []byte("#")}, packet.WillTopicResp).Code, packet.NotSupported)
	updated.Sleep(0) // the session keeps the will for the next connection

	removed := g.sensor().ConnectWithWill(Hello("removed", false), "lost/removed", "removed")
	removed.Accepted(packet.Packet{Type: packet.WillTopicUpd}, packet.WillTopicResp)
	emptied, hello := g.sensor().ConnectWithWill(Hello("emptied", false), "lost/emptied", "emptied"), Hello("emptied", false)
	hello.Will, hello.Duration = true, 500
	emptied.Ask(hello, packet.WillTopicReq)
	emptied.Accepted(packet.Packet{Type: packet.WillTopic}, packet.Connack)
	cleaned := g.sensor().ConnectWithWill(Hello("cleaned", false), "lost/cleaned", "cleaned").Connect("cleaned", true)

	for id, s := range map[string]*Sensor{"updated": updated, "removed": removed, "emptied": emptied, "cleaned": cleaned} {
		fall(s, id)
	}
	Equal(t, "topic", watcher.Take("new").Topic, "lost/new")
	Eventually(t, "all are lost", func() bool { return len(g.Status().Clients) == 1 })
	watcher.Quiet()
}

func TestAMessageTooLargeForASensorIsSetAside(t *testing.T) {
	t.Parallel()
	stomp := rig.FreeAddress()
	g := startSensorSite(t, unhurried+"max_datagram_size = 200\n[[listener]]\nurl = \"stomp://"+stomp+"\"")
	office, large := g.office("office"), strings.Repeat("x", 194)
	sensors := []*Sensor{g.sensor().Connect("a", false), g.sensor().Connect("b", false)}
	for _, s := range sensors {
		s.Subscribe("#", 1) // which takes in the dead letters too
	}
	for _, payload := range []string{"before", large, large[1:]} {
		office.Publish(Text("cmd", 1, payload))
	}
	office.Publish(Text("cmd", 0, large))
	office.Publish(Text("cmd", 1, "after"))
	for _, s := range sensors {
		id := s.Learn("cmd")
		s.Take(id, "before")
		s.Take(id, large[1:])
		s.Take(id, "after")
	}
	Eventually(t, "the queues are empty", func() bool { return g.Queue("session/a").Depth+g.Queue("session/b").Depth == 0 })
	Equal(t, "moved", g.Queue("session/a").Moved, map[string]uint64{"dead_letter": 1})
	Equal(t, "dropped", g.Queue("session/a").Dropped, map[string]uint64{"too_large": 2})
	Equal(t, "dead letters", g.Queue("queue/DLQ").Depth, 2)
	letter := ConnectStomp(t, stomp).Subscribe("/queue/DLQ").Take(large)
	Equal(t, "reason", letter.Get(broker.ReasonHeader), "its 194 bytes do not fit in an MQTT-SN datagram of 200, on attempt 1")
}

func TestGatewaysAreFoundAndAdvertised(t *testing.T) {
	t.Parallel()
	radio := Must(net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}))(t)
	g := startSensorSite(t, fmt.Sprintf("gateway_id = 9\nadvertise_to = %q\nadvertise_interval = \"1s\"", radio.LocalAddr()))
	Equal(t, "GWINFO", g.sensor().Ask(packet.Packet{Type: packet.SearchGW, Radius: 1}, packet.GWInfo), packet.Packet{Type: packet.GWInfo, Gateway: 9})
	for listener, i := NewSensor(t, radio), 0; i < 2; i++ {
		Equal(t, "ADVERTISE", listener.Any(), packet.Packet{Type: packet.Advertise, Gateway: 9, Duration: 1})
	}
}

func TestNodesShareAForwarder(t *testing.T) {
	t.Parallel()
	g := startSensorSite(t, unhurried)
	forwarder := g.sensor()
	a, b := NewSensor(t, forwarder.Conn), NewSensor(t, forwarder.Conn)
	a.Node, b.Node = packet.NewNode([]byte{1}), packet.NewNode([]byte("second node"))
	a.Ask(packet.Packet{Type: packet.SearchGW}, packet.GWInfo)
	a.Connect("a", true).Register("unused")
	from, to := a.Register("chat"), b.Connect("b", true).Subscribe("chat", 1)
	forwarder.Ask(packet.Packet{Type: packet.Pingreq}, packet.Disconnect)
	a.Publish(a.Message(from, 0, "hello"))
	b.Take(to, "hello")
	a.Quiet()
}

func TestAListenerOnEveryAddressAnswersFromTheOneThatWasAsked(t *testing.T) {
	t.Parallel()
	g := Start(t, "[[listener]]\nurl = \"mqttsn://0.0.0.0:0\"\nallow_anonymous = true\n[[listener]]\nurl = \"mqttsn://[::]:0\"")
	at := func(i int) string {
		return "127.0.0.9:" + g.Listeners()[i][strings.LastIndex(g.Listeners()[i], ":")+1:]
	}
	DialSensor(t, at(0)).Connect("s", true)
	Equal(t, "a listener that was not opened", DialSensor(t, at(1)).Ask(Hello("s", true), packet.Connack).Code, packet.NotSupported)
}

func TestAFullQueueRefusesASensorsMessage(t *testing.T) {
	t.Parallel()
	s := startSensorSite(t, unhurried+"[[queue]]\nname = \"jobs\"\nmax_messages = 1").sensor().Connect("s", true)
	id := s.Register("jobs")
	s.Publish(s.Message(id, 1, "fits"))
	for _, qos := range []int8{1, 2} {
		Equal(t, "code", s.Ask(s.Message(id, qos, "does not"), packet.Puback).Code, packet.Congestion)
	}
}

func TestASleeperLeavesAGroupsMessagesToTheOthers(t *testing.T) {
	t.Parallel()
	g := startSensorSite(t, unhurried+"max_datagram_size = 100")
	s, office := g.sensor().Connect("s", true), g.office("office")
	s.Subscribe("$share/g/jobs", 1)
	office.Publish(Text("jobs", 1, strings.Repeat("large", 100)))
	office.Publish(Text("jobs", 1, "small"))
	s.Take(s.Learn("jobs"), "small")
	Eventually(t, "the large one is set aside", func() bool { return g.Queue("queue/DLQ").Depth == 1 })
	s.Sleep(600)
	worker := g.office("worker").Subscribe("$share/g/jobs", 1)
	for i := range 4 {
		office.Publish(Text("jobs", 1, fmt.Sprint(i)))
		worker.Take(fmt.Sprint(i))
	}
}

func TestASessionPassesBetweenMQTTAndMQTTSN(t *testing.T) {
	t.Parallel()
	g := startSensorSite(t, unhurried)
	office, first := g.office("office"), g.office("s", Persistent).Subscribe("down", 1)
	s := g.sensor().Connect("s", false)
	first.Dismissed(wire.SessionTakenOver)
	office.Publish(Text("down", 1, "x"))
	s.Learn("down")
	s.Next(packet.Publish)
	g.office("s", Persistent).Take("x")
	s.Next(packet.Disconnect)
}
