package mosquitto

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"

	"weir/internal/textfile"
)

const (
	hidden    = "(hidden)"
	maxErrors = 20
)

// reader is the state of one file. As in Mosquitto, a listener, a bridge or a plugin ends with its file.
type reader struct {
	*converter
	included bool
	listener *listener
	bridge   *connection
	plugin   *plugin
	// disputed is set after a port that follows a listener: 2.1 gives the next lines to the port, and 2.0 to the listener.
	disputed bool
}

func (c *converter) failf(line *Line, format string, args ...any) {
	c.errs = append(c.errs, fmt.Errorf("%s: %s", line.place(), fmt.Sprintf(format, args...)))
}

func (c *converter) err() error { return errors.Join(c.errs[:min(len(c.errs), maxErrors)]...) }

func (c *converter) read(path string) error {
	return errors.Join((&reader{converter: c}).readFile(path), c.err())
}

func (r *reader) readFile(path string) error {
	data, err := textfile.Read(path)
	if err != nil {
		return err
	}
	keyword := regexp.MustCompile(`^[A-Za-z][\w.-]*$`)
	for i, text := range strings.Split(string(data), "\n") {
		text = strings.Trim(text, " \t\r")
		line := &Line{File: path, Number: i + 1, Verdict: Kept}
		line.key, line.value = cutWord(text)
		switch {
		case strings.Contains(text, "\r"):
			r.failf(line, "the lines end with CR alone: save the file with LF or CRLF")
		case text == "" || text[0] == '#':
		case !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return unicode.IsControl(r) && r != '\t' }):
			r.failf(line, "the line has a control character, or is not UTF-8")
		case strings.ContainsAny(line.key, "\u00a0\u202f\u200b"):
			r.failf(line, "the line has a no-break or zero-width space, as text from a web page may: type its spaces again")
		case !keyword.MatchString(line.key):
			r.failf(line, "the line is not a setting of Mosquitto's, which is a name, a space and a value")
		default:
			line.Text = strings.TrimSpace(line.key + " " + line.value)
			r.Lines = append(r.Lines, line)
			r.take(line)
		}
	}
	return nil
}

func cutWord(text string) (word, rest string) {
	if i := strings.IndexAny(text, " \t"); i >= 0 {
		return text[:i], strings.TrimLeft(text[i:], " \t")
	}
	return text, ""
}

// words returns the words of a value, up to any comment.
func words(text string) []string {
	all := strings.Fields(text)
	if i := slices.IndexFunc(all, func(word string) bool { return word[0] == '#' }); i >= 0 {
		return all[:i]
	}
	return all
}

func (r *reader) take(line *Line) {
	if option, ok := strings.CutPrefix(strings.Replace(line.key, "auth_opt_", "plugin_opt_", 1), "plugin_opt_"); ok {
		r.takePluginOption(line, option)
		return
	}
	d, known := r.directives[line.key]
	if !known || d.kind == secret {
		line.Text = line.key + " " + hidden
	}
	if !known {
		r.takeUnknown(line)
		return
	}
	if d.alias != "" {
		line.key = d.alias
	}
	if !r.parseValue(line, d.kind) {
		return
	}
	if d.note != "" && !slices.Contains(d.same, line.value) {
		line.say(d.verdict, "%s", d.note)
	}
	switch d.scope {
	case structure:
		r.takeStructure(line)
	case ofBridge:
		r.takeBridgeLine(line)
	case ofListener:
		r.takeListenerLine(line)
	case ofSecurity:
		if r.global.on("per_listener_settings") {
			r.takeListenerLine(line)
			break
		}
		fallthrough
	case ofBroker:
		r.global.put(line)
	case ofLog:
	}
}

// takeUnknown stops at a slip of the pen, which may have been meant to keep somebody out.
func (r *reader) takeUnknown(line *Line) {
	distance := func(key string) int {
		return levenshtein.ComputeDistance(strings.ToLower(line.key[:min(len(line.key), 64)]), key)
	}
	nearest := slices.MinFunc(slices.Sorted(maps.Keys(r.directives)), func(a, b string) int { return distance(a) - distance(b) })
	if distance(nearest) <= min(2, len(nearest)/4) {
		r.failf(line, "Mosquitto has no setting %q: did you mean %q?", line.key, nearest)
	}
	line.say(Unsupported, "Mosquitto 1.6 to 2.1 have no such setting")
}

