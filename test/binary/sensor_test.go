package binary_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"weir/broker/mqtt/wire"
	"weir/broker/mqttsn/packet"
	. "weir/test/harness"
	"weir/test/rig"
)

func TestAnInstallerTestsASensorSite(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	keys, own, plain, secure := filepath.Join(dir, "sensors.psk"), filepath.Join(dir, "pump.psk"), rig.FreeAddress(), rig.FreeAddress()
	Check(t, os.WriteFile(own, []byte(expect(t, true, `^pump:[0-9a-f]{32}\n$`, "", "psk", "add", "-f", keys, "pump")), 0o600))
	Equal(t, "mode", Must(os.Stat(keys))(t).Mode(), 0o600)
	p := startWeir(t, "[mqttsn]\nqos_minus_one = true\npredefined = [{ id = 1, topic = \"plant/fixed\" }]\n"+
		"[[listener]]\nurl = \"mqttsn://%s\"\n[[listener]]\nurl = \"mqttsns://%s\"\npsk_file = %q", plain, secure, keys)
	config := "--config=" + filepath.Join(p.Dir, "config")
	asPump := []string{"--url=mqttsns://" + secure, "--psk-file", own}

	expect(t, true, "^$", "1\n2\n", append([]string{"pub", "-q2", "--lines", "--retain", "plant/rpm"}, asPump...)...)
	expect(t, true, "^plant/rpm 2\n$", "", "sub", "--url=mqttsn://"+plain, "-n1", "plant/#")
	expect(t, true, "^$", "", "pub", config, "-q=-1", "--retain", "plant/fixed", "unconnected")
	expect(t, true, "^plant/fixed unconnected\n$", "", append([]string{"sub", "-n1", "--predefined=1=plant/fixed", "plant/fixed"}, asPump...)...)
	expect(t, false, "may need a pre-shared key", "", "pub", "--url=mqttsns://"+secure, "plant/rpm", "x")
	expect(t, false, "QoS -1 needs a predefined topic", "", "pub", config, "-q=-1", "plant/rpm", "x")

	var printed strings.Builder
	sleeper := exec.CommandContext(t.Context(), binary, append([]string{"sub", "--id=sleeper", "--sleep=10s", "-n1", "cmd/#"}, asPump...)...)
	sleeper.Stdout, sleeper.Stderr = &printed, &printed
	Check(t, sleeper.Start())
	Eventually(t, "it sleeps", func() bool { return Must(p.Status())(t).Asleep == 1 })
	expect(t, true, `sleeper +pump +.*(asleep.*MQTT-SN|MQTT-SN.*asleep)`, "", "clients", "list", config)
	expect(t, true, "", "", "pub", config, "cmd/pump", "stop")
	Check(t, sleeper.Wait())
	Equal(t, "printed", printed.String(), "cmd/pump stop\n")

	expect(t, false, "--replace", "", "psk", "add", config, "pump")
	expect(t, true, "^$", "00FF\r\n", "psk", "add", config, "--stdin", "meter")
	expect(t, false, `"nobody" has no key`, "", "psk", "remove", config, "pump", "nobody")
	expect(t, true, "^meter\npump\n$", "", "psk", "list", config)
	expect(t, true, "^$", "", "psk", "remove", config, "pump")
	Eventually(t, "the gateway has taken the change by itself", func() bool {
		return exec.Command(binary, "pub", config, "--psk-identity=meter", "plant/flow", "1").Run() == nil
	})
	expect(t, false, "does not have this identity with this key", "", append([]string{"pub", "plant/rpm", "3"}, asPump...)...)
}

func TestASleeperSleepsThroughACrash(t *testing.T) {
	t.Parallel()
	address := rig.FreeAddress()
	p := startWeir(t, "[[listener]]\nurl = \"mqttsn://%s\"", address)
	Connect(t, p.Address, wire.V5, "office", Persistent).Subscribe("up/#", 1).Leave()
	s := DialSensor(t, address).ConnectWithWill(Hello("s", false), "up/lost", "a false will")
	up, down := s.Register("up/s"), s.Subscribe("down", 2)
	s.Publish(s.Message(up, 1, "before"))
	s.Sleep(600)
	Connect(t, p.Address, wire.V5, "sender").Publish(Text("down", 2, "kept"))
	crash(t, p)

	Equal(t, "asleep", Must(p.Status())(t).Asleep, 1)
	s.Wake("s")
	Equal(t, "id", s.Learn("down"), down)
	s.Take(down, "kept")
	s.Next(packet.Pingresp)
	s.Publish(s.Message(up, 1, "after"))
	office := Connect(t, p.Address, wire.V5, "office", Persistent)
	office.Take("before")
	office.Take("after")
}
