package weir

import (
	"cmp"
	"encoding"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
)

// ConfigFile is a configuration, and where each of its settings was written.
type ConfigFile struct {
	Config
	path  string
	lines map[string]int // by ConfigError.Key
}

// ReadConfig reads a TOML file. Its errors give the file, the line and the
// likely fix. It checks how the settings are written; Check, what they say.
func ReadConfig(path string) (*ConfigFile, error) { return Source{Path: path}.Read() }

func parseConfig(path string, text []byte) (*ConfigFile, error) {
	f := &ConfigFile{path: path, lines: map[string]int{}}
	if err := (&outline{file: f, counts: map[string]int{}}).read(text); err != nil {
		return nil, err
	}
	if err := toml.Unmarshal(text, &f.Config); err != nil {
		return nil, f.syntaxError(text, err)
	}
	for _, p := range f.paths() {
		if rest, ok := strings.CutPrefix(*p, "~/"); ok {
			home, err := os.UserHomeDir()
			if *p = filepath.Join(home, rest); err != nil {
				return nil, fmt.Errorf("%s: ~/%s: %w", path, rest, err)
			}
		} else if *p != "" && !filepath.IsAbs(*p) && !strings.HasPrefix(*p, credentialPrefix) {
			*p = filepath.Join(filepath.Dir(path), *p)
		}
	}
	return f, nil
}

// syntaxError places a TOML error. It never quotes the line, which may hold a password.
func (f *ConfigFile) syntaxError(text []byte, err error) error {
	var decode *toml.DecodeError
	if !errors.As(err, &decode) {
		return fmt.Errorf("%s: %w", f.path, err)
	}
	row, _ := decode.Position()
	problem := strings.TrimPrefix(decode.Error(), "toml: ")
	lines := strings.Split(string(text), "\n")
	line := lines[min(row, len(lines))-1]
	_, value, isSetting := strings.Cut(line, "=")
	switch value = strings.TrimSpace(value); {
	case strings.ContainsAny(line, "“”‘’"):
		problem += `; write straight quotes (") in place of curly ones`
	case strings.ContainsAny(line, "\u00a0\u202f\u200b"):
		problem = "the line has a no-break or zero-width space, as text from a web page may: type its spaces again"
	case strings.Contains(problem, "U+000D"):
		problem = "the lines end with CR alone: save the file with LF or CRLF"
	case strings.Contains(problem, "escape"):
		problem += `; put text that has a backslash in 'single quotes'`
	case strings.Contains(problem, "already"):
		problem += "; remove one of the two"
	case !isSetting && !strings.ContainsAny(line, `["'`):
		problem += `; a setting is written as key = "value", and a comment starts with #`
	case value != "" && !strings.ContainsAny(value, `"'`):
		problem += `; put text, sizes and times in "quotes", and write true and false in lower case`
	}
	return fmt.Errorf("%s:%d: %s", f.path, row, problem)
}

// Check is Config.Check, with the file and line before each mistake and warning.
func (f *ConfigFile) Check() (warnings []string, err error) {
	p := newPlan()
	p.fill(f)
	return p.placedWarnings(), p.err()
}

// place puts a problem at its setting's line, or at its table's if it is missing.
func (f *ConfigFile) place(e *ConfigError) string {
	for key := e.Key; key != ""; key = key[:max(0, strings.LastIndexAny(key, ".["))] {
		if line, ok := f.lines[key]; ok {
			return fmt.Sprintf("%s:%d: %s: %s", f.path, line, displayKey(e.Key), e.Problem)
		}
	}
	return e.Error()
}

// outline walks a file's syntax beside Config's types, to note the line of each
// setting and to explain the ones that do not fit.
type outline struct {
	file   *ConfigFile
	parser unstable.Parser
	counts map[string]int // of each array of tables so far
	errs   []error
}

// scope is a table of the file.
type scope struct {
	key  string // such as bridge[0].out[1]
	kind reflect.Type
}

func (o *outline) read(text []byte) error {
	root := scope{kind: reflect.TypeFor[Config]()}
	table, known := root, true
	for o.parser.Reset(text); o.parser.NextExpression(); {
		if node := o.parser.Expression(); node.Kind != unstable.KeyValue {
			table, known = o.descend(root, node)
		} else if known {
			o.setting(table, node)
		}
	}
	return errors.Join(o.errs...) // a syntax error is Unmarshal's to report
}

func (o *outline) failf(line int, format string, args ...any) {
	o.errs = append(o.errs, fmt.Errorf("%s:%d: %s", o.file.path, line, fmt.Sprintf(format, args...)))
}

// fields returns a table's keys and their types.
func fields(table reflect.Type) map[string]reflect.Type {
	found := map[string]reflect.Type{}
	if table.Kind() == reflect.Struct {
		for _, field := range reflect.VisibleFields(table) {
			if key := field.Tag.Get("toml"); key != "" && key != "-" {
				found[key] = field.Type
			}
		}
	}
	return found
}

func isTableArray(t reflect.Type) bool {
	return t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Struct
}

