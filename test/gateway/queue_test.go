package gateway_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"weir"
	"weir/broker/mqtt/wire"
	"weir/broker/props"
	. "weir/test/harness"
)

const jobsQueue = "[[queue]]\nname = \"jobs\"\naddress = \"plant/jobs\"\n"

func TestDeclaredQueuesTakeMQTTAndServeASharedSubscription(t *testing.T) {
	s := startSite(t, jobsQueue+"[[queue]]\nname = \"audit\"\naddress = \"plant/#\"\nrouting = \"multicast\"\nselector = \"line = 7\"")
	pub, watcher := Connect(t, s.Address, 5, "pub"), Connect(t, s.Address, 5, "watcher").Subscribe("plant/jobs", 1)
	pub.Publish(Text("plant/jobs", 0, "a"))
	pub.Publish(wire.Message{Topic: "plant/jobs", QoS: 2, Payload: []byte("b"), Props: props.AppendUser(nil, "line", "7.0")})
	watcher.Take("a")
	s.stomp().Send("/queue/jobs", "by name").Send("/queue/plant.jobs", "by address").Send("/topic/plant.jobs", "multicast", "line:7")
	s.Restart()
	worker := Connect(t, s.Address, 4, "worker").Subscribe("$share/workers/plant/jobs", 1)
	worker.Take("a")
	worker.Take("b")
	worker.Message()
	Check(t, worker.Close())
	c := s.stomp().Subscribe("/queue/plant/jobs")
	got := map[string]string{}
	for range 2 {
		m := c.Message()
		got[string(m.Body)] = m.Get("JMSXDeliveryCount")
	}
	Equal(t, "the rest, with no failed attempt", got, map[string]string{"by name": "", "by address": ""})
	Equal(t, "audit", s.stomp().Subscribe("plant/#::audit").Bodies(2), "b multicast")
}

func TestQueueCreatedOnUseGoesOnlyWhenEmptyAndUnused(t *testing.T) {
	s := startSite(t, "[queue_defaults]\ndelete_after = \"1s\"")
	s.stomp().Send("/queue/full", "x").Send("/queue/scheduled", "x", "AMQ_SCHEDULED_DELAY:3600000")
	s.Restart()
	s.stomp().Subscribe("/queue/used")
	s.stomp().Subscribe("/queue/left").Leave()
	Eventually(t, "one has gone", func() bool { return s.Queue("queue/left").Name == "" })
	Equal(t, "queues", len(s.Status().Queues), 3)
	Connect(t, s.Address, 5, "pub").Publish(Text("full", 1, "y"))
	Equal(t, "the binding was restored", s.stomp().Subscribe("/queue/full").Bodies(2), "x y")
}

func TestFailuresBackOffAndEndInTheDeadLetterQueueThroughARestart(t *testing.T) {
	s := startSite(t, jobsQueue+"max_attempts = 4\nredelivery_delay = \"100ms\"")
	s.stomp().Send("/queue/jobs", "poison", "k:v")
	subscribe := func() *Stomp { return s.stomp().Subscribe("/queue/jobs", "ack:client-individual") }
	c := subscribe()
	first, start := c.Take("poison"), time.Now()
	c.Settle("NACK", c.Settle("NACK", first).Take("poison")).Take("poison")
	if time.Since(start) < 295*time.Millisecond {
		t.Fatalf("two delays took %v", time.Since(start))
	}
	s.Restart() // which is no attempt
	c = subscribe()
	third := c.Take("poison")
	Equal(t, "identity and count", third.Get("message-id")+" "+third.Get("JMSXDeliveryCount"), first.Get("message-id")+" 3")
	Check(t, c.Close()) // and this is one
	c = subscribe()
	c.Settle("NACK", c.Take("poison"))
	Eventually(t, "it has moved", func() bool { return s.Queue("queue/jobs").Moved["dead_letter"] == 1 })
	s.Restart()
	c = s.stomp().Subscribe("/queue/DLQ", "ack:client")
	m := c.Settle("NACK", c.Take("poison"), "requeue:false").Take("poison") // it has nowhere further to go
	Equal(t, "headers", []string{m.Get("k"), m.Get("_AMQ_ORIG_ADDRESS"), m.Get("_AMQ_ORIG_QUEUE"), m.Get("weir-reason")}, []string{"v", "jobs", "jobs", "a consumer sent NACK, on attempt 4"})
}

