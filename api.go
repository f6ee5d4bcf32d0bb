package weir

import (
	"fmt"
	"net/http"
	"slices"

	"weir/bridge"
	"weir/broker/admin"
	"weir/broker/front"
)

// StatusRequest asks for a snapshot.
type StatusRequest struct {
	Brief bool `json:"brief,omitempty" doc:"Leave out the clients, and all but the deepest queues"`
}

// ClientsRequest asks for a page of clients.
type ClientsRequest struct {
	admin.Paging
	State string `json:"state,omitempty" doc:"Only those that are connected, asleep or offline"`
}

// ClientRequest names a client.
type ClientRequest struct {
	ID string `json:"id"`
}

// BridgeRequest names a bridge.
type BridgeRequest struct {
	Bridge string `json:"bridge"`
}

// SwitchRequest names a bridge and one of its servers.
type SwitchRequest struct {
	Bridge string `json:"bridge"`
	Server string `json:"server,omitempty" doc:"Its URL, or its number from 1; the next one by default"`
}

// briefQueues is how many a brief status has.
const briefQueues = 20

func (g *Gateway) routeAPI() {
	type none = admin.None
	read := func(path, summary string) admin.Op { return admin.Op{Path: path, Summary: summary} }
	change := func(path, summary string) admin.Op { return admin.Op{Path: path, Summary: summary, Changes: true} }
	admin.Handle(g.admin, read("status", "Give a snapshot of the gateway"), func(_ *admin.Request, r StatusRequest) (Status, error) {
		s := g.Status()
		if r.Brief {
			s.Clients, s.Queues = []Client{}, s.Queues[:min(len(s.Queues), briefQueues)]
		}
		return s, nil
	})
	admin.Handle(g.admin, read("history", "Give the counts of the last 15 minutes, 2 seconds apart"), func(*admin.Request, none) ([]Sample, error) {
		return g.monitor.history(), nil
	})
	admin.Handle(g.admin, read("health", "Fail with the reason unless the gateway is healthy"), func(*admin.Request, none) (none, error) {
		return none{}, g.Healthy()
	})
	admin.Handle(g.admin, read("clients", "List the clients and the offline sessions"), g.listClients)
	admin.Handle(g.admin, read("clients/inspect", "Describe a client and its subscriptions"), g.inspectClient)
	admin.Handle(g.admin, change("clients/disconnect", "Close a client's connection, and keep its session"), func(_ *admin.Request, r ClientRequest) (none, error) {
		return none{}, g.disconnect(r.ID, false)
	})
	admin.Handle(g.admin, change("clients/end", "Disconnect a client, and discard its MQTT session with its messages"), func(_ *admin.Request, r ClientRequest) (none, error) {
		return none{}, g.disconnect(r.ID, true)
	})
	admin.Handle(g.admin, read("bridges", "List the bridges"), func(*admin.Request, none) ([]bridge.Status, error) { return g.Bridges(), nil })
	admin.Handle(g.admin, change("bridges/pause", "Disconnect a bridge, which goes on keeping messages"), func(_ *admin.Request, r BridgeRequest) (none, error) {
		return none{}, g.PauseBridge(r.Bridge)
	})
	admin.Handle(g.admin, change("bridges/resume", "Let a paused bridge connect"), func(_ *admin.Request, r BridgeRequest) (none, error) {
		return none{}, g.ResumeBridge(r.Bridge)
	})
	admin.Handle(g.admin, change("bridges/switch", "Move a bridge to one of its servers, until that fails"), func(_ *admin.Request, r SwitchRequest) (SwitchRequest, error) {
		b, err := g.bridge(r.Bridge)
		if err == nil {
			r.Server, err = b.Switch(r.Server)
		}
		return r, err
	})
	admin.Handle(g.admin, change("reload", "Read the configuration again, and apply all of it or none"), func(_ *admin.Request, r ReloadOptions) (ReloadStatus, error) {
		err := g.ReloadWith(r)
		return g.ReloadStatus(), err
	})
	admin.HandleStream[[]byte](g.admin, admin.Op{Path: "backup", Summary: "Give a consistent copy of the store, for weir restore", Gives: "application/octet-stream"}, g.serveBackup)
	g.admin.Page("/metrics", false, g.serveMetrics)
	g.admin.Page("/healthz", true, probe(g.Healthy))
	g.admin.Page("/readyz", true, probe(g.Ready))
}

func (g *Gateway) listClients(_ *admin.Request, r ClientsRequest) (admin.Listing[Client], error) {
	if !slices.Contains([]string{"", "connected", "asleep", "offline"}, r.State) {
		return admin.Listing[Client]{}, fmt.Errorf("the state is connected, asleep or offline, not %.40q", r.State)
	}
	all := slices.DeleteFunc(g.clients(), func(c Client) bool { return r.State != "" && c.State != r.State })
	return admin.PageOf(all, r.Paging, func(c Client) string { return c.ID + " " + c.User + " " + c.Remote }), nil
}

func noClient(id string) error { return fmt.Errorf("%w client as %.80q", admin.ErrNotFound, id) }

func (g *Gateway) inspectClient(_ *admin.Request, r ClientRequest) (front.ClientDetail, error) {
	detail, found := g.mqtt.Inspect(r.ID)
	if !found {
		detail, found = g.stomp.Inspect(r.ID)
	}
	if detail.Subscriptions = append([]front.Subscribed{}, detail.Subscriptions...); !found {
		return detail, noClient(r.ID)
	}
	return detail, nil
}

func (g *Gateway) disconnect(id string, endSession bool) error {
	if overMQTT := g.mqtt.Disconnect(id, endSession); !g.stomp.Disconnect(id) && !overMQTT {
		return fmt.Errorf("%w%s", noClient(id), map[bool]string{false: " that is connected"}[endSession])
	}
	_ = g.broker.Flush() // a store that cannot write is reported by itself
	return nil
}

// streamWriter writes the pieces of a stream.
type streamWriter struct {
	http.ResponseWriter
	request *admin.Request
}

func (w streamWriter) Write(piece []byte) (int, error) {
	if err := w.request.Context().Err(); err != nil {
		return 0, err
	}
	return len(piece), admin.Send(w.ResponseWriter, piece)
}

func (g *Gateway) serveBackup(w http.ResponseWriter, c *admin.Request, _ admin.None) error {
	g.log.Info("management call", "call", "backup", "by", c.By)
	_ = g.broker.Flush() // a store that cannot write is the more worth copying
	if err := g.store.Backup(streamWriter{w, c}); err != nil {
		g.admin.Abort(c, err)
	}
	return nil
}

// probe answers whether a check holds. Anybody may ask, so it gives no detail.
func probe(check func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if check() != nil {
			http.Error(w, "failing: see weir status", http.StatusServiceUnavailable)
		} else {
			fmt.Fprintln(w, "ok")
		}
	}
}
