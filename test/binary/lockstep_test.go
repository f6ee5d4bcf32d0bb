package binary_test

import (
	"testing"
	"time"

	"weir/internal/load"
	. "weir/test/harness"
)

// Clients that all wait for answers send nothing more, so one missed event would stop them for good.
func TestBusyClientsInLockstepAreNeverLeftWaiting(t *testing.T) {
	stream := load.Stream{Publishers: 10, Subscribers: 1, QoS: 1, Window: 100, Readings: load.NewReadings(128), Duration: 3 * time.Second}
	crowd := load.NewCrowd(load.Target{URL: startWeir(t, "").URL()}, stream, 5*time.Second)
	defer crowd.Close()
	Check(t, crowd.Join())
	Check(t, crowd.Publish(t.Context()))
}
