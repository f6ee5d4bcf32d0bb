package admin

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"weir/broker"
	"weir/broker/front"
)

const (
	// Lines is the media type of JSON Lines.
	Lines = "application/x-ndjson"
	// pageBytes is about the most that a page of messages holds.
	pageBytes = 1 << 20
	// browseStep is how many messages a page looks at, so that a selector that
	// matches few still answers at once.
	browseStep = 200_000
	// streamTimeout is how long a stream's other end may take over one piece.
	streamTimeout = 5 * time.Minute
)

// BrowseRequest asks for a page of a queue's messages.
type BrowseRequest struct {
	Pick
	Limit   int `json:"limit,omitempty" doc:"How many to give: 100 by default, and at most 10,000"`
	Preview int `json:"preview,omitempty" doc:"Give only so many bytes of each payload"`
}

// Page is messages, in order of delivery. It may be short, or empty, and still have a next.
type Page struct {
	Messages []Message `json:"messages"`
	Seen     uint64    `json:"seen,omitempty" doc:"Messages looked at"`
	Next     string    `json:"next,omitempty" doc:"The cursor to go on from, if there is more"`
}

// CopyRequest asks for a copy of a message. What it leaves out stays as it is.
type CopyRequest struct {
	Queue string `json:"queue"`
	ID    string `json:"id"`
	To    string `json:"to,omitempty" doc:"The queue for the copy; the same by default"`
	Topic string `json:"topic,omitempty"`
	Content
}

// ImportRequest says where an import goes.
type ImportRequest struct {
	Queue string `json:"queue"`
	Skip  uint64 `json:"skip,omitempty" doc:"Pass over so many messages, which an earlier try imported"`
}

func (s *Server) routeMessages() {
	Handle(s, Op{Path: "queues/browse", Summary: "Show a queue's messages, and leave them there", forUsers: true}, s.browse)
	Handle(s, Op{Path: "queues/copy", Summary: "Send a copy of a message, with edits, to one queue", Changes: true, bulky: true, forUsers: true}, s.copy)
	HandleStream[Message](s, Op{Path: "queues/export", Summary: "Give a queue's messages as JSON Lines, and leave them there", Gives: Lines, forUsers: true}, s.export)
	Handle(s, Op{Path: "queues/import", Summary: "Add the messages of an export to the end of a queue", Changes: true, Takes: Lines, forUsers: true}, s.importLines)
}

func (s *Server) browse(c *Request, r BrowseRequest) (Page, error) {
	page := Page{Messages: []Message{}}
	r.Step = cmp.Or(r.Step, browseStep)
	done, err := s.pass(c, r.Pick, func(q *broker.Queue, pick broker.Pick) (broker.Pass, error) {
		items, p, err := s.Broker.Browse(q, pick, pageSize(r.Limit), pageBytes)
		for _, item := range items {
			page.Messages = append(page.Messages, s.show(item, r.Preview))
		}
		return p, err
	})
	page.Seen, page.Next = done.Seen, done.Next
	return page, err
}

func (s *Server) copy(c *Request, r CopyRequest) (None, error) {
	q, pick, err := s.pick(c, Pick{Queue: r.Queue, IDs: []string{r.ID}})
	if err != nil {
		return None{}, err
	}
	items, _, err := s.Broker.Browse(q, pick, 1, pageBytes)
	if len(items) == 0 {
		return None{}, cmp.Or(err, fmt.Errorf("%w message as %.40q in the queue", ErrNotFound, r.ID))
	}
	m := *items[0].Msg
	m.Topic, m.Time, m.Expires = cmp.Or(r.Topic, m.Topic), 0, 0
	if err := s.fill(&m, r.Content, false); err != nil {
		return None{}, err
	}
	m.Rerouted = m.Rerouted && c.Admin // whose origin could be any queue
	m.Unlabel()
	return s.change(c, cmp.Or(r.To, r.Queue), func(tx *broker.Tx, to *broker.Queue) error { return tx.Insert(to, m, 0) })
}

func (s *Server) export(w http.ResponseWriter, c *Request, r Pick) error {
	q, pick, err := s.pick(c, r)
	if err != nil {
		return err
	}
	s.Log.Info("management call", "call", "queues/export", "by", c.By, "request", logged(r))
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	for pick.Limit = browseStep; ; {
		items, p, err := s.Broker.Browse(q, pick, MaxPage, pageBytes/2)
		for _, item := range items {
			_ = encoder.Encode(s.show(item, 0)) // it always encodes
		}
		if err = cmp.Or(err, c.Context().Err()); err == nil {
			err = Send(w, out.Bytes())
		}
		if out.Reset(); err != nil {
			s.Abort(c, err)
		}
		if pick.From = p.Next; p.Next == nil {
			return nil
		}
	}
}

// Send writes a piece of a stream.
func Send(w http.ResponseWriter, piece []byte) error {
	control := http.NewResponseController(w)
	_ = control.SetWriteDeadline(time.Now().Add(streamTimeout)) // a real connection takes one
	_, err := w.Write(piece)
	return cmp.Or(err, control.Flush())
}

// importLines adds messages in batches, each of which is written before the next is read.
func (s *Server) importLines(c *Request, r ImportRequest) (p Progress, err error) {
	q, err := s.find(c, r.Queue)
	if err != nil {
		return p, err
	}
	lines := bufio.NewScanner(transform.NewReader(c.Body, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, int(min(6*s.MaxMessage+1<<20, 1<<30)))
	var batch []imported
	for number, size := 1, 0; err == nil && lines.Scan(); number++ {
		if len(bytes.TrimSpace(lines.Bytes())) == 0 {
			continue
		} else if p.Seen++; p.Seen <= r.Skip {
			continue
		}
		one, unread := s.parseLine(lines.Bytes(), number)
		if unread == nil {
			batch, size = append(batch, one), size+len(lines.Bytes())
		}
		if unread != nil || size > pageBytes {
			err = cmp.Or(s.insert(c, q, batch, &p), unread)
			batch, size = batch[:0], 0
		}
	}
	if err = cmp.Or(err, s.insert(c, q, batch, &p), lines.Err()); err != nil && r.Skip+p.Done > 0 {
		err = fmt.Errorf("%w; the first %d messages are in, so skip those to go on", err, r.Skip+p.Done)
	}
	return p, err
}

type imported struct {
	broker.Message
	due  int64
	line int
}

func (s *Server) parseLine(line []byte, number int) (one imported, err error) {
	var in Message
	if err = json.Unmarshal(line, &in); err == nil && in.Payload == nil && in.Base64 == nil {
		err = errors.New("it has neither payload nor payload_base64")
	} else if err == nil {
		one.Message, err = s.read(&in)
	}
	if one.due, one.line = s.clock(in.Due), number; err != nil {
		return one, fmt.Errorf("line %d: %w", number, err)
	}
	return one, nil
}

func (s *Server) insert(c *Request, q *broker.Queue, batch []imported, p *Progress) (refusal error) {
	err := front.Do(c.Context(), s.Broker, nil, func(tx *broker.Tx) error {
		for i := 0; i < len(batch) && refusal == nil; i++ {
			batch[i].Rerouted = batch[i].Rerouted && c.Admin
			if err := tx.Insert(q, batch[i].Message, batch[i].due); err != nil {
				refusal = fmt.Errorf("line %d: %w", batch[i].line, err)
			} else {
				p.Done++
			}
		}
		tx.TrySync()
		return nil
	})
	return cmp.Or(err, refusal)
}
