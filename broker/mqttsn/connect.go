package mqttsn

import (
	"cmp"
	"errors"
	"hash/maphash"
	"time"

	"weir/broker"
	"weir/broker/mqtt"
	"weir/broker/mqtt/wire"
	"weir/broker/mqttsn/datagram"
	"weir/broker/mqttsn/packet"
	"weir/broker/transport"
)

var errSilent = &wire.Error{Reason: wire.KeepAliveTimeout}

// connecting is what a sensor keeps about its CONNECTs.
type connecting struct {
	greeting *greeting
	// hello is the last CONNECT that was not a copy.
	hello hello
	// unsure means that the last packet was a CONNECT that may be a late copy,
	// from a sensor that has since gone to sleep or said goodbye.
	unsure bool
}

// hello identifies a CONNECT.
type hello struct {
	sum uint64 // of its route and contents
	at  time.Duration
}

// greeting is a CONNECT that waits for its will.
type greeting struct {
	clean, copy bool
	keepAlive   uint16
	expires     time.Duration
	will        *wire.Message
}

// dozing reports whether the sensor may be asleep, though it counts as active.
func (s *sensor) dozing() bool { return s.unsure && s.sleep > 0 }

// connect takes a CONNECT. It has no identifier, so one just like the last, and
// soon after it, is taken for a copy: it is answered, but cleans nothing.
func (s *sensor) connect(m *mail) {
	type contents struct {
		from        route
		id          string
		clean, will bool
		keepAlive   uint16
	}
	this := hello{maphash.Comparable(s.srv.seed, contents{m.from, s.id, m.Clean, m.Will, m.Duration}), s.now()}
	isCopy := this.sum == s.hello.sum && this.at-s.hello.at < s.options().lateness()
	if !isCopy {
		s.hello, s.greeting = this, nil
	}
	s.unsure = isCopy && (s.unsure || s.state != active || s.conn == nil && s.greeting == nil)
	if s.greeting == nil {
		s.greeting = &greeting{clean: m.Clean, copy: isCopy, keepAlive: m.Duration}
	}
	if s.greeting.expires = this.at + max(s.options().patience(), transport.HandshakeTimeout); m.Will {
		s.send(&packet.Packet{Type: packet.WillTopicReq})
	} else {
		s.welcome(false)
	}
}

// takeWill takes a WILLTOPIC or a WILLMSG: §6.2.
func (s *sensor) takeWill(p *packet.Packet) {
	g, last := s.greeting, p.Type == packet.WillMsg || len(p.Data) == 0
	switch {
	case g == nil && s.conn == nil, g != nil && g.will == nil && p.Type == packet.WillMsg:
		s.drop(datagram.Unexpected)
	case g == nil && last: // its CONNACK was lost
		s.answer(nil, packet.Packet{Type: packet.Connack})
	case g == nil:
		s.drop(datagram.Repeated)
	case p.Type == packet.WillMsg:
		g.will.Payload = p.Data
		s.welcome(true)
	case last:
		g.will = nil
		s.welcome(true)
	default:
		var err error
		if g.will, err = newWill(p); err != nil {
			s.refuse(err)
		} else {
			s.send(&packet.Packet{Type: packet.WillMsgReq})
		}
	}
}

func newWill(p *packet.Packet) (*wire.Message, error) {
	will := &wire.Message{Topic: string(p.Data), QoS: byte(max(p.QoS, 0)), Retain: p.Retain}
	if err := checkName(will.Topic); err != nil {
		return nil, &wire.Error{Reason: wire.BadTopic, Detail: "will: " + err.Error()}
	}
	return will, nil
}

// welcome finishes a greeting. A sensor that only wakes keeps its MQTT
// connection, and so writes nothing to the disk.
func (s *sensor) welcome(withWill bool) {
	g := s.greeting
	var receipt *broker.Receipt
	var err error
	if s.conn != nil && (g.copy || !g.clean) {
		if !g.clean {
			receipt = s.conn.Persist()
		}
		if withWill {
			var saved *broker.Receipt
			saved, err = s.conn.SetWill(g.will)
			receipt = cmp.Or(saved, receipt)
		}
		if s.doubt(); s.state == active { // it may have been reset
			s.forgetWhatItKnows()
		}
	} else {
		err = s.open(mqtt.Greeting{Clean: g.clean, Will: g.will, KeepWill: !withWill})
	}
	if err != nil {
		s.refuse(err)
		return
	}
	s.greeting, s.keepAlive = nil, tolerate(g.keepAlive)
	s.setState(active)
	s.answer(receipt, packet.Packet{Type: packet.Connack})
}

