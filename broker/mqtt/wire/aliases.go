package wire

import "strings"

// Aliases gives topic aliases to the first topics that a connection sends.
type Aliases struct {
	// Max is how many the peer takes.
	Max   int
	given map[string]uint16
}

// Shorten gives a message its topic's alias, unless that would take it over a
// packet size that is not 0.
func (a *Aliases) Shorten(m *Message, maxPacket int) {
	const aliasSize = 3 + 2 // the property, and what it may add to two lengths
	const longest = 256     // topic that is worth remembering
	if a.Max == 0 || len(m.Topic) > longest || maxPacket > 0 && m.Size(V5)+aliasSize > maxPacket {
		return
	}
	if m.Alias = a.given[m.Topic]; m.Alias != 0 {
		m.Topic = ""
	} else if len(a.given) < a.Max {
		if a.given == nil {
			a.given = map[string]uint16{}
		}
		m.Alias = uint16(len(a.given) + 1)
		a.given[strings.Clone(m.Topic)] = m.Alias
	}
}
