package wire

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
)

// Frame is one packet, not yet decoded.
type Frame struct {
	Header byte // the type and its flags
	Body   []byte
}

// Type returns the packet type.
func (f Frame) Type() byte { return f.Header >> 4 }

// varint reads a Variable Byte Integer. It returns n == 0 if b ends too soon,
// and n < 0 if the integer is too long or not in its shortest form.
func varint(b []byte) (value, n int) {
	for i, c := range b {
		value |= int(c&0x7F) << (7 * i)
		switch {
		case c == 0 && i > 0, c >= 0x80 && i == 3: // [MQTT-1.5.5-1]
			return 0, -1
		case c < 0x80:
			return value, i + 1
		}
	}
	return 0, 0
}

func varintSize(value int) int {
	size := 1
	for ; value >= 0x80; value >>= 7 {
		size++
	}
	return size
}

func appendVarint(dst []byte, value int) []byte { return binary.AppendUvarint(dst, uint64(value)) }

// Next splits the first packet off bytes that Assembler.Feed returned.
func Next(whole []byte) (f Frame, rest []byte) {
	length, n := varint(whole[1:])
	end := 1 + n + length
	return Frame{whole[0], whole[1+n : end : end]}, whole[end:]
}

// Assembler turns a byte stream into whole packets. Its memory follows the
// bytes that have arrived, never the length that a packet claims.
type Assembler struct {
	// Limit is the largest packet to accept, header included.
	Limit int

	// SkipOversized passes over a PUBLISH that is too large, rather than failing,
	// and gives an Oversized frame in its place.
	SkipOversized bool

	skip    int // bytes of one that are still to come
	partial []byte
	need    int // the size of the partial packet, once known
}

// Oversized is the type of a frame that stands for a PUBLISH that was skipped.
// It has that packet's flags, topic and identifier.
const Oversized byte = 0

// Midway reports whether the stream so far ends inside a packet.
func (a *Assembler) Midway() bool { return len(a.partial) > 0 || a.skip > 0 }

// Held returns the memory that a packet which has not arrived whole takes.
func (a *Assembler) Held() int { return cap(a.partial) }

// stub replaces the oversized PUBLISH at the start of b, as much of it as is
// there, with an Oversized frame. It reports false if too little is.
func (a *Assembler) stub(b []byte, header, size int) ([]byte, bool) {
	name, rest, ok := field(b[header:min(size, len(b))])
	if !ok || len(rest) < 2 {
		return b, false
	}
	body := b[header:][:len(name)+4]
	a.skip = max(0, size-len(b))
	return slices.Concat(appendVarint([]byte{b[0] & 0x0F}, len(body)), body, b[min(size, len(b)):]), true
}

// Feed takes the next bytes of the stream, and returns the packets that they
// complete, in new memory that is the caller's to keep, and how many of those
// are PUBLISH. The packets before a bad header are returned with its error.
func (a *Assembler) Feed(data []byte) (whole []byte, publishes int, err error) {
	skipped := min(a.skip, len(data))
	a.skip, data = a.skip-skipped, data[skipped:]
	have := len(a.partial) + len(data)
	switch {
	case have <= cap(a.partial):
		a.partial = append(a.partial, data...)
		whole = a.partial
	case have < a.need:
		whole = append(append(make([]byte, 0, min(2*have, a.need)), a.partial...), data...)
	default:
		whole = bytes.Join([][]byte{a.partial, data}, nil)
	}
	if have < a.need {
		a.partial = whole
		return nil, 0, nil
	}
	end := 0
	for a.need = 0; end < len(whole); {
		length, n := varint(whole[end+1:])
		size := 1 + n + length
		if n > 0 && size > a.Limit && a.SkipOversized && whole[end]>>4 == Publish {
			stub, ok := a.stub(whole[end:], 1+n, size)
			if whole = append(whole[:end], stub...); !ok {
				break
			}
			continue
		}
		if n < 0 {
			err = malformed("the packet's length is badly encoded")
		} else if size > a.Limit && (!a.SkipOversized || whole[end]>>4 != Oversized || size > 1<<17) {
			err = &Error{PacketTooLarge, fmt.Sprintf("a packet of %d bytes is over the limit of %d", size, a.Limit)}
		}
		if n == 0 || err != nil {
			break
		}
		if size > len(whole)-end {
			a.need = size
			break
		}
		if whole[end]>>4 == Publish {
			publishes++
		}
		end += size
	}
	switch {
	case end == len(whole):
		a.partial = nil
	case end == 0:
		a.partial = whole
	default:
		a.partial = bytes.Clone(whole[end:])
	}
	return whole[:end], publishes, err
}

// Lend is Feed for a caller that keeps nothing, and so needs no copy of the
// packets that have come in one piece.
func (a *Assembler) Lend(data []byte, use func(whole []byte)) (err error) {
	for len(data) > 0 && err == nil {
		take := min(len(data), max(1, a.skip, a.need-len(a.partial)))
		if !a.Midway() {
			end := a.wholePrefix(data)
			use(data[:end])
			data, take = data[end:], len(data)-end
		}
		var whole []byte
		whole, _, err = a.Feed(data[:take])
		use(whole)
		data = data[take:]
	}
	return err
}

func (a *Assembler) wholePrefix(data []byte) (end int) {
	for end < len(data) {
		length, n := varint(data[end+1:])
		if n <= 0 || 1+n+length > min(a.Limit, len(data)-end) {
			break
		}
		end += 1 + n + length
	}
	return end
}
