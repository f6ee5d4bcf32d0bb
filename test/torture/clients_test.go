//go:build torture

package torture_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"weir/broker/mqtt/client"
	"weir/broker/mqtt/wire"
	sn "weir/broker/mqttsn/client"
	"weir/broker/stomp/frame"
	"weir/broker/transport"
)

// Each of these runs one connection until it fails or ctx ends, and is then run
// again. What must outlast a connection is kept in its closure, as a device would keep it.
type actor = func(ctx context.Context) error

const pause = 2 * time.Millisecond

func dialMQTT(ctx context.Context, address, user, id string, version wire.Version) (*client.Conn, error) {
	server, _ := transport.ParseEndpoint("mqtt://" + address)
	conn, err := client.Connect(ctx, server, client.Options{Version: version, ClientID: id, Username: user, Password: user, SessionExpiry: time.Hour})
	if err == nil {
		context.AfterFunc(ctx, conn.Close)
	}
	return conn, err
}

// frames gives each packet that comes to handle, until that has had enough.
func frames(conn *client.Conn, handle func(wire.Frame) (enough bool, err error)) (err error) {
	for enough := false; !enough && err == nil; {
		var whole []byte
		for whole, err = conn.Read(); len(whole) > 0 && err == nil; {
			var f wire.Frame
			f, whole = wire.Next(whole)
			enough, err = handle(f)
		}
	}
	return err
}

// publishMQTT sends a window at a time, and after a failure what was left of it.
func (r *run) publishMQTT(address, user, stream, topic string, version wire.Version, qos byte, window uint64) actor {
	var next uint64
	pending := map[uint64]byte{} // what to send for each: PUBLISH, or PUBREL
	id := func(n uint64) uint16 { return uint16(n%60000) + 1 }
	return func(ctx context.Context) error {
		conn, err := dialMQTT(ctx, address, user, stream, version)
		for again := true; err == nil; again = false {
			if len(pending) == 0 {
				for again = false; uint64(len(pending)) < window; next++ {
					pending[next] = wire.Publish
				}
			}
			var out []byte
			for n := next - window; n < next; n++ {
				switch pending[n] {
				case wire.Publish:
					out = (&wire.Message{Topic: topic, QoS: qos, ID: id(n), Dup: again, Payload: []byte(payload(stream, n))}).Append(out, version)
				case wire.Pubrel:
					out = wire.Ack{Type: wire.Pubrel, ID: id(n)}.Append(out, version)
				}
			}
			err = cmp.Or(conn.Write(out), frames(conn, func(f wire.Frame) (bool, error) {
				ack, err := wire.DecodeAck(f, version)
				if f.Type() == wire.Disconnect || err != nil {
					return false, errors.New("disconnected")
				}
				n := next - 1 - (uint64(id(next-1))+60000-uint64(ack.ID))%60000
				if !ack.Reason.Failed() {
					r.acknowledge(stream, n)
				}
				if pending[n] = wire.Pubrel; ack.Type == wire.Pubrec && !ack.Reason.Failed() {
					return false, conn.Write(wire.Ack{Type: wire.Pubrel, ID: ack.ID}.Append(nil, version))
				}
				delete(pending, n)
				return len(pending) == 0, nil
			}))
			time.Sleep(pause)
		}
		return err
	}
}

func (r *run) consumeMQTT(user, filter string, s *sink) actor {
	received := map[uint16]bool{}
	return func(ctx context.Context) error {
		conn, err := dialMQTT(ctx, r.edge.Address, user, s.name, wire.V5)
		if err != nil {
			return err
		} else if !conn.Ack.SessionPresent {
			_ = conn.Subscribe(1, wire.Filter{Filter: filter, Qos: 2})
		}
		return frames(conn, func(f wire.Frame) (bool, error) {
			var m wire.Message
			answer, _ := wire.DecodeAck(f, wire.V5)
			switch {
			case f.Type() == wire.Suback:
				r.subscribed(s)
				return false, nil
			case f.Type() == wire.Pubrel:
				delete(received, answer.ID)
				answer = wire.Ack{Type: wire.Pubcomp, ID: answer.ID}
			case f.Type() != wire.Publish || m.Decode(f, wire.V5) != nil:
				return false, errors.New("disconnected")
			default:
				if m.QoS == 1 || !received[m.ID] {
					s.take(m.Payload)
				}
				if answer = (wire.Ack{Type: wire.Puback, ID: m.ID}); m.QoS == 2 {
					answer.Type, received[m.ID] = wire.Pubrec, true
				}
			}
			return false, conn.Write(answer.Append(nil, wire.V5))
		})
	}
}

// stomp sends frames, and gives each that comes to handle until that has had enough.
type stomp func(frames string, handle func(*frame.Frame) (enough bool)) error

