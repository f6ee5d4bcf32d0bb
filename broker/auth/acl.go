package auth

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"weir/broker"
	"weir/broker/address"
	"weir/broker/topic"
)

// Right is a set of things that a rule allows.
type Right uint8

// The rights: two on topics, and four on queues.
const (
	Read Right = 1 << iota
	Write
	Send
	Consume
	Create
	Manage
	denied
)

// holder numbers whoever has rules: a user, a role, or one of these.
type holder int32

const (
	anonymous holder = iota
	everyone         // the pattern lines
	firstNamed
)

// ACL is the rules of a Mosquitto ACL file, with roles and rights on queues. It
// does not change once it is parsed.
type ACL struct {
	// users lists, for each, itself and its roles. The anonymous one is "".
	users map[string][]holder
	// plain finds the topic rules that hold no %u or %c, whoever's they are.
	plain   topic.Tree[int32]
	filters int32
	rights  map[ruleKey]Right
	// The others are few, and are tried in turn.
	patterns, queues []rule
	hasPatterns      bool
}

type ruleKey struct {
	filter int32
	holder holder
}

type rule struct {
	filter string
	holder holder
	right  Right
	// personal is set if a %u or %c stands for the user or the client.
	personal bool
}

type aclParser struct {
	*ACL
	next    holder
	user    string
	current holder
	inRole  bool
	roles   map[string]holder
	// undefined has the line that first named each role that has no rules yet.
	undefined map[string]int
}

// ParseACL reads an ACL file.
func ParseACL(path string, text []byte) (*ACL, error) {
	acl := &ACL{users: map[string][]holder{"": {anonymous}}, rights: map[ruleKey]Right{}}
	p := aclParser{ACL: acl, next: firstNamed, roles: map[string]holder{}, undefined: map[string]int{}}
	err := parseLines(path, text, p.line)
	for role, line := range p.undefined {
		err = errors.Join(err, fmt.Errorf("%s:%d: there is no line \"role %.80s\"", path, line, role))
	}
	return acl, err
}

func cutWord(text string) (word, rest string) {
	if i := strings.IndexAny(text, " \t"); i >= 0 {
		return text[:i], strings.TrimSpace(text[i:])
	}
	return text, ""
}

func (p *aclParser) line(number int, line string) error {
	keyword, rest := cutWord(line)
	if !slices.Contains([]string{"user", "role", "member", "topic", "pattern", "queue"}, keyword) {
		return fmt.Errorf("a line starts with user, topic, pattern, role, member or queue, not %.40q", keyword)
	} else if rest == "" {
		return fmt.Errorf("%s is followed by nothing", keyword)
	}
	switch keyword {
	case "user":
		if p.users[rest] == nil {
			p.users[rest] = []holder{p.newHolder()}
		}
		p.user, p.current, p.inRole = rest, p.users[rest][0], false
	case "role":
		p.current, p.inRole = p.role(rest, number), true
		delete(p.undefined, rest)
	case "member":
		if p.inRole {
			return errors.New("member goes under a user, not under a role")
		}
		p.users[p.user] = append(p.users[p.user], p.role(rest, number))
	case "queue":
		return p.queueRule(rest)
	default:
		return p.topicRule(rest, keyword == "pattern")
	}
	return nil
}

func (p *aclParser) newHolder() holder {
	p.next++
	return p.next - 1
}

func (p *aclParser) role(name string, line int) holder {
	if _, known := p.roles[name]; !known {
		p.roles[name], p.undefined[name] = p.newHolder(), line
	}
	return p.roles[name]
}

func isPersonal(filter string) bool {
	return strings.Contains(filter, "%u") || strings.Contains(filter, "%c")
}

// standsFor reports whether a level is what a rule's level is for somebody. As in
// Mosquitto 2.0, %u and %c may be only a part of that.
func standsFor(want, level string, who broker.Principal) bool {
	for want != "" {
		part, size := want[:1], 1
		if strings.HasPrefix(want, "%u") {
			part, size = who.User, 2
		} else if strings.HasPrefix(want, "%c") {
			part, size = who.Client, 2
		}
		if part == "" || !strings.HasPrefix(level, part) {
			return false
		}
		want, level = want[size:], level[len(part):]
	}
	return level == ""
}

