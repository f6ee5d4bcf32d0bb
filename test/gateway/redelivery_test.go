package gateway_test

import (
	"testing"
	"time"

	. "weir/test/harness"
)

const lastQueue = "[[queue]]\nname = \"last\"\nlast_value_key = \"k\"\n"

// only expects a queue to hold one message.
func (s *site) only(name, body string) {
	s.t.Helper()
	Eventually(s.t, "one is left", func() bool { return s.Queue("queue/"+name).Depth == 1 })
	c := s.stomp().Subscribe("/queue/"+name, "ack:client")
	c.Settle("ACK", c.Take(body)).Leave()
}

func TestNewestLastValueOutlastsARestartWhateverItsLane(t *testing.T) {
	s := startSite(t, lastQueue)
	for _, headers := range [][2]string{{"priority:4", "priority:9"}, {"priority:9", "priority:1"}, {"priority:4", "AMQ_SCHEDULED_DELAY:5"}} {
		c := s.stomp().Send("/queue/last", "old", "k:1", headers[0]).Subscribe("/queue/last", "ack:client", "prefetch-count:1")
		c.Take("old")
		Eventually(t, "the clock has moved", func() bool { return s.Queue("queue/last").OldestSeconds > 0 })
		c.Send("/queue/last", "new", "k:1", headers[1])
		Eventually(t, "it is due", func() bool { return s.Queue("queue/last").Scheduled == 0 })
		s.Restart()
		s.only("last", "new")
	}
}

func TestLastValueThatComesBackGivesWayToANewerOne(t *testing.T) {
	s := startSite(t, lastQueue+"redelivery_delay = \"300ms\"")
	update := func() { s.stomp().Send("/queue/last", "new", "k:1") }
	for _, steps := range []func(c *Stomp, nack func()){
		func(c *Stomp, nack func()) { update(); nack(); c.Leave() },
		func(c *Stomp, nack func()) { nack(); c.Leave(); update() },
		func(c *Stomp, _ func()) { c.Leave(); update() },
		func(c *Stomp, _ func()) { update(); c.Leave() },
		func(c *Stomp, _ func()) { update(); Check(t, c.Close()) },
	} {
		c := s.stomp().Send("/queue/last", "old", "k:1").Subscribe("/queue/last", "ack:client", "prefetch-count:1")
		m := c.Take("old")
		steps(c, func() { c.Settle("NACK", m) })
		s.only("last", "new")
	}
	c := s.stomp().Send("/queue/last", "alone", "k:1").Subscribe("/queue/last", "ack:client")
	c.Settle("NACK", c.Take("alone")).Take("alone")
}

func TestFullLastValueQueueTakesUpdates(t *testing.T) {
	s := startSite(t, lastQueue+"max_messages = 2")
	c := s.stomp().Send("/queue/last", "a1", "k:a").Send("/queue/last", "b1", "k:b").Send("/queue/last", "a2", "k:a").Do("BEGIN", "", "transaction:t")
	c.Send("/queue/last", "a3", "k:a", "transaction:t").Send("/queue/last", "b2", "k:b", "transaction:t").Do("COMMIT", "", "transaction:t")
	c.Frame("SEND", "c1", "destination:/queue/last", "k:c")
	c.Failed("at its limit")
	Equal(t, "values", s.stomp().Subscribe("/queue/last").Bodies(2), "a3 b2")
}

func TestLostConsumersScheduledMessagesComeAgainInOrder(t *testing.T) {
	s := startSite(t, "")
	s.stomp().Send("/queue/q", "a", "x-delay:20").Send("/queue/q", "b", "x-delay:20").Send("/queue/q", "c", "x-delay:20")
	for range 3 {
		c := s.stomp().Subscribe("/queue/q", "ack:client")
		Equal(t, "order", c.Bodies(3), "a b c")
		Check(t, c.Close())
		Eventually(t, "it has gone", func() bool { q := s.Queue("queue/q"); return q.Consumers == 0 && q.InFlight == 0 })
	}
	s.Restart()
	Equal(t, "order", s.stomp().Subscribe("/queue/q").Bodies(3), "a b c")
}

func TestRetentionOutlastsAMessagesExpiryButNotItsSetting(t *testing.T) {
	s := startSite(t, jobsQueue+"retention = \"1h\"")
	s.stomp().Send("/queue/jobs", "brief", "expiration:1")
	Eventually(t, "it has expired", func() bool { return s.Queue("queue/jobs").Depth == 0 })
	s.Restart()
	Equal(t, "replayed", Must(s.Replay(t.Context(), "jobs", time.Hour))(t), 1)
	s.only("jobs", "brief")
	s.Config.Queues = nil
	s.Restart()
	Equal(t, "queues", len(s.Status().Queues), 0)
}

func TestReplayLeavesOutWhatIsStillBeingTried(t *testing.T) {
	s := startSite(t, jobsQueue+"retention = \"1h\"\nredelivery_delay = \"1h\"")
	c := s.stomp().Send("/queue/jobs", "resting").Send("/queue/jobs", "waiting").Subscribe("/queue/jobs", "ack:client-individual")
	c.Settle("NACK", c.Take("resting")).Take("waiting")
	Check(t, c.Close())
	Eventually(t, "it has gone", func() bool { q := s.Queue("queue/jobs"); return q.Consumers == 0 && q.InFlight == 0 })
	replay := func() uint64 { return Must(s.Replay(t.Context(), "jobs", time.Hour))(t) }
	Equal(t, "replayed", replay(), 0)
	s.Restart()
	Equal(t, "replayed after a restart", replay(), 0)
	c = s.stomp().Subscribe("/queue/jobs", "ack:client")
	c.Settle("ACK", c.Take("waiting"))
	Equal(t, "replayed once it is consumed", replay(), 1)
}
