package dnssd

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	dns "golang.org/x/net/dns/dnsmessage"
)

const (
	// The lifetimes of RFC 6762, section 10, in seconds.
	hostTTL, otherTTL, legacyTTL = 120, 4500, 10
	// topBit of a class marks a record as unique, and a question as wanting a unicast answer.
	topBit   = 1 << 15
	typeNSEC = dns.Type(47)
	// maxLabel leaves room within a label's 63 bytes for what is added to a name.
	maxLabel = 44

	allTypes = "_services._dns-sd._udp.local."
)

// names returns the instance's label and the host's name, at a number of conflicts.
func names(name string, conflicts int) (instance, host string) {
	// The codec has no way to put a dot in a label.
	instance = strings.Map(func(r rune) rune {
		if r == '.' || r < ' ' || r == 0x7f {
			return '-'
		}
		return r
	}, name)
	instance = strings.ToValidUTF8(instance[:min(len(instance), maxLabel)], "")
	if conflicts > 0 {
		instance = fmt.Sprint(instance, "-", conflicts+1)
	}
	// Not the machine's own name, which Avahi or systemd-resolved may be defending.
	words := strings.FieldsFunc(strings.ToLower("weir-"+instance), func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') })
	return instance, strings.Join(words, "-") + ".local."
}

// serves reports whether the service can be reached at an address.
func (s Service) serves(addr netip.Addr) bool {
	return s.Addr.WithZone("") == addr || s.Addr.IsUnspecified() && (s.Addr.Is6() || addr.Is4())
}

// recordsFor returns what is announced on an interface that has some addresses.
func recordsFor(services []Service, instance, host string, prefixes []netip.Prefix) (records []dns.Resource) {
	add := func(name string, kind dns.Type, ttl uint32, body dns.ResourceBody) {
		r := dns.Resource{Header: dns.ResourceHeader{Name: dns.MustNewName(name), Type: kind, Class: dns.ClassINET, TTL: ttl}, Body: body}
		if kind != dns.TypePTR {
			r.Header.Class |= topBit
		}
		if !holds(records, r) {
			records = append(records, r)
		}
	}
	for i, s := range services {
		for _, prefix := range prefixes {
			addr, kind := prefix.Addr(), s.Type+".local."
			if !s.serves(addr) {
				continue
			}
			name := instance + "." + kind
			if slices.ContainsFunc(services[:i], func(o Service) bool { return o.Type == s.Type && o.Port != s.Port }) {
				name = fmt.Sprintf("%s (%d).%s", instance, s.Port, kind)
			}
			text := s.Text
			if text == nil {
				text = []string{""} // RFC 6763, section 6.1
			}
			add(allTypes, dns.TypePTR, otherTTL, &dns.PTRResource{PTR: dns.MustNewName(kind)})
			add(kind, dns.TypePTR, otherTTL, &dns.PTRResource{PTR: dns.MustNewName(name)})
			add(name, dns.TypeSRV, hostTTL, &dns.SRVResource{Port: s.Port, Target: dns.MustNewName(host)})
			add(name, dns.TypeTXT, otherTTL, &dns.TXTResource{TXT: text})
			if addr.Is4() {
				add(host, dns.TypeA, hostTTL, &dns.AResource{A: addr.As4()})
			} else {
				add(host, dns.TypeAAAA, hostTTL, &dns.AAAAResource{AAAA: addr.As16()})
			}
		}
	}
	return records
}

func unique(r dns.Resource) bool { return r.Header.Class&topBit != 0 }

func sameName(a, b dns.Name) bool { return strings.EqualFold(a.String(), b.String()) }

func named(records []dns.Resource, name dns.Name) []dns.Resource {
	return slices.DeleteFunc(slices.Clone(records), func(r dns.Resource) bool { return !sameName(r.Header.Name, name) })
}

func same(a, b dns.Resource) bool {
	return sameName(a.Header.Name, b.Header.Name) && data(a) == data(b)
}

func holds(records []dns.Resource, r dns.Resource) bool {
	return slices.ContainsFunc(records, func(other dns.Resource) bool { return same(r, other) })
}

// data returns a record's type and content, in the order of RFC 6762, section 8.2.
func data(r dns.Resource) string {
	out := binary.BigEndian.AppendUint16(nil, uint16(r.Header.Type))
	switch body := r.Body.(type) {
	case *dns.AResource:
		out = append(out, body.A[:]...)
	case *dns.AAAAResource:
		out = append(out, body.AAAA[:]...)
	case *dns.PTRResource:
		out = appendName(out, body.PTR)
	case *dns.TXTResource:
		out = appendStrings(out, body.TXT)
	case *dns.SRVResource:
		for _, n := range []uint16{body.Priority, body.Weight, body.Port} {
			out = binary.BigEndian.AppendUint16(out, n)
		}
		out = appendName(out, body.Target)
	}
	return string(out)
}

func appendName(out []byte, name dns.Name) []byte {
	return appendStrings(out, strings.Split(name.String(), "."))
}

func appendStrings(out []byte, texts []string) []byte {
	for _, text := range texts {
		out = append(append(out, byte(len(text))), text...)
	}
	return out
}

// sortedData returns the data of records, for a comparison with another host's.
func sortedData(records []dns.Resource) (all []string) {
	for _, r := range records {
		all = append(all, data(r))
	}
	slices.Sort(all)
	return all
}

// absence returns the record which says that a name has only the types of its
// records, so that nobody waits for others (RFC 6762, section 6.1).
func absence(records []dns.Resource) dns.Resource {
	var types []byte
	for _, r := range records {
		for len(types) <= int(r.Header.Type/8) {
			types = append(types, 0)
		}
		types[r.Header.Type/8] |= 0x80 >> (r.Header.Type % 8)
	}
	header := records[0].Header
	header.Type, header.TTL = typeNSEC, hostTTL
	return dns.Resource{Header: header, Body: &dns.UnknownResource{Type: typeNSEC, Data: append(append(appendName(nil, header.Name), 0, byte(len(types))), types...)}}
}

// answersTo returns the records that a query asks for and does not show that it has.
func answersTo(query *dns.Message, records []dns.Resource) (answers []dns.Resource) {
	for _, q := range query.Questions {
		found := named(records, q.Name)
		if class := q.Class &^ topBit; len(found) == 0 || class != dns.ClassINET && class != dns.ClassANY {
			continue
		}
		wanted := slices.DeleteFunc(slices.Clone(found), func(r dns.Resource) bool { return q.Type != dns.TypeALL && q.Type != r.Header.Type })
		if len(wanted) == 0 && unique(found[0]) {
			wanted = append(wanted, absence(found))
		}
		for _, r := range wanted {
			known := func(k dns.Resource) bool { return same(k, r) && k.Header.TTL >= r.Header.TTL/2 }
			if !holds(answers, r) && !slices.ContainsFunc(query.Answers, known) {
				answers = append(answers, r)
			}
		}
	}
	return answers
}

// additionsTo returns what an asker would ask for next (RFC 6763, section 12).
func additionsTo(answers, records []dns.Resource) []dns.Resource {
	all := slices.Clone(answers)
	for i := 0; i < len(all); i++ {
		next := all[i].Header.Name
		switch body := all[i].Body.(type) {
		case *dns.PTRResource:
			next = body.PTR
		case *dns.SRVResource:
			next = body.Target
		}
		for _, r := range named(records, next) {
			if unique(r) && !holds(all, r) {
				all = append(all, r)
			}
		}
	}
	return all[len(answers):]
}

// plain returns records without their mark of uniqueness, and with a lifetime of at most ttl.
func plain(records []dns.Resource, ttl uint32) []dns.Resource {
	records = slices.Clone(records)
	for i := range records {
		records[i].Header.Class, records[i].Header.TTL = dns.ClassINET, min(ttl, records[i].Header.TTL)
	}
	return records
}
