// Package topic checks and matches addresses, which are spelled as MQTT topics.
package topic

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

const (
	// MaxLength is the longest topic or filter, in bytes.
	MaxLength = 32 << 10
	// MaxLevels is the most levels in a filter.
	MaxLevels = 256
)

// CheckName reports why name cannot be published to, or nil if it can.
func CheckName(name string) error {
	// One pass settles the usual topic: ASCII, and above '+' in the table.
	plain := name != "" && len(name) <= MaxLength
	for i := 0; plain && i < len(name); i++ {
		plain = name[i]-',' < utf8.RuneSelf-','
	}
	if plain {
		return nil
	}
	if strings.ContainsAny(name, "+#") { // [MQTT-3.3.2-2]
		return errors.New("a topic cannot contain the wildcards + or #")
	}
	return checkText(name)
}

// CheckFilter reports why filter cannot be subscribed to, or nil if it can.
func CheckFilter(filter string) error {
	if err := checkText(filter); err != nil {
		return err
	}
	if strings.Count(filter, "/") >= MaxLevels {
		return fmt.Errorf("a filter has at most %d levels", MaxLevels)
	}
	for more := true; more; {
		var level string
		level, filter, more = strings.Cut(filter, "/")
		if level == "#" && more { // [MQTT-4.7.1-1]
			return errors.New("# must be the last level of a filter")
		}
		if len(level) > 1 && strings.ContainsAny(level, "+#") { // [MQTT-4.7.1-2]
			return errors.New("+ and # must fill a whole level of a filter")
		}
	}
	return nil
}

func checkText(text string) error {
	switch {
	case text == "": // [MQTT-4.7.3-1]
		return errors.New("a topic cannot be empty")
	case len(text) > MaxLength:
		return fmt.Errorf("a topic has at most %d bytes", MaxLength)
	case !utf8.ValidString(text) || strings.IndexByte(text, 0) >= 0: // [MQTT-4.7.3-2]
		return errors.New("a topic must be UTF-8 text with no NUL")
	}
	return nil
}

// Match reports whether a valid filter matches a topic name.
func Match(filter, name string) bool { return MatchFunc(filter, name, nil) }

// MatchFunc is Match with its own test, unless that is nil, of the filter's plain levels.
func MatchFunc(filter, name string, same func(want, level string) bool) bool {
	if strings.HasPrefix(name, "$") && !strings.HasPrefix(filter, "$") { // [MQTT-4.7.2-1]
		return false
	}
	for {
		want, filterRest, filterMore := strings.Cut(filter, "/")
		level, nameRest, nameMore := strings.Cut(name, "/")
		switch {
		case want == "#":
			return true
		case want != "+" && (same == nil && want != level || same != nil && !same(want, level)):
			return false
		case !nameMore:
			return !filterMore || filterRest == "#"
		case !filterMore:
			return false
		}
		filter, name = filterRest, nameRest
	}
}

// Prefix returns the text that every topic matched by filter starts with, and
// whether that is the only topic it matches.
func Prefix(filter string) (prefix string, exact bool) {
	i := strings.IndexAny(filter, "+#")
	switch {
	case i < 0:
		return filter, true
	case filter[i] == '#': // "a/#" also matches "a"
		return strings.TrimSuffix(filter[:i], "/"), false
	}
	return filter[:i], false
}