func (r *reader) parseValue(line *Line, kind kind) bool {
	if line.value == "" {
		r.failf(line, "%s has no value", line.key)
		return false
	}
	first, _ := cutWord(line.value)
	switch kind {
	case onOff:
		on, known := map[string]bool{"true": true, "1": true, "false": false, "0": false}[strings.ToLower(first)]
		if !known {
			r.failf(line, "%s is true or false, and not %q", line.key, first)
			return false
		}
		if line.value = strconv.FormatBool(on); on {
			line.number = 1
		}
	case number:
		n, err := strconv.ParseInt(first, 10, 64)
		if err != nil {
			r.failf(line, "%s takes a whole number, and not %q", line.key, first)
			return false
		}
		line.value, line.number = strconv.FormatInt(n, 10), int(min(max(n, -1), 1<<31-1))
	case word:
		line.value = first
	case path:
		line.value = locate(line)
	case text, secret:
	}
	return true
}

// locate makes a path absolute. Mosquitto took it from its working folder, which
// is taken to be this one if the file is here, and otherwise the line's own.
func locate(line *Line) string {
	found := line.value
	if filepath.IsAbs(found) {
		return found
	}
	if _, err := os.Stat(found); err != nil {
		found = filepath.Join(filepath.Dir(line.File), found)
	}
	if absolute, err := filepath.Abs(found); err == nil {
		found = absolute
	}
	line.Note = "taken to be " + found
	return found
}

func (s settings) put(line *Line) {
	if earlier := s[line.key]; earlier != nil && earlier.value != line.value {
		earlier.say(Changed, "%s overrides it", line.place())
	}
	s[line.key] = line
}

func (r *reader) takeStructure(line *Line) {
	switch line.key {
	case "include_dir":
		r.include(line)
	case "per_listener_settings":
		if line.number == 0 || r.global.on(line.key) { // Mosquitto never turns it off again
			return
		}
		if cmp.Or(r.global["allow_anonymous"], r.global["password_file"], r.global["acl_file"]) != nil || slices.ContainsFunc(r.plugins, func(p *plugin) bool { return p.global }) {
			r.failf(line, "per_listener_settings must come before the settings that it is about")
		}
		r.global.put(line)
	case "listener":
		r.listener, r.disputed = r.newListener(line), false
	case "port", "bind_address":
		implicit := r.implicitListener(line)
		implicit.add(line)
		if r.version == v21 || r.listener == nil {
			r.listener = implicit
		}
		r.disputed = r.version == v2x && r.listener != implicit
	case "connection":
		if slices.ContainsFunc(r.bridges, func(other *connection) bool { return other.head.value == line.value }) {
			r.failf(line, "another connection is called %q", line.value)
		}
		r.bridge = &connection{head: line, settings: settings{}}
		r.bridges = append(r.bridges, r.bridge)
	default:
		r.takePlugin(line)
	}
}

func (r *reader) include(line *Line) {
	if r.included {
		line.say(Unsupported, "Mosquitto follows include_dir only in its main file")
		return
	}
	entries, err := os.ReadDir(line.value)
	if err != nil {
		r.failf(line, "%v: run this where Mosquitto's files are, or correct the line", err)
	}
	// Mosquitto's order is A, a, B, b, letter by letter.
	slices.SortFunc(entries, func(a, b os.DirEntry) int {
		return slices.CompareFunc([]byte(a.Name()), []byte(b.Name()), func(a, b byte) int {
			return cmp.Or(cmp.Compare(unicode.ToUpper(rune(a)), unicode.ToUpper(rune(b))), cmp.Compare(a, b))
		})
	})
	for _, entry := range entries {
		if name := entry.Name(); strings.HasSuffix(name, ".conf") && name != ".conf" {
			if err := (&reader{converter: r.converter, included: true}).readFile(filepath.Join(line.value, name)); err != nil {
				r.failf(line, "%v", err)
			}
		}
	}
}

// currentListener returns the listener that a line is about.
func (r *reader) currentListener(line *Line) *listener {
	if r.disputed {
		r.disputed = false
		r.failf(line, "Mosquitto 2.1 gives this line to the port above, and 2.0 to the listener above that: add --from 2.1 or --from 2.0")
	}
	if r.listener == nil {
		r.listener = r.implicitListener(line)
	}
	return r.listener
}

func (r *reader) takeListenerLine(line *Line) { r.currentListener(line).add(line) }

func (r *reader) takeBridgeLine(line *Line) {
	if r.bridge == nil {
		r.failf(line, "%s needs a connection line above it, in the same file", line.key)
		return
	}
	if r.bridge.lines = append(r.bridge.lines, line); line.key != "topic" {
		r.bridge.put(line)
	}
}
