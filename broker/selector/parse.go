package selector

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	// MaxLength is the longest selector, in bytes.
	MaxLength = 16 << 10
	// MaxDepth is the most that parentheses, NOT and signs may nest.
	MaxDepth = 64
)

// Parse reads a selector. Blank text gives nil, and a mistake an *Error.
func Parse(text string) (*Selector, error) {
	if strings.TrimSpace(text) == "" {
		return nil, nil
	}
	if len(text) > MaxLength {
		return nil, &Error{MaxLength + 1, fmt.Sprintf("a selector has at most %d bytes", MaxLength)}
	}
	p := parser{scanner: scanner{text: strings.Clone(text)}}
	// Artemis's opt-in prefixes. What the first asks for is always so here.
	for _, prefix := range []string{"convert_string_expressions:", "hyphenated_props:", "convert_string_expressions:"} {
		if strings.HasPrefix(text[p.offset:], prefix) {
			p.offset, p.hyphens = p.offset+len(prefix), p.hyphens || prefix[0] == 'h'
		}
	}
	p.advance()
	root := p.need(condition, p.or)
	if p.token.kind != end {
		p.expected("AND, OR or the end")
	}
	if p.err != nil {
		return nil, p.err
	}
	return &Selector{p.text, root}, nil
}

// shape is the type of an expression, as far as its text shows.
type shape uint8

const (
	anything shape = iota // a header
	condition
	number
	text
)

type node struct {
	eval  expr
	shape shape
}

type parser struct {
	scanner
	depth int
}

func (p *parser) accept(symbols ...string) (string, bool) {
	found := p.token
	if found.kind != symbol || !slices.Contains(symbols, found.text) {
		return "", false
	}
	p.advance()
	return found.text, true
}

func (p *parser) has(symbol string) bool {
	_, ok := p.accept(symbol)
	return ok
}

func (p *parser) expect(symbol string) {
	if !p.has(symbol) {
		p.expected(symbol)
	}
}

func (p *parser) expected(what string) {
	if p.token.kind == end {
		p.failAt(p.token.offset, "it ends where %s should be", what)
	} else {
		p.failAt(p.token.offset, "%.30q is where %s should be", p.text[p.token.offset:p.offset], what)
	}
}

// check fails unless a node that began at an offset has a shape.
func (p *parser) check(n node, want shape, offset int) expr {
	if n.shape != want && n.shape != anything {
		names := [...]string{condition: "a condition", number: "a number", text: "a string"}
		p.failAt(offset, "%s is where %s should be", names[n.shape], names[want])
	}
	return n.eval
}

func (p *parser) need(want shape, parse func() node) expr {
	offset := p.token.offset
	return p.check(parse(), want, offset)
}

// chain parses operands of one shape with operators between them. It keeps them
// in a list, so that a long chain is not a deep one.
func (p *parser) chain(want shape, operand func() node, operators ...string) (first node, ops []string, rest []expr) {
	offset := p.token.offset
	first = operand()
	for op, ok := p.accept(operators...); ok; op, ok = p.accept(operators...) {
		p.check(first, want, offset)
		ops, rest = append(ops, op), append(rest, p.need(want, operand))
	}
	return first, ops, rest
}

func (p *parser) logic(operator string, decisive truth, operand func() node) node {
	first, _, rest := p.chain(condition, operand, operator)
	if rest == nil {
		return first
	}
	terms := append([]expr{first.eval}, rest...)
	return node{func(f Fields) value {
		result := yes - decisive
		for _, term := range terms {
			if t := term(f).truth(); t == decisive {
				return t.value()
			} else if t == maybe {
				result = maybe
			}
		}
		return result.value()
	}, condition}
}

func (p *parser) or() node  { return p.logic("OR", yes, p.and) }
func (p *parser) and() node { return p.logic("AND", no, p.not) }

func (p *parser) nested(parse func() node) node {
	if p.depth++; p.depth > MaxDepth {
		p.failAt(p.token.offset, "it nests more than %d deep", MaxDepth)
	}
	defer func() { p.depth-- }()
	return parse()
}

func negate(e expr) expr { return func(f Fields) value { return (yes - e(f).truth()).value() } }

func (p *parser) not() node {
	if !p.has("NOT") {
		return p.predicate()
	}
	return node{negate(p.need(condition, func() node { return p.nested(p.not) })), condition}
}

func comparison(op string, left, right expr) expr {
	holds := map[string][3]bool{ // of less, equal and greater
		"=": {false, true, false}, "<>": {true, false, true}, "<": {true, false, false},
		"<=": {true, true, false}, ">": {false, false, true}, ">=": {false, true, true},
	}[op]
	return func(f Fields) value {
		if order, ok := compare(left(f), right(f)); ok {
			return is(holds[order+1]).value()
		}
		return value{}
	}
}