// open gives the sensor an MQTT connection, in place of any that it has.
func (s *sensor) open(g mqtt.Greeting) (err error) {
	if s.conn != nil {
		s.conn.Close(nil, false)
	}
	s.greeted, s.deferred, s.history, s.outbox, s.sleep = false, nil, history{}, outbox{}, 0
	if g.ClientID, s.conn = s.id, nil; !s.to.peer.Trusted() { // a reload has come since its packet did
		return errDistrusted
	}
	s.conn, err = s.srv.site.Sessions.Adapt(transport.Adapt(s), s.srv.site.Door, g, s)
	if err == nil {
		s.restoreTopics()
		s.srv.enrol(s, !s.conn.Resumed() && g.Will == nil)
	}
	return err
}

// refuse turns a CONNECT down.
func (s *sensor) refuse(why error) {
	s.srv.site.Log.Debug("a sensor was refused", "client", s.id, "remote", s.Remote(), "reason", why)
	s.send(&packet.Packet{Type: packet.Connack, Code: codeFor(why)})
	if s.greeting = nil; s.conn == nil {
		s.end(why)
	}
	if codeFor(why) == packet.Congestion { // so that there is room when it tries again
		s.srv.mu.Lock()
		defer s.srv.mu.Unlock()
		s.srv.makeWay()
	}
}

// codeFor returns the nearest that MQTT-SN has to a refusal of MQTT's.
func codeFor(err error) packet.Code {
	refusal := &wire.Error{Reason: wire.Unspecified}
	if err == nil {
		return packet.Accepted
	}
	errors.As(err, &refusal)
	return codeOf(refusal.Reason)
}

func codeOf(reason wire.Reason) packet.Code {
	switch {
	case !reason.Failed():
		return packet.Accepted
	case reason == wire.QuotaExceeded, reason == wire.ServerUnavailable:
		return packet.Congestion
	}
	return packet.NotSupported
}

// updateWill takes a WILLTOPICUPD or a WILLMSGUPD: §6.4.
func (s *sensor) updateWill(p *packet.Packet) {
	will, reply := s.conn.Will(), packet.Packet{Type: packet.WillTopicResp}
	var err error
	switch old := will; {
	case p.Type == packet.WillMsgUpd && will == nil:
		reply.Type, err = packet.WillMsgResp, errors.New("there is no will topic")
	case p.Type == packet.WillMsgUpd:
		reply.Type, will.Payload = packet.WillMsgResp, p.Data
	case len(p.Data) == 0:
		will = nil
	default:
		if will, err = newWill(p); err == nil && old != nil {
			will.Payload = old.Payload
		}
	}
	var receipt *broker.Receipt
	if err == nil {
		receipt, err = s.conn.SetWill(will)
	}
	reply.Code = codeFor(err)
	s.answer(receipt, reply)
}

// ping takes a PINGREQ, which wakes a sleeper: §6.14. deliver sends its PINGRESP.
func (s *sensor) ping(p *packet.Packet) {
	if s.conn == nil && s.greeting == nil && !s.resume() {
		return
	}
	switch {
	case s.conn == nil:
		s.drop(datagram.Unexpected)
	case s.state == asleep, s.dozing() && len(p.Data) > 0:
		s.setState(awake)
	case s.state == active:
		s.send(&packet.Packet{Type: packet.Pingresp})
	}
}

// resume connects a sensor that slept through a restart of the gateway.
func (s *sensor) resume() bool {
	sleep := s.srv.site.Sessions.Sleeping(s.id)
	if sleep == 0 || s.open(mqtt.Greeting{KeepWill: true}) != nil {
		s.dismiss(errors.New("it is not connected"))
		return false
	}
	s.sleep, s.state = sleep, asleep
	return true
}

// disconnect takes a DISCONNECT, with which a sensor leaves or goes to sleep.
func (s *sensor) disconnect(p *packet.Packet) {
	if p.Duration == 0 || s.conn == nil {
		s.end(nil)
		s.send(&packet.Packet{Type: packet.Disconnect})
		return
	}
	s.sleep = tolerate(p.Duration)
	s.setState(asleep)
	s.answer(s.conn.SetSleep(s.sleep), packet.Packet{Type: packet.Disconnect})
}

// lose ends the connection of a sensor that has gone without a word.
func (s *sensor) lose(cause error) {
	if s.unsure && s.sleep == 0 { // it said goodbye, and its CONNECT came after that
		cause = nil
	}
	s.end(cause)
}
