//go:build interop

package systemd_test

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	. "weir/test/harness"
	"weir/test/rig"
)

func TestPackageRunsSandboxedAndKeepsItsBacklogThroughUpgradeAndRemoval(t *testing.T) {
	for _, manager := range []struct{ name, install, remove string }{
		{"deb", "dpkg -i /mnt/%d/*.deb", "dpkg --purge weir"},
		{"rpm", "rpm -U --nodeps /mnt/%d/*.rpm", "rpm -e weir"},
	} {
		t.Run(manager.name, func(t *testing.T) {
			b := boot(t)
			// One command, and it is ready: nothing here waits.
			b.run(fmt.Sprintf(manager.install, 1) + "; systemctl is-enabled weir; mosquitto_pub -q 1 -t a -m x; weir status")
			b.says("stat -c %U /proc/"+b.show("MainPID")+"; stat -c '%U:%G %a' /etc/weir /etc/weir/weir.toml /var/lib/weir", "weir\nroot:weir 2750\nroot:weir 640\nweir:weir 700")
			Equal(t, "status", b.show("StatusText"), "No uplink")
			rating := regexp.MustCompile(`exposure level for weir.service: ([\d.]+)`).FindStringSubmatch(b.run("systemd-analyze security weir"))
			if Must(strconv.ParseFloat(rating[1], 64))(t) > 2 {
				t.Error(rating[0])
			}
			Equal(t, "complaints about the units", b.run("systemd-analyze verify --man=no weir.service weir.socket"), "")

			b.run("cat >>/etc/weir/weir.toml <<'END'\n" + bridged + "END\nsystemctl reload weir; seq 1500 | weir pub --lines plant/count")
			b.await("systemctl status weir", "Uplink down (dc connecting); 1,500 waiting")
			b.says(fmt.Sprintf(manager.install, 2)+"; weir status --json", "v0.0.2", `"waiting": 1500`)

			b.run("systemctl disable --now weir; " + strings.Replace(fmt.Sprintf(manager.install, 2), "-U", "-U --force", 1))
			b.fails("systemctl is-enabled weir || systemctl is-active weir", "disabled\ninactive")
			b.run("systemctl start weir; " + manager.remove + "; test ! -e /usr/bin/weir")
			if _, err := b.dial("tcp", "127.0.0.1:1883"); err == nil {
				t.Fatal("the port is open after the removal")
			}

			b.upstream()
			b.run(fmt.Sprintf(manager.install, 2) + "; systemctl is-enabled weir; cat >>/etc/weir/weir.toml <<'END'\n" + bridged + "END\nsystemctl reload weir")
			b.run(`test "$(mosquitto_sub -p 2883 -i collector -c -q 1 -t '#' -C 1500 -W 60)" = "$(seq 1500)"`)
			b.await("systemctl status weir", "Uplink up (dc connected to mqtt://127.0.0.1:2883); 0 waiting")
		})
	}
}

func TestConnectionsWaitThroughARestartAndAReloadFreesPorts(t *testing.T) {
	b := boot(t)
	b.write("/etc/systemd/system/weir.service.d/test.conf", "[Service]\nExecStartPre=sh -c 'while test -e /run/hold; do sleep 0.05; done'")
	b.install("[[listener]]\nurl = 'mqtt://127.0.0.1:1883'\n[[listener]]\nurl = 'mqttsn://127.0.0.1:1884'")
	for _, restart := range []string{"systemctl restart --no-block weir", "systemctl kill -s KILL weir"} {
		b.run("touch /run/hold; " + restart)
		b.await("systemctl show weir -p SubState", "start-pre")
		waiting, answered := b.peer("127.0.0.1:1883"), b.knock("127.0.0.1:1884")
		b.run("rm /run/hold")
		Equal(t, "CONNACK", waiting.Greet("patient"), 0)
		answered()
		b.await("systemctl show weir -p SubState", "running")
	}

	// The same port on another address, by a restart and then by a reload.
	b.write("/etc/weir/weir.toml.next", "[[listener]]\nurl = 'mqtt://0.0.0.0:1883'\nallow_anonymous = true")
	b.run("touch /run/hold; systemctl restart --no-block weir")
	b.await("systemctl show weir -p SubState", "start-pre")
	b.says("mv /etc/weir/weir.toml.next /etc/weir/weir.toml; rm /run/hold; systemctl start weir; mosquitto_pub -h 127.0.0.2 -q 1 -t a -m x; systemctl show weir -p NFileDescriptorStore", "=1")
	b.write("/etc/weir/weir.toml", "[[listener]]\nurl = 'mqtt://127.0.0.1:1883'")
	b.run("systemctl reload weir; mosquitto_pub -q 1 -t a -m x")
	b.fails("mosquitto_pub -h 127.0.0.2 -t a -m x", "refused")
	b.run("systemctl stop weir")
	b.fails("mosquitto_pub -t a -m x", "refused")
}

// knock sends an MQTT-SN CONNECT once, and returns a function that expects its CONNACK.
func (b box) knock(address string) (answered func()) {
	conn := Must(b.dial("udp", address))(b.t)
	Must(conn.Write([]byte{7, 0x04, 0x04, 1, 0, 60, 's'}))(b.t)
	return func() {
		defer conn.Close()
		reply := make([]byte, 16)
		Check(b.t, conn.SetReadDeadline(time.Now().Add(rig.Patience)))
		Equal(b.t, "the MQTT-SN reply", reply[:Must(conn.Read(reply))(b.t)], []byte{3, 0x05, 0})
	}
}

