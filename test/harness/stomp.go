package harness

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"weir/broker/stomp/frame"
	"weir/test/rig"
)

// Stomp is a STOMP client, driven frame by frame. Headers are given as
// "key:value" lines, which go on the wire as they are.
type Stomp struct {
	net.Conn
	// Hello is the answer to CONNECT.
	Hello *frame.Frame

	t        testing.TB
	in       frame.Reader
	messages []*frame.Frame // that came while a receipt was awaited
	receipts int
}

// DialStomp connects, and sends nothing.
func DialStomp(t testing.TB, address string) *Stomp {
	t.Helper()
	s := &Stomp{Conn: Must(net.Dial("tcp", address))(t), t: t, in: frame.Reader{Limit: 1 << 30}}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// ConnectStomp returns a client that has been accepted, in 1.2 unless the headers say.
func ConnectStomp(t testing.TB, address string, headers ...string) *Stomp {
	t.Helper()
	s := DialStomp(t, address)
	s.Frame("CONNECT", "", orElse(headers, "accept-version:1.2", "host:localhost")...)
	s.Hello = s.Expect("CONNECTED")
	s.in.Version = map[string]frame.Version{"1.1": frame.V11, "1.2": frame.V12}[s.Hello.Get("version")]
	return s
}

// orElse adds the defaults whose keys the headers lack.
func orElse(headers []string, defaults ...string) []string {
	for _, header := range defaults {
		key, _, _ := strings.Cut(header, ":")
		if !slices.ContainsFunc(headers, func(h string) bool { return strings.HasPrefix(h, key+":") }) {
			headers = append(slices.Clip(headers), header)
		}
	}
	return headers
}

// Raw writes bytes.
func (s *Stomp) Raw(text string) {
	s.t.Helper()
	Must(s.Write([]byte(text)))(s.t)
}

// Frame sends a frame.
func (s *Stomp) Frame(command, body string, headers ...string) {
	s.t.Helper()
	s.Raw(strings.Join(append([]string{command}, headers...), "\n") + "\n\n" + body + "\x00")
}

// Next returns the next frame, or the error that ended the connection.
func (s *Stomp) Next() (*frame.Frame, error) {
	_ = s.SetReadDeadline(time.Now().Add(rig.Patience))
	for f, buf := new(frame.Frame), make([]byte, 16<<10); ; {
		if whole, err := s.in.Next(f); whole || err != nil {
			return f, err
		}
		n, err := s.Read(buf)
		if err != nil {
			return f, err
		}
		s.in.Feed(buf[:n])
	}
}

// Expect returns the next frame with a command. Messages that come first are kept for Message.
func (s *Stomp) Expect(command string) *frame.Frame {
	s.t.Helper()
	for {
		f, err := s.Next()
		if f.Command == command && err == nil {
			return f
		} else if f.Command != "MESSAGE" || err != nil {
			s.t.Fatalf("wanted %s, and got %s %.300q (%v)", command, f.Command, f.Headers, err)
		}
		s.messages = append(s.messages, f)
	}
}

// Do sends a frame, and waits for its receipt.
func (s *Stomp) Do(command, body string, headers ...string) *Stomp {
	s.t.Helper()
	s.receipts++
	s.Frame(command, body, append(headers, fmt.Sprint("receipt:", s.receipts))...)
	Equal(s.t, "receipt-id", s.Expect("RECEIPT").Get("receipt-id"), fmt.Sprint(s.receipts))
	return s
}

// Send sends a message, and waits for its receipt.
func (s *Stomp) Send(destination, body string, headers ...string) *Stomp {
	s.t.Helper()
	return s.Do("SEND", body, append(headers, "destination:"+destination)...)
}

// Subscribe subscribes, with the id "0" unless the headers say.
func (s *Stomp) Subscribe(destination string, headers ...string) *Stomp {
	s.t.Helper()
	return s.Do("SUBSCRIBE", "", orElse(headers, "destination:"+destination, "id:0")...)
}

// Message returns the next message.
func (s *Stomp) Message() (m *frame.Frame) {
	s.t.Helper()
	if len(s.messages) == 0 {
		return s.Expect("MESSAGE")
	}
	m, s.messages = s.messages[0], s.messages[1:]
	return m
}

// Bodies returns the bodies of the next n messages, with spaces between them.
func (s *Stomp) Bodies(n int) string {
	s.t.Helper()
	bodies := make([]string, n)
	for i := range bodies {
		bodies[i] = string(s.Message().Body)
	}
	return strings.Join(bodies, " ")
}

// Take expects a message with this body.
func (s *Stomp) Take(body string) *frame.Frame {
	s.t.Helper()
	m := s.Message()
	Equal(s.t, "body", string(m.Body), body)
	return m
}

// Settle sends an ACK or a NACK, and waits for its receipt.
func (s *Stomp) Settle(command string, m *frame.Frame, headers ...string) *Stomp {
	s.t.Helper()
	if m.Get("ack") != "" {
		return s.Do(command, "", append(headers, "id:"+m.Get("ack"))...)
	}
	return s.Do(command, "", append(headers, "message-id:"+m.Get("message-id"), "subscription:"+m.Get("subscription"))...)
}

// Leave disconnects.
func (s *Stomp) Leave() {
	s.t.Helper()
	s.Do("DISCONNECT", "")
	_ = s.Close()
}

// Failed expects an ERROR whose message holds a text, and then the end of the connection.
func (s *Stomp) Failed(text string) *frame.Frame {
	s.t.Helper()
	f := s.Expect("ERROR")
	if _, err := s.Next(); !strings.Contains(f.Get("message"), text) || err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		s.t.Fatalf("wanted an error about %q and the end, and got %q and %v", text, f.Get("message"), err)
	}
	_ = s.Close()
	return f
}
