// Package binread reads the varints and length-prefixed fields of stored data.
package binread

import (
	"encoding/binary"
	"errors"
	"unsafe"
)

// ErrShort means that the data ended inside a field.
var ErrShort = errors.New("stored data is cut short")

// Reader consumes a buffer. After the first failure every read gives zero and
// Err is set, so that a caller checks once, at the end.
type Reader struct {
	Rest []byte
	Err  error
}

func (r *Reader) fail() { r.Rest, r.Err = nil, ErrShort }

// Uint reads an unsigned varint.
func (r *Reader) Uint() uint64 {
	value, n := binary.Uvarint(r.Rest)
	if n <= 0 {
		r.fail()
		return 0
	}
	r.Rest = r.Rest[n:]
	return value
}

// Int reads an unsigned varint that holds an int64.
func (r *Reader) Int() int64 { return int64(r.Uint()) }

// Count reads the number of items that follow, each at least one byte long.
func (r *Reader) Count() int {
	n := r.Uint()
	if n > uint64(len(r.Rest)) {
		r.fail()
		return 0
	}
	return int(n)
}

// Bytes reads a length-prefixed field, without copying it.
func (r *Reader) Bytes() []byte {
	n := r.Count()
	field := r.Rest[:n:n]
	r.Rest = r.Rest[n:]
	return field
}

// Alias reads a length-prefixed string that shares the buffer's memory.
func (r *Reader) Alias() string {
	field := r.Bytes()
	return unsafe.String(unsafe.SliceData(field), len(field))
}

// AppendField writes a field for Bytes or Alias to read.
func AppendField[T string | []byte](dst []byte, field T) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(field))), field...)
}

// AppendUints writes values for Uint to read.
func AppendUints(dst []byte, values ...uint64) []byte {
	for _, value := range values {
		dst = binary.AppendUvarint(dst, value)
	}
	return dst
}
