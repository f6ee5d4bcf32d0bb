package mqttsn

import (
	"weir/broker"
	"weir/broker/auth"
	"weir/broker/mqttsn/datagram"
	"weir/broker/topic"
)

// strangers is the QoS -1 messages of sensors that have no connection: §6.8.
// One goroutine publishes them, while there are any.
type strangers struct {
	inbox     []mail
	running   bool
	publisher broker.Publisher // the goroutine's
}

func (srv *Server) postStranger(m mail) {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	// They leave half of the room to the sensors that are connected.
	if srv.closed || srv.queued.Load() > maxInboxes/2 || !srv.reserve(m.size+mailOverhead) {
		srv.counters.Drop(datagram.Busy)
		return
	}
	if srv.strangers.inbox = append(srv.strangers.inbox, m); !srv.strangers.running {
		srv.strangers.running = true
		srv.workers.Go(srv.serveStrangers)
	}
}

func (srv *Server) serveStrangers() {
	for {
		srv.mu.Lock()
		inbox := srv.strangers.inbox
		srv.strangers.inbox, srv.strangers.running = nil, len(inbox) > 0
		srv.mu.Unlock()
		if len(inbox) == 0 {
			return
		}
		for i := range inbox {
			srv.publishFor(&inbox[i])
			srv.queued.Add(-int64(inbox[i].size + mailOverhead))
		}
	}
}

func (srv *Server) publishFor(m *mail) {
	site, proved := &srv.site, m.from.peer.Credentials()
	message := &broker.Message{Topic: srv.opts.Load().fixedName(&m.Packet), Payload: m.Data, Retain: m.Retain}
	if topic.CheckName(message.Topic) != nil || len(message.Topic)+len(m.Data) > site.Sessions.MaxPacketSize() {
		srv.counters.Drop(datagram.Unexpected)
		return
	}
	pass, err := site.Door.Admit(m.from.peer.Remote().String(), auth.Credentials{Key: proved.Identity, Chain: proved.Chain})
	if err == nil && !pass.MayWrite(pass.Principal, message.Topic) {
		pass.NoteDenied(&pass.Principal, message.Topic)
		err = auth.ErrDenied
	}
	if err != nil {
		srv.counters.Drop(datagram.Forbidden)
		return
	}
	publisher := &srv.strangers.publisher
	publisher.Who = &pass.Principal
	tx := site.Broker.Begin(publisher)
	tx.Pin(int64(m.size), 1)
	_ = tx.Publish(message) // QoS 0 is never refused
	tx.End()
	site.Broker.Pace(publisher)
}
