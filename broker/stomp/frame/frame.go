// Package frame is the STOMP 1.0, 1.1 and 1.2 codec.
package frame

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unsafe"
)

// Version is the protocol's minor version.
type Version uint8

// The versions.
const (
	V10 Version = iota
	V11
	V12
)

func (v Version) String() string { return "1." + strconv.Itoa(int(v)) }

const (
	// MaxHead is the most that a frame's command and headers may take, in bytes.
	MaxHead = 128 << 10
	// MaxHeaders is the most headers in a frame.
	MaxHeaders = 1024
)

// Header is one line of a frame.
type Header struct{ Key, Value string }

// Frame is a decoded frame. Its strings and body share the Reader's buffer,
// which is never changed.
type Frame struct {
	Command string
	Headers []Header
	Body    []byte
}

// Get returns the first value of the first of these keys that the frame has, or "".
func (f *Frame) Get(keys ...string) string {
	for _, key := range keys {
		for _, h := range f.Headers {
			if h.Key == key {
				return h.Value
			}
		}
	}
	return ""
}

// DeliveryCount is the header that counts a message's deliveries.
const DeliveryCount = "JMSXDeliveryCount"

// IsFraming reports whether a header is about one frame, and so never travels with a message.
func IsFraming(key string) bool {
	switch key {
	case "destination", "content-length", "receipt", "transaction", "message-id", "subscription", "ack", "redelivered", DeliveryCount:
		return true
	}
	return false
}

// Reader turns a byte stream into frames. Its memory follows the bytes that
// have arrived, never the length that a frame claims.
type Reader struct {
	// Limit is the largest frame to accept.
	Limit   int
	Version Version
	// Size is the memory that the frames of the last Feed share.
	Size int

	buf      []byte
	need     int // bytes that buf must have before it is worth another look
	searched int // bytes of a body with no length that hold no NUL
	consumed bool
	// skipping means that excess bytes, and then all up to a NUL, are of no use.
	skipping bool
	excess   int
}

// ErrTooLarge is for a frame over a Reader's Limit. The next call of Next passes over it.
var ErrTooLarge = errors.New("the frame is over the limit")

// Midway reports whether the stream so far ends inside a frame.
func (r *Reader) Midway() bool { return len(r.buf) > 0 || r.skipping }

// Held returns the memory that a frame which has not arrived whole takes.
func (r *Reader) Held() int { return cap(r.buf) }

// Feed takes the next bytes of the stream.
func (r *Reader) Feed(data []byte) {
	switch have := len(r.buf) + len(data); {
	case have <= cap(r.buf):
		r.buf = append(r.buf, data...)
		return
	case have < r.need:
		r.buf = append(append(make([]byte, 0, min(2*have, r.need)), r.buf...), data...)
	case len(r.buf) > len(data): // a long frame that gives no length
		r.buf = append(append(make([]byte, 0, 2*have), r.buf...), data...)
	default:
		r.buf = bytes.Join([][]byte{r.buf, data}, nil)
	}
	r.Size = cap(r.buf)
}

// Next decodes the next frame into f, and reports whether there was a whole
// one. Heart-beats are passed over. With an error, f has the headers so far.
func (r *Reader) Next(f *Frame) (bool, error) {
	if r.skipping {
		n := min(r.excess, len(r.buf))
		_, rest, ended := bytes.Cut(r.buf[n:], []byte{0})
		r.buf, r.excess, r.skipping = rest, r.excess-n, !ended
	}
	for len(r.buf) > 0 && (r.buf[0] == '\n' || r.buf[0] == '\r') {
		r.buf = r.buf[1:]
	}
	if len(r.buf) > 0 && len(r.buf) >= r.need {
		size, err := r.decode(f)
		if err != nil {
			return false, err
		}
		if size > 0 {
			r.buf, r.need, r.searched, r.consumed = r.buf[size:], 0, 0, true
			return true, nil
		}
	}
	if len(r.buf) == 0 {
		r.buf = nil
	} else if r.consumed { // or a few bytes would keep the whole buffer
		r.buf = bytes.Clone(r.buf)
		r.Size = cap(r.buf)
	}
	r.consumed = false
	return false, nil
}

