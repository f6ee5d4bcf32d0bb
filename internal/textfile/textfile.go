// Package textfile reads the text files that people edit.
package textfile

import (
	"bytes"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Read returns a file as UTF-8, without the byte-order mark that it may start with.
// If its lines all end with CR alone, they are given LF.
func Read(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err == nil {
		data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	}
	if bytes.Contains(data, []byte("\r")) && !bytes.Contains(data, []byte("\n")) && utf8.Valid(data) { // and so is not DER
		data = bytes.ReplaceAll(data, []byte("\r"), []byte("\n"))
	}
	return data, err
}
