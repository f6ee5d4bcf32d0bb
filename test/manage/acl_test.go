package manage_test

import (
	"fmt"
	"strings"
	"testing"

	"weir/broker/mqtt/wire"
	. "weir/test/harness"
	"weir/test/rig"
)

const rootRules = "user root\ntopic #\n"

func startGuarded(t *testing.T, acl, config string) *site {
	t.Helper()
	return newSite(t).write("acl", rootRules+acl).configure("%s", guarded+byHand+config).start()
}

func TestOneACLGovernsEveryProtocol(t *testing.T) {
	s := startGuarded(t, "user ann\ntopic write plant/#\ntopic read open/#\ntopic deny plant/secret\ntopic deny open/secret", "")
	root := s.mqtt("root", "root")
	root.Publish(Retained("open/secret", "hidden"))
	root.Publish(Retained("open/kept", "kept"))
	watcher := s.mqtt("root", "watcher").Subscribe("plant/#", 1)

	ann := s.mqtt("ann", "ann").Subscribe("#", 0)
	ann.Take("kept")
	overStomp := s.stomp("ann").Subscribe("/topic/#", "activemq.retroactive:true")
	overStomp.Take("kept")
	s.web(403, "ann", "GET", "/api/retained/open/secret", "")
	s.web(204, "ann", "GET", "/api/message/%23?type=topic&clientId=c&readTimeout=0", "")
	for _, topic := range []string{"open/secret", "closed", "open/a"} {
		root.Publish(Text(topic, 1, topic))
	}
	ann.Take("open/a")
	overStomp.Take("open/a")
	Equal(t, "over HTTP", s.web(200, "ann", "GET", "/api/message/%23?type=topic&clientId=c", ""), "open/a")

	denied(t, ann, "plant/secret")
	Equal(t, "PUBREC", ann.Acked(wire.Pubrec, ann.Offer(Text("open/a", 2, "x"))), wire.NotAuthorized)
	old := Connect(t, s.mqttAt, 4, "old", as("ann"))
	old.Publish(Text("plant/secret", 2, "denied"))
	overStomp.Frame("SEND", "denied", "destination:/topic/plant.secret")
	overStomp.Failed("not authorized to send")
	s.web(403, "ann", "POST", "/api/message/plant/secret?type=queue", "denied")
	old.Publish(Text("plant/a", 1, "allowed"))
	watcher.Take("allowed")
	Equal(t, "denied", s.Status().Denied, 5)
	denied(t, root, "$SYS/broker/version")
}

func TestRolesAndPatterns(t *testing.T) {
	s := startGuarded(t, "user ann\nmember sensors\ntopic deny data/ann/off\n\nrole sensors\n\ttopic write data/%u/#\n\npattern write by/%c\npattern deny data/ann/no", "")
	ann, bob := s.mqtt("ann", "c1"), s.mqtt("bob", "c2")
	for _, topic := range []string{"data/ann", "data/ann/x", "data/ann/no", "by/c1"} {
		ann.Publish(Text(topic, 1, "x"))
	}
	for _, topic := range []string{"data/bob", "data/ann/off", "by/c2", "data/%u"} {
		denied(t, ann, topic)
	}
	denied(t, bob, "data/bob")
	denied(t, s.mqtt("bob", "a/b"), "by/a/b")

	s.write("acl", "topic raed a\nuser\nmember nobody\nqueue eat jobs\ntopic a/#/b\ntopics a\n")
	says(t, fmt.Sprint(s.Reload()), "acl:1: \"raed\" is not one of", "acl:2: user is followed by nothing", "acl:3: there is no line \"role nobody\"", "acl:4: a rule is", "acl:5: ", "acl:6: a line starts")
	ann.Publish(Text("data/ann", 1, "the old rules hold"))
}

