// Package scenario is a table of STOMP conversations, to hold Weir and Artemis
// side by side. Where they differ, docs/stomp.md lists it under the same name.
package scenario

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"weir/broker/stomp/frame"
	"weir/test/harness"
)

// Scenario is a conversation, and what it shows.
type Scenario struct {
	Name string
	Run  func(*Stage) string
	Weir string
	// Artemis is set where that deliberately differs.
	Artemis string
}

// Stage is a broker, and names that one scenario has to itself.
type Stage struct {
	T             *testing.T
	Address, Name string
}

// NewStage returns the stage for the i-th scenario.
func NewStage(t *testing.T, address string, i int) *Stage {
	return &Stage{t, address, fmt.Sprint("s", i)}
}

func (s *Stage) connect(headers ...string) *harness.Stomp {
	return harness.ConnectStomp(s.T, s.Address, headers...)
}
func (s *Stage) queue() string { return "/queue/" + s.Name }
func (s *Stage) topic() string { return "/topic/" + s.Name }

// send sends each body to a destination. A body may be followed by headers, after spaces.
func (s *Stage) send(destination string, messages ...string) {
	c := s.connect()
	for _, message := range messages {
		fields := strings.Fields(message)
		c.Send(destination, fields[0], append(fields[1:], "persistent:true")...)
	}
}

// until returns the bodies that a client gets before "end", which it sends itself.
func (s *Stage) until(c *harness.Stomp, destination string, headers ...string) string {
	s.connect().Send(destination, "end", append(headers, "persistent:true", "priority:0")...)
	var bodies []string
	for body := c.Bodies(1); body != "end"; body = c.Bodies(1) {
		bodies = append(bodies, body)
	}
	return "[" + strings.Join(bodies, " ") + "]"
}

// left returns what the queue still holds.
func (s *Stage) left() string { return s.until(s.connect().Subscribe(s.queue()), s.queue()) }

func headers(f *frame.Frame, keys ...string) string {
	var values []string
	for _, key := range keys {
		values = append(values, f.Get(key))
	}
	return strings.Join(values, "|")
}

// All returns the table.
func All() []Scenario { return append(append(framing(), routing()...), delivery()...) }

func framing() []Scenario {
	return []Scenario{
		{Name: "The highest common version is chosen", Weir: "1.2 1.1", Run: func(s *Stage) string {
			return s.connect("accept-version:1.0,1.1,1.2").Hello.Get("version") + " " + s.connect("accept-version:1.0,1.1").Hello.Get("version")
		}},
		{Name: "Headers and a binary body cross whole", Weir: "a:b\nc\\d|text/x|42|7|a\x00b", Run: func(s *Stage) string {
			c := s.connect().Subscribe(s.queue())
			m := c.Send(s.queue(), "a\x00b", "content-length:3", `odd:a\cb\nc\\d`, "content-type:text/x", "correlation-id:42", "priority:7").Message()
			return headers(m, "odd", "content-type", "correlation-id", "priority") + "|" + string(m.Body)
		}},
		{Name: "Lines may end in CRLF", Weir: "body", Run: func(s *Stage) string {
			c := s.connect().Subscribe(s.queue())
			c.Raw("\r\nSEND\r\ndestination:" + s.queue() + "\r\n\r\nbody\x00\r\n")
			return c.Bodies(1)
		}},
		{Name: "The first of a repeated header counts", Weir: "first", Run: func(s *Stage) string {
			return s.connect().Subscribe(s.queue()).Send(s.queue(), "", "key:first", "key:second").Message().Get("key")
		}},
		{Name: "Version 1.0 needs no subscription id", Weir: "[]", Run: func(s *Stage) string {
			s.send(s.queue(), "a")
			c := s.connect("accept-version:1.0")
			c.Frame("SUBSCRIBE", "", "destination:"+s.queue(), "ack:client")
			c.Do("ACK", "", "message-id:"+c.Take("a").Get("message-id")).Leave()
			return s.left()
		}},
		{Name: "Messages are persistent by default", Weir: "true", Artemis: "false", Run: func(s *Stage) string {
			return s.connect().Subscribe(s.queue()).Send(s.queue(), "").Message().Get("persistent")
		}},
		{Name: "An ERROR closes the connection", Weir: "r closed", Run: func(s *Stage) string {
			c := s.connect()
			c.Frame("SEND", "", "destination:"+s.queue(), "priority:high", "receipt:r")
			answer := c.Expect("ERROR").Get("receipt-id")
			_, _ = fmt.Fprintf(c, "BEGIN\ntransaction:t\nreceipt:again\n\n\x00")
			if _, err := c.Next(); err != nil {
				return answer + " closed"
			}
			return answer + " open"
		}},
	}
}

