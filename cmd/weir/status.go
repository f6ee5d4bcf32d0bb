package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"weir"
	"weir/bridge"
	"weir/broker"
	"weir/broker/admin"
)

const (
	askTimeout = 10 * time.Second
	// shownRows is how many queues and clients the tables have without --all.
	shownRows = 15
)

func newStatus(t *target) *cobra.Command {
	var asJSON, all bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the running gateway's clients, rates, queues, bridges and disk",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, cancel := context.WithTimeout(cmd.Context(), askTimeout)
			defer cancel()
			status, err := ask[weir.Status](ctx, t, weir.StatusPath, struct{}{})
			if err != nil {
				return err
			}
			if asJSON {
				encoder := json.NewEncoder(cmd.OutOrStdout())
				encoder.SetIndent("", "  ")
				return encoder.Encode(status)
			}
			return printStatus(cmd.OutOrStdout(), &status, all)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON, with every queue and client")
	cmd.Flags().BoolVar(&all, "all", false, "list every queue and client")
	return cmd
}

// ask gets an answer from the running gateway.
func ask[Answer, Request any](ctx context.Context, t *target, path string, request Request) (answer Answer, err error) {
	file, err := t.read()
	if err != nil {
		return answer, err
	}
	dir, err := file.DataDir()
	if err != nil {
		return answer, err
	}
	if answer, err = admin.Call[Answer](ctx, dir, path, request); errors.Is(err, admin.ErrNotRunning) {
		err = fmt.Errorf("%w: start one, or give the --config or --data-dir that it has", err)
	}
	return answer, err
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

func printStatus(w io.Writer, s *weir.Status, all bool) error {
	t := table{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)}
	t.row("Gateway", fmt.Sprintf("%s, Weir %s, up %s", s.Name, s.Version, age(s.UptimeSeconds)))
	t.row("Listening", strings.Join(s.Listeners, ", "))
	t.row("Clients", fmt.Sprintf("%s connected, %s offline with a session", count(len(s.Clients)), count(s.OfflineSessions)))
	t.row("Received", fmt.Sprintf("%s/s, %s in all", humanize.CommafWithDigits(s.ReceivedPerSecond, 1), count(s.Received)))
	t.row("Delivered", fmt.Sprintf("%s/s, %s in all", humanize.CommafWithDigits(s.DeliveredPerSecond, 1), count(s.Delivered)))
	t.row("Dropped", causes(s.Dropped))
	t.row("Refused", causes(s.Refused))
	t.row("Moved", causes(s.Moved))
	t.row("Disk", fmt.Sprintf("%v used, room for %v, in %s", weir.Size(s.Disk.UsedBytes), weir.Size(s.Disk.RoomBytes), s.Disk.Dir))
	if s.StoreError != "" {
		t.row("FAILING", s.StoreError)
	}
	for _, damage := range s.Disk.Damage {
		t.row("DAMAGE", damage)
	}
	printBridges(t, s.Bridges)
	section(t, s.Queues, all, "QUEUE,DEPTH,SIZE,OLDEST,CONSUMERS,DROPPED,REFUSED,MOVED", func(q broker.QueueStatus) []string {
		name, oldest := q.Name, "-"
		if q.Orphaned {
			name += " (orphaned)"
		}
		if q.Depth > 0 {
			oldest = age(q.OldestSeconds)
		}
		return []string{name, count(q.Depth), weir.Size(q.Bytes).String(), oldest, count(q.Consumers), causes(q.Dropped), causes(q.Refused), causes(q.Moved)}
	})
	section(t, s.Clients, all, "CLIENT,FROM,PROTOCOL,CONNECTED", func(c weir.Client) []string {
		return []string{c.ID, c.Remote, c.Protocol, age(time.Since(c.Since).Seconds())}
	})
	return t.Flush()
}

func printBridges(t table, bridges []bridge.Status) {
	var routes []bridge.RouteStatus
	var notes []string
	section(t, bridges, true, "BRIDGE,STATE,SERVER,WAITING,SENT,RECEIVED,TRAFFIC", func(b bridge.Status) []string {
		server, traffic := "-", weir.Size(b.TrafficBytes).String()
		if b.Server != "" {
			server = fmt.Sprintf("%s (%s)", b.Server, b.Protocol)
		}
		if b.BudgetBytes > 0 {
			traffic = fmt.Sprintf("%v of the month's %v", weir.Size(b.MonthBytes), weir.Size(b.BudgetBytes))
		}
		for note, holds := range map[string]bool{
			b.Error: b.Error != "",
			"the month's budget is spent, so only essential routes flow":                                                             b.BudgetBytes > 0 && b.MonthBytes >= b.BudgetBytes,
			fmt.Sprintf("the server's window of %d is the limit: raise its Receive Maximum, or this bridge's connections", b.Window): b.WindowLimited,
		} {
			if holds {
				notes = append(notes, b.Name+": "+note)
			}
		}
		for _, route := range b.Routes {
			route.Name = b.Name + "/" + route.Name
			routes = append(routes, route)
		}
		return []string{b.Name, b.State + " for " + age(time.Since(b.Since).Seconds()), server, count(b.Waiting), count(b.Sent), count(b.Received), traffic}
	})
	for _, note := range slices.Sorted(slices.Values(notes)) {
		t.row(note)
	}
	section(t, routes, true, "ROUTE,ACCEPTED,DELIVERED,WAITING,DROPPED,MOVED,OLDEST,DRAINS IN", func(r bridge.RouteStatus) []string {
		delivered, drains := count(r.Delivered), "not draining"
		if r.Downgraded > 0 {
			delivered += " (" + count(r.Downgraded) + " downgraded)"
		}
		if r.DrainSeconds != nil {
			drains = age(*r.DrainSeconds)
		}
		return []string{r.Name, count(r.Accepted), delivered, count(r.Waiting), causes(r.Dropped), causes(r.Moved), age(r.OldestSeconds), drains}
	})
}

func count[T int | uint64](n T) string { return humanize.Comma(int64(n)) }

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