func TestAWithdrawnRightCoversWhatIsQueued(t *testing.T) {
	s := startGuarded(t, "user ann\ntopic read a/#", "")
	root, ann := s.mqtt("root", "root"), s.mqtt("ann", "ann", Persistent).Subscribe("#", 2)
	s.stomp("ann", "client-id:c").Subscribe("/topic/#", "durable-subscription-name:d").Leave()
	root.Publish(Text("a/gone", 2, "half sent"))
	half := ann.Message()
	ann.Leave()
	for _, topic := range []string{"a/gone", "never", "a/stays"} {
		root.Publish(Text(topic, 1, topic))
	}
	Equal(t, "what it may not read is not kept", s.queue("session/ann").Depth, 3)

	s.write("acl", rootRules+"user ann\ntopic read a/stays\ntopic read never").start()
	ann = s.mqtt("ann", "ann", Persistent)
	for released, taken := false, false; !released || !taken; {
		if f := Must(ann.Next())(t); f.Type() == wire.Pubrel {
			released = Must(wire.DecodeAck(f, 5))(t).ID == half.ID
		} else {
			says(t, string(f.Body), "a/stays")
			taken = true
		}
	}
	ann.Quiet()
	s.stomp("ann", "client-id:c").Subscribe("/topic/#", "durable-subscription-name:d").Take("a/stays")
	Equal(t, "dropped", s.Status().Dropped["denied"], 4)
}

func TestAnOfflineSessionKeepsItsOwnRightsThroughARestart(t *testing.T) {
	s, open := newSite(t), rig.FreeAddress()
	s.write("acl", "topic write #\ntopic read public\nuser ann\ntopic read private").configure(guarded+"[[listener]]\nurl = \"mqtt://%s\"\nallow_anonymous = true", open).start()
	s.mqtt("ann", "ann", Persistent).Subscribe("#", 1).Leave()
	Connect(t, open, 5, "guest", Persistent).Subscribe("#", 1).Leave()
	s.start()
	pub := Connect(t, open, 4, "pub")
	pub.Publish(Text("public", 1, "public"))
	pub.Publish(Text("private", 1, "private"))
	ann, guest := s.mqtt("ann", "ann", Persistent), Connect(t, open, 5, "guest", Persistent)
	ann.Take("private")
	guest.Take("public")
	ann.Quiet()
	guest.Quiet()
	Equal(t, "a user takes an anonymous session", s.greet("guest", as("ann")), wire.NotAuthorized)
}

func TestWillsAndRetainedValuesNeedTheRightWhenTheyAct(t *testing.T) {
	s := startGuarded(t, "user ann\ntopic write a/#", "")
	watcher := s.mqtt("root", "watcher").Subscribe("#", 1)
	withdrawn, never, allowed := s.mqtt("ann", "1", Will("a/old", 0)), s.mqtt("ann", "2", Will("b", 0)), s.mqtt("ann", "3", Will("a/new", 0))
	withdrawn.Publish(Retained("a/old", "value"))
	watcher.Take("value")
	s.write("acl", rootRules+"user ann\ntopic write a/new").reload()
	_, _ = withdrawn.Close(), never.Close()
	Eventually(t, "both wills are denied", func() bool { return s.Status().Denied == 2 })
	_ = allowed.Close()
	watcher.Take("a/new")
	s.mqtt("root", "late").Subscribe("#", 1).Quiet()
	s.web(404, "root", "GET", "/api/retained/a/old", "")
	s.write("acl", rootRules+"user ann\ntopic write a/#").reload()
	s.mqtt("root", "later").Subscribe("#", 1).Take("value")
}

func TestASharedSubscriptionGivesEachMemberWhatItMayRead(t *testing.T) {
	for qos := range byte(3) {
		t.Run(fmt.Sprint(qos), func(t *testing.T) {
			s := startGuarded(t, "user ann\ntopic read a\nuser bob\ntopic read b", "")
			members := map[string]*Peer{"a": s.mqtt("ann", "ann").Subscribe("$share/g/#", qos), "b": s.mqtt("bob", "bob").Subscribe("$share/g/#", qos)}
			root := s.mqtt("root", "root")
			for topic := range strings.SplitSeq("a a c b a b b c", " ") {
				root.Publish(Text(topic, qos, topic))
			}
			for topic, member := range members {
				for range 3 {
					member.Take(topic)
				}
				member.Quiet()
			}
			Equal(t, "accepted", s.queue("$share/g/#").Accepted, 6)
		})
	}
}

