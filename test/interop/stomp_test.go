//go:build interop

package interop_test

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	. "weir/test/harness"
	"weir/test/rig"
	"weir/test/scenario"
)

func peers(t *testing.T) string { return Must(filepath.Abs("../../bin/peers"))(t) }

func output(t *testing.T, command ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "timeout", append([]string{"300"}, command...)...)
	cmd.Env, cmd.Stderr = append(os.Environ(), "NODE_PATH="+filepath.Join(peers(t), "node_modules")), t.Output()
	return string(Must(cmd.Output())(t))
}

func TestScenariosOnWeirAndOnArtemis(t *testing.T) {
	t.Parallel()
	address, manual := rig.FreeAddress(), string(Must(os.ReadFile("../../docs/stomp.md"))(t))
	startWeir(t, "[[listener]]\nurl = \"stomp://%s\"", address)
	artemis := Run(rig.NewArtemis(peers(t), t.TempDir()))(t)
	for i, s := range scenario.All() {
		t.Run(s.Name, func(t *testing.T) {
			Equal(t, "Weir", s.Run(scenario.NewStage(t, address, i)), s.Weir)
			Equal(t, "Artemis", s.Run(scenario.NewStage(t, artemis.Address, i)), cmp.Or(s.Artemis, s.Weir))
			Equal(t, "listed as a difference", strings.Contains(manual, "| "+s.Name), s.Artemis != "")
		})
	}
}

func TestStompPy(t *testing.T) {
	t.Parallel()
	address := rig.FreeAddress()
	p := startWeir(t, "[[listener]]\nurl = \"stomp://%s\"", address)
	Equal(t, "output", output(t, "/usr/bin/python3", "../peers/stomp_py.py", address), "1.0 6100ff line:7 false\n1.1 6100ff line:7 true\n1.2 6100ff line:7 true\n")
	Eventually(t, "the queues are empty", func() bool { return Must(p.Status())(t).Queues[0].Depth == 0 })
}

func TestStompJSOverWebSocket(t *testing.T) {
	t.Parallel()
	url := "ws://" + rig.FreeAddress()
	p := startWeir(t, "[[listener]]\nurl = %q", url)
	run(t, "mosquitto_pub", p.Address, "-r -q 1 -t plant/temp -m 21°C")
	Equal(t, "output", output(t, "node", "../peers/stompjs.cjs", url), "/topic/plant.temp 21°C\n1.2 /temp-queue/replies \"a:\\nb\" ff0100\n")
}

func TestCurlIsEnough(t *testing.T) {
	t.Parallel()
	url := "http://" + rig.FreeAddress()
	startWeir(t, "[[listener]]\nurl = %q", url)
	curl := func(args ...string) string {
		return output(t, append([]string{"curl", "-sS", "--fail-with-body"}, args...)...)
	}
	curl("-d", "weld & paint", url+"/api/message/jobs?type=queue")
	body, ack, _ := strings.Cut(curl("-w", "|%header{weir-ack}", url+"/api/message/jobs?type=queue"), "|")
	Equal(t, "body", body, "weld & paint")
	Equal(t, "acknowledging", curl("-w", "%{http_code}", "-X", "POST", url+ack), "204")
	curl("-d", "body=on", url+"/api/message/press.state?type=topic&retain=true")
	Equal(t, "retained", curl(url+"/api/retained/press/state"), "on")
}
