//go:build interop

package systemd_test

import (
	"context"
	"fmt"
	"net"
	"strings"
	"testing"

	. "weir/test/harness"
)

const (
	object   = " weir.Gateway1 /weir/Gateway1 weir.Gateway1 "
	get      = "busctl get-property" + object
	call     = "busctl call" + object
	asNobody = "setpriv --reuid=nobody --regid=nogroup --clear-groups "
)

func TestBusShowsAnybodyAndObeysOnlyRootAndTheGroup(t *testing.T) {
	b := boot(t).install(bridged)
	b.await(asNobody+get+"Uplink Backlog", "s \"down\"\nt 0")
	b.says(asNobody+"busctl tree weir.Gateway1; "+asNobody+"busctl introspect weir.Gateway1 /weir/Gateway1", "/weir/Gateway1", ".PauseBridge", "emits-change", `"v0.0.1"`)
	b.run("systemd-run -q -u monitor -p StandardOutput=file:/run/signals stdbuf -oL dbus-monitor --system \"type='signal',sender='weir.Gateway1'\"")
	signals := "tr -s ' \n' ' ' </run/signals"
	b.await(signals, "NameLost") // which is how it starts
	b.run("seq 3 | weir pub --lines plant/a")
	b.await(signals, `string "Backlog" variant uint64 3`)
	b.upstream()
	b.await(signals, `string "Uplink" variant string "up"`)
	b.await(get+"Bridges", `a(ssst) 1 "dc" "connected" "mqtt://127.0.0.1:2883" 0`)

	for _, method := range []string{"Reload", "PauseBridge s dc", "ResumeBridge s dc"} {
		b.fails(asNobody+call+method, "Access denied")
	}
	// The interfaces that are open to all do not lead to the methods.
	b.fails(asNobody+"busctl call weir.Gateway1 /weir/Gateway1 org.freedesktop.DBus.Properties PauseBridge s dc", "method")
	b.fails(asNobody+"busctl set-property"+object+"Uplink s down", "cannot be set")
	b.fails(asNobody+"busctl call org.freedesktop.DBus /org/freedesktop/DBus org.freedesktop.DBus RequestName su weir.Gateway1 0", "Access denied")
	b.fails(call+"PauseBridge s nowhere", "nowhere")
	b.fails(call+"PauseBridge u 1", `should be "s"`)
	b.fails(get+"Colour", "no property")

	b.run("useradd -u 1234 -G weir panel; setpriv --reuid=panel --regid=panel --init-groups " + call + "PauseBridge s dc; weir pub plant/a x")
	b.await(get+"Uplink Backlog", "s \"paused\"\nt 1")
	b.await("journalctl -u weir", "D-Bus uid 1234")
	b.run(call + "ResumeBridge s dc")
	b.await(get+"Uplink Backlog", "s \"up\"\nt 0")
	b.write("/etc/weir/weir.toml", "nonsense = 1")
	b.fails(call+"Reload", "nonsense")
	b.write("/etc/weir/weir.toml", "")
	b.says(call+"Reload; "+get+"Uplink", "none")

	want := map[string]string{"yes": `"synchronized"`, "no": `"unsynchronized"`}[b.run("timedatectl show --value -p NTPSynchronized")]
	b.await(get+"Clock", "s "+want)

	pid := b.show("MainPID")
	b.run("systemctl stop dbus.socket dbus.service; weir pub a x; systemctl start dbus.socket dbus.service")
	b.await(call+"Reload && "+get+"Version", "v0.0.1")
	Equal(t, "process", b.show("MainPID"), pid)
}

// startNetworkManager brings up a connection called wan, which leads nowhere.
func (b box) startNetworkManager(metered string) {
	b.write("/etc/NetworkManager/conf.d/test.conf", "[main]\nno-auto-default=*\ndns=none")
	b.run(`ip link add wan type veth peer name modem; ip link set modem up; systemctl start NetworkManager
		nmcli connection add type ethernet ifname wan con-name wan ip4 192.0.2.1/24 gw4 192.0.2.2 ipv6.method disabled connection.metered ` + metered + `
		nmcli connection up wan`)
}

