package weir

import (
	"errors"
	"syscall"

	"weir/broker"
)

// Healthy reports why the gateway needs help, or nil. A dead uplink or a full disk is no such reason.
func (g *Gateway) Healthy() error {
	if g.isClosing() {
		return broker.ErrClosed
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
	const smallMessage = 64 << 10
	if err := g.Healthy(); err != nil {
		return err
	}
	tx := g.broker.Begin(nil)
	defer tx.End()
	if tx.Failure() != nil || g.store.Room() < smallMessage {
		return broker.ErrStoreFull
	}
	return nil
}
