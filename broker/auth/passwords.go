package auth

import (
	"errors"
	"fmt"
	"iter"
	"strings"
	"sync/atomic"
	"unicode"
	"unicode/utf8"
)

// maxMistakes is how many of a file's bad lines are reported.
const maxMistakes = 20

// lines yields a file's lines with their numbers, trimmed, without the blank ones and the comments.
func lines(text string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		for i, line := range strings.Split(text, "\n") {
			if line = strings.TrimSpace(line); line != "" && line[0] != '#' && !yield(i+1, line) {
				return
			}
		}
	}
}

// parseLines gives each line to parse, and reports the bad ones by number.
func parseLines(path string, text []byte, parse func(number int, line string) error) error {
	var mistakes []error
	for number, line := range lines(string(text)) {
		var err error
		switch {
		case strings.Contains(line, "\r"):
			err = errors.New("the lines end with CR alone: save the file with LF or CRLF")
		case !utf8.ValidString(line):
			err = errors.New("the line is not UTF-8: save the file in that encoding")
		case strings.ContainsAny(line, "\ufeff\u200b"):
			err = errors.New("the line has a zero-width space or a byte-order mark: type it again")
		default:
			err = parse(number, line)
		}
		if err != nil && len(mistakes) < maxMistakes {
			mistakes = append(mistakes, fmt.Errorf("%s:%d: %w", path, number, err))
		}
	}
	return errors.Join(mistakes...)
}

// Passwords is the users of a password file.
type Passwords struct {
	accounts map[string]*account
}

type account struct {
	hash
	text string
	line int
	// proven is the fingerprint of the password, once it has matched the hash.
	proven atomic.Pointer[fingerprint]
}

// CutAccount splits a line of a password file.
func CutAccount(line string) (user, secret string, ok bool) {
	user, secret, ok = strings.Cut(line, ":")
	user = strings.TrimSpace(user)
	return user, strings.TrimSpace(secret), ok && !strings.HasPrefix(user, "#")
}

// CheckUser reports why a name cannot be in a password file, or nil.
func CheckUser(name string) error {
	switch {
	case name == "":
		return errors.New("the user's name is empty")
	case name != strings.TrimSpace(name) || name[0] == '#' || strings.Contains(name, ":") || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		return errors.New("a user's name has no colon or control character, no # at its start, and no space at either end")
	}
	return nil
}

// ParsePasswords reads a password file, in any of Mosquitto's formats.
func ParsePasswords(path string, text []byte) (*Passwords, error) {
	p := &Passwords{accounts: map[string]*account{}}
	return p, parseLines(path, text, func(number int, line string) (err error) {
		user, secret, ok := CutAccount(line)
		if !ok {
			return errors.New("a line is USER:HASH, and a comment starts with #")
		}
		if other := p.accounts[user]; other != nil {
			return fmt.Errorf("the user %.80q is also on line %d: remove one", user, other.line)
		}
		a := &account{text: secret, line: number}
		if a.hash, err = parseHash(secret); err != nil {
			return err
		}
		p.accounts[user] = a
		return CheckUser(user)
	})
}

// Has reports whether a user is in the file.
func (p *Passwords) Has(user string) bool { return p.account(user) != nil }

func (p *Passwords) account(user string) *account {
	if p == nil {
		return nil
	}
	return p.accounts[user]
}

// inherit takes over what is known of the passwords whose hashes have not changed.
func (p *Passwords) inherit(old *Passwords) {
	if p == nil {
		return
	}
	for user, a := range p.accounts {
		if was := old.account(user); was != nil && was.text == a.text {
			a.proven.Store(was.proven.Load())
		}
	}
}
