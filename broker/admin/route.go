package admin

import (
	"cmp"
	"context"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"

	"weir/broker"
	"weir/broker/auth"
)

// Op describes a call.
type Op struct {
	// Path follows Prefix.
	Path, Summary string
	// Changes marks one that takes only POST, and is logged. The others take GET too.
	Changes bool
	// Takes and Gives are the media types of a body that is not the call's JSON.
	Takes, Gives string
	// forUsers lets in those who are not admins, whose rights the call itself checks.
	forUsers bool
	// bulky lets an admin's request be as large as a message.
	bulky bool
	// open lets in anybody.
	open bool
}

// Request is a call, and who makes it.
type Request struct {
	*http.Request
	// By names the caller for the log. User is its login, if it came by one.
	By, User string
	Admin    bool

	door *auth.Door
}

// Embedded returns the request of the program that the gateway is a part of.
func Embedded(ctx context.Context) *Request {
	return &Request{Request: new(http.Request).WithContext(ctx), Admin: true}
}

func (c *Request) setUser(pass *auth.Pass) {
	c.User, c.Admin, c.By = pass.User, pass.IsAdmin(pass.User), pass.User+" at "+c.RemoteAddr
}

// None is the request or the answer of a call that has none.
type None struct{}

// Failure is the answer to a call that has failed.
type Failure struct {
	Error string `json:"error"`
}

// ErrNotFound marks a call about something that is not there.
var ErrNotFound = errors.New("there is no such")

type route struct {
	Op
	request, answer reflect.Type
	serve           func(http.ResponseWriter, *Request) error
}

// Handle adds a call whose answer is JSON, before Serve.
func Handle[Arguments, Answer any](s *Server, op Op, call func(*Request, Arguments) (Answer, error)) {
	add(s, op, reflect.TypeFor[Answer](), func(w http.ResponseWriter, c *Request, arguments Arguments) error {
		answer, err := call(c, arguments)
		if op.Changes {
			s.Log.Info("management call", "call", op.Path, "by", c.By, "request", logged(arguments), "outcome", outcome(answer, err))
		}
		if err == nil {
			_ = json.NewEncoder(w).Encode(answer) // the caller has gone
		}
		return err
	})
}

// HandleStream adds a call that writes its own answer, which is made of Items if it is JSON Lines.
func HandleStream[Item, Arguments any](s *Server, op Op, call func(http.ResponseWriter, *Request, Arguments) error) {
	add(s, op, reflect.TypeFor[Item](), call)
}

func add[Arguments any](s *Server, op Op, answer reflect.Type, call func(http.ResponseWriter, *Request, Arguments) error) {
	s.routes = append(s.routes, &route{op, reflect.TypeFor[Arguments](), answer, func(w http.ResponseWriter, c *Request) error {
		var arguments Arguments
		limit := int64(256 << 10)
		if op.bulky && c.Admin {
			limit = 6*s.MaxMessage + 1<<20 // JSON may take six bytes for one
		}
		err := readQuery(reflect.ValueOf(&arguments).Elem(), c.URL.RawQuery)
		if err == nil && c.Method == http.MethodPost && op.Takes == "" {
			decoder := json.NewDecoder(http.MaxBytesReader(w, c.Body, limit))
			decoder.DisallowUnknownFields() // or a misspelt selector would purge everything
			if err = decoder.Decode(&arguments); errors.Is(err, io.EOF) {
				err = nil
			}
		}
		if err != nil {
			return fmt.Errorf("the request: %w", err)
		}
		return call(w, c, arguments)
	}})
}

// fieldsOf returns the fields that JSON gives a struct, with their names there.
func fieldsOf(t reflect.Type) (fields []reflect.StructField) {
	for _, f := range reflect.VisibleFields(t) {
		if f.Name, _, _ = strings.Cut(f.Tag.Get("json"), ","); f.Name != "" && f.Name != "-" {
			fields = append(fields, f)
		}
	}
	return fields
}

// readQuery sets a request's fields from the parameters of a URL.
func readQuery(arguments reflect.Value, raw string) error {
	query, err := url.ParseQuery(raw)
	fields := fieldsOf(arguments.Type())
	for name, values := range query {
		i := slices.IndexFunc(fields, func(f reflect.StructField) bool { return f.Name == name })
		if i < 0 {
			return fmt.Errorf("unknown parameter %.40q", name)
		}
		switch field := arguments.FieldByIndex(fields[i].Index).Addr().Interface().(type) {
		case *string:
			*field = values[0]
		case *[]string:
			*field = values
		case encoding.TextUnmarshaler:
			err = cmp.Or(err, field.UnmarshalText([]byte(values[0])))
		default:
			if json.Unmarshal([]byte(values[0]), field) != nil {
				return fmt.Errorf("%s cannot be %.40q", name, values[0])
			}
		}
	}
	return err
}