func routing() []Scenario {
	durable := func(s *Stage, destination string) *harness.Stomp {
		return s.connect("client-id:"+s.Name).Subscribe(destination, "durable-subscription-name:d", "ack:client")
	}
	return []Scenario{
		{Name: "A queue keeps messages for its consumer", Weir: "[a b]", Run: func(s *Stage) string {
			s.send(s.queue(), "a", "b")
			return s.left()
		}},
		{Name: "A topic gives each subscriber what comes after it", Weir: "[b] b", Run: func(s *Stage) string {
			s.send(s.topic(), "a")
			first, second := s.connect().Subscribe(s.topic()), s.connect().Subscribe(s.topic())
			s.send(s.topic(), "b")
			return s.until(first, s.topic()) + " " + second.Bodies(1)
		}},
		{Name: "One address is both a queue and a topic", Weir: "[t] [q]", Run: func(s *Stage) string {
			c := s.connect().Subscribe(s.topic())
			s.send(s.queue(), "q")
			s.send(s.topic(), "t")
			return s.until(c, s.topic()) + " " + s.left()
		}},
		{Name: "A header gives a bare name its routing", Weir: "a", Run: func(s *Stage) string {
			s.send(s.Name, "a destination-type:ANYCAST")
			return s.connect().Subscribe(s.Name, "subscription-type:ANYCAST").Bodies(1)
		}},
		{Name: "Wildcards match words", Weir: "[1] [0 1 2]", Run: func(s *Stage) string {
			one, rest := s.connect().Subscribe(s.topic()+".*"), s.connect().Subscribe(s.topic()+".#")
			for i, suffix := range []string{"", ".a", ".a.b"} {
				s.send(s.topic()+suffix, fmt.Sprint(i))
			}
			return s.until(one, s.topic()+".z") + " [" + rest.Bodies(3) + "]"
		}},
		{Name: "A qualified name picks one queue of an address", Weir: "[1] [2]", Run: func(s *Stage) string {
			first, second := s.queue()+"::"+s.Name+"a", s.queue()+"::"+s.Name+"b"
			s.send(first, "1")
			s.send(second, "2")
			return s.until(s.connect().Subscribe(first), first) + " " + s.until(s.connect().Subscribe(second), second)
		}},
		{Name: "A durable subscription keeps messages until it is ended", Weir: "kept []", Run: func(s *Stage) string {
			durable(s, s.topic()).Leave()
			s.send(s.topic(), "kept")
			c := durable(s, s.topic())
			kept := c.Bodies(1)
			c.Do("UNSUBSCRIBE", "", "id:0", "durable-subscription-name:d").Leave()
			s.send(s.topic(), "lost")
			return kept + " " + s.until(durable(s, s.topic()), s.topic())
		}},
		{Name: "A selector leaves the rest in the queue", Weir: "[a c] [b]", Run: func(s *Stage) string {
			s.send(s.queue(), "a colour:red", "b colour:blue", "c colour:rose")
			c := s.connect().Subscribe(s.queue(), "selector:colour LIKE 'r%'", "ack:client")
			first, second := c.Message(), c.Message()
			c.Settle("ACK", second).Leave()
			return fmt.Sprintf("[%s %s] %s", first.Body, second.Body, s.left())
		}},
		{Name: "A header that reads as a number compares as one", Weir: "[a]", Artemis: "[]", Run: func(s *Stage) string {
			c := s.connect().Subscribe(s.topic(), "selector:n > 9 OR n = 'end'")
			s.send(s.topic(), "a n:10", "b n:8")
			return s.until(c, s.topic(), "n:end")
		}},
		{Name: "A repeated duplicate id is accepted and dropped", Weir: "[a c]", Run: func(s *Stage) string {
			s.send(s.queue(), "a _AMQ_DUPL_ID:1", "b _AMQ_DUPL_ID:1", "c _AMQ_DUPL_ID:2")
			return s.left()
		}},
	}
}

