package main

import (
	"errors"
	"net/netip"
	"os"

	"github.com/spf13/cobra"

	"weir"
	"weir/broker/admin"
	"weir/broker/transport"
)

func newConsole(t *target) *cobra.Command {
	return command(t, "console", "Print a link that opens the web console, once", func(r *run) error {
		status, err := ask[weir.Status](r.Context(), t, "status", weir.StatusRequest{Brief: true})
		if err != nil {
			return err
		}
		ticket, err := ask[admin.Ticket](r.Context(), t, "ticket", admin.None{})
		var links []string
		for _, l := range status.Listeners {
			if e, _ := transport.ParseEndpoint(l.URL); e.Protocol == transport.HTTP { // the gateway has read it
				if ip, notIP := netip.ParseAddr(e.Host); notIP == nil && ip.IsUnspecified() {
					e.Host, _ = os.Hostname() // it has one
				}
				links = append(links, e.String()+"/#ticket="+ticket.Ticket)
			}
		}
		if links == nil {
			return errors.New(`the gateway has no HTTP listener: add [[listener]] with url = "` + weir.DefaultHTTP + `"`)
		}
		return show(r, links, err, func(out table) {
			for _, link := range links {
				out.row(link)
			}
		})
	})
}