// descend follows the dotted key of a table's header or a setting.
func (o *outline) descend(at scope, node *unstable.Node) (scope, bool) {
	for parts := node.Key(); parts.Next(); {
		name, line := string(parts.Node().Data), o.parser.Shape(parts.Node().Raw).Start.Line
		kind, ok := fields(at.kind)[name]
		if !ok {
			o.failf(line, "unknown key %q: %s", name, suggest(at, name))
			return at, false
		}
		at = scope{strings.TrimPrefix(at.key+"."+name, "."), kind}
		shown, header := displayKey(at.key), parts.IsLast() && node.Kind != unstable.KeyValue
		switch {
		case header && kind.Kind() == reflect.Struct && node.Kind == unstable.ArrayTable:
			o.failf(line, "there is only one [%s]: write it with single brackets", shown)
		case header && kind.Kind() != reflect.Struct && !isTableArray(kind):
			o.failf(line, "%s is not a table: write %s = %s", shown, name, example(kind))
		case isTableArray(kind) && (header || !parts.IsLast()):
			if header && node.Kind == unstable.ArrayTable {
				o.counts[at.key]++
			} else if header || o.counts[at.key] == 0 {
				o.failf(line, "start each %s with [[%s]], in double brackets", shown, shown)
			}
			at = scope{fmt.Sprintf("%s[%d]", at.key, o.counts[at.key]-1), kind.Elem()}
		}
		o.file.lines[at.key] = cmp.Or(o.file.lines[at.key], line)
	}
	return at, true
}

func (o *outline) setting(table scope, node *unstable.Node) {
	if at, ok := o.descend(table, node); ok {
		o.value(at, o.file.lines[at.key], node.Value())
	}
}

func (o *outline) value(at scope, line int, node *unstable.Node) {
	kind := at.kind
	if kind.Kind() == reflect.Pointer {
		kind = kind.Elem()
	}
	parser, parses := reflect.New(kind).Interface().(encoding.TextUnmarshaler)
	switch {
	case parses && (node.Kind == unstable.String || node.Kind == unstable.Integer):
		text := node.Data
		if node.Kind == unstable.Integer {
			text = []byte(strings.ReplaceAll(string(text), "_", ""))
		}
		if err := parser.UnmarshalText(text); err != nil {
			o.failf(line, "%s: %v", displayKey(at.key), err)
		}
	case kind.Kind() == reflect.Struct && node.Kind == unstable.InlineTable:
		for settings := node.Children(); settings.Next(); {
			o.setting(at, settings.Node())
		}
	case kind.Kind() == reflect.Slice && node.Kind == unstable.Array:
		for i, items := 0, node.Children(); items.Next(); i++ {
			item := scope{fmt.Sprintf("%s[%d]", at.key, i), kind.Elem()}
			if items.Node().Kind == unstable.String {
				line = o.parser.Shape(items.Node().Raw).Start.Line
			}
			o.file.lines[item.key] = line
			o.value(item, line, items.Node())
		}
	case kind.Kind() == reflect.String && node.Kind == unstable.String,
		kind.Kind() == reflect.Int && node.Kind == unstable.Integer,
		kind.Kind() == reflect.Bool && node.Kind == unstable.Bool:
	default:
		o.failf(line, "%s must be %s", displayKey(at.key), example(kind))
	}
}

// example says how a value of a type is written.
func example(kind reflect.Type) string {
	switch {
	case kind.Kind() == reflect.Pointer:
		return example(kind.Elem())
	case kind == reflect.TypeFor[Size]():
		return `a size such as "512MiB"`
	case kind == reflect.TypeFor[Duration]():
		return `a time such as "30s"`
	case isTableArray(kind):
		return "tables, each under a [[header]] in double brackets"
	}
	return map[reflect.Kind]string{
		reflect.String: `text in "quotes"`, reflect.Int: "a whole number, without quotes",
		reflect.Bool: "true or false, without quotes", reflect.Slice: `a list in brackets, such as ["a", "b"]`,
		reflect.Struct: "a table, under its [header]",
	}[kind.Kind()]
}

// suggest guesses what an unknown key was meant to be.
func suggest(at scope, name string) string {
	keys := slices.Sorted(maps.Keys(fields(at.kind)))
	if len(keys) == 0 {
		return displayKey(at.key) + " is not a table"
	}
	if homes := tablesWith(reflect.TypeFor[Config](), "", name); len(homes) > 0 {
		return "it belongs " + strings.Join(homes, " or ")
	}
	distance := func(key string) int { return levenshtein.ComputeDistance(strings.ToLower(name), key) }
	if best := slices.MinFunc(keys, func(a, b string) int { return distance(a) - distance(b) }); distance(best) <= max(2, len(best)/3) {
		return fmt.Sprintf("did you mean %q?", best)
	}
	return "the keys here are " + strings.Join(keys, ", ")
}

// tablesWith lists the places, in and below a table, that have a key.
func tablesWith(table reflect.Type, path, name string) (homes []string) {
	where := "under [" + path + "]"
	if isTableArray(table) {
		table, where = table.Elem(), "under [["+path+"]]"
	} else if path == "" {
		where = "at the top of the file"
	}
	keys := fields(table)
	if keys[name] != nil {
		homes = append(homes, where)
	}
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		homes = append(homes, tablesWith(keys[key], strings.TrimPrefix(path+"."+key, "."), name)...)
	}
	return homes
}