// decode returns the size of the frame, or 0 if it is not all there.
func (r *Reader) decode(f *Frame) (int, error) {
	start, err := r.decodeHead(f)
	if start == 0 || err != nil {
		return 0, err
	}
	var length int
	if text := f.Get("content-length"); text == "" {
		if length = bytes.IndexByte(r.buf[start+r.searched:], 0); length >= 0 {
			length += r.searched
		} else {
			length, r.searched = len(r.buf)-start, len(r.buf)-start
		}
	} else if length, err = strconv.Atoi(strings.TrimSpace(text)); err != nil || length < 0 {
		return 0, fmt.Errorf("content-length must be a number of bytes, not %.40q", text)
	}
	if length >= r.Limit-start {
		r.buf, r.skipping, r.excess, r.need, r.searched = r.buf[start:], true, length, 0, 0
		return 0, fmt.Errorf("%w of %d bytes", ErrTooLarge, r.Limit)
	}
	end := start + length
	if r.need = end + 1; r.need > len(r.buf) {
		return 0, nil
	}
	if r.buf[end] != 0 {
		return 0, fmt.Errorf("no NUL follows the %d bytes that content-length gives", length)
	}
	f.Body = r.buf[start:end:end]
	return end + 1, nil
}

// decodeHead returns where the body starts, or 0 if the head is not all there.
func (r *Reader) decodeHead(f *Frame) (int, error) {
	*f = Frame{Headers: f.Headers[:0]}
	head := unsafe.String(unsafe.SliceData(r.buf), min(len(r.buf), MaxHead))
	for rest := head; ; {
		end := strings.IndexByte(rest, '\n')
		if end < 0 {
			return 0, r.unfinished(rest)
		}
		line := strings.TrimSuffix(rest[:end], "\r")
		switch rest = rest[end+1:]; {
		case f.Command == "":
			if f.Command = line; strings.Trim(line, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") != "" {
				return 0, fmt.Errorf("%.40q is not a STOMP command", line)
			}
		case line == "":
			return len(head) - len(rest), nil
		case len(f.Headers) == MaxHeaders:
			return 0, fmt.Errorf("the frame has more than %d headers", MaxHeaders)
		default:
			h, err := r.decodeHeader(line)
			if err != nil {
				return 0, err
			}
			f.Headers = append(f.Headers, h)
		}
	}
}

func (r *Reader) unfinished(line string) error {
	switch {
	case strings.IndexByte(line, 0) >= 0:
		return errors.New("the frame ends before the blank line that follows its headers")
	case len(r.buf) >= MaxHead:
		return fmt.Errorf("the frame's headers are over the limit of %d bytes", MaxHead)
	}
	return nil
}

func (r *Reader) decodeHeader(line string) (h Header, err error) {
	var ok bool
	switch h.Key, h.Value, ok = strings.Cut(line, ":"); {
	case !ok || h.Key == "":
		return h, cmp.Or(r.unfinished(line), fmt.Errorf("the header %.40q is not key:value", line))
	case r.Version == V10: // which CONNECT is read as, having no escapes either
		return h, nil
	case strings.IndexByte(line, '\\') >= 0:
		if h.Key, err = r.unescape(h.Key); err == nil {
			h.Value, err = r.unescape(h.Value)
		}
	}
	return h, err
}

func (r *Reader) unescape(text string) (string, error) {
	escapes := `nc\r`[:2+int(r.Version)] // \r came with 1.2
	var out strings.Builder
	for {
		before, after, found := strings.Cut(text, `\`)
		if out.WriteString(before); !found {
			return out.String(), nil
		}
		if after == "" || !strings.Contains(escapes, after[:1]) {
			return "", fmt.Errorf(`\%.1s is not an escape in STOMP %v: write a backslash as \\`, after, r.Version)
		}
		out.WriteByte("\n:\\\r"[strings.Index(escapes, after[:1])])
		text = after[1:]
	}
}

// AppendHeader encodes a header line onto dst. Version 1.0 has no escapes, so
// there only what would break the frame is changed, to 1.2's escape for it.
func AppendHeader(dst []byte, v Version, key, value string) []byte {
	return append(appendEscaped(append(appendEscaped(dst, v, key, true), ':'), v, value, false), '\n')
}

func appendEscaped(dst []byte, v Version, text string, isKey bool) []byte {
	from := 0
	for i := range len(text) {
		var escape byte
		switch c := text[i]; {
		case c > '\\':
		case c == '\n':
			escape = 'n'
		case c == '\r' && v != V11:
			escape = 'r'
		case c == ':' && (v != V10 || isKey):
			escape = 'c'
		case c == '\\' && v != V10:
			escape = '\\'
		}
		if escape != 0 {
			dst, from = append(append(dst, text[from:i]...), '\\', escape), i+1
		}
	}
	return append(dst, text[from:]...)
}

// Append encodes a whole frame onto dst.
func (f *Frame) Append(dst []byte, v Version) []byte {
	dst = append(append(dst, f.Command...), '\n')
	for _, h := range f.Headers {
		dst = AppendHeader(dst, v, h.Key, h.Value)
	}
	if len(f.Body) > 0 {
		dst = append(strconv.AppendInt(append(dst, "content-length:"...), int64(len(f.Body)), 10), '\n')
	}
	return append(append(append(dst, '\n'), f.Body...), 0)
}
