package systemd

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/coreos/go-systemd/v22/journal"
)

const (
	// A line is logged repeatBurst times in repeatWindow, and after that only counted.
	repeatBurst  = 5
	repeatWindow = time.Minute
	// maxRepeats bounds the lines that are being counted. Others pass, up to journald's own limit.
	maxRepeats = 256
	// maxValue keeps an entry within a datagram.
	maxValue = 8 << 10
)

// Journal is a slog.Handler that sends each attribute as a field of its own,
// WEIR_KEY, and the message as WEIR_EVENT. MESSAGE has them all, for people.
type Journal struct {
	level slog.Level
	group string // with a dot after it
	attrs []field
	*repeats
}

type field struct{ key, value string }

// repeats is what the handlers of one log share.
type repeats struct {
	send func(message string, priority journal.Priority, fields map[string]string) error

	mu     sync.Mutex
	recent map[string]*repeat
}

// repeat is a line in its window.
type repeat struct {
	count  int
	latest entry
	timer  *time.Timer
}

type entry struct {
	level slog.Level
	event string
	attrs []field
}

// NewJournal returns nil unless standard error goes to the journal.
func NewJournal(level slog.Level) *Journal {
	if ok, _ := journal.StderrIsJournalStream(); !ok || !journal.Enabled() { // an error means no
		return nil
	}
	return &Journal{level: level, repeats: &repeats{send: journal.Send, recent: map[string]*repeat{}}}
}

// Enabled implements slog.Handler.
func (j *Journal) Enabled(_ context.Context, level slog.Level) bool { return level >= j.level }

// WithAttrs implements slog.Handler.
func (j *Journal) WithAttrs(attrs []slog.Attr) slog.Handler {
	with := *j
	with.attrs = flatten(slices.Clip(j.attrs), j.group, attrs...)
	return &with
}

// WithGroup implements slog.Handler.
func (j *Journal) WithGroup(name string) slog.Handler {
	with := *j
	with.group += name + "."
	return &with
}

// Handle implements slog.Handler.
func (j *Journal) Handle(_ context.Context, r slog.Record) error {
	e := entry{r.Level, r.Message, slices.Clip(j.attrs)}
	r.Attrs(func(a slog.Attr) bool {
		e.attrs = flatten(e.attrs, j.group, a)
		return true
	})
	if r.Level < slog.LevelInfo || j.admit(e) {
		j.write(e)
	}
	return nil
}

func flatten(fields []field, group string, attrs ...slog.Attr) []field {
	for _, a := range attrs {
		if value := a.Value.Resolve(); value.Kind() == slog.KindGroup {
			fields = flatten(fields, strings.TrimPrefix(group+a.Key+".", "."), value.Group()...)
		} else if text := value.String(); a.Key != "" {
			fields = append(fields, field{group + a.Key, text[:min(len(text), maxValue)]})
		}
	}
	return fields
}

// likeness is equal for lines that repeat each other. A client that keeps
// failing comes from a new port each time, which errors repeat.
func (e entry) likeness() string {
	key := []byte(e.event)
	for _, a := range e.attrs {
		value := []byte(a.value)
		if colon := bytes.LastIndexByte(value, ':'); a.key == "remote" && colon >= 0 {
			value = value[:colon]
		} else if a.key == "error" {
			value = slices.DeleteFunc(value, func(c byte) bool { return '0' <= c && c <= '9' })
		}
		key = append(append(key, 0), value...)
	}
	return string(key)
}

// admit reports whether to write an entry now.
func (r *repeats) admit(e entry) bool {
	key := e.likeness()
	r.mu.Lock()
	defer r.mu.Unlock()
	seen := r.recent[key]
	if seen == nil {
		if len(r.recent) < maxRepeats {
			r.recent[key] = &repeat{count: 1, timer: time.AfterFunc(repeatWindow, func() { r.close(key) })}
		}
		return true
	}
	seen.count, seen.latest = seen.count+1, e
	return seen.count <= repeatBurst
}

// close ends a line's window, and says how often it was left out.
func (r *repeats) close(key string) {
	r.mu.Lock()
	seen := r.recent[key]
	delete(r.recent, key)
	r.mu.Unlock()
	if seen != nil && seen.count > repeatBurst {
		seen.latest.attrs = append(slices.Clip(seen.latest.attrs), field{"repeated", strconv.Itoa(seen.count - repeatBurst)})
		r.write(seen.latest)
	}
}

// Flush writes the counts of repeated lines, ahead of an exit.
func (r *repeats) Flush() {
	r.mu.Lock()
	var keys []string
	for key, seen := range r.recent {
		seen.timer.Stop()
		keys = append(keys, key)
	}
	r.mu.Unlock()
	for _, key := range keys {
		r.close(key)
	}
}

func (r *repeats) write(e entry) {
	fields := map[string]string{"SYSLOG_IDENTIFIER": "weir"}
	message := e.event
	if !printable(message) { // net/http's messages hold what clients sent
		message = strconv.Quote(message)
	}
	for _, a := range e.attrs {
		fields[fieldName(a.key)] = a.value
		if a.value == "" || strings.ContainsAny(a.value, ` "=`) || !printable(a.value) {
			a.value = strconv.Quote(a.value)
		}
		message += " " + a.key + "=" + a.value
	}
	fields["WEIR_EVENT"] = e.event
	if priority := priorityOf(e.level); r.send(message, priority, fields) != nil {
		fmt.Fprintf(os.Stderr, "<%d>%s\n", priority, message)
	}
}

func printable(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r == unicode.ReplacementChar || !unicode.IsPrint(r) })
}

// fieldName returns a key in the journal's alphabet, and within its 64 characters.
func fieldName(key string) string {
	name := "WEIR_" + strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' {
			return r
		}
		return '_'
	}, strings.ToUpper(key))
	return name[:min(len(name), 64)]
}

func priorityOf(level slog.Level) journal.Priority {
	switch {
	case level >= slog.LevelError:
		return journal.PriErr
	case level >= slog.LevelWarn:
		return journal.PriWarning
	case level >= slog.LevelInfo:
		return journal.PriInfo
	}
	return journal.PriDebug
}