func TestLostConsumersMessagesComeAgainInOrder(t *testing.T) {
	s := startSite(t, "")
	s.stomp().Send("/queue/q", "a").Send("/queue/q", "b").Send("/queue/q", "c")
	s.Restart()
	for range 3 {
		c := s.stomp().Subscribe("/queue/q", "ack:client")
		Equal(t, "order", c.Bodies(3), "a b c")
		Check(t, c.Close())
		Eventually(t, "it has gone", func() bool { return s.Queue("queue/q").Consumers == 0 })
	}
}

func TestExpiredMessagesGoToTheExpiryAddressFromAnywhereInTheQueue(t *testing.T) {
	s := startSite(t, jobsQueue+"expiry_address = \"expired\"\n[[queue]]\nname = \"aged\"\nmax_age = \"100ms\"")
	s.stomp().Send("/queue/jobs", "stays").Send("/queue/jobs", "goes", "expiration:1000").Send("/queue/aged", "x")
	s.Restart()
	m := s.stomp().Subscribe("/queue/expired").Take("goes")
	Equal(t, "headers", m.Get("weir-reason")+" "+m.Get("expires"), "expired 0")
	Eventually(t, "the other has aged out", func() bool { return s.Queue("queue/aged").Depth == 0 })
	Equal(t, "depth", s.Queue("queue/jobs").Depth, 1)
}

// bulk sends numbered messages of a kilobyte, with headers that follow from the number.
func bulk(c *Stomp, headers func(i int) string) {
	var frames strings.Builder
	for i := range deep {
		fmt.Fprintf(&frames, "SEND\ndestination:/queue/q\n%s\n\n%-1000d\x00", headers(i), i)
	}
	c.Raw(frames.String())
	c.Leave()
}

func expectNumbers(t *testing.T, c *Stomp, from, step int) {
	t.Helper()
	for i := from; i < deep; i += step {
		c.Take(fmt.Sprintf("%-1000d", i))
	}
}

const deep = 12000

func TestPrioritiesOnABacklogLargerThanMemory(t *testing.T) {
	s := startSite(t, "memory = \"1MiB\"")
	bulk(s.stomp(), func(i int) string { return fmt.Sprint("priority:", i%10) })
	s.Restart()
	c := s.stomp().Subscribe("/queue/q")
	for priority := 9; priority >= 0; priority-- {
		expectNumbers(t, c, priority, 10)
	}
}

func TestSelectorsOnABacklogLargerThanMemory(t *testing.T) {
	s := startSite(t, "memory = \"1MiB\"")
	bulk(s.stomp(), func(i int) string { return fmt.Sprint("n:", i) })
	for _, rest := range []int{1, 0, 2} {
		c := s.stomp().Subscribe("/queue/q", fmt.Sprint("selector:n % 3 = ", rest))
		expectNumbers(t, c, rest, 3)
		c.Leave()
		s.Restart()
	}
	Equal(t, "depth", s.Queue("queue/q").Depth, 0)
}

func TestScheduledMessagesTakeNoMemoryAndOutlastARestart(t *testing.T) {
	s := startSite(t, "memory = \"1MiB\"")
	Connect(t, s.Address, 5, "device", Persistent).Subscribe("t", 1).Leave()
	var due time.Time
	for lead := 4 * time.Second; ; lead *= 2 { // until this machine has sent them all before they are due
		due = time.Now().Add(lead)
		bulk(s.stomp(), func(i int) string { return fmt.Sprint("AMQ_SCHEDULED_TIME:", due.UnixMilli()+int64(1-i%2)) })
		if time.Until(due) > 100*time.Millisecond {
			break
		}
		late := s.stomp().Subscribe("/queue/q")
		late.Bodies(deep)
		late.Leave()
	}
	s.stomp().Send("/topic/t", "timed", fmt.Sprint("x-delay:", max(1, time.Until(due).Milliseconds()))).Send("/queue/q", "never", "AMQ_SCHEDULED_DELAY:99999999999999999")
	status := s.Restart().Status()
	if q := Queue(status, "queue/q"); time.Until(due) > 100*time.Millisecond && (q.Scheduled != deep+1 || status.MemoryBytes > 0) {
		t.Fatalf("%+v, with %d bytes in memory", q, status.MemoryBytes)
	}
	c := s.stomp().Subscribe("/queue/q")
	expectNumbers(t, c, 1, 2)
	if expectNumbers(t, c, 0, 2); time.Until(due) > 100*time.Millisecond {
		t.Fatalf("they came %v early", time.Until(due))
	}
	Equal(t, "headers", len(Connect(t, s.Address, 5, "device", Persistent).Take("timed").Props), 0)
}

