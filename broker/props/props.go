// Package props reads and writes a message's headers. Whatever protocol a
// message came by, they are kept in MQTT 5's property encoding, already checked.
package props

import (
	"encoding/binary"
	"iter"
	"unsafe"
)

// The kinds of property. All but User appear at most once.
const (
	PayloadFormat byte = 0x01
	ContentType   byte = 0x03
	ReplyTo       byte = 0x08 // an address
	Correlation   byte = 0x09 // any bytes
	User          byte = 0x26
)

// MaxLength is the longest key or value, in bytes.
const MaxLength = 1<<16 - 1

// Property is one header. Only a User property has a Key.
type Property struct {
	Kind       byte
	Key, Value string
}

func cut(b []byte) (field string, rest []byte) {
	end := 2 + int(binary.BigEndian.Uint16(b))
	return unsafe.String(unsafe.SliceData(b[2:]), end-2), b[end:]
}

// All yields the properties in order. Their strings share props's memory.
func All(props []byte) iter.Seq[Property] {
	return func(yield func(Property) bool) {
		for len(props) > 0 {
			p := Property{Kind: props[0]}
			switch props = props[1:]; p.Kind {
			case PayloadFormat:
				p.Value, props = unsafe.String(&props[0], 1), props[1:]
			case User:
				p.Key, props = cut(props)
				fallthrough
			default:
				p.Value, props = cut(props)
			}
			if !yield(p) {
				return
			}
		}
	}
}

// Find returns the first property of a kind, and for User of a key.
func Find(props []byte, kind byte, key string) (string, bool) {
	for p := range All(props) {
		if p.Kind == kind && p.Key == key {
			return p.Value, true
		}
	}
	return "", false
}

// Append adds a property, whose key and value must be within MaxLength.
func Append(props []byte, p Property) []byte {
	field := func(text string) { props = append(binary.BigEndian.AppendUint16(props, uint16(len(text))), text...) }
	switch props = append(props, p.Kind); p.Kind {
	case PayloadFormat:
		return append(props, p.Value...)
	case User:
		field(p.Key)
	}
	field(p.Value)
	return props
}

// AppendUser adds a User property.
func AppendUser(props []byte, key, value string) []byte {
	return Append(props, Property{User, key, value})
}

// Without returns a copy of props without the User properties that drop picks.
func Without(props []byte, drop func(key string) bool) (kept []byte) {
	for p := range All(props) {
		if p.Kind != User || !drop(p.Key) {
			kept = Append(kept, p)
		}
	}
	return kept
}
