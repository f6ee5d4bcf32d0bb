// Package psk reads and edits files of pre-shared keys: a line of
// identity:hexkey for each, as in Mosquitto. No error shows a key.
package psk

import (
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"weir/internal/textfile"
)

const (
	// KeySize is the size of a new key, in bytes: what every device takes.
	KeySize = 16
	// These are above what RFC 4279 has every implementation support.
	maxIdentity, maxKey = 256, 512
)

// Keys holds the key of each identity.
type Keys map[string][]byte

// Load reads a file.
func Load(path string) (Keys, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	return Parse(path, text)
}

// Parse reads a file's text. Its error lists each line that is wrong.
func Parse(path string, text []byte) (Keys, error) {
	keys, first, number := Keys{}, map[string]int{}, 0
	var mistakes []error
	for line := range strings.Lines(string(text)) {
		number++
		identity, digits, isEntry := split(line)
		if !isEntry {
			continue
		}
		key, err := ParseKey(digits)
		switch {
		case !strings.Contains(line, ":"):
			err = errors.New("it is not identity:hexkey")
		case first[identity] != 0:
			err = fmt.Errorf("%q has a key on line %d already", identity, first[identity])
		case err == nil:
			err = CheckIdentity(identity)
		}
		if err != nil {
			mistakes = append(mistakes, fmt.Errorf("%s, line %d: %w", path, number, err))
			continue
		}
		keys[strings.Clone(identity)], first[identity] = key, number
	}
	return keys, errors.Join(mistakes...)
}

// split takes a line apart, unless it is blank or a comment. An identity may
// hold colons, as a URN or a MAC address does: the key follows the last.
func split(line string) (identity, digits string, isEntry bool) {
	line = strings.TrimSpace(line)
	colon := strings.LastIndexByte(line, ':')
	return strings.TrimSpace(line[:max(colon, 0)]), line[colon+1:], line != "" && line[0] != '#'
}

// ParseKey reads a key in hexadecimal.
func ParseKey(digits string) ([]byte, error) {
	digits = strings.TrimPrefix(strings.ToLower(strings.TrimSpace(strings.TrimPrefix(digits, "\ufeff"))), "0x")
	key, err := hex.DecodeString(digits)
	switch {
	case digits == "":
		return nil, errors.New("the key is empty")
	case errors.Is(err, hex.ErrLength):
		return nil, errors.New("the key has an odd number of hexadecimal digits")
	case err != nil:
		return nil, errors.New("the key is not hexadecimal")
	case len(key) > maxKey:
		return nil, fmt.Errorf("the key has more than %d bytes", maxKey)
	}
	return key, nil
}

// CheckIdentity reports why an identity cannot stand in a file.
func CheckIdentity(identity string) error {
	switch {
	case identity == "":
		return errors.New("the identity is empty")
	case len(identity) > maxIdentity:
		return fmt.Errorf("the identity has more than %d bytes", maxIdentity)
	case !utf8.ValidString(identity) || strings.ContainsFunc(identity, unicode.IsControl):
		return errors.New("the identity is not UTF-8, or has a control character")
	case identity != strings.TrimSpace(identity) || identity[0] == '#':
		return errors.New("the identity starts with # or a space, or ends with a space")
	}
	return nil
}

// Edit returns a file's text with identities given their keys, or removed if
// they have none, and says which of them were there. Other lines stay as they are.
func Edit(text string, identities []string, keys Keys) (_ string, found map[string]bool) {
	var out strings.Builder
	newline := "\n"
	if strings.Contains(text, "\r\n") {
		newline = "\r\n"
	}
	found = make(map[string]bool, len(identities))
	for _, identity := range identities {
		found[identity] = false
	}
	write := func(identity string) {
		if key := keys[identity]; key != nil && !found[identity] {
			out.WriteString(identity + ":" + hex.EncodeToString(key) + newline)
		}
	}
	for line := range strings.Lines(text) {
		identity, _, isEntry := split(line)
		if _, edited := found[identity]; isEntry && edited {
			write(identity)
			found[identity] = true
		} else if out.WriteString(line); !strings.HasSuffix(line, "\n") {
			out.WriteString(newline)
		}
	}
	for _, identity := range identities {
		write(identity)
	}
	return out.String(), found
}