func TestNobodyTakesOverWhatIsAnothers(t *testing.T) {
	s := newSite(t).configure(logins).start()
	ann := s.mqtt("ann", "press", Persistent).Subscribe("a", 1)
	Equal(t, "while it is connected", s.greet("press", as("bob")), wire.NotAuthorized)
	ann.Leave()
	s.stomp("ann", "client-id:c").Subscribe("/topic/a", "durable-subscription-name:d").Leave()
	s.web(204, "ann", "GET", "/api/message/a?type=topic&clientId=h&readTimeout=0", "")
	s.start().mqtt("root", "root").Publish(Text("a", 1, "ann's"))

	Equal(t, "with a clean start", s.greet("press", as("bob")), wire.NotAuthorized)
	for _, frame := range [][]string{
		{"SUBSCRIBE", "destination:/topic/a", "durable-subscription-name:d"}, {"SUBSCRIBE", "destination:/topic/other", "durable-subscription-name:d"},
		{"SUBSCRIBE", "destination:/topic/a::c/d"}, {"UNSUBSCRIBE", "durable-subscription-name:d"},
	} {
		bob := s.stomp("bob", "client-id:c")
		bob.Frame(frame[0], "", append(frame[1:], "id:0")...)
		bob.Failed("belongs to another user")
	}
	s.web(403, "bob", "GET", "/api/message/a?type=topic&clientId=h", "")
	s.web(403, "bob", "DELETE", "/api/subscription/a?clientId=h", "")
	s.mqtt("ann", "press", Persistent).Take("ann's")
	s.stomp("ann", "client-id:c").Subscribe("/topic/a", "durable-subscription-name:d").Take("ann's")
	Equal(t, "over HTTP", s.web(200, "ann", "GET", "/api/message/a?type=topic&clientId=h", ""), "ann's")
}

func TestAReplyReachesOnlyItsTemporaryQueue(t *testing.T) {
	s := startGuarded(t, "user ann\ntopic write ask\nuser bob\ntopic read ask\nuser root\ntopic $temp/#", "")
	snooper, server := s.mqtt("root", "snooper").Subscribe("$temp/#", 1), s.stomp("bob").Subscribe("/topic/ask")
	asker := s.stomp("ann").Send("/topic/ask", "question", "reply-to:/temp-queue/r")
	replyTo := server.Take("question").Get("reply-to")
	s.mqtt("bob", "bob").Publish(Text(strings.TrimPrefix(replyTo, "/queue/"), 1, "answer"))
	asker.Take("answer")
	snooper.Quiet()
	server.Frame("SUBSCRIBE", "", "destination:"+replyTo, "id:1")
	server.Failed("belongs to the connection that made it")
}

func TestRightsOnQueues(t *testing.T) {
	const jobs = "[[queue]]\nname = \"jobs\"\naddress = \"plant/jobs\""
	s := startGuarded(t, "user ann\nqueue consume,manage jobs\nqueue send,create,consume work/%u\nuser bob\ntopic plant/#\nqueue create payroll", jobs)
	refused := func(user, command, destination string, headers ...string) {
		t.Helper()
		c := s.stomp(user)
		c.Frame(command, "", append(headers, "destination:"+destination, "id:0")...)
		c.Failed("not authorized")
	}
	// The ACL gives the queue to ann, so reading its address is not enough. Elsewhere it is.
	s.stomp("bob").Send("/queue/plant.jobs", "job").Send("/queue/plant.other", "other").Subscribe("/queue/plant.other").Take("other")
	refused("bob", "SUBSCRIBE", "/queue/plant.jobs")
	refused("bob", "SUBSCRIBE", "/queue/secret")
	refused("bob", "SUBSCRIBE", "/topic/#::everything")
	refused("root", "SEND", "/queue/work.bob")
	Equal(t, "SUBACK", s.mqtt("bob", "bob").Request(0, wire.Filter{Filter: "$share/jobs/plant/jobs"}), []byte{byte(wire.NotAuthorized)})
	s.web(403, "bob", "GET", "/api/message/jobs?type=queue", "")
	refused("ann", "SEND", "/queue/plant.jobs")
	refused("ann", "SEND", "/queue/work.ann", "retain:true")
	s.stomp("ann").Send("/queue/work.ann", "own").Subscribe("/queue/work.ann").Take("own")

	// A queue that takes another's name gives its maker nothing that it could not read.
	squatter := s.stomp("bob").Subscribe("/queue/plant.x::payroll")
	s.stomp("root").Send("/queue/payroll", "secret").Send("/queue/plant.x", "bob's")
	squatter.Take("bob's")

	says(t, s.web(200, "ann", "GET", "/api/v1/queues", ""), `"total":1`, "queue/jobs")
	says(t, s.web(200, "ann", "GET", "/api/v1/queues/browse?queue=jobs", ""), `"payload":"job"`)
	s.web(403, "ann", "GET", "/api/v1/queues/browse?queue=payroll", "")
	s.web(403, "ann", "POST", "/api/v1/queues/move", `{"queue":"jobs","to":"payroll"}`)
	s.web(403, "ann", "GET", "/api/v1/status", "")

	worker := s.stomp("ann").Subscribe("/queue/jobs", "ack:client")
	worker.Take("job")
	s.write("acl", rootRules+"queue consume jobs").reload()
	worker.Failed("not authorized to consume")
	s.stomp("root").Subscribe("/topic/a") // what it held has gone back by now
	Equal(t, "the job is kept", []uint64{s.queue("queue/jobs").Depth, s.queue("queue/jobs").InFlight}, []uint64{1, 0})
}

