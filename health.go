package weir

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"weir/broker"
)

const (
	// maxStall is longer than the slowest card takes over a sync.
	maxStall = 30 * time.Second
	// smallMessage is the room below which a store counts as full.
	smallMessage = 64 << 10
)

// Stalled returns for how long the gateway has made no progress with a write. It
// does not return while routing is stuck. A full disk or a dead uplink is no stall.
func (g *Gateway) Stalled() time.Duration { return g.broker.Stalled() }

// Healthy reports why the gateway needs help, or nil. A dead uplink or a full disk is no such reason.
func (g *Gateway) Healthy() error {
	if g.isClosing() {
		return broker.ErrClosed
	}
	if stalled := g.Stalled(); stalled > maxStall {
		return fmt.Errorf("the store has not answered for %v", stalled.Round(time.Second))
	}
	tx := g.broker.Begin(nil)
	defer tx.End()
	if err := tx.Failure(); !errors.Is(err, syscall.ENOSPC) {
		return err
	}
	return nil
}

// Ready reports why the gateway would refuse a message that it must keep, or nil.
func (g *Gateway) Ready() error {
	if err := g.Healthy(); err != nil {
		return err
	}
	if g.storeFull() {
		return broker.ErrStoreFull
	}
	return nil
}

func (g *Gateway) storeFull() bool {
	tx := g.broker.Begin(nil)
	defer tx.End()
	return tx.Failure() != nil || g.store.Room() < smallMessage
}
