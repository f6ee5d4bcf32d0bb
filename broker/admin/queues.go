package admin

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"weir/broker"
	"weir/broker/address"
	"weir/broker/auth"
	"weir/broker/front"
	"weir/internal/units"
)

// QueueRequest names a queue.
type QueueRequest struct {
	Queue string `json:"queue" doc:"As it is listed, or a named queue's own name"`
}

// QueueDetail is a queue, and what it is bound to.
type QueueDetail struct {
	broker.QueueStatus
	Filters []string `json:"filters"`
	// Definition is set for a named queue, and Declared if the configuration has it.
	Definition *broker.Definition `json:"definition,omitempty"`
	Declared   bool               `json:"declared"`
}

// CreateRequest describes a new named queue.
type CreateRequest struct {
	Name     string `json:"name"`
	Address  string `json:"address,omitempty" doc:"An MQTT topic or filter; the name by default"`
	Routing  string `json:"routing,omitempty" doc:"anycast, the default, or multicast"`
	Selector string `json:"selector,omitempty"`
}

// Pick says which of a queue's messages a call is for: all of them, unless it narrows them.
type Pick struct {
	Queue    string   `json:"queue" doc:"As it is listed, or a named queue's own name"`
	Selector string   `json:"selector,omitempty" doc:"Only the messages that this JMS selector matches"`
	IDs      []string `json:"ids,omitzero" doc:"Only the messages with these ids"`
	Step     uint64   `json:"step,omitempty" log:"-" doc:"Look at no more than so many, and answer with next if there are more"`
	Cursor   string   `json:"cursor,omitempty" log:"-" doc:"The next of the answer to go on from"`
}

// MoveRequest is a Pick, and where to.
type MoveRequest struct {
	Pick
	To string `json:"to" doc:"A durable queue, route or session"`
}

// ReplayRequest asks for a queue's recent messages again.
type ReplayRequest struct {
	Queue  string         `json:"queue"`
	Within units.Duration `json:"within" doc:"How far back, such as 30m"`
}

// Progress is what a call did.
type Progress struct {
	Seen uint64 `json:"seen" doc:"Messages looked at"`
	Done uint64 `json:"done" doc:"Messages acted on"`
	Left uint64 `json:"left,omitempty" doc:"Dead letters that stayed, as their queues have gone or are full"`
	Next string `json:"next,omitempty" log:"-" doc:"The cursor to go on from, if there is more"`
}

func (s *Server) routeQueues() {
	change := func(path, summary string) Op { return Op{Path: path, Summary: summary, Changes: true, forUsers: true} }
	Handle(s, Op{Path: "queues", Summary: "List the queues, deepest first", forUsers: true}, s.listQueues)
	Handle(s, Op{Path: "queues/inspect", Summary: "Describe a queue", forUsers: true}, s.inspectQueue)
	Handle(s, Op{Path: "queues/create", Summary: "Make a named queue, which stays until it is deleted", Changes: true}, s.createQueue)
	Handle(s, change("queues/delete", "Delete a named queue or an orphan, with its messages"), func(c *Request, r QueueRequest) (None, error) {
		return s.change(c, r.Queue, (*broker.Tx).Remove)
	})
	for _, paused := range []bool{true, false} {
		op := map[bool]Op{true: change("queues/pause", "Stop a queue's deliveries"), false: change("queues/resume", "Start a queue's deliveries again")}[paused]
		Handle(s, op, func(c *Request, r QueueRequest) (None, error) {
			return s.change(c, r.Queue, func(tx *broker.Tx, q *broker.Queue) error { tx.SetPaused(q, paused); return nil })
		})
	}
	Handle(s, change("queues/purge", "Discard messages, but for those that consumers hold"), func(c *Request, r Pick) (Progress, error) {
		return s.pass(c, r, s.Broker.Purge)
	})
	Handle(s, change("queues/move", "Move messages to the end of another queue"), s.move)
	Handle(s, Op{Path: "queues/retry", Summary: "Send dead letters back to where they came from", Changes: true}, s.Retry)
	Handle(s, change("queues/replay", "Put back the messages that a queue with a retention time no longer holds"), s.Replay)
}

// mayManage reports whether a caller may manage a queue. One whose name and
// address a client chose apart could hold anybody's messages, so it is for admins.
func (s *Server) mayManage(tx *broker.Tx, c *Request, q *broker.Queue) bool {
	def, _ := tx.Definition(q)
	return c.Admin || tx.Vouched(q) && s.Realm.MayManage(c.User, def.Name)
}

func (s *Server) findIn(tx *broker.Tx, c *Request, name string) (*broker.Queue, error) {
	q, err := tx.Find(name)
	if dotted, _ := tx.Find(address.QueueName(name)); err != nil && dotted != nil {
		q, err = dotted, nil
	}
	if !c.Admin && (err != nil || !s.mayManage(tx, c, q)) {
		return nil, fmt.Errorf("%w to manage the queue %.80q", auth.ErrDenied, name)
	}
	return q, err
}

