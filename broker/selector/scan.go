package selector

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Error is a mistake in a selector.
type Error struct {
	// Position counts characters from 1.
	Position int
	Problem  string
}

func (e *Error) Error() string { return fmt.Sprintf("at position %d: %s", e.Position, e.Problem) }

type tokenKind uint8

const (
	end    tokenKind = iota
	symbol           // an operator or a keyword, in upper case
	name
	constant
)

type token struct {
	kind   tokenKind
	text   string
	value  value
	offset int
}

// scanner splits a selector into tokens. After an error it gives only the end.
type scanner struct {
	text   string
	offset int
	token  token
	err    *Error
	// hyphens lets a name hold one, where it would be a minus.
	hyphens bool
}

func (s *scanner) failAt(offset int, format string, args ...any) {
	if s.err == nil {
		s.err = &Error{utf8.RuneCountInString(s.text[:offset]) + 1, fmt.Sprintf(format, args...)}
	}
	s.offset, s.token = len(s.text), token{offset: len(s.text)}
}

func (s *scanner) span(within func(rune) bool) string {
	start := s.offset
	s.offset = len(s.text) - len(strings.TrimLeftFunc(s.text[start:], within))
	return s.text[start:s.offset]
}

func inName(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) || r == '_' || r == '$' }

func (s *scanner) advance() {
	s.span(unicode.IsSpace)
	s.token = token{offset: s.offset}
	rest := s.text[s.offset:]
	first, size := utf8.DecodeRuneInString(rest)
	switch {
	case rest == "":
	case first == '\'':
		s.token.kind = constant
		s.token.value = value{kind: literal, text: s.quoted()}
	case first == '"':
		s.token.kind = name
		s.token.text = s.quoted()
	case unicode.IsDigit(first) || first == '.':
		s.number()
	case inName(first):
		s.word()
	case strings.HasPrefix(rest, "<>"), strings.HasPrefix(rest, "<="), strings.HasPrefix(rest, ">="):
		s.token.kind, s.token.text, s.offset = symbol, rest[:2], s.offset+2
	case strings.HasPrefix(rest, "!="), strings.HasPrefix(rest, "=="):
		s.failAt(s.offset, "%s is not an operator: write = or <>", rest[:2])
	case strings.ContainsRune("=<>+-*/%(),", first):
		s.token.kind, s.token.text, s.offset = symbol, rest[:1], s.offset+1
	default:
		s.failAt(s.offset, "%q does not belong in a selector", rest[:size])
	}
}

// quoted reads text up to its closing quote. A doubled quote stands for one.
func (s *scanner) quoted() string {
	start, quote := s.offset, s.text[s.offset:s.offset+1]
	for strings.HasPrefix(s.text[s.offset:], quote) {
		length := strings.Index(s.text[s.offset+1:], quote)
		if length < 0 {
			s.failAt(start, "the quote is never closed")
			return ""
		}
		s.offset += length + 2
	}
	return strings.ReplaceAll(s.text[start+1:s.offset-1], quote+quote, quote)
}

func (s *scanner) number() {
	start, before := s.offset, ' '
	text := s.span(func(r rune) bool {
		within := inName(r) || r == '.' || (r == '+' || r == '-') && unicode.ToUpper(before) == 'E'
		before = r
		return within
	})
	v := readNumber(strings.TrimRight(text, "lLfFdD"))
	if hex, ok := strings.CutPrefix(strings.ToLower(text), "0x"); ok {
		if n, err := strconv.ParseInt(strings.TrimSuffix(hex, "l"), 16, 64); err == nil {
			v = value{kind: integer, n: n, f: float64(n)}
		}
	}
	if s.token.kind, s.token.value = constant, v; v.kind == unknown {
		s.failAt(start, "%q is not a number", text)
	}
}

func (s *scanner) word() {
	text := s.span(func(r rune) bool { return inName(r) || r == '.' || r == '-' && s.hyphens })
	switch upper := strings.ToUpper(text); upper {
	case "TRUE", "FALSE":
		s.token.kind, s.token.value = constant, is(upper == "TRUE").value()
	case "NULL", "NOT", "AND", "OR", "BETWEEN", "LIKE", "IN", "IS", "ESCAPE":
		s.token.kind, s.token.text = symbol, upper
	default:
		s.token.kind, s.token.text = name, text
	}
}
