// Package selector evaluates JMS message selectors.
//
// Headers are text. One that reads as a number compares as one, unless the other
// side is a quoted string. Logic is three-valued: a missing header, a division
// by zero or a comparison of unlike types is unknown, and unknown does not match.
package selector

import (
	"cmp"
	"math"
	"strconv"
	"strings"
)

// Fields gives a message's headers.
type Fields interface {
	Field(name string) (string, bool)
}

// Selector is a parsed selector. A nil Selector matches everything.
type Selector struct {
	text string
	root expr
}

// Match reports whether the selector is true of a message.
func (s *Selector) Match(f Fields) bool { return s == nil || s.root(f).truth() == yes }

func (s *Selector) String() string {
	if s == nil {
		return ""
	}
	return s.text
}

type expr func(Fields) value

type kind uint8

const (
	unknown kind = iota
	boolean
	integer
	float
	literal // a quoted string
	header  // text whose type follows from its use
)

type value struct {
	kind kind
	n    int64 // an integer, or 1 for true
	f    float64
	text string
}

type truth uint8

// In this order AND is the minimum, and OR the maximum.
const (
	no truth = iota
	maybe
	yes
)

func (t truth) value() value {
	if t == maybe {
		return value{}
	}
	return value{kind: boolean, n: int64(t / yes)}
}

func is(b bool) truth {
	if b {
		return yes
	}
	return no
}

func (v value) truth() truth {
	switch {
	case v.kind == boolean:
		return is(v.n == 1)
	case v.kind == header && (strings.EqualFold(v.text, "true") || strings.EqualFold(v.text, "false")):
		return is(len(v.text) == len("true"))
	}
	return maybe
}

// readNumber reads decimal text, and gives unknown for any other.
func readNumber(text string) value {
	if text == "" || strings.Trim(text, "0123456789+-.eE") != "" {
		return value{}
	}
	if !strings.ContainsAny(text, ".eE") {
		if n, err := strconv.ParseInt(text, 10, 64); err == nil {
			return value{kind: integer, n: n, f: float64(n)}
		}
	}
	if f, err := strconv.ParseFloat(text, 64); err == nil {
		return value{kind: float, f: f}
	}
	return value{}
}

func (v value) number() value {
	switch v.kind {
	case header:
		return readNumber(v.text)
	case integer, float:
		return v
	}
	return value{}
}

func (v value) isText() bool { return v.kind == literal || v.kind == header }

// compare orders two values, if they are alike.
func compare(a, b value) (order int, ok bool) {
	if a.kind == boolean || b.kind == boolean {
		return cmp.Compare(a.truth(), b.truth()), a.truth() != maybe && b.truth() != maybe
	}
	if a.kind != literal && b.kind != literal {
		switch x, y := a.number(), b.number(); {
		case x.kind == integer && y.kind == integer:
			return cmp.Compare(x.n, y.n), true
		case x.kind != unknown && y.kind != unknown:
			return cmp.Compare(x.f, y.f), true
		}
	}
	return strings.Compare(a.text, b.text), a.isText() && b.isText()
}

// calculate applies + - * / or %. Whole numbers stay exact while they fit.
func calculate(op byte, a, b value) value {
	if a, b = a.number(), b.number(); a.kind == unknown || b.kind == unknown || b.f == 0 && (op == '/' || op == '%') {
		return value{}
	}
	result := value{kind: float}
	whole := a.kind == integer && b.kind == integer
	switch op {
	case '+':
		result.n, result.f = a.n+b.n, a.f+b.f
	case '-':
		result.n, result.f = a.n-b.n, a.f-b.f
	case '*':
		result.n, result.f = a.n*b.n, a.f*b.f
	case '/':
		if result.f = a.f / b.f; whole && a.n%b.n == 0 {
			result.n = a.n / b.n
		} else {
			whole = false
		}
	case '%':
		if result.f = math.Mod(a.f, b.f); whole {
			result.n = a.n % b.n
		}
	}
	if whole && math.Abs(result.f) < math.MaxInt64 {
		result.kind, result.f = integer, float64(result.n)
	} else if math.IsNaN(result.f) {
		return value{}
	}
	return result
}
