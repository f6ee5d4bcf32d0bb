package weir

import (
	"weir/bridge"
	"weir/broker"
)

// What a Summary says of the bridges together.
const (
	UplinkNone    = "none"    // there is no bridge
	UplinkUp      = "up"      // every one is connected
	UplinkPartial = "partial" // some are
	UplinkDown    = "down"    // none is, and some are trying
	UplinkPaused  = "paused"  // every one is paused
)

// Summary is whether data is getting through. Unlike a Status, it costs the same
// however many clients and queues there are.
type Summary struct {
	Uplink string
	// Backlog is how many messages wait for the bridges.
	Backlog uint64
	Bridges []bridge.Status
	// StoreFull means that the store is refusing messages, for want of room or because its disk fails.
	StoreFull bool
	Metered   bool
	Clock     broker.ClockStatus
}

// Summary returns a snapshot.
func (g *Gateway) Summary() Summary {
	s := Summary{Bridges: g.Bridges(), StoreFull: g.storeFull(), Metered: g.metered.Load(), Clock: g.broker.Clock()}
	states := map[string]int{}
	for _, b := range s.Bridges {
		s.Backlog += b.Waiting
		states[b.State]++
	}
	switch all := len(s.Bridges); {
	case all == 0:
		s.Uplink = UplinkNone
	case states[bridge.Connected] == all:
		s.Uplink = UplinkUp
	case states[bridge.Connected] > 0:
		s.Uplink = UplinkPartial
	case states[bridge.Connecting] > 0:
		s.Uplink = UplinkDown
	default:
		s.Uplink = UplinkPaused
	}
	return s
}

// SetClockSynchronized passes on a time service's word on the system's clock.
func (g *Gateway) SetClockSynchronized(synchronized bool) {
	g.broker.SetClockSynchronized(synchronized)
}