func TestNoClientReachesPastItsRightsThroughAQueue(t *testing.T) {
	const jobs = "[[queue]]\nname = \"jobs\"\naddress = \"work/jobs\""
	s := startGuarded(t, "user bob\ntopic #\ntopic deny plant/secret/#\nqueue consume plant/#\nqueue deny jobs\nuser ann\ntopic write jobs", jobs)
	root, bob := s.stomp("root"), s.stomp("bob").Subscribe("/topic/plant/#::plant/#")
	root.Send("/topic/plant.secret.a", "secret").Send("/topic/plant.a", "open")
	bob.Take("open")
	Equal(t, "what the wildcard has taken", s.queue("queue/plant/#").Accepted, 1)

	for _, frame := range [][3]string{
		{"bob", "SUBSCRIBE", "/queue/work.jobs::mine"}, {"bob", "SUBSCRIBE", "/queue/work.jobs::work.jobs"},
		{"bob", "SEND", "/queue/work.jobs"}, {"ann", "SEND", "/queue/jobs"},
	} {
		c := s.stomp(frame[0])
		c.Frame(frame[1], "", "destination:"+frame[2], "id:0")
		c.Failed("not authorized")
	}
	denied(t, s.mqtt("bob", "bob"), "work/jobs")

	open := s.stomp("bob").Do("BEGIN", "", "transaction:t").Send("/topic/a", "x", "transaction:t")
	s.write("acl", rootRules).reload()
	open.Frame("COMMIT", "", "transaction:t")
	open.Failed("rolled back: not authorized")
}

func TestDeadLettersKeepTheirRightsAndCannotBeForged(t *testing.T) {
	s := startGuarded(t, "user bob\ntopic #\ntopic deny secret/#", "")
	s.stomp("ann").Subscribe("/topic/a", "durable:true", "x-queue-name:DLQ") // which takes no queue's name
	watcher, reader := s.mqtt("bob", "bob").Subscribe("#", 1), s.stomp("bob").Subscribe("/queue/DLQ", "ack:client")
	root := s.stomp("root").Send("/queue/secret.x", "secret").Subscribe("/queue/secret.x", "ack:client")
	root.Settle("NACK", root.Take("secret"), "requeue:false")
	Eventually(t, "it is dead-lettered", func() bool { return s.queue("queue/DLQ").Depth == 1 })
	s.mqtt("bob", "forger").Publish(Text("DLQ", 1, "marker"))
	watcher.Take("marker")
	reader.Settle("ACK", reader.Take("marker")).Leave()

	s.stomp("bob").Send("/queue/DLQ", "forged", "_AMQ_ORIG_QUEUE:secret/x", "_AMQ_ORIG_ADDRESS:secret/x")
	root.Leave()
	retried := s.start().do("queues/retry", `{"queue":"DLQ"}`)
	Equal(t, "went back, and stayed", fmt.Sprint(retried.Done, retried.Left, " ", s.browse("secret/x", "")), "1 1 secret")
}
