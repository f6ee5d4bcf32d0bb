package main

import (
	"context"
	"fmt"
	"time"

	"weir/internal/load"
	"weir/test/rig"
)

func (b *bench) drainRows() (rows []row) {
	for i, driver := range []struct {
		name    string
		measure func(rtt time.Duration) measure
	}{
		{"MQTT into Mosquitto", b.drainOverMQTT},
		{"AMQP into Artemis", b.drainIntoArtemis("amqp")},
		{"STOMP into Artemis", b.drainIntoArtemis("stomp")},
	} {
		name := "Draining a backlog over " + driver.name
		near := row{name: name + ", no delay: messages/s", once: true, long: true, measure: driver.measure(0)}
		far := row{
			name: name + ", 100 ms round trip: messages/s", once: true, long: true, measure: driver.measure(100 * time.Millisecond),
			also: []string{fmt.Sprintf("Its bytes on the wire, both ways, for a message of %d", readingSize)},
		}
		switch i {
		case 0:
			far.goal = goal{label: "Bridge with a 100 ms round trip", times: 0.7, row: near.name, versus: "no delay"}
		case 1:
			near.goal, far.goal = goal{label: "AMQP bridge, no delay", times: 2}, goal{label: "AMQP bridge, 100 ms round trip", times: 2}
		}
		rows = append(rows, near, far)
	}
	return rows
}

// drain gives an edge broker a backlog while its link is down, and times it
// from the first message that the far crowd gets to the last.
func (b *bench) drain(edge func(link string) (peer, string), upstream string, rtt time.Duration, backlog int, far *load.Crowd) ([]float64, error) {
	link, err := rig.NewLink(upstream, rtt)
	if err != nil {
		return nil, err
	}
	defer link.Close()
	link.Swallow.Store(true)
	p, bridged := edge(link.Address())
	return b.with(p, bridged, func(on broker) ([]float64, error) {
		near := on.crowd(b.counted(backlog, 0))
		defer near.Close()
		if err := near.Connect(); err != nil {
			return nil, err
		}
		if err := near.Publish(context.Background()); err != nil {
			return nil, err
		}
		link.Swallow.Store(false)
		link.Cut()
		rig.Until(func() bool { return far.Delivered.Load() > 0 || !on.Running() })
		start := time.Now()
		err := verify(far, uint64(backlog))
		return []float64{float64(backlog) / time.Since(start).Seconds(), float64(link.Bytes.Load()) / float64(backlog)}, err
	})
}

func (b *bench) drainOverMQTT(rtt time.Duration) measure {
	backlog, _ := b.scaled(500_000)
	return func(p peer) ([]float64, error) {
		if p.java {
			return nil, errNotApplicable
		}
		return b.with(b.mosquitto, "", func(upstream broker) ([]float64, error) {
			far := upstream.crowd(load.Stream{Subscribers: 1, QoS: 1})
			defer far.Close()
			if err := far.Subscribe(); err != nil {
				return nil, err
			}
			return b.drain(func(link string) (peer, string) { return p, link }, upstream.Address, rtt, backlog, far)
		})
	}
}

// artemisBridge has an Artemis at the edge gather its MQTT topics in one queue, and send that on over AMQP.
const artemisBridge = `<addresses><address name="%[2]s"><anycast><queue name="%[2]s"/></anycast></address></addresses>
<diverts><divert name="up"><address>plant.#</address><forwarding-address>%[2]s</forwarding-address><routing-type>ANYCAST</routing-type></divert></diverts>
<broker-connections><amqp-connection name="dc" uri="tcp://%[1]s" retry-interval="100" reconnect-attempts="-1"><sender queue-name="%[2]s"/></amqp-connection></broker-connections>`

// drainIntoArtemis bridges to a queue of a server that stays up, with a consumer on it.
func (b *bench) drainIntoArtemis(scheme string) func(time.Duration) measure {
	const bridge = "[[bridge]]\nname = \"dc\"\nservers = [\"%s://%s\"]\n[[bridge.out]]\naddress = %q\nrouting = \"anycast\"\n"
	backlog, _ := b.scaled(100_000)
	return func(rtt time.Duration) measure {
		return func(p peer) ([]float64, error) {
			if !p.isWeir() && (!p.java || scheme != "amqp") {
				return nil, errNotApplicable
			}
			return b.warm(func(upstream broker, queue string) ([]float64, error) {
				far, stop, err := upstream.consume(queue, "", &load.Checker{AnyOrder: p.reorders}, (*load.Checker).Take)
				if err != nil {
					return nil, err
				}
				defer stop()
				return b.drain(func(link string) (peer, string) {
					if p.isWeir() {
						return b.asWeir(p, fmt.Sprintf(bridge, scheme, link, queue)), ""
					}
					p.prepare = artemisPeer(b.installed, fmt.Sprintf(artemisBridge, link, queue)).prepare
					return p, ""
				}, upstream.Address, rtt, backlog, far)
			})(b.stompPeers()[1])
		}
	}
}
