package weir

import (
	"context"
	"fmt"
	"time"

	"weir/broker/admin"
)

// The paths of the API on the data folder's socket.
const (
	StatusPath = "/api/status"
	ReplayPath = "/api/replay"
	RetryPath  = "/api/retry"
)

// ReplayRequest is Gateway.Replay's arguments.
type ReplayRequest struct {
	Queue  string   `json:"queue"`
	Within Duration `json:"within"`
}

// RetryRequest is Gateway.Retry's arguments.
type RetryRequest struct {
	Queue    string `json:"queue"`
	Selector string `json:"selector"`
}

func (g *Gateway) routeAPI() {
	admin.Handle(g.admin, RetryPath, func(ctx context.Context, r RetryRequest) (Retried, error) { return g.Retry(ctx, r.Queue, r.Selector) })
	admin.Handle(g.admin, StatusPath, func(context.Context, struct{}) (Status, error) { return g.Status(), nil })
	admin.Handle(g.admin, ReplayPath, func(ctx context.Context, r ReplayRequest) (uint64, error) {
		count, err := g.Replay(ctx, r.Queue, time.Duration(r.Within))
		if err != nil && count > 0 {
			err = fmt.Errorf("after %d messages: %w", count, err)
		}
		return count, err
	})
}