func TestSocketUnitStartsTheGatewayOnPrivilegedPorts(t *testing.T) {
	const listeners = "[[listener]]\nurl = 'mqtt://127.0.0.1:1883'\n[[listener]]\nurl = 'mqtt://localhost:883'\n"
	b := boot(t).install("")
	b.run("systemctl stop weir")
	b.write("/etc/weir/weir.toml", listeners+"[[listener]]\nurl = 'mqttsn://127.0.0.1:884'")
	b.write("/etc/systemd/system/weir.socket.d/test.conf", "[Socket]\nListenStream=127.0.0.1:883\nListenDatagram=127.0.0.1:884\nListenStream=0.0.0.0:885")
	b.run("systemctl daemon-reload; systemctl start weir.socket")
	for _, wake := range []func(){
		func() { Equal(t, "CONNACK", b.peer("127.0.0.1:883").Greet("a"), 0) },
		func() { b.knock("127.0.0.1:884")() },
	} {
		b.run("systemctl -q stop weir")
		Equal(t, "state", b.show("ActiveState"), "inactive")
		wake()
	}
	b.await("journalctl -u weir -p warning", "no listener is on: nothing will answer there socket=weir.socket network=tcp address=0.0.0.0:885")

	// A listener that is meant for loopback does not take a socket that is open to the network.
	b.write("/etc/weir/weir.toml", listeners+"[[listener]]\nurl = 'mqtt://127.0.0.1:885'")
	b.fails("weir reload", "systemd's weir.socket holds 0.0.0.0:885")
}

func TestReloadIsReportedAndTheJournalHasFields(t *testing.T) {
	b := boot(t).install("")
	pid, client := b.show("MainPID"), b.peer("127.0.0.1:1883")
	Equal(t, "CONNACK", client.Greet("stays"), 0)
	b.write("/etc/weir/weir.toml", bridged)
	b.says("systemctl reload weir; weir status", "dc")
	b.write("/etc/weir/weir.toml", "nonsense = 1")
	b.fails("systemctl reload weir", "failed")
	b.says("weir status", "nonsense")
	b.await("systemctl status weir", "0 waiting; the last reload was refused")
	b.write("/etc/weir/weir.toml", "")
	b.run("systemctl kill -s HUP weir")
	b.await("systemctl show weir -p StatusText -p SubState | tr '\n' ';'", "StatusText=No uplink;SubState=running")
	client.Quiet()
	Equal(t, "process", b.show("MainPID"), pid)

	b.await("journalctl -o verbose WEIR_BRIDGE=dc PRIORITY=4", "WEIR_EVENT=no upstream server can be reached")
	for range 30 {
		bad := b.peer("127.0.0.1:1883")
		bad.Send([]byte("\xff\xff\xff\xff\xff\xff"))
		bad.Closed()
	}
	b.run("systemctl stop weir")
	b.await("journalctl -o cat WEIR_REPEATED=25", "repeated=25")
	Equal(t, "lines for 30 bad clients", b.run("journalctl -u weir -o cat | grep -c remote=127.0.0.1"), "6")
}

func TestWatchdogRestartsAFrozenGatewayButNotAFullOrLonelyOne(t *testing.T) {
	b := boot(t)
	b.write("/etc/systemd/system/weir.service.d/test.conf", "[Service]\nWatchdogSec=6")
	b.run("mkdir /var/lib/weir; mount -t tmpfs -o size=64m tmpfs /var/lib/weir")
	b.install(bridged).run("weir pub plant/a kept")
	pid := b.show("MainPID")
	b.fails("cat /dev/zero >/var/lib/weir/filler", "No space")
	b.await("systemctl status weir", "the store is full or failing")
	fed := func() int { return Must(strconv.Atoi(b.show("WatchdogTimestampMonotonic")))(t) }
	full := fed()
	Eventually(t, "it has been fed for longer than the limit", func() bool { return fed() > full+7e6 })
	Equal(t, "process", b.show("MainPID"), pid)

	b.run("rm /var/lib/weir/filler; kill -STOP " + pid)
	b.await("systemctl show weir -p NRestarts -p SubState | tr '\n' ';'", "NRestarts=1;SubState=running")
	b.says("journalctl -u weir; weir status --json", "Watchdog timeout", `"waiting": 1`)
}

func TestArchiveInstallsAServiceAndAStandbyUnitTakesOverFromAFrozenOne(t *testing.T) {
	b := boot(t)
	// The commands that it prints are the ones that are run.
	b.run("cd /tmp; tar -xf /mnt/1/*.tar.gz; weir_*/install | sed -n 's/^  //p' | sh -e; /usr/local/bin/weir pub a x")
	b.await(get+"Uplink", "none")
	b.run(`systemctl stop weir; cd /etc/systemd/system
		sed -e 's/weir serve/& --standby/' -e 's/^WatchdogSec=.*/WatchdogSec=6/' /usr/local/lib/systemd/system/weir.service | tee weir-a.service >weir-b.service
		systemctl daemon-reload; systemctl start weir-a; systemctl start weir-b; mosquitto_pub -q 1 -r -t a -m kept`)
	b.says("systemctl status weir-b", "active (running)", "Standing by")
	b.run("systemctl kill -s STOP weir-a")
	b.await("systemctl status weir-b", "No uplink")
	b.await("systemctl status weir-a", "Standing by")
	b.says("mosquitto_sub -t a -C 1 -W 60; systemctl show weir-b -p NRestarts", "kept\nNRestarts=0")
	b.await("busctl status weir.Gateway1", "PID="+b.run("systemctl show weir-b --value -p MainPID"))
}