func TestNetworkManagerHoldsUnmeteredRoutes(t *testing.T) {
	b := boot(t)
	b.startNetworkManager("yes")
	b.install(bridged + "[[bridge.out]]\nfilter = 'video/#'\nunmetered_only = true").run("weir pub video/a held")
	b.upstream()
	collect := "mosquitto_sub -p 2883 -i collector -c -q 1 -t '#' -C 1 -W 60"
	// Not even a start lets it slip out.
	Equal(t, "the first to arrive", b.run("systemctl restart weir; weir pub plant/a passes; "+collect), "passes")
	b.await(get+"Metered Backlog", "b true\nt 1")
	b.run("nmcli connection modify wan connection.metered no; nmcli connection up wan")
	b.await(collect, "held")

	b.run("systemctl stop NetworkManager; sed -i s/metered=2/metered=1/ /etc/NetworkManager/system-connections/wan*; ip address flush wan; rm -rf /run/NetworkManager; systemctl start NetworkManager")
	b.await(get+"Metered", "b true")
}

func TestAvahiFindsTheGatewayByDNSSD(t *testing.T) {
	const listener = "name = 'line-7'\n[[listener]]\nurl = 'mqtt://%s:%d'\nallow_anonymous = true\nannounce = true\n"
	b := boot(t)
	b.run("systemctl start avahi-daemon")
	b.install(fmt.Sprintf(listener, "0.0.0.0", 1883) + "[[listener]]\nurl = 'stomp://0.0.0.0:61613'")
	// The interface comes after the start, as it does with DHCP.
	b.run(`ip netns add far; ip link add lan type veth peer name lan netns far
		ip address add 192.0.2.1/24 dev lan; ip link set lan up
		ip -n far address add 192.0.2.2/24 dev lan; ip -n far link set lan up`)
	browse := "avahi-browse --all --resolve --parsable --terminate --no-db-lookup"
	b.await(browse, "line-7;_mqtt._tcp;local;weir-line-7.local;192.0.2.1;1883")

	// A second gateway of that name, across the link, takes another.
	b.write("/run/far.toml", fmt.Sprintf(listener, "[::]", 1999))
	b.run("systemd-run -q -u far -p NetworkNamespacePath=/run/netns/far weir serve --dbus=false -c /run/far.toml --data-dir /run/far")
	b.await(browse, "line-7-2;_mqtt._tcp;local;weir-line-7-2.local;")
	b.await("avahi-resolve -4 -n weir-line-7-2.local; avahi-resolve -6 -n weir-line-7-2.local", "192.0.2.2\nweir-line-7-2.local\tfe80::")
	// A plain resolver is answered too, after a packet that is no DNS at all.
	resolver := net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		conn, err := b.dial("udp", "192.0.2.2:5353")
		if err == nil {
			_, err = conn.Write([]byte(strings.Repeat("\x00\x01\xc0", 50)))
		}
		return conn, err
	}}
	Equal(t, "the address", fmt.Sprint(Must(resolver.LookupIP(t.Context(), "ip4", "weir-line-7-2.local."))(t)), "[192.0.2.2]")
	// A browser that missed the announcements has to ask.
	b.run("systemctl restart avahi-daemon")
	b.await(browse, ";192.0.2.1;1883")
	b.await(browse, ";1999")

	count := "echo found $(avahi-browse --all --parsable --terminate --no-db-lookup | cut -d';' -f4,5 | sort -u)."
	b.run("systemctl stop far")
	b.await(count, "found line-7;_mqtt._tcp.")
	b.run("sed -i /announce/d /etc/weir/weir.toml; systemctl reload weir")
	b.await(count, "found .")
}
