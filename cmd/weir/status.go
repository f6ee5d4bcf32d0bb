package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"weir"
	"weir/broker/admin"
)

const (
	askTimeout = 10 * time.Second
	// shownRows is how many queues and clients the tables have without --all.
	shownRows = 15
)

func newStatus(t *target) *cobra.Command {
	var all bool
	cmd := command(t, "status", "Show the running gateway's clients, rates, queues, bridges and disk", func(r *run) error {
		ctx, cancel := context.WithTimeout(r.Context(), askTimeout)
		defer cancel()
		status, err := ask[weir.Status](ctx, t, "status", admin.None{})
		return show(r, status, err, func(out table) { printStatus(out, &status, all) })
	})
	cmd.Flags().BoolVar(&all, "all", false, "list every queue and client, as --json does")
	return cmd
}

func newHealth(t *target) *cobra.Command {
	return command(t, "health", "Exit with 0 if the gateway is healthy, which it is with a dead uplink or a full disk too", func(r *run) error {
		ctx, cancel := context.WithTimeout(r.Context(), askTimeout)
		defer cancel()
		r.SetContext(ctx)
		return tell(r, "health", admin.None{}, "healthy")
	})
}

// table writes rows of text that may come from anybody.
type table struct{ *tabwriter.Writer }

func (t table) row(cells ...string) {
	for i := range cells {
		cells[i] = printable(cells[i])
	}
	fmt.Fprintln(t, strings.TrimRight(strings.Join(cells, "\t"), "\t"))
}

// section lists the first items under a heading, and says how many are left out.
func section[T any](t table, items []T, all bool, heading string, cells func(T) []string) {
	if len(items) == 0 {
		return
	}
	t.row()
	t.row(strings.Split(heading, ",")...)
	for i, item := range items {
		if i == shownRows && !all {
			t.row(fmt.Sprintf("(%d more: add --all)", len(items)-i))
			break
		}
		t.row(cells(item)...)
	}
}

func printStatus(t table, s *weir.Status, all bool) {
	var urls []string
	for _, l := range s.Listeners {
		urls = append(urls, l.URL)
	}
	disk := fmt.Sprintf("%v used, room for %v, in %s", weir.Size(s.Disk.UsedBytes), weir.Size(s.Disk.RoomBytes), s.Disk.Dir)
	if s.OutageHours != nil {
		disk += fmt.Sprintf("; it holds an outage of %s hours at this rate", humanize.CommafWithDigits(*s.OutageHours, 1))
	}
	t.row("Gateway", fmt.Sprintf("%s, Weir %s, up %s", s.Name, s.Version, age(s.UptimeSeconds)))
	t.row("Listening", strings.Join(urls, ", "))
	t.row("Clients", fmt.Sprintf("%s connected, %s asleep, %s offline with a session", count(s.Connected), count(s.Asleep), count(s.OfflineSessions)))
	t.row("Received", fmt.Sprintf("%s/s, %s in all", humanize.CommafWithDigits(s.ReceivedPerSecond, 1), count(s.Received)))
	t.row("Delivered", fmt.Sprintf("%s/s, %s in all", humanize.CommafWithDigits(s.DeliveredPerSecond, 1), count(s.Delivered)))
	t.row("Dropped", causes(s.Dropped))
	t.row("Refused", causes(s.Refused))
	t.row("Moved", causes(s.Moved))
	if s.FailedLogins+s.Denied > 0 {
		t.row("Denied", fmt.Sprintf("%s logins, %s", count(s.FailedLogins), messages(s.Denied)))
	}
	t.row("Disk", disk)
	for _, concern := range s.Attention {
		t.row(map[bool]string{true: "URGENT", false: "Note"}[concern.Urgent], concern.Text)
	}
	printBridges(t, s.Bridges)
	section(t, s.Queues, all, queueHeading, queueCells)
	section(t, s.Clients, all, clientHeading, clientCells)
}

func count[T int | uint64](n T) string { return humanize.Comma(int64(n)) }

func counted[T int | uint64](n T, thing string) string {
	return count(n) + " " + english.PluralWord(int(min(n, 2)), thing, "")
}

func age(seconds float64) string {
	const day = 24 * time.Hour
	d := time.Duration(max(0, seconds)) * time.Second
	if d >= 2*day {
		return fmt.Sprintf("%dd%dh", d/day, d%day/time.Hour)
	}
	return d.String()
}

func causes(counts map[string]uint64) string {
	var parts []string
	for _, cause := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, count(counts[cause])+" "+cause)
	}
	return cmp.Or(strings.Join(parts, ", "), "none")
}
