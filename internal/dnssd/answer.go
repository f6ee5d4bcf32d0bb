package dnssd

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	dns "golang.org/x/net/dns/dnsmessage"
)

const (
	// A record is multicast at most once in repeatGap, but to defend its name.
	repeatGap = time.Second
	// An answer that other gateways give too waits for between one and six of these.
	sharedDelay = 20 * time.Millisecond
)

func (l *link) near(addr netip.Addr) bool {
	return addr.IsLinkLocalUnicast() || slices.ContainsFunc(l.prefixes, func(p netip.Prefix) bool { return p.Contains(addr) })
}

func (r *Responder) handle(p packet) {
	l := r.links[p.index]
	if l == nil || p.direct && !l.near(p.from.Addr()) { // RFC 6762, section 11
		return
	}
	var m dns.Message
	_ = m.Unpack(p.data) // the sections before a record that it cannot read still count
	switch {
	case m.OpCode != 0 || m.RCode != 0:
	case m.Response && p.from.Port() == port:
		r.checkConflict(l, slices.Concat(m.Answers, m.Additionals))
	case m.Response:
	case r.step > probes:
		r.answer(l, p, &m)
	default:
		r.breakTie(l, m.Authorities)
	}
}

// rival reports whether a record is another host's, for one of the unique names.
// This host's own come back to it, perhaps on another interface.
func (r *Responder) rival(l *link, record dns.Resource) bool {
	for _, other := range r.links {
		if holds(other.records, record) {
			return false
		}
	}
	return record.Header.TTL > 0 && slices.ContainsFunc(named(l.records, record.Header.Name), func(own dns.Resource) bool {
		return unique(own) && own.Header.Type == record.Header.Type
	})
}

// checkConflict gives up a name that is being probed for, and probes again for
// one that was held (RFC 6762, section 9).
func (r *Responder) checkConflict(l *link, records []dns.Resource) {
	if r.step == 0 || !slices.ContainsFunc(records, func(record dns.Resource) bool { return r.rival(l, record) }) {
		return
	}
	if r.step <= probes {
		r.conflicts++
	}
	r.claim(rand.N(probeGap))
}

// breakTie stands back from a host that probes for a name at the same time, if
// its records come later (RFC 6762, section 8.2).
func (r *Responder) breakTie(l *link, proposed []dns.Resource) {
	for _, record := range proposed {
		if name := record.Header.Name; r.rival(l, record) && slices.Compare(sortedData(named(l.records, name)), sortedData(named(proposed, name))) < 0 {
			r.claim(time.Second)
			return
		}
	}
}

func (r *Responder) answer(l *link, p packet, query *dns.Message) {
	answers, near := answersTo(query, l.records), l.near(p.from.Addr())
	if len(answers) == 0 {
		return
	}
	if p.from.Port() != port { // a plain resolver: RFC 6762, section 6.7
		if m := response(plain(answers, legacyTTL), plain(additionsTo(answers, l.records), legacyTTL)); near {
			m.ID, m.Questions = query.ID, query.Questions
			r.send(p.socket, l, m, p.from, 0)
		}
		return
	}
	to, defending := p.socket.group, len(query.Authorities) > 0
	if near && !defending && (p.direct || !slices.ContainsFunc(query.Questions, func(q dns.Question) bool { return q.Class&topBit == 0 })) {
		to = p.from
	} else {
		answers = slices.DeleteFunc(answers, func(record dns.Resource) bool {
			key, gap := sentKey{p.socket, record.Header.Name.String(), data(record)}, repeatGap
			if defending {
				gap = probeGap
			}
			if time.Since(l.sent[key]) < gap {
				return true
			}
			l.sent[key] = time.Now()
			return false
		})
	}
	var delay time.Duration
	if to == p.socket.group && slices.ContainsFunc(answers, func(record dns.Resource) bool { return !unique(record) }) {
		delay = sharedDelay + rand.N(5*sharedDelay)
	}
	if len(answers) > 0 {
		r.send(p.socket, l, response(answers, additionsTo(answers, l.records)), to, delay)
	}
}