func (r *run) dialStomp(ctx context.Context, user string) (stomp, error) {
	conn, err := net.Dial("tcp", r.stompAt)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	in, buf := frame.Reader{Limit: 1 << 20, Version: frame.V12}, make([]byte, 32<<10)
	talk := func(frames string, handle func(*frame.Frame) bool) error {
		_, err := io.WriteString(conn, frames)
		for f, enough := new(frame.Frame), handle == nil; !enough && err == nil; {
			var whole bool
			if whole, err = in.Next(f); whole && f.Command == "ERROR" {
				err = errors.New(f.Get("message"))
			} else if whole {
				enough = handle(f)
			} else if err == nil {
				var n int
				n, err = conn.Read(buf)
				in.Feed(buf[:n])
			}
		}
		return err
	}
	return talk, talk(fmt.Sprintf("CONNECT\naccept-version:1.2\nclient-id:c\nlogin:%s\npasscode:%[1]s\n\n\x00", user), first)
}

func first(*frame.Frame) bool { return true }

// publishStomp sends what frames gives for each number. One that fails is sent again, or else given up.
func (r *run) publishStomp(stream string, again bool, frames func(n uint64, body string) string) actor {
	var next uint64
	return func(ctx context.Context) error {
		talk, err := r.dialStomp(ctx, "plant")
		for ; err == nil; time.Sleep(pause) {
			if err = talk(frames(next, payload(stream, next)), first); err == nil {
				r.acknowledge(stream, next)
			}
			if err == nil || !again {
				next++
			}
		}
		return err
	}
}

func (r *run) consumeStomp(user, headers string, s *sink) actor {
	return func(ctx context.Context) error {
		talk, err := r.dialStomp(ctx, user)
		if err != nil {
			return err
		}
		return talk("SUBSCRIBE\nid:0\nack:client-individual\nreceipt:r\n"+headers+"\n\n\x00", func(f *frame.Frame) bool {
			if f.Command == "RECEIPT" {
				r.subscribed(s)
				return false
			}
			s.take(f.Body)
			return talk("ACK\nid:"+f.Get("ack")+"\n\n\x00", nil) != nil
		})
	}
}

func (r *run) request(ctx context.Context, method, path, body string) (answer []byte, header http.Header, err error) {
	request, _ := http.NewRequestWithContext(ctx, method, "http://plant:plant@"+r.webAt+path, strings.NewReader(body))
	response, err := r.web.Do(request)
	if err != nil {
		return nil, nil, err
	}
	defer response.Body.Close()
	if answer, err = io.ReadAll(response.Body); response.StatusCode > 299 {
		err = errors.New(string(answer))
	}
	return answer, response.Header, err
}

func (r *run) publishHTTP(stream string) actor {
	var next uint64
	return func(ctx context.Context) error {
		for ; ; next++ {
			if _, _, err := r.request(ctx, "POST", fmt.Sprintf("/api/message/plant/%s?type=topic&_AMQ_DUPL_ID=%d", stream, next), payload(stream, next)); err != nil {
				return err
			}
			r.acknowledge(stream, next)
			time.Sleep(pause)
		}
	}
}

func (r *run) consumeHTTP(queue string, s *sink) actor {
	r.subscribed(s)
	return func(ctx context.Context) error {
		for {
			body, header, err := r.request(ctx, "GET", "/api/message/"+queue+"?type=queue&ackTimeout=2000", "")
			if err == nil && header.Get("Weir-Ack") != "" {
				s.take(body)
				_, _, err = r.request(ctx, "POST", header.Get("Weir-Ack"), "")
			}
			if err != nil {
				return err
			}
		}
	}
}

func (r *run) dialSensor(ctx context.Context, id string, take func(*wire.Message) error) (*sn.Client, error) {
	conn, err := net.Dial("udp", r.udpAt)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	c := sn.New(conn, sn.Options{ID: id, KeepAlive: time.Second, Retry: 300 * time.Millisecond, Tries: 5, Message: take})
	return c, c.Connect()
}

func (r *run) publishSensor() actor {
	var next uint64
	return func(ctx context.Context) error {
		c, err := r.dialSensor(ctx, sensor, nil)
		for ; err == nil; time.Sleep(pause) {
			if err = c.Publish("plant/"+sensor, 1, false, []byte(payload(sensor, next))); err == nil {
				r.acknowledge(sensor, next)
				next++
			}
		}
		return err
	}
}

func (r *run) consumeSensor(s *sink) actor {
	return func(ctx context.Context) error {
		c, err := r.dialSensor(ctx, s.name, func(m *wire.Message) error { s.take(m.Payload); return nil })
		if err == nil {
			err = c.Subscribe("plant/"+sensor, 1)
		}
		if err == nil {
			r.subscribed(s)
			<-c.Done()
		}
		return err
	}
}