// logged returns the fields of a request or an answer that are set, but for those that are tagged as secret or bulky.
func logged[T any](value T) string {
	var parts []string
	if v := reflect.ValueOf(value); v.Kind() == reflect.Struct {
		for _, f := range fieldsOf(v.Type()) {
			if field := v.FieldByIndex(f.Index); f.Tag.Get("log") != "-" && !field.IsZero() {
				text, _ := json.Marshal(field.Interface()) // it came from JSON, or goes to it
				parts = append(parts, fmt.Sprintf("%s=%.200s", f.Name, text))
			}
		}
	}
	return strings.Join(parts, " ")
}

func outcome[T any](answer T, err error) string {
	if err != nil {
		return "failed: " + err.Error()
	}
	return cmp.Or(logged(answer), "done")
}

// statusError is an error with its HTTP status.
type statusError struct {
	status int
	error
}

func statusOf(err error) int {
	var given statusError
	switch {
	case errors.As(err, &given):
		return given.status
	case errors.Is(err, auth.ErrBusy), errors.Is(err, broker.ErrClosed):
		return http.StatusServiceUnavailable
	case errors.Is(err, errLogin), errors.Is(err, auth.ErrBadLogin), errors.Is(err, auth.ErrNoLogin):
		return http.StatusUnauthorized
	case errors.Is(err, auth.ErrDenied):
		return http.StatusForbidden
	case errors.Is(err, ErrNotFound), errors.Is(err, broker.ErrNoQueue):
		return http.StatusNotFound
	case errors.Is(err, broker.ErrStoreFull), errors.Is(err, broker.ErrQueueFull):
		return http.StatusInsufficientStorage
	}
	return http.StatusBadRequest
}

// serveCall answers a request that came through a door or, if that is nil, on the socket.
func (s *Server) serveCall(w http.ResponseWriter, r *http.Request, door *auth.Door) {
	s.calls.RLock()
	defer s.calls.RUnlock()
	header := w.Header()
	header.Set("Content-Security-Policy", "sandbox; default-src 'none'")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
	if err := s.dispatch(w, &Request{Request: r, door: door}); err != nil {
		header.Set("Content-Type", "application/json")
		w.WriteHeader(statusOf(err))
		_ = json.NewEncoder(w).Encode(Failure{err.Error()}) // the caller has gone
	}
}

func (s *Server) dispatch(w http.ResponseWriter, c *Request) error {
	i := slices.IndexFunc(s.routes, func(r *route) bool { return Prefix+r.Path == c.URL.Path })
	if i < 0 {
		return fmt.Errorf("%w call: %sopenapi.json lists them", ErrNotFound, Prefix)
	}
	r := s.routes[i]
	if c.By = c.RemoteAddr; !r.open {
		release, err := s.identify(c, c.door)
		if err != nil {
			return err
		}
		defer release()
	}
	// No form can send these types, so no other site can post with a login that a browser has kept.
	kind, _, _ := mime.ParseMediaType(c.Header.Get("Content-Type"))
	switch takes := cmp.Or(r.Takes, "application/json"); {
	case !c.Admin && !r.forUsers && !r.open:
		return fmt.Errorf("%w: %.80q is not in auth.admins", auth.ErrDenied, c.User)
	case c.Method != http.MethodPost && (r.Changes || c.Method != http.MethodGet):
		return statusError{http.StatusMethodNotAllowed, errors.New("this call takes POST")}
	case c.Method == http.MethodPost && c.door != nil && kind != takes:
		return statusError{http.StatusUnsupportedMediaType, fmt.Errorf("send it with Content-Type: %s", takes)}
	}
	w.Header().Set("Content-Type", cmp.Or(r.Gives, "application/json"))
	return r.serve(w, c)
}

// Abort ends a stream that has failed after it began, so that its reader cannot take it for whole.
func (s *Server) Abort(c *Request, err error) {
	if c.Context().Err() == nil {
		s.Log.Error("a management call failed midway", "call", c.URL.Path, "error", err)
	}
	panic(http.ErrAbortHandler)
}