func (p *parser) predicate() node {
	left := p.sum()
	if op, ok := p.accept("=", "<>", "<", "<=", ">", ">="); ok {
		return node{comparison(op, left.eval, p.sum().eval), condition}
	}
	var test expr
	negated := p.has("NOT")
	switch {
	case !negated && p.has("IS"):
		negated = p.has("NOT")
		p.expect("NULL")
		test = func(f Fields) value { return is(left.eval(f).kind == unknown).value() }
	case p.has("BETWEEN"):
		low := comparison(">=", left.eval, p.sum().eval)
		p.expect("AND")
		high := comparison("<=", left.eval, p.sum().eval)
		test = func(f Fields) value { return min(low(f).truth(), high(f).truth()).value() }
	case p.has("IN"):
		test = p.in(left.eval)
	case p.has("LIKE"):
		test = p.like(left.eval)
	case negated:
		p.expected("BETWEEN, IN or LIKE")
		fallthrough
	default:
		return left
	}
	if negated {
		test = negate(test)
	}
	return node{test, condition}
}

func (p *parser) in(left expr) expr {
	texts := map[string]bool{}
	var numbers []value
	p.expect("(")
	for more := true; more; more = p.has(",") {
		offset := p.token.offset
		switch item := p.unary(); item.shape {
		case text:
			texts[item.eval(noFields{}).text] = true
		case number:
			numbers = append(numbers, item.eval(noFields{}))
		default:
			p.failAt(offset, "IN takes a list of quoted strings or numbers")
		}
	}
	p.expect(")")
	return func(f Fields) value {
		v := left(f)
		if v.kind == unknown {
			return v
		}
		equal := func(n value) bool { order, ok := compare(v, n); return ok && order == 0 }
		return is(v.isText() && texts[v.text] || slices.ContainsFunc(numbers, equal)).value()
	}
}

type noFields struct{}

func (noFields) Field(string) (string, bool) { return "", false }

func (p *parser) quotedString() string {
	found := p.token.value
	if found.kind != literal {
		p.expected("a string in single quotes")
	}
	p.advance()
	return found.text
}

func (p *parser) like(left expr) expr {
	offset, escape := p.token.offset, rune(-1)
	pattern := p.quotedString()
	if p.has("ESCAPE") {
		at := p.token.offset
		chars := p.quotedString()
		if escape, _ = utf8.DecodeRuneInString(chars); utf8.RuneCountInString(chars) != 1 {
			p.failAt(at, "ESCAPE takes one character")
		}
	}
	var source strings.Builder
	var escaped bool
	for _, r := range pattern {
		switch {
		case !escaped && r == escape:
			escaped = true
			continue
		case !escaped && r == '%':
			source.WriteString(".*")
		case !escaped && r == '_':
			source.WriteString(".")
		default:
			source.WriteString(regexp.QuoteMeta(string(r)))
		}
		escaped = false
	}
	compiled, err := regexp.Compile("(?s)^" + source.String() + "$")
	if escaped || err != nil {
		p.failAt(offset, "the pattern ends with its escape character, or is too long")
	}
	return func(f Fields) value {
		if v := left(f); v.isText() {
			return is(compiled.MatchString(v.text)).value()
		}
		return value{}
	}
}

func (p *parser) arithmetic(operand func() node, operators ...string) node {
	first, ops, rest := p.chain(number, operand, operators...)
	if rest == nil {
		return first
	}
	return node{func(f Fields) value {
		result := first.eval(f)
		for i, op := range ops {
			result = calculate(op[0], result, rest[i](f))
		}
		return result
	}, number}
}

func (p *parser) sum() node     { return p.arithmetic(p.product, "+", "-") }
func (p *parser) product() node { return p.arithmetic(p.unary, "*", "/", "%") }

func (p *parser) unary() node {
	if sign, ok := p.accept("+", "-"); ok {
		operand := p.need(number, func() node { return p.nested(p.unary) })
		return node{func(f Fields) value { return calculate(sign[0], value{kind: integer}, operand(f)) }, number}
	}
	if p.has("(") {
		defer p.expect(")")
		return p.nested(p.or)
	}
	found := p.token
	if found.kind != name && found.kind != constant {
		p.expected("a header's name or a value")
	}
	if p.advance(); found.kind == name {
		return node{func(f Fields) value {
			if text, ok := f.Field(found.text); ok {
				return value{kind: header, text: text}
			}
			return value{}
		}, anything}
	}
	shapes := map[kind]shape{boolean: condition, integer: number, float: number, literal: text}
	return node{func(Fields) value { return found.value }, shapes[found.value.kind]}
}
