package selector_test

import (
	"errors"
	"strings"
	"testing"

	"weir/broker/selector"
)

type fields map[string]string

func (f fields) Field(name string) (string, bool) { value, ok := f[name]; return value, ok }

var message = fields{
	"n": "10", "t": "21.50", "big": "9007199254740993", "colour": "red", "ok": "TRUE", "code": "007",
	"path": "a_b%c\nd", "it": "it's", "line-id": "7", "größe": "3", "nan": "NaN",
}

var verdicts = map[string][]string{
	"true": {
		"n = 10", "n > 9", "n <> 9", "t = 21.5", "t > n", "code = 7", "code = '007'", "code <> '7'", "big > 9007199254740992",
		"n + 2 * 3 = 16", "(n + 2) * 3 = 36", "n - 1 - 1 = 8", "-n = -10", "n / 4 = 2.5", "n % 3 = 1", "n = 1e1", "n = 0xA", "n = 10L", "t > .5",
		"big * big > big", "n BETWEEN 10 AND 11", "n not between 1 and 9 AND ok", "colour IN ('blue', 'red')", "n IN (-1, 10.0)", "colour NOT IN ('Red')",
		"colour LIKE 'r_d'", "colour NOT LIKE 'r.'", "path LIKE 'a!_b!%%' ESCAPE '!'", "it = 'it''s'", "colour > 'blue'",
		"none IS NULL", "n IS NOT NULL", "none = 1 OR n = 10", "ok", "ok = true", "NOT NOT ok", "n = 1 AND n = 2 OR TRUE",
		`"line-id" = 7`, "hyphenated_props:line-id = 7", "convert_string_expressions:n > 5", "größe = 3",
	},
	"false":   {"n < 9", "colour = 'RED'", "none = 1 AND n = 9", "path LIKE 'a!_c%' ESCAPE '!'", "N IS NOT NULL", "colour LIKE 'e'"},
	"unknown": {"none = 1", "none <> 1", "colour > 1", "nan = 1", "n / 0 = 1", "none IN ('a')", "none LIKE '%'", "none BETWEEN 1 AND 2", "none = 1 OR n = 9", "none = 1 AND ok", "colour"},
}

func TestSelectorsAreTrueFalseOrUnknown(t *testing.T) {
	matches := func(text string) bool {
		s, err := selector.Parse(text)
		if err != nil {
			t.Errorf("%s: %v", text, err)
		}
		return s.Match(message)
	}
	for want, texts := range verdicts {
		for _, text := range texts {
			if matches(text) != (want == "true") || want != "true" && matches("NOT ("+text+")") != (want == "false") {
				t.Errorf("%s is not %s", text, want)
			}
		}
	}
	if !matches(" ") || !matches(strings.Repeat("n = 1 OR ", 1500)+"ok") {
		t.Error("a blank or a long selector does not match")
	}
}

func TestMistakesGiveTheirPosition(t *testing.T) {
	for text, want := range map[string]int{
		"n =": 4, "n == 1": 3, "größe = 'a": 9, "(n = 1": 7, "n = 1)": 6, "n IS 1": 6, "n NOT = 1": 7, "n + 1": 1, "n = 1 AND 'a'": 11,
		"'a' + 1 = 2": 1, "n IN ()": 7, "n IN (a)": 7, "n LIKE a": 8, "n LIKE 'a!' ESCAPE '!'": 8, "n LIKE 'a' ESCAPE ''": 19, "n = 1.2.3": 5, "n ; 1": 3, "n = NULL": 5,
		strings.Repeat("(", 5000): selector.MaxDepth + 2, strings.Repeat("n", selector.MaxLength+1): selector.MaxLength + 1,
	} {
		var mistake *selector.Error
		if _, err := selector.Parse(text); !errors.As(err, &mistake) || mistake.Position != want {
			t.Errorf("%.30s gave %v, want position %d", text, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, texts := range verdicts {
		for _, text := range texts {
			f.Add(text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		s, err := selector.Parse(text)
		if err != nil || s == nil || !s.Match(message) {
			return
		}
		if opposite, err := selector.Parse("NOT (" + text + ")"); err == nil && opposite.Match(message) {
			t.Fatalf("%s is both true and false", text)
		}
	})
}
