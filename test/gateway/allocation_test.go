package gateway_test

import (
	"io"
	"runtime"
	"testing"

	. "weir/test/harness"
)

// It is not parallel, as it counts what the whole process allocates.
func TestMessagesAreRoutedStoredAndDeliveredWithNoAllocationOfTheirOwn(t *testing.T) {
	const bursts, each = 100, 1000
	g := Start(t, "")
	Connect(t, g.Address, 4, "offline", Persistent).Subscribe("a", 1).Leave()
	pub, sub := Connect(t, g.Address, 4, "pub"), Connect(t, g.Address, 4, "sub").Subscribe("a", 0)
	m, delivery := Text("a", 1, "21.5"), Text("a", 0, "21.5")
	var burst []byte
	for m.ID = 1; m.ID <= each; m.ID++ {
		burst = m.Append(burst, 4)
	}
	acks, deliveries := make([]byte, 4*each), make([]byte, delivery.Size(4)*each)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for range bursts {
		pub.Send(burst)
		Must(io.ReadFull(pub.Conn, acks))(t)
		Must(io.ReadFull(sub.Conn, deliveries))(t)
	}
	runtime.ReadMemStats(&after)
	perBurst := (after.Mallocs - before.Mallocs) / bursts
	if t.Logf("%d allocations for %d messages", perBurst, each); perBurst > each/2 {
		t.Error("that is over the budget")
	}
}
