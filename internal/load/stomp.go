package load

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"strconv"

	"weir/broker/stomp/frame"
)

// Stomp is a STOMP 1.2 connection. One goroutine may send while another receives.
type Stomp struct {
	net.Conn
	in    frame.Reader
	frame frame.Frame
	buf   []byte
}

// DialStomp connects to a broker.
func DialStomp(address string) (*Stomp, error) {
	conn, err := net.DialTimeout("tcp", address, dialTimeout)
	if err != nil {
		return nil, err
	}
	s := &Stomp{Conn: conn, in: frame.Reader{Limit: 1 << 30, Version: frame.V12}, buf: make([]byte, 256<<10)}
	return s, s.call("CONNECT\naccept-version:1.2\nhost:localhost\n\n\x00", "CONNECTED")
}

// receive waits for bytes, and visits the frames that they complete.
func (s *Stomp) receive(visit func(*frame.Frame)) error {
	n, err := s.Read(s.buf)
	s.in.Feed(s.buf[:n])
	for {
		whole, bad := s.in.Next(&s.frame)
		if whole && s.frame.Command == "ERROR" {
			return errors.New(s.frame.Get("message"))
		} else if !whole {
			return cmp.Or(bad, err)
		}
		visit(&s.frame)
	}
}

func (s *Stomp) call(request, answer string) error {
	_, err := s.Write([]byte(request))
	for answered := false; err == nil && !answered; {
		err = s.receive(func(f *frame.Frame) { answered = answered || f.Command == answer })
	}
	return err
}

// Leave disconnects, once the broker has taken everything.
func (s *Stomp) Leave() error {
	return errors.Join(s.call("DISCONNECT\nreceipt:last\n\n\x00", "RECEIPT"), s.Close())
}

// Sending describes a stream of readings.
type Sending struct {
	Destination string
	Readings    Readings
	// Window is how many may await their receipts. With 0 they are not persistent, and get none.
	Window int
	// Header gives a reading's extra header lines, if it is not nil.
	Header func(n uint64) string
}

// Send sends sensor 0's readings, in steps, for as long as more says so of the
// number so far. It returns how many the broker has taken.
func (s *Stomp) Send(stream Sending, step int, more func(sent uint64) bool) (sent uint64, err error) {
	head := fmt.Sprintf("SEND\ndestination:%s\npersistent:%t\ncontent-length:%d\n", stream.Destination, stream.Window > 0, stream.Readings.Size())
	var out []byte
	var receipts uint64
	await := func(unanswered int) {
		for err == nil && stream.Window > 0 && sent-receipts > uint64(unanswered) {
			err = s.receive(func(*frame.Frame) { receipts++ })
		}
	}
	for ; err == nil && more(sent); await(stream.Window - step) {
		out = out[:0]
		for range step {
			if out = append(out, head...); stream.Window > 0 {
				out = append(strconv.AppendUint(append(out, "receipt:"...), sent, 10), '\n')
			}
			if stream.Header != nil {
				out = append(out, stream.Header(sent)...)
			}
			out = append(stream.Readings.Append(append(out, '\n'), 0, sent), 0)
			sent++
		}
		_, err = s.Write(out)
	}
	await(0)
	return sent, cmp.Or(err, s.Leave())
}

// Consume subscribes with these header lines, and gives bodies to take, until
// the connection is closed. It acknowledges each batch, and then calls after.
func (s *Stomp) Consume(headers string, take func([]byte), after func(delivered uint64)) error {
	_, err := fmt.Fprintf(s, "SUBSCRIBE\nid:0\nack:client\n%s\n\x00", headers)
	for err == nil {
		var count uint64
		var last string
		err = s.receive(func(f *frame.Frame) {
			take(f.Body)
			count, last = count+1, f.Get("ack")
		})
		if err == nil && count > 0 {
			_, err = s.Write(append(frame.AppendHeader([]byte("ACK\n"), frame.V12, "id", last), '\n', 0))
			after(count)
		}
	}
	return err
}
