package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"weir"
	"weir/broker/admin"
	"weir/broker/front"
)

const clientHeading = "CLIENT,USER,FROM,PROTOCOL,STATE"

func clientCells(c weir.Client) []string {
	return []string{c.ID, cmp.Or(c.User, "-"), cmp.Or(c.Remote, "-"), c.Protocol, c.State + " for " + age(time.Since(c.Since).Seconds())}
}

func newClients(t *target) *cobra.Command {
	var request weir.ClientsRequest
	list := pagingFlags(command(t, "list", "List the clients and the offline sessions", func(r *run) error {
		page, err := ask[admin.Listing[weir.Client]](r.Context(), t, "clients", request)
		return show(r, page, err, func(out table) { listing(out, page, request.Paging, clientHeading, clientCells) })
	}), &request.Paging)
	list.Flags().StringVar(&request.State, "state", "", "list only those in this `state`: connected, asleep or offline")
	inspect := command(t, "inspect ID", "Show a client and its subscriptions", func(r *run) error {
		detail, err := ask[front.ClientDetail](r.Context(), t, "clients/inspect", weir.ClientRequest{ID: r.args[0]})
		return show(r, detail, err, func(out table) {
			listing(out, admin.Listing[weir.Client]{Items: []weir.Client{detail.Client}}, admin.Paging{}, clientHeading, clientCells)
			section(out, detail.Subscriptions, true, "SUBSCRIPTION,QOS,QUEUE,SELECTOR", func(s front.Subscribed) []string {
				return []string{s.Filter, fmt.Sprint(s.QoS), s.Queue, s.Selector}
			})
		})
	})
	disconnect := command(t, "disconnect ID", "Close a client's connection, and keep its session", func(r *run) error {
		return tell(r, "clients/disconnect", weir.ClientRequest{ID: r.args[0]}, "%s is disconnected", r.args[0])
	})
	end := destructive(command(t, "end ID", "Disconnect a client, and discard its MQTT session with its messages", func(r *run) error {
		request := weir.ClientRequest{ID: r.args[0]}
		if _, err := ask[front.ClientDetail](r.Context(), t, "clients/inspect", request); err != nil {
			return err
		}
		q, _ := inspectQueue(r, "session/"+request.ID) // a STOMP client has none
		if err := r.confirm("End the session of %s, and discard its subscriptions and %s?", request.ID, messages(q.Depth)); err != nil {
			return err
		}
		return tell(r, "clients/end", request, "The session of %s has ended", request.ID)
	}))
	completing(t, 1, func(ctx context.Context, t *target, start string) (names []string) {
		page, _ := ask[admin.Listing[weir.Client]](ctx, t, "clients", admin.Paging{Search: start}) // or there are none
		for _, c := range page.Items {
			names = append(names, c.ID)
		}
		return names
	}, inspect, disconnect, end)
	return group("clients", "client", "List, inspect and disconnect clients", list, inspect, disconnect, end)
}
