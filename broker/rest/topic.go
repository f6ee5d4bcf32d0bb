package rest

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"weir/broker"
	"weir/broker/auth"
	"weir/broker/front"
)

const (
	// An idle stream of events gets a comment every eventBeat, and one that
	// takes nothing for eventTimeout is closed.
	eventBeat    = 25 * time.Second
	eventTimeout = time.Minute
	eventBatch   = 256
)

func (srv *Server) retained(w http.ResponseWriter, r request) error {
	d, err := r.destination("topic")
	if err != nil || d.IsFilter() {
		return cmp.Or(err, errors.New("name one topic, or follow /api/events with ?retained=true"))
	}
	if !r.pass.May(r.pass.Principal, auth.Read, d.Address) {
		return fmt.Errorf("%w to read %.80q", auth.ErrDenied, d.Address)
	}
	m, err := srv.broker.Retained(d.Address)
	switch {
	case err != nil:
		return failure{http.StatusInternalServerError, err}
	case m == nil:
		return failure{http.StatusNotFound, errors.New("the topic has no retained value")}
	}
	writeMessage(w, m)
	return nil
}

// events streams a topic's messages as server-sent events, each a line of JSON.
func (srv *Server) events(w http.ResponseWriter, r request) error {
	s, err := r.subscription("topic")
	if err != nil || s.Routing != broker.Multicast || s.Queue != "" || s.Durable != "" {
		return cmp.Or(err, errors.New("events take no acknowledgement, so they are for plain topics: receive from /api/message"))
	}
	receiver, err := front.NewReceiver(r.Context(), srv.broker, s)
	if err != nil {
		return err
	}
	defer receiver.Close()
	if r.query.Get("retained") == "true" {
		receiver.SendRetained(srv.broker, s.Address)
	}
	w.Header().Set("Content-Type", "text/event-stream")
	control, out := http.NewResponseController(w), bytes.NewBufferString(": subscribed\n\n")
	encoder := json.NewEncoder(out)
	for got := make([]broker.Delivery, 0, eventBatch); r.Context().Err() == nil; {
		_ = control.SetWriteDeadline(time.Now().Add(eventTimeout)) // a real connection takes one
		if _, err := out.WriteTo(w); err != nil || control.Flush() != nil {
			break
		}
		tx := srv.broker.Begin(nil)
		tx.AckAll(receiver.Consumer)
		tx.End()
		clear(got)
		ctx, cancel := context.WithTimeout(r.Context(), eventBeat)
		got, err = receiver.Receive(ctx, got[:0])
		if cancel(); errors.Is(err, context.DeadlineExceeded) {
			out.WriteString(":\n\n")
		} else if err != nil {
			break
		}
		for _, d := range got {
			event := front.AsJSON(d.Msg)
			event.Retain = d.Retain()
			out.WriteString("data: ")
			_ = encoder.Encode(event) // it always encodes, and ends the line
			out.WriteByte('\n')
		}
	}
	return nil // the answer has begun, and the client has gone
}
