package address_test

import (
	"fmt"
	"testing"

	"weir/broker/address"
)

func TestDestinationsAreReadInEachBrokersSpelling(t *testing.T) {
	for text, want := range map[string]string{
		"/topic/plant.*.temp": "1 plant/+/temp ", "/topic/plant.>": "1 plant/# ", "/topic/#": "1 # ", "/topic/spBv1.0/plant/#": "1 spBv1.0/plant/# ",
		"/queue/jobs": "2 jobs ", "queue://a.b": "2 a/b ", "orders": "0 orders ", `/topic/v1\.2.\*`: "1 v1.2/* ", "a.b::c.d": "0 a/b c/d",
		"/amq/queue/jobs": "2 jobs ", "/exchange/amq.topic/a.*": "1 a/+ ", "/exchange/amq.fanout/": "1 amq.fanout ", "/exchange/logs/a.b": "1 logs/a/b ",
	} {
		if d, err := address.Parse(text); err != nil || fmt.Sprintf("%d %s %s", d.Routing, d.Address, d.Queue) != want {
			t.Errorf("%s is %+v (%v), want %s", text, d, err, want)
		}
	}
	for _, text := range []string{"", "/queue/", "/topic/a.>.b", "a::", "/topic/a+b"} {
		if _, err := address.Parse(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestSpellingFollowsTheSubscriberAndReadsBackAsTheSameAddress(t *testing.T) {
	for _, c := range []struct{ subscribed, address, want string }{
		{"/topic/plant.>", "plant/a/b", "/topic/plant.a.b"}, {"/topic/plant/#", "plant/a", "/topic/plant/a"},
		{"/topic/#", "spBv1.0/a", "/topic/spBv1.0/a"}, {"/topic/#", "v1.2", `/topic/v1\.2`}, {"/topic/#", "*", `/topic/\*`},
		{"/exchange/logs/#", "logs/a/b", "/exchange/logs/a.b"}, {"a.*", "a/b", "a.b"},
	} {
		d, _ := address.Parse(c.subscribed)
		if back, _ := address.Parse(d.Spell(c.address)); d.Spell(c.address) != c.want || back.Address != c.address {
			t.Errorf("to %s, %s is %s, which reads as %s", c.subscribed, c.address, d.Spell(c.address), back.Address)
		}
	}
}
