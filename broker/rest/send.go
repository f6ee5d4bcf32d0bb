package rest

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"weir/broker"
	"weir/broker/auth"
	"weir/broker/front"
	"weir/broker/transport"
)

// bodyTimeout is how long a request's body may take to arrive.
const bodyTimeout = 10 * time.Minute

// standardName returns the header that a parameter of ActiveMQ's stands for.
func standardName(parameter string) string {
	return cmp.Or(map[string]string{
		"JMSCorrelationID": front.CorrelationHeader, "JMSReplyTo": front.ReplyToHeader, "JMSType": "type",
		"JMSPriority": broker.PriorityHeader, "JMSTimeToLive": "expiration",
	}[parameter], parameter)
}

func (srv *Server) send(w http.ResponseWriter, r request) error {
	to, err := r.destination("")
	if err != nil {
		return err
	}
	m := &broker.Message{QoS: 1}
	if m.Payload, err = srv.readBody(w, r); err != nil {
		return err
	}
	draft, contentType := front.Draft{Message: m, Broker: srv.broker}, r.Header.Get("Content-Type")
	// This is what curl -d sends, whatever the data. ActiveMQ takes its field "body".
	if strings.HasPrefix(contentType, "application/x-www-form-urlencoded") {
		if contentType = ""; bytes.HasPrefix(m.Payload, []byte("body=")) {
			form, err := url.ParseQuery(string(m.Payload))
			if err != nil {
				return fmt.Errorf("the form: %w", err)
			}
			m.Payload = []byte(form.Get("body"))
			delete(form, "body")
			maps.Copy(r.query, form)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(r.query)) {
		for _, value := range r.query[key] {
			forever := key == "JMSTimeToLive" && value != "" && strings.Trim(value, "0") == ""
			if key != "type" && key != "destination" && !forever {
				err = cmp.Or(err, draft.Add(standardName(key), value))
			}
		}
	}
	if contentType != "" {
		err = cmp.Or(err, draft.Add(front.ContentTypeHeader, contentType))
	}
	envelope, addressErr := to.Envelope(m)
	if err = cmp.Or(err, addressErr); err == nil {
		err = new(r.pass.Checker(&r.pass.Principal, auth.Write)).MaySend(&envelope)
	}
	if err == nil {
		err = front.Send(r.Context(), srv.broker, &r.pass.Principal, envelope)
	}
	if err == nil {
		_, _ = io.WriteString(w, "Message sent\n") // as ActiveMQ answers
	}
	return err
}

func (srv *Server) readBody(w http.ResponseWriter, r request) ([]byte, error) {
	tooLarge := failure{http.StatusRequestEntityTooLarge, fmt.Errorf("the body is over the limit of %d bytes", srv.opts.MaxBodySize)}
	if r.ContentLength > srv.opts.MaxBodySize {
		return nil, tooLarge
	}
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(bodyTimeout)) // a real connection takes one
	body, err := transport.ConnOf(r.Request).ReadAll(http.MaxBytesReader(w, r.Body, srv.opts.MaxBodySize))
	if errors.As(err, new(*http.MaxBytesError)) {
		return nil, tooLarge
	}
	return body, err
}
