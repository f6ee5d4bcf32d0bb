package gateway_test

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"weir/broker"
	"weir/broker/auth"
	"weir/broker/stomp"
	"weir/broker/transport"
	"weir/storage"
	. "weir/test/harness"
)

// frail is a STOMP server on a store whose commits can be made to fail.
type frail struct {
	*storage.Store
	failing atomic.Bool
	// While slow is set, a read of more than one entry counts itself, and waits for it to close.
	slow   atomic.Pointer[chan struct{}]
	reads  atomic.Int32
	broker *broker.Broker
	server *stomp.Server
	at     string
}

func (f *frail) Commit(c *broker.Commit) error {
	if f.failing.Load() {
		return errors.New("input/output error")
	}
	return f.Store.Commit(c)
}

func (f *frail) Read(queue, from uint64, limit int64) (broker.Page, error) {
	if slow := f.slow.Load(); slow != nil && limit > 1 {
		f.reads.Add(1)
		<-*slow
	}
	return f.Store.Read(queue, from, limit)
}

func startFrail(t *testing.T) *frail {
	t.Helper()
	t.Parallel()
	_, log := NewLog(t)
	f := &frail{Store: Must(storage.Open(storage.Options{Dir: t.TempDir(), MaxMessage: 1 << 20, Log: log}))(t)}
	door := auth.NewRealm(auth.Policy{}, log).NewDoor()
	door.SetRules(auth.Rules{Anonymous: true})
	f.broker = Must(broker.New(f, broker.Options{Log: log, Authority: door.Realm, Defaults: broker.QueueOptions{ExpiryAddress: "expired"}}))(t)
	f.server = stomp.NewServer(f.broker, stomp.Options{Log: log})
	l := Must(transport.Listen(transport.ListenOptions{Endpoint: Must(transport.ParseEndpoint("stomp://127.0.0.1:0"))(t), Log: log}))(t)
	go l.Serve(func(c *transport.Conn) { f.server.Serve(c, door) }, nil)
	f.at = l.Endpoint().Address()
	t.Cleanup(func() {
		f.failing.Store(false)
		l.Close()
		f.server.Close()
		_, _ = f.broker.Close(), f.Close()
	})
	return f
}

func (f *frail) awaitFailure(t *testing.T) {
	t.Helper()
	Eventually(t, "a commit has failed", func() bool { return f.broker.Status().StoreError != "" })
}

func TestSendBesideAnAckGetsNoReceiptFromAFailedCommit(t *testing.T) {
	f := startFrail(t)
	c := ConnectStomp(t, f.at).Subscribe("/topic/mark", "id:1").Send("/queue/in", "job").Subscribe("/queue/in", "ack:client")
	other, m := ConnectStomp(t, f.at), c.Take("job")
	f.failing.Store(true)
	c.Raw("SEND\ndestination:/queue/out\nreceipt:send\n\nresult\x00ACK\nid:" + m.Get("ack") + "\nreceipt:ack\n\n\x00")
	f.awaitFailure(t)
	other.Send("/topic/mark", "before any receipt", "persistent:false")
	c.Take("before any receipt")
	f.failing.Store(false)
	Equal(t, "receipt-id", c.Expect("RECEIPT").Get("receipt-id"), "send")
}

func TestAckAloneGetsItsReceiptFromAFailedCommit(t *testing.T) {
	f := startFrail(t)
	c := ConnectStomp(t, f.at).Send("/queue/in", "job").Subscribe("/queue/in", "ack:client")
	m := c.Take("job")
	f.failing.Store(true)
	c.Settle("ACK", m)
}

func TestStompStopsWhileAReceiptWaitsOnAFailingDisk(t *testing.T) {
	f := startFrail(t)
	c := ConnectStomp(t, f.at).Send("/queue/in", "job")
	f.failing.Store(true)
	c.Frame("SEND", "x", "destination:/queue/in", "receipt:1")
	f.awaitFailure(t)
	var stopped atomic.Bool
	go func() {
		f.server.Close()
		stopped.Store(true)
	}()
	Eventually(t, "it has stopped", stopped.Load)
}

