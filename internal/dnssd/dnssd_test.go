package dnssd

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	dns "golang.org/x/net/dns/dnsmessage"
)

func sample(name string, prefixes ...string) []dns.Resource {
	var on []netip.Prefix
	for _, p := range prefixes {
		on = append(on, netip.MustParsePrefix(p))
	}
	instance, host := names(name, 0)
	return recordsFor([]Service{
		{Type: "_mqtt._tcp", Addr: netip.IPv4Unspecified(), Port: 1883},
		{Type: "_mqtt._tcp", Addr: netip.MustParseAddr("10.0.0.1"), Port: 1999},
	}, instance, host, on)
}

func list(records []dns.Resource) string {
	var all []string
	for _, r := range records {
		all = append(all, fmt.Sprint(r.Header.Name, " ", strings.TrimPrefix(r.Header.Type.String(), "Type")))
	}
	return strings.Join(all, ", ")
}

func TestAnswersAreForTheInterfaceAndLeaveOutWhatIsKnown(t *testing.T) {
	records := sample("a", "192.0.2.1/24", "fe80::1/64")
	ask := func(name string, kind dns.Type, known ...dns.Resource) []dns.Resource {
		return answersTo(&dns.Message{Questions: []dns.Question{{Name: dns.MustNewName(name), Type: kind, Class: dns.ClassINET | topBit}}, Answers: known}, records)
	}
	browse := ask("_MQTT._tcp.local.", dns.TypePTR)
	for got, want := range map[string]string{
		list(browse):                             "_mqtt._tcp.local. PTR",
		list(additionsTo(browse, records)):       "a._mqtt._tcp.local. SRV, a._mqtt._tcp.local. TXT, weir-a.local. A",
		list(ask("weir-a.local.", dns.TypeAAAA)): "weir-a.local. 47",
		list(named(sample("a", "10.0.0.1/8"), dns.MustNewName("a (1999)._mqtt._tcp.local."))):                                                                                  "a (1999)._mqtt._tcp.local. SRV, a (1999)._mqtt._tcp.local. TXT",
		fmt.Sprint(len(ask("_mqtt._tcp.local.", dns.TypePTR, browse...)), len(ask("_mqtt._tcp.local.", dns.TypePTR, plain(browse, 60)...)), len(ask("b.local.", dns.TypeALL))): "0 1 0",
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAnyNameMakesRecordsThatEncode(t *testing.T) {
	for _, name := range []string{"gw.plant.example", "Küche 7", "...", "\xff\x00", strings.Repeat("é", 200)} {
		m := response(sample(name, "10.0.0.1/8"), nil)
		if _, err := m.Pack(); err != nil {
			t.Errorf("%q: %v", name, err)
		}
	}
}

func TestOfTwoThatProbeTogetherOnlyTheEarlierStandsBack(t *testing.T) {
	low, high := &link{records: sample("a", "192.0.2.1/24")}, &link{records: sample("a", "192.0.2.2/24")}
	standsBack := func(own link, other *link) bool {
		r := &Responder{links: map[int]*link{1: &own}, step: 1, timer: time.NewTimer(time.Hour)}
		defer r.timer.Stop()
		r.breakTie(&own, other.records)
		return r.step == 0
	}
	if !standsBack(*low, high) || standsBack(*high, low) || standsBack(*low, low) {
		t.Error("the wrong one stood back")
	}
}
