package weir

import (
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"weir/bridge"
)

// Concern is something that an operator should look at.
type Concern struct {
	// Urgent means that messages are not getting through, or are at risk.
	Urgent bool `json:"urgent"`
	// Kind is store, bridge, queue, config, clock or certificate, and Name which one.
	Kind string `json:"kind"`
	Name string `json:"name,omitempty"`
	Text string `json:"text"`
}

const (
	certificateNotice = 30 * 24 * time.Hour
	outageNotice      = 24 // hours
	maxQueueConcerns  = 10
)

type concerns []Concern

func (c *concerns) add(when, urgent bool, kind, name, format string, args ...any) {
	if when {
		*c = append(*c, Concern{urgent, kind, name, fmt.Sprintf(format, args...)})
	}
}

// concerns lists what needs attention, the urgent first.
func (s *Status) concerns(deadLetters string) []Concern {
	c, full := concerns{}, fullness(s.Disk.UsedBytes, s.Disk.RoomBytes)
	c.add(s.StoreError != "", true, "store", "", "The store cannot write: %s", s.StoreError)
	c.add(full >= 0.8, full >= 0.95, "store", "", "The store is %.0f%% full. When it is full, messages are refused.", 100*full)
	if hours := s.OutageHours; hours != nil {
		c.add(*hours < outageNotice && len(s.Bridges) > 0, false, "store", "", "At this rate an outage of %.1f hours would fill the store, or a route.", *hours)
	}
	for _, damage := range s.Disk.Damage {
		c.add(true, true, "store", "", "Damaged data: %s", damage)
	}
	for _, b := range s.Bridges {
		c.addBridge(b)
	}
	before := len(c)
	for i := 0; i < len(s.Queues) && len(c)-before < maxQueueConcerns; i++ {
		q := &s.Queues[i]
		c.add(q.MaxMessages > 0 && q.Depth >= q.MaxMessages || q.MaxBytes > 0 && q.Refused["queue_full"] > 0 && q.Bytes > q.MaxBytes*9/10,
			true, "queue", q.Name, "%s is at its limit, and refuses messages.", q.Name)
		c.add(q.Orphaned, false, "queue", q.Name, "%s belongs to nothing any more, and holds %s: move or purge it.", q.Name, messages(q.Depth))
		c.add(q.Paused, false, "queue", q.Name, "%s is paused.", q.Name)
		c.add(q.Name == "queue/"+deadLetters && q.Depth > 0, false, "queue", q.Name, "%s holds %s that could not be delivered.", q.Name, messages(q.Depth))
	}
	c.add(s.Reload.Error != "", false, "config", "", "The configuration's files have been refused, and the earlier ones still apply: %s", s.Reload.Error)
	c.add(s.Reload.RolledBack, false, "config", "", "The configuration failed its trial, so the last good one runs.")
	if left := s.Reload.TrialSeconds; left != nil {
		c.add(true, false, "config", "", "The configuration is on trial: unless the uplink works in %v, the last good one returns.", time.Duration(*left)*time.Second)
	}
	c.add(!s.Clock.State.Believed(), false, "clock", "", "The system's clock is %s, so Weir goes on from the last time that it believed. Set it, or certificates may be refused.", s.Clock.State)
	for _, cert := range s.Certificates {
		left := time.Until(cert.At)
		c.add(left < certificateNotice, left < 0, "certificate", cert.File, "The certificate %s is valid until %s.", cert.File, cert.At.Format(time.DateOnly))
	}
	return append(slices.DeleteFunc(slices.Clone(c), func(one Concern) bool { return !one.Urgent }), slices.DeleteFunc(c, func(one Concern) bool { return one.Urgent })...)
}

func (c *concerns) addBridge(b bridge.Status) {
	switch b.State {
	case bridge.Paused:
		c.add(true, false, "bridge", b.Name, "The bridge %s is paused, with %s waiting.", b.Name, messages(b.Waiting))
	case bridge.Connecting:
		c.add(b.Error != "", true, "bridge", b.Name, "The bridge %s is down, with %s waiting: %s", b.Name, messages(b.Waiting), b.Error)
	default:
		c.add(b.Error != "", false, "bridge", b.Name, "The bridge %s: %s", b.Name, b.Error)
	}
	c.add(b.BudgetBytes > 0 && b.MonthBytes >= b.BudgetBytes, false, "bridge", b.Name, "The bridge %s has spent the month's budget, so only essential routes flow.", b.Name)
	c.add(b.WindowLimited, false, "bridge", b.Name, "For the bridge %s the server's window of %d is the limit: raise its Receive Maximum, or the bridge's connections.", b.Name, b.Window)
}

func messages(n uint64) string {
	if n == 1 {
		return "1 message"
	}
	return humanize.Comma(int64(n)) + " messages"
}
