package gateway_test

import (
	"testing"
	"time"

	"weir/broker/auth"
	"weir/broker/mqtt"
	"weir/broker/mqttsn"
	"weir/broker/mqttsn/packet"
	"weir/broker/transport"
	. "weir/test/harness"
)

func TestASensorIsAcknowledgedOnlyAfterTheSync(t *testing.T) {
	f := startFrail(t)
	_, log := NewLog(t)
	door := auth.NewRealm(auth.Policy{}, log).NewDoor()
	door.SetRules(auth.Rules{Anonymous: true})
	sessions := Must(mqtt.NewServer(f.broker, mqtt.Options{Realm: door.Realm, Log: log}))(t)
	server := Must(mqttsn.Listen(
		mqttsn.Site{Endpoint: Must(transport.ParseEndpoint("mqttsn://127.0.0.1:0"))(t), Broker: f.broker, Sessions: sessions, Door: door, Log: log},
		mqttsn.Options{MaxSensors: 10, MaxTopics: 10, MaxDatagramSize: 1000, RetryInterval: time.Hour}))(t)
	go server.Serve()
	defer server.Close(true)
	sensor := func(id string) *Sensor { return DialSensor(t, server.Endpoint().Address()).Connect(id, false) }
	sleeper := sensor("sleeper")
	sleeper.Subscribe("up", 2)
	sleeper.Sleep(600)

	s := sensor("s")
	up := s.Register("up")
	for answer, p := range map[packet.Type]packet.Packet{
		packet.Puback: s.Message(up, 1, "x"), packet.Pubrec: s.Message(up, 2, "x"),
		packet.Regack: {Type: packet.Register, MsgID: 99, Data: []byte("new")},
	} {
		f.failing.Store(true)
		s.Send(p)
		f.awaitFailure(t)
		s.Send(p)
		s.Quiet()
		f.failing.Store(false)
		Equal(t, "code", s.Next(answer).Code, packet.Accepted)
		Eventually(t, "the disk works", func() bool { return f.broker.Status().StoreError == "" })
		s.Quiet()
	}
}

func TestASleepersCycleWritesNothing(t *testing.T) {
	t.Parallel()
	g := startSensorSite(t, unhurried)
	s := g.sensor().ConnectWithWill(Hello("s", false), "lost", "s")
	cycle := func() {
		s.Subscribe("down", 1)
		s.Publish(s.Message(s.Register("up"), 1, "for nobody"))
		s.Sleep(600)
		s = g.sensor()
		s.Wake("s")
		s.Next(packet.Pingresp)
		s.ConnectWithWill(Hello("s", false), "lost", "s")
	}
	cycle()
	before := g.Status().Disk.Commits
	for range 5 {
		cycle()
	}
	Equal(t, "commits", g.Status().Disk.Commits, before)
}