func (p *aclParser) topicRule(text string, pattern bool) error {
	access, filter := cutWord(text)
	if filter == "" {
		access, filter = "readwrite", access
	}
	right, known := map[string]Right{"read": Read, "write": Write, "readwrite": Read | Write, "deny": denied}[access]
	if !known {
		return fmt.Errorf("%.40q is not one of read, write, readwrite and deny", access)
	}
	if err := topic.CheckFilter(filter); err != nil {
		return fmt.Errorf("%.80q: %w", filter, err)
	}
	r := rule{filter, p.current, right, (pattern || p.inRole) && isPersonal(filter)}
	if pattern {
		r.holder, p.hasPatterns = everyone, true
	}
	if r.personal {
		p.patterns = append(p.patterns, r)
		return nil
	}
	id := p.plain.Slot(filter)
	if *id == 0 {
		p.filters++
		*id = p.filters
	}
	p.rights[ruleKey{*id, r.holder}] |= right
	return nil
}

func (p *aclParser) queueRule(text string) error {
	words, name := cutWord(text)
	r := rule{filter: address.QueueName(name), holder: p.current}
	for word := range strings.SplitSeq(words, ",") {
		right, known := map[string]Right{"send": Send, "consume": Consume, "create": Create, "manage": Manage, "deny": denied}[word]
		if r.right |= right; !known || name == "" {
			return errors.New("a rule is queue RIGHTS NAME, with deny or some of send,consume,create,manage")
		}
	}
	if err := topic.CheckFilter(r.filter); err != nil {
		return fmt.Errorf("%.80q: %w", name, err)
	}
	r.personal = isPersonal(r.filter)
	p.queues = append(p.queues, r)
	return nil
}

// matches reports whether a rule is about a name, for somebody.
func (r *rule) matches(name string, who broker.Principal) bool {
	if !r.personal {
		return topic.Match(r.filter, name)
	}
	return topic.MatchFunc(r.filter, name, func(want, level string) bool { return standsFor(want, level, who) })
}

// onTopic returns somebody's rights on a topic. As in Mosquitto their own rules
// come before the patterns, and within each a denial comes before any grant.
func (a *ACL) onTopic(who broker.Principal, name string) Right {
	holders := a.users[who.User]
	var own, common Right
	a.plain.Match(name, func(filter *int32) {
		for _, h := range holders {
			own |= a.rights[ruleKey{*filter, h}]
		}
		if a.hasPatterns {
			common |= a.rights[ruleKey{*filter, everyone}]
		}
	})
	for i := range a.patterns {
		switch r := &a.patterns[i]; {
		case r.holder == everyone && r.matches(name, who):
			common |= r.right
		case slices.Contains(holders, r.holder) && r.matches(name, who):
			own |= r.right
		}
	}
	switch {
	case own&denied != 0:
		return 0
	case common&denied != 0, common != 0 && (strings.ContainsAny(who.User, "+#") || strings.ContainsAny(who.Client, "+#")):
		return own
	}
	return own | common
}

// verdict is what the queue rules say of one right.
type verdict uint8

const (
	// unspoken means that no rule gives the right on that queue to anybody.
	unspoken verdict = iota
	// withheld means that rules give it only to others.
	withheld
	forbidden
	granted
)

func (a *ACL) onQueue(who broker.Principal, right Right, name string) (v verdict) {
	holders := a.users[who.User]
	for i := range a.queues {
		r := &a.queues[i]
		switch mine := slices.Contains(holders, r.holder) && r.matches(name, who); {
		case mine && r.right&denied != 0:
			return forbidden
		case r.right&right == 0:
		case mine:
			v = granted
		case v == unspoken && topic.MatchFunc(r.filter, name, func(want, level string) bool { return want == level || isPersonal(want) }):
			v = withheld
		}
	}
	return v
}