// find returns a queue that the caller may manage.
func (s *Server) find(c *Request, name string) (*broker.Queue, error) {
	tx := s.Broker.Begin(nil)
	defer tx.End()
	return s.findIn(tx, c, name)
}

// change acts on a queue, and waits until that is written.
func (s *Server) change(c *Request, name string, act func(*broker.Tx, *broker.Queue) error) (None, error) {
	return None{}, front.Do(c.Context(), s.Broker, nil, func(tx *broker.Tx) error {
		q, err := s.findIn(tx, c, name)
		if err != nil {
			return err
		}
		tx.TrySync()
		return act(tx, q)
	})
}

func (s *Server) listQueues(c *Request, p Paging) (Listing[broker.QueueStatus], error) {
	all := slices.DeleteFunc(s.Broker.Status().Queues, func(q broker.QueueStatus) bool {
		if c.Admin {
			return false
		}
		_, err := s.find(c, q.Name)
		return err != nil
	})
	return PageOf(all, p, func(q broker.QueueStatus) string { return q.Name }), nil
}

func (s *Server) inspectQueue(c *Request, r QueueRequest) (detail QueueDetail, err error) {
	tx := s.Broker.Begin(nil)
	defer tx.End()
	q, err := s.findIn(tx, c, r.Queue)
	if err == nil {
		detail.QueueStatus, detail.Filters = tx.Status(q), tx.Filters(q)
		detail.Definition, detail.Declared = tx.Definition(q)
		slices.Sort(detail.Filters)
	}
	return detail, err
}

func (s *Server) createQueue(c *Request, r CreateRequest) (None, error) {
	name := address.QueueName(r.Name)
	def := broker.Definition{Name: name, Address: cmp.Or(r.Address, name), Selector: r.Selector, Anycast: r.Routing != "multicast"}
	switch {
	case name == "" || strings.Contains(def.Name+" "+def.Address, "::"):
		return None{}, errors.New(`a queue needs a name, and neither that nor its address has "::"`)
	case def.Anycast && r.Routing != "" && r.Routing != "anycast":
		return None{}, fmt.Errorf("the routing %.40q is not one of anycast and multicast", r.Routing)
	}
	return None{}, front.Do(c.Context(), s.Broker, nil, func(tx *broker.Tx) error {
		_, err := tx.Create(def)
		tx.TrySync()
		return err
	})
}

// pick reads a Pick.
func (s *Server) pick(c *Request, r Pick) (q *broker.Queue, pick broker.Pick, err error) {
	if q, err = s.find(c, r.Queue); err != nil {
		return nil, pick, err
	}
	if pick.Limit = r.Step; r.IDs != nil { // an empty list picks nothing
		pick.IDs = map[string]bool{}
	}
	for _, id := range r.IDs {
		pick.IDs[id] = true
	}
	if r.Cursor != "" {
		data, err := base64.RawURLEncoding.DecodeString(r.Cursor)
		if pick.From = new(broker.Cursor); err != nil || json.Unmarshal(data, pick.From) != nil {
			return nil, pick, errors.New("the cursor is not one that an answer gave")
		}
	}
	pick.Selector, err = front.ParseSelector(r.Selector)
	return q, pick, err
}

func progress(p broker.Pass) Progress {
	out := Progress{Seen: p.Seen, Done: p.Done}
	if p.Next != nil {
		data, _ := json.Marshal(p.Next) // it always encodes
		out.Next = base64.RawURLEncoding.EncodeToString(data)
	}
	return out
}

// pass runs an operation on the messages that are picked.
func (s *Server) pass(c *Request, r Pick, run func(*broker.Queue, broker.Pick) (broker.Pass, error)) (Progress, error) {
	q, pick, err := s.pick(c, r)
	if err != nil {
		return Progress{}, err
	}
	p, err := run(q, pick)
	return progress(p), after(p.Done, err)
}

// after says how far a call had got when it failed.
func after(count uint64, err error) error {
	if err != nil && count > 0 {
		return fmt.Errorf("after %d messages: %w", count, err)
	}
	return err
}

func (s *Server) move(c *Request, r MoveRequest) (Progress, error) {
	to, err := s.find(c, r.To)
	if err != nil {
		return Progress{}, err
	}
	return s.pass(c, r.Pick, func(q *broker.Queue, pick broker.Pick) (broker.Pass, error) { return s.Broker.MoveTo(q, to, pick) })
}

// Retry sends dead letters back to the queues and routes that they came from.
func (s *Server) Retry(c *Request, r Pick) (Progress, error) {
	var left uint64
	done, err := s.pass(c, r, func(q *broker.Queue, pick broker.Pick) (p broker.Pass, err error) {
		p, left, err = s.Broker.Retry(q, pick)
		return p, err
	})
	done.Left = left
	return done, err
}

// Replay puts back in a queue the recent messages that it no longer holds.
func (s *Server) Replay(c *Request, r ReplayRequest) (Progress, error) {
	q, err := s.find(c, r.Queue)
	if err != nil {
		return Progress{}, err
	}
	count, err := s.Broker.Replay(q, time.Duration(r.Within))
	return Progress{Seen: count, Done: count}, after(count, err)
}
