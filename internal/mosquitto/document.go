package mosquitto

import (
	"strconv"
	"strings"
)

// document is TOML in the making, with and without its secrets.
type document struct{ full, shown strings.Builder }

func (d *document) line(text string) {
	d.full.WriteString(text + "\n")
	d.shown.WriteString(text + "\n")
}

func (d *document) comment(text string) {
	d.line("# " + strings.Map(func(r rune) rune {
		if !strconv.IsPrint(r) {
			return '?'
		}
		return r
	}, text))
}

func (d *document) header(text string) { d.line("\n" + text) }

func (d *document) set(key, value string) { d.line(key + " = " + value) }

// text writes a string, unless it is empty.
func (d *document) text(key, value string) {
	if value != "" {
		d.set(key, quote(value))
	}
}

func (d *document) secret(key, value string) {
	if value != "" {
		d.full.WriteString(key + " = " + quote(value) + "\n")
		d.shown.WriteString(key + " = " + hidden + "\n") // which is not TOML, so that nobody runs it
	}
}

func (d *document) list(key string, values []string) {
	quoted := make([]string, len(values))
	for i, value := range values {
		quoted[i] = quote(value)
	}
	d.set(key, "["+strings.Join(quoted, ", ")+"]")
}

// quote is strconv.Quote, within the escapes that TOML has.
func quote(text string) string {
	var out strings.Builder
	for _, r := range text {
		switch escaped := strconv.Quote(string(r)); {
		case r < ' ' || r == 0x7f:
			out.WriteString(`\u00` + strconv.FormatInt(0x100+int64(r), 16)[1:])
		default:
			out.WriteString(escaped[1 : len(escaped)-1])
		}
	}
	return `"` + out.String() + `"`
}