func TestNonPersistentPartOfATransactionWaitsForTheCommit(t *testing.T) {
	f := startFrail(t)
	watcher := ConnectStomp(t, f.at).Subscribe("/topic/t").Subscribe("/topic/mark", "id:1")
	c := ConnectStomp(t, f.at).Do("BEGIN", "", "transaction:t").Send("/queue/a", "x", "transaction:t")
	c.Send("/topic/t", "part", "transaction:t", "persistent:false")
	f.failing.Store(true)
	c.Frame("COMMIT", "", "transaction:t")
	f.awaitFailure(t)
	ConnectStomp(t, f.at).Send("/topic/mark", "mark", "persistent:false")
	watcher.Take("mark")
	f.failing.Store(false)
	watcher.Take("part")
}

func TestScheduledMessagesDoNotWaitForTheSearchForExpiredOnes(t *testing.T) {
	f := startFrail(t)
	slow := make(chan struct{})
	defer close(slow)
	f.slow.Store(&slow)
	c := ConnectStomp(t, f.at).Send("/queue/backlog", "stays").Send("/queue/backlog", "goes", "expiration:1")
	Eventually(t, "the backlog is being read", func() bool { return f.reads.Load() > 0 })
	c.Subscribe("/queue/q").Send("/queue/q", "due", "x-delay:10").Take("due")
}

// clog sends more to a destination than a socket holds, and returns how many messages.
func clog(c *Stomp, destination string) int {
	const count = 1500
	for i := range count - 1 {
		c.Frame("SEND", fmt.Sprintf("%-10000d", i), "destination:"+destination)
	}
	c.Send(destination, fmt.Sprint(count-1))
	return count
}

func TestAutoAckKeepsWhatWasNotWrittenAtShutdown(t *testing.T) {
	s := startSite(t, "")
	count, c, seen := clog(s.stomp(), "/queue/q"), s.stomp(), map[string]bool{}
	c.Frame("SUBSCRIBE", "", "id:0", "destination:/queue/q")
	var last uint64
	var still int
	Eventually(t, "the writer is blocked", func() bool {
		q := s.Queue("queue/q")
		if still++; q.InFlight == 0 || q.Delivered != last {
			last, still = q.Delivered, 0
		}
		return still > 20
	})
	s.Restart()
	for m, err := c.Next(); err == nil && m.Command == "MESSAGE"; m, err = c.Next() {
		seen[strings.TrimSpace(string(m.Body))] = true
	}
	left := s.Queue("queue/q").Depth
	c = s.stomp().Subscribe("/queue/q")
	for range left {
		seen[strings.TrimSpace(string(c.Message().Body))] = true
	}
	Equal(t, "messages", len(seen), count)
}

func TestDurableSubscriptionEndsWhileItsMessagesAreBeingWritten(t *testing.T) {
	s := startSite(t, "")
	c := s.stomp("client-id:c").Subscribe("/topic/t", "durable-subscription-name:d")
	clog(s.stomp(), "/topic/t")
	c.Frame("UNSUBSCRIBE", "", "id:0")
	c.Do("UNSUBSCRIBE", "", "id:0", "durable-subscription-name:d")
	Equal(t, "queues", len(s.Status().Queues), 0)
}

func TestCommitFailsWholeIfAnAcknowledgedMessageHasGoneBack(t *testing.T) {
	s := startSite(t, "")
	c := s.stomp().Send("/queue/in", "job").Subscribe("/queue/in", "ack:client-individual").Do("BEGIN", "", "transaction:t")
	c.Settle("ACK", c.Take("job"), "transaction:t").Send("/queue/out", "result", "transaction:t").Do("UNSUBSCRIBE", "", "id:0")
	c.Frame("COMMIT", "", "transaction:t")
	c.Failed("no longer held")
	Equal(t, "depths", []uint64{s.Queue("queue/in").Depth, s.Queue("queue/out").Depth}, []uint64{1, 0})
}
