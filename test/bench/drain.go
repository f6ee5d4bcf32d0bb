package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"weir/internal/load"
	"weir/test/rig"
)

func (b *bench) drainRows(weirPath, installed string) (rows []row) {
	artemis := stompPeers(weirPath, installed)[1]
	for _, driver := range []struct {
		name    string
		measure func(rtt time.Duration) func(peer) ([]float64, error)
	}{
		{"MQTT into Mosquitto", b.drainOverMQTT},
		{"AMQP into Artemis", b.drainInto(artemis, weirPath, "amqp")},
		{"STOMP into Artemis", b.drainInto(artemis, weirPath, "stomp")},
	} {
		name := "Draining a backlog over " + driver.name
		rows = append(rows, row{name: name + ", no delay: messages/s", once: true, measure: driver.measure(0)}, row{
			name: name + ", 100 ms round trip: messages/s", once: true, measure: driver.measure(100 * time.Millisecond),
			also: []string{fmt.Sprintf("Its bytes on the wire, both ways, for a message of %d", readingSize)},
		})
	}
	return rows
}

// drain gives an edge broker a backlog while its link is down, and times it
// from the first message that the upstream delivers to the last.
func (b *bench) drain(edge peer, upstream string, rtt time.Duration, backlog uint64, delivered *atomic.Uint64) ([]float64, error) {
	link, err := rig.NewLink(upstream, rtt)
	if err != nil {
		return nil, err
	}
	defer link.Close()
	link.Swallow.Store(true)
	return b.with(edge, link.Address(), func(edge *rig.Process) ([]float64, error) {
		near := &crowd{target: load.Target{URL: edge.URL()}}
		defer near.close()
		err := near.addSensors(1, 1, 1000, readingSize)
		if err != nil {
			return nil, err
		}
		if err = near.publish(500, func() bool { return near.Published.Load() < backlog }); err != nil {
			return nil, err
		}
		link.Swallow.Store(false)
		link.Cut()
		rig.Until(func() bool { return delivered.Load() > 0 })
		start := time.Now()
		if !rig.Within(2*rig.Patience, func() bool { return delivered.Load() >= backlog }) {
			err = fmt.Errorf("only %d of %d arrived", delivered.Load(), backlog)
		}
		return []float64{float64(backlog) / time.Since(start).Seconds(), float64(link.Bytes.Load()) / float64(backlog)}, err
	})
}

func (b *bench) drainOverMQTT(rtt time.Duration) func(peer) ([]float64, error) {
	const backlog = 500_000
	return func(p peer) ([]float64, error) {
		return b.with(b.mosquitto, "", func(upstream *rig.Process) ([]float64, error) {
			far := &crowd{target: load.Target{URL: upstream.URL()}}
			defer far.close()
			if err := far.addSubscribers(1, 1); err != nil {
				return nil, err
			}
			figures, err := b.drain(p, upstream.Address, rtt, backlog, &far.Delivered)
			if err != nil {
				return nil, err
			}
			return figures, far.await(backlog)
		})
	}
}

// drainInto bridges to a queue of a server that stays up, with a consumer on it.
func (b *bench) drainInto(server peer, weirPath, scheme string) func(time.Duration) func(peer) ([]float64, error) {
	const backlog = 100_000
	return func(rtt time.Duration) func(peer) ([]float64, error) {
		measure := b.standing(func(address, queue string) ([]float64, error) {
			consumer, err := load.DialStomp(address)
			if err != nil {
				return nil, err
			}
			defer consumer.Close()
			var checker load.Checker
			var delivered atomic.Uint64
			ended := make(chan error, 1)
			go func() { ended <- consumer.Consume("destination:"+queue+"\n"+subscription, checker.Take, &delivered) }()
			figures, err := b.drain(peer{name: "Weir", prepare: func(dir, upstream string) (*rig.Process, error) {
				return rig.NewWeir(weirPath, dir, fmt.Sprintf("[[bridge]]\nname = \"dc\"\nservers = [\"%s://%s\"]\n[[bridge.out]]\naddress = %q\nrouting = \"anycast\"\n",
					scheme, upstream, strings.TrimPrefix(queue, "/queue/")))
			}}, address, rtt, backlog, &delivered)
			_ = consumer.Close()
			if lost := <-ended; checker.Tally != (load.Tally{Distinct: backlog}) {
				err = cmp.Or(err, errors.Join(fmt.Errorf("the queue had %+v", checker.Tally), lost))
			}
			return figures, err
		})
		return weirOnly(func(peer) ([]float64, error) { return measure(server) })
	}
}
