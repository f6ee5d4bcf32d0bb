// Package mosquitto converts a mosquitto.conf to Weir's configuration, and accounts
// for each of its lines.
//
// The result never admits a client that Mosquitto refused, nor gives one a topic that it
// did not have. A listener that cannot be converted on those terms is left out, and a
// line that can be read in two ways is an error.
package mosquitto

import (
	"fmt"
	"strings"
)

// Verdict is what became of a line.
type Verdict string

// The verdicts.
const (
	// Kept means that Weir does the same.
	Kept Verdict = "kept"
	// Changed means that Weir serves the same purpose in another way.
	Changed Verdict = "changed"
	// Unsupported means that the line has no effect in Weir.
	Unsupported Verdict = "unsupported"
)

// Line is a setting of Mosquitto's.
type Line struct {
	File   string `json:"file"`
	Number int    `json:"line"`
	// Text has no secret in it.
	Text    string  `json:"text"`
	Verdict Verdict `json:"verdict"`
	Note    string  `json:"note,omitempty"`

	key, value string
	number     int // the value of a number, or of a switch as 0 or 1
}

// Options says how to read a file.
type Options struct {
	// Version is Mosquitto's, such as 1.6 or 2.0.18. Empty is any of 2.x.
	Version string
	// DataDir, unless it is empty, is written as storage.dir.
	DataDir string
}

// Result is a converted file.
type Result struct {
	Lines []*Line `json:"lines"`
	// Notes are about what the file leaves to Mosquitto's defaults.
	Notes []string `json:"notes"`
	// LeftOut names the listeners and bridges that were not converted, with the causes.
	LeftOut []string `json:"left_out"`
	// Files lists what the gateway's user must be able to read.
	Files []string `json:"files"`
	// Config is TOML, and Shown is that without its passwords.
	Config string `json:"-"`
	Shown  string `json:"config"`
}

// Import converts a file, and those that it includes. Its error lists the lines that it cannot read.
func Import(path string, opts Options) (*Result, error) {
	c := &converter{Result: Result{Lines: []*Line{}, LeftOut: []string{}, Files: []string{}}, directives: directives(), global: settings{}}
	switch version := opts.Version + "."; {
	case strings.HasPrefix(version, "1."):
		c.version = v1
	case strings.HasPrefix(version, "2.0."):
		c.version = v20
	case strings.HasPrefix(version, "2.1."):
		c.version = v21
	case version != "." && version != "2.":
		return nil, fmt.Errorf("Mosquitto %s is not known: give a version of 1, 2.0 or 2.1", opts.Version) //nolint:staticcheck // a name
	}
	if err := c.read(path); err != nil {
		return nil, err
	}
	c.out.comment("Converted from " + path + " by weir import mosquitto.")
	listeners, auth := c.convertListeners()
	if len(listeners) == 0 {
		c.out.comment("No listener could be converted. Without this line Weir would open its default ones.")
		c.out.set("listener", "[]")
	}
	if opts.DataDir != "" {
		c.out.header("[storage]")
		c.out.text("dir", opts.DataDir)
	}
	c.convertLimits()
	c.convertConnections(listeners)
	c.writeAuth(auth, listeners)
	for _, l := range listeners {
		c.writeListener(l)
	}
	for _, b := range c.bridges {
		c.convertBridge(b)
	}
	c.noteDefaults()
	c.Config, c.Shown = c.out.full.String(), c.out.shown.String()
	return &c.Result, c.err()
}

type version int

const (
	v2x version = iota
	v1
	v20
	v21
)

type converter struct {
	Result
	version    version
	directives map[string]directive
	errs       []error
	out        document

	global    settings
	listeners []*listener
	// implicit is the listener that port and bind_address describe.
	implicit *listener
	bridges  []*connection
	plugins  []*plugin
}

// settings holds the lines of one part of the file, by their keys.
type settings map[string]*Line

func (s settings) text(key string) string {
	if line := s[key]; line != nil {
		return line.value
	}
	return ""
}

func (s settings) on(key string) bool { return s[key] != nil && s[key].number != 0 }

// say gives a line its verdict. There may be no line.
func (l *Line) say(verdict Verdict, format string, args ...any) {
	if l != nil {
		l.Verdict, l.Note = verdict, fmt.Sprintf(format, args...)
	}
}

func (l *Line) place() string { return fmt.Sprintf("%s:%d", l.File, l.Number) }

// leaveOut reports a listener or a bridge, whose first line is head, as not converted.
func (c *converter) leaveOut(what, why string, head *Line, lines []*Line) {
	for _, line := range lines {
		line.say(Unsupported, "%s is left out", what)
	}
	head.say(Unsupported, "left out: %s", why)
	c.LeftOut = append(c.LeftOut, what+": "+why)
	c.out.comment("Left out, " + what + ": " + why + ".")
}

func (c *converter) notef(format string, args ...any) {
	c.Notes = append(c.Notes, fmt.Sprintf(format, args...))
}

func (c *converter) noteDefaults() {
	if c.version == v2x {
		c.notef("The file is read as Mosquitto 2 reads it, which admits anonymous clients only when it is told to, or has no listener. For 1.x add --from 1.6.")
	}
	if c.global["max_queued_messages"] == nil {
		c.notef("Mosquitto kept 1,000 messages for each offline client and bridge (100 in 1.x), and dropped the rest. Weir keeps them all, until the disk is full.")
	}
	if c.global["persistent_client_expiration"] == nil {
		c.notef("An abandoned session therefore grows for ever: set mqtt.max_session_expiry if clients change their identifiers.")
	}
	if c.version == v21 && c.global["max_packet_size"] == nil && !c.global.on("message_size_limit") {
		c.notef("Mosquitto 2.1 took packets of up to 2,000,000 bytes. Weir takes 16 MiB, unless mqtt.max_packet_size is set.")
	}
	c.notef("Mosquitto's retained values, sessions and queued messages stay behind. Stop it only once its bridges and subscribers have caught up.")
}