func delivery() []Scenario {
	// settle takes a, b and c, answers for b, and leaves.
	settle := func(mode, command string) func(*Stage) string {
		return func(s *Stage) string {
			s.send(s.queue(), "a", "b", "c")
			c := s.connect().Subscribe(s.queue(), "ack:"+mode)
			c.Take("a")
			b := c.Take("b")
			c.Take("c")
			c.Settle(command, b).Leave()
			return s.left()
		}
	}
	return []Scenario{
		{Name: "A client ACK covers what came before", Weir: "[c]", Run: settle("client", "ACK")},
		{Name: "A client-individual ACK covers one message", Weir: "[a c]", Run: settle("client-individual", "ACK")},
		{Name: "NACK redelivers", Weir: "a true", Artemis: "later false", Run: func(s *Stage) string {
			s.send(s.queue(), "a")
			c := s.connect().Subscribe(s.queue(), "ack:client-individual")
			c.Settle("NACK", c.Take("a"))
			s.send(s.queue(), "later AMQ_SCHEDULED_DELAY:1000")
			m := c.Message()
			return string(m.Body) + " " + m.Get("redelivered")
		}},
		{Name: "A transaction's sends count at COMMIT", Weir: "[plain committed]", Run: func(s *Stage) string {
			c := s.connect().Do("BEGIN", "", "transaction:1").Do("BEGIN", "", "transaction:2")
			c.Send(s.queue(), "committed", "transaction:1").Send(s.queue(), "aborted", "transaction:2").Send(s.queue(), "plain")
			c.Do("ABORT", "", "transaction:2").Do("COMMIT", "", "transaction:1")
			return s.left()
		}},
		{Name: "A transaction covers acknowledgements", Weir: "[a]", Artemis: "[]", Run: func(s *Stage) string {
			s.send(s.queue(), "a")
			c := s.connect().Subscribe(s.queue(), "ack:client").Do("BEGIN", "", "transaction:1")
			c.Settle("ACK", c.Take("a"), "transaction:1").Do("ABORT", "", "transaction:1").Leave()
			return s.left()
		}},
		{Name: "Higher priorities go first", Weir: "[d b a c]", Run: func(s *Stage) string {
			s.send(s.queue(), "a", "b priority:5", "c priority:1", "d priority:9")
			return s.left()
		}},
		{Name: "An expired message is not delivered", Weir: "[b]", Run: func(s *Stage) string {
			s.send(s.queue(), "a expires:1000", fmt.Sprint("b expires:", time.Now().Add(time.Hour).UnixMilli()))
			return s.left()
		}},
		{Name: "Scheduled messages come at their time", Weir: "now soon late", Run: func(s *Stage) string {
			c := s.connect().Subscribe(s.queue())
			s.send(s.queue(), fmt.Sprint("late AMQ_SCHEDULED_TIME:", time.Now().Add(3*time.Second).UnixMilli()), "soon AMQ_SCHEDULED_DELAY:1500", "now")
			return c.Bodies(3)
		}},
		{Name: "A window of 0 shares a queue message by message", Weir: "a b c", Run: func(s *Stage) string {
			s.send(s.queue(), "a", "b", "c")
			first := s.connect().Subscribe(s.queue(), "ack:client", "consumer-window-size:0")
			a := first.Message()
			second := s.connect().Subscribe(s.queue(), "ack:client", "consumer-window-size:0").Bodies(1)
			return string(a.Body) + " " + second + " " + first.Settle("ACK", a).Bodies(1)
		}},
		{Name: "A group stays with one consumer", Weir: "true", Run: func(s *Stage) string {
			c := s.connect().Subscribe(s.queue(), "id:x").Subscribe(s.queue(), "id:y")
			s.send(s.queue(), "1 JMSXGroupID:g", "2 JMSXGroupID:g", "3 JMSXGroupID:g", "4 JMSXGroupID:g")
			owners := map[string]bool{}
			for i := range 4 {
				owners[c.Take(fmt.Sprint(i+1)).Get("subscription")] = true
			}
			return fmt.Sprint(len(owners) == 1)
		}},
	}
}