func TestGroupsSpreadOverConsumersAndMoveInOrderWhenOneLeaves(t *testing.T) {
	s := startSite(t, "memory = \"1MiB\"")
	stuck := s.stomp().Subscribe("/queue/q", "ack:client", "prefetch-count:5")
	worker := s.stomp().Subscribe("/queue/q")
	bulk(s.stomp(), func(i int) string { return fmt.Sprint("JMSXGroupID:", i%4) })
	next, theirs := map[string]int{"0": 0, "1": 1, "2": 2, "3": 3}, stuck.Message().Get("JMSXGroupID")
	for i := range deep {
		if i == deep/4 {
			stuck.Leave()
		}
		m := worker.Message()
		group := m.Get("JMSXGroupID")
		Equal(t, "a group of the other consumer's came", group == theirs && i < deep/4, false)
		Equal(t, "order", strings.TrimSpace(string(m.Body)), fmt.Sprint(next[group]))
		next[group] += 4
	}
}

func TestExclusiveConsumerHasEverythingUntilItLeaves(t *testing.T) {
	s := startSite(t, jobsQueue+"exclusive = true")
	for _, c := range [][]string{{"/queue/jobs"}, {"/queue/other", "activemq.exclusive:true"}} {
		first, second := s.stomp().Subscribe(c[0], c[1:]...), s.stomp().Subscribe(c[0])
		second.Send(c[0], "a").Send(c[0], "b")
		Equal(t, "the first", first.Bodies(2), "a b")
		first.Leave()
		second.Send(c[0], "c").Take("c")
	}
}

func TestLastValueAndRingQueues(t *testing.T) {
	s := startSite(t, "[[queue]]\nname = \"last\"\nlast_value_key = \"k\"\n[[queue]]\nname = \"state\"\naddress = \"plant/#\"\nlast_value_key = \"$topic\"\n[[queue]]\nname = \"ring\"\nring_size = 3")
	s.stomp().Send("/queue/last", "a1", "k:a").Send("/queue/last", "b1", "k:b").Send("/queue/last", "keyless").Send("/queue/ring", "1", "priority:9").Send("/queue/ring", "2")
	s.Restart()
	c := s.stomp().Send("/queue/last", "a2", "k:a").Send("/queue/ring", "3").Send("/queue/ring", "4").Send("/queue/ring", "5")
	for i, name := range []string{"plant/a", "plant/b", "plant/a"} {
		Connect(t, s.Address, 4, "pub").Publish(Text(name, 0, fmt.Sprint(i)))
		Eventually(t, "it has arrived", func() bool { return s.Queue("queue/state").Accepted == uint64(i+1) })
	}
	Equal(t, "last values", c.Subscribe("/queue/last").Bodies(3), "b1 keyless a2")
	Equal(t, "by topic", c.Subscribe("/queue/state", "id:1").Bodies(2), "1 2")
	Equal(t, "ring", c.Subscribe("/queue/ring", "id:2").Bodies(3), "3 4 5")
	Equal(t, "drops", s.Status().Dropped, map[string]uint64{"overflow": 2, "replaced": 2})
}

func TestDivertsCopyOrTake(t *testing.T) {
	s := startSite(t, "[[divert]]\naddress = \"plant/#\"\nto = \"plant/audit\"\n[[divert]]\naddress = \"plant/+\"\nto = \"alarms\"\nselector = \"level > 2\"\nexclusive = true")
	c := s.stomp().Subscribe("/topic/#")
	c.Send("/topic/plant.a", "x", "level:1").Send("/topic/plant.b", "y", "level:3").Send("/topic/end", "z")
	for _, want := range []string{"/topic/plant.a ", "/topic/plant.audit plant/a", "/topic/alarms plant/b", "/topic/end "} {
		m := c.Message()
		Equal(t, "destination and origin", m.Get("destination")+" "+m.Get("_AMQ_ORIG_ADDRESS"), want)
	}
}

func TestDuplicateIDsOutlastARestartAndARefusal(t *testing.T) {
	s := startSite(t, jobsQueue+"max_messages = 2\n[queue_defaults]\nduplicate_ids = 3")
	send := func(id string) error {
		return s.Publish(t.Context(), "plant/jobs", []byte(id), map[string]string{"_AMQ_DUPL_ID": id})
	}
	Check(t, errors.Join(send("a"), send("b")))
	Equal(t, "over the limit", errors.Is(send("c"), weir.ErrQueueFull), true)
	s.Restart()
	Connect(t, s.Address, 5, "pub").Publish(wire.Message{Topic: "plant/jobs", QoS: 1, Props: props.AppendUser(nil, "_AMQ_DUPL_ID", "a")})
	c := s.stomp().Subscribe("/queue/jobs")
	Equal(t, "the first two", c.Bodies(2), "a b")
	for _, id := range []string{"c", "d", "a"} { // by then a is forgotten
		Eventually(t, "there is room", func() bool { return s.Queue("queue/jobs").Depth == 0 })
		Check(t, send(id))
		c.Take(id)
	}
}

