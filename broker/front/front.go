// Package front is what the protocol front ends share: who is admitted, how
// replies wait for the disk, and how a subscription finds its queue.
package front

// One turn of a writer sends about this much, unless its transport.Gather is Small.
const (
	TurnMessages      = 1024
	TurnBytes         = 1 << 20
	SmallTurnMessages = 48
)
