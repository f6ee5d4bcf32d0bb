package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"weir"
	"weir/bridge"
	"weir/broker/admin"
)

func newBridges(t *target) *cobra.Command {
	list := command(t, "list", "List the bridges and their routes", func(r *run) error {
		bridges, err := ask[[]bridge.Status](r.Context(), t, "bridges", admin.None{})
		return show(r, bridges, err, func(out table) {
			out.row(count(len(bridges)) + " configured")
			printBridges(out, bridges)
			for _, b := range bridges {
				if b.Error != "" {
					out.row(b.Name + ": " + b.Error)
				}
			}
		})
	})
	named := []*cobra.Command{
		command(t, "pause BRIDGE", "Disconnect a bridge until it is resumed; it goes on keeping messages", func(r *run) error {
			return tell(r, "bridges/pause", weir.BridgeRequest{Bridge: r.args[0]}, "%s is paused", r.args[0])
		}),
		command(t, "resume BRIDGE", "Let a paused bridge connect", func(r *run) error {
			return tell(r, "bridges/resume", weir.BridgeRequest{Bridge: r.args[0]}, "%s is resumed", r.args[0])
		}),
		command(t, "switch BRIDGE [SERVER]", "Move a bridge to its next server, or to one by URL or number, until that fails", func(r *run) error {
			to, err := ask[weir.SwitchRequest](r.Context(), t, "bridges/switch", weir.SwitchRequest{Bridge: r.args[0], Server: r.args[1]})
			return show(r, to, err, func(out table) { out.row(to.Bridge + " is switching to " + to.Server) })
		}),
	}
	completing(t, 1, func(ctx context.Context, t *target, _ string) (names []string) {
		bridges, _ := ask[[]bridge.Status](ctx, t, "bridges", admin.None{}) // or there are none
		for _, b := range bridges {
			names = append(names, b.Name)
		}
		return names
	}, named...)
	return group("bridges", "bridge", "List, pause and switch bridges", append([]*cobra.Command{list}, named...)...)
}

func printBridges(t table, bridges []bridge.Status) {
	var routes []bridge.RouteStatus
	section(t, bridges, true, "BRIDGE,STATE,SERVER,WAITING,SENT,RECEIVED,TRAFFIC", func(b bridge.Status) []string {
		server, traffic := "-", weir.Size(b.TrafficBytes).String()
		if b.Server != "" {
			server = fmt.Sprintf("%s (%s)", b.Server, b.Protocol)
		}
		if b.BudgetBytes > 0 {
			traffic = fmt.Sprintf("%v of the month's %v", weir.Size(b.MonthBytes), weir.Size(b.BudgetBytes))
		}
		for _, route := range b.Routes {
			route.Name = b.Name + "/" + route.Name
			routes = append(routes, route)
		}
		return []string{b.Name, b.State + " for " + age(time.Since(b.Since).Seconds()), server, count(b.Waiting), count(b.Sent), count(b.Received), traffic}
	})
	section(t, routes, true, "ROUTE,ACCEPTED,DELIVERED,WAITING,DROPPED,MOVED,OLDEST,DRAINS IN", func(r bridge.RouteStatus) []string {
		delivered, drains := count(r.Delivered), cmp.Or(r.Problem, "not draining")
		if r.Downgraded > 0 {
			delivered += " (" + count(r.Downgraded) + " downgraded)"
		}
		if r.DrainSeconds != nil {
			drains = age(*r.DrainSeconds)
		}
		return []string{r.Name, count(r.Accepted), delivered, count(r.Waiting), causes(r.Dropped), causes(r.Moved), age(r.OldestSeconds), drains}
	})
}