func TestTransactionOverALimitChangesNothing(t *testing.T) {
	s := startSite(t, jobsQueue+"max_size = 30")
	c := s.stomp().Send("/queue/in", "work").Subscribe("/queue/in", "ack:client").Do("BEGIN", "", "transaction:t")
	c.Settle("ACK", c.Take("work"), "transaction:t").Send("/queue/out", "x", "transaction:t")
	c.Send("/queue/jobs", "fits by itself", "transaction:t").Send("/queue/jobs", "fits by itself", "transaction:t")
	c.Frame("COMMIT", "", "transaction:t", "receipt:r")
	Equal(t, "receipt-id", c.Failed("rolled back: a queue is at its limit").Get("receipt-id"), "r")
	Equal(t, "depths", []uint64{s.Queue("queue/in").Depth, s.Queue("queue/out").Depth, s.Queue("queue/jobs").Depth}, []uint64{1, 0, 0})
}

func TestConsumedMessagesAreReplayedWithinTheRetentionTime(t *testing.T) {
	s := startSite(t, jobsQueue+"retention = \"1h\"\n[[queue]]\nname = \"brief\"\nretention = \"200ms\"")
	c := s.stomp().Subscribe("/queue/jobs").Subscribe("/queue/brief", "id:1")
	c.Send("/queue/jobs", "a").Take("a")
	c.Send("/queue/brief", "x").Take("x")
	c.Leave()
	s.Restart()
	c = s.stomp().Send("/queue/jobs", "urgent", "priority:9").Send("/queue/jobs", "b").Send("/queue/jobs", "waiting")
	c.Subscribe("/queue/jobs", "ack:client").Take("urgent")
	c.Settle("ACK", c.Take("b")).Leave()
	for _, want := range []string{"urgent waiting a b", "urgent a b waiting"} {
		Equal(t, "replayed", Must(s.Replay(t.Context(), "jobs", time.Hour))(t) >= 3, true)
		c = s.stomp().Subscribe("/queue/jobs")
		Equal(t, "messages", c.Bodies(4), want)
		c.Leave()
		Equal(t, "depth", s.Restart().Queue("queue/jobs").Depth, 0)
	}
	Eventually(t, "the brief one is forgotten", func() bool { return s.Queue("history/queue/brief").Depth == 0 })
}

func TestSelectorsOnMQTTSubscriptionsAndBridgeRoutes(t *testing.T) {
	upstream := mockUpstream(t)
	s := startSite(t, bridgeTo+plantOut+"name = \"alarms\"\nselector = \"level > 2\"\nadd_prefix = \"alarm/\"", upstream.Addr())
	sub := Connect(t, s.Address, 5, "sub", Persistent)
	for text, want := range map[string]byte{"level >": byte(wire.BadFilter), "level < 2": 1} {
		subscribe := wire.NewPacket(wire.Subscribe, 5)
		subscribe.PacketID, subscribe.Filters, subscribe.Properties.User = 1, []wire.Filter{{Filter: "plant/#", Qos: 1}}, []wire.UserProperty{{Key: "selector", Val: text}}
		sub.Send(wire.Append(nil, subscribe))
		Equal(t, text, sub.Control(wire.Suback).ReasonCodes, []byte{want})
	}
	Accept(t, upstream)
	s.Restart()
	server := Accept(t, upstream)
	for level := range 5 {
		s.stomp().Send("/topic/plant.a", fmt.Sprint(level), fmt.Sprint("level:", (level+2)%5))
	}
	takeNumbers(server, 1, 3)
	takeNumbers(Connect(t, s.Address, 5, "sub", Persistent), 3, 5)
}

func TestQueueKeepsTheDefaultLimitsThatItDoesNotSet(t *testing.T) {
	t.Parallel()
	g := Start(t, "[queue_defaults]\nmax_messages = 1\n[[queue]]\nname = \"jobs\"\nmax_size = \"1MB\"")
	Check(t, g.Publish(t.Context(), "/queue/jobs", nil, nil))
	Equal(t, "the second is refused", errors.Is(g.Publish(t.Context(), "/queue/jobs", nil, nil), weir.ErrQueueFull), true)
}
