package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"weir/firmware"
	. "weir/test/harness"
)

const publicKey = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f operator"

// fake is a box in a folder, booted from a good slot A. Its weir refuses a configuration with "newer" in it.
type fake struct {
	*box
	t       *testing.T
	answers map[string]func() (string, error)
}

func newFake(t *testing.T) *fake {
	f := &fake{t: t, answers: map[string]func() (string, error){}}
	f.box = &box{root: t.TempDir(), booted: "A", poll: time.Millisecond, online: func() []string { return []string{"eth0"} }}
	f.markGood = func() error { return f.do([]string{"set-state", f.booted, "good"}) }
	f.run = func(command ...string) (string, error) {
		if answer := f.answers[command[1]]; answer != nil {
			return answer()
		}
		if command[1] == "check" {
			if text, err := os.ReadFile(command[2]); err != nil || strings.Contains(string(text), "newer") {
				return "", errors.New("unknown key")
			}
		}
		return "", nil
	}
	f.put(firmware.StateDevice, "")
	f.put(configFile, "first")
	f.put("/etc/machine-id", "0123456789abcdef\n")
	Check(t, f.do([]string{"new-state", f.path(firmware.StateDevice)}))
	return f
}

func (f *fake) put(name, text string)  { Check(f.t, f.write(name, []byte(text), 0o600)) }
func (f *fake) get(name string) string { return string(f.read(name)) }
func (f *fake) must(command string)    { f.t.Helper(); Check(f.t, f.do(strings.Fields(command))) }

func (f *fake) slots(want string) {
	f.t.Helper()
	Equal(f.t, "slots", fmt.Sprint(Must(f.state())(f.t)), want)
}

// update does what RAUC does, and boots the new slot.
func (f *fake) update() {
	f.must("pre-install")
	f.must("set-state B bad")
	f.must("set-primary B")
	f.booted = "B"
}

func fails(t *testing.T, err error, why string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), why) {
		t.Fatalf("wanted an error with %q, and had %v", why, err)
	}
}

func TestSettingsAreTheSameFromAnyEditor(t *testing.T) {
	clean := fmt.Sprintf("name = 'line-7'\nssh_keys = [%q]\nntp = ['a.example', '10.0.0.1']\n\n[[network]]\ninterface = 'enp1s0'\n"+
		"address = '10.0.0.2/24'\ngateway = '10.0.0.1'\ndns = ['10.0.0.1']\n[[network]]\ninterface = 'wwan*'\n", publicKey)
	for _, text := range []string{clean, "\ufeff" + strings.ReplaceAll(strings.TrimSpace(clean), "\n", "\r\n")} {
		f := newFake(t)
		f.put(bootDir+"/settings.toml", text)
		f.must("setup")
		for name, want := range map[string]string{
			hostnameFile: "line-7\n",
			keysFile:     publicKey + "\n",
			"/run/systemd/timesyncd.conf.d/settings.conf":  "[Time]\nNTP=a.example 10.0.0.1\n",
			"/run/systemd/network/10-settings-000.network": "[Match]\nName=enp1s0\n\n[Network]\nAddress=10.0.0.2/24\nGateway=10.0.0.1\nDNS=10.0.0.1\n",
			"/run/systemd/network/10-settings-001.network": "[Match]\nName=wwan*\n\n[Network]\nDHCP=yes\n",
		} {
			Equal(t, name, f.get(name), want)
		}
	}
}

func TestTheShippedSettingsLetNobodyIn(t *testing.T) {
	f := newFake(t)
	f.put(bootDir+"/settings.toml", string(Must(os.ReadFile("../settings.toml"))(t)))
	f.must("setup")
	Equal(t, "keys", f.get(keysFile), "")
	Equal(t, "name", f.get(hostnameFile), "weir-01234567\n")
}

func TestAMistakeIsNamedAndLocksNobodyOut(t *testing.T) {
	for text, why := range map[string]string{
		"\nssh_key = 'x'":                     `:2: there is no setting "ssh_key"`,
		"name = line-7":                       "settings.toml:1:",
		"name = 'line 7'":                     "not a host name",
		"ssh_keys = ['-----BEGIN OPENSSH']":   "entry 1 is not a public key",
		`ntp = ["a\nb"]`:                      "not a host name or an address",
		"[[network]]\naddress = '10.0.0.2/8'": `interface ""`,
		"[[network]]\naddress = '10.0.0.2'":   "no '/'",
		"[trial]\nhealthy_for = 60":           "not a time",
		"[trial]\nhealthy_for = '1h'":         "no update could pass",

		"[[network]]\ninterface = 'e'\ngateway = '10.0.0.1'": "a gateway and no address",
	} {
		for _, place := range []string{bootDir + "/settings.toml", settingsFile} {
			f := newFake(t)
			f.put(bootDir+"/settings.toml", fmt.Sprintf("ssh_keys = [%q]", publicKey))
			f.must("setup")
			Check(t, os.Remove(f.path(keysFile)))
			f.put(place, text)
			fails(t, f.setup(), why)
			Equal(t, "keys", f.get(keysFile), publicKey+"\n")
			fails(t, errors.New(f.get(firmware.ProblemsFile)), why)
		}
	}
}

func TestAnEditOnTheBoxLastsUntilTheCardsFileChanges(t *testing.T) {
	f := newFake(t)
	f.put(bootDir+"/weir/weir.toml", "card")
	f.put(bootDir+"/weir/tls/ca.pem", "ca")
	f.must("setup")
	Equal(t, "imported", f.get(configFile)+f.get(configDir+"/tls/ca.pem"), "cardca")
	f.put(configFile, "edited")
	f.put(bootDir+"/weir/tls/ca.pem", "ca 2")
	f.must("setup")
	Equal(t, "after another file's change", f.get(configFile)+f.get(configDir+"/tls/ca.pem"), "editedca 2")
	f.put(bootDir+"/weir/weir.toml", "card 2")
	f.must("setup")
	Equal(t, "after its own", f.get(configFile), "card 2")
}

func TestAHealthyTrialIsKeptAndNothingIsInstalledDuringIt(t *testing.T) {
	f := newFake(t)
	f.put(settingsFile, "[trial]\nhealthy_for = '5ms'")
	f.update()
	f.slots("[{B trial 2} {A good 3}]")
	fails(t, f.preInstall(), "still on trial")
	f.must("confirm")
	f.slots("[{B good 3} {A good 3}]")
	f.must("pre-install")
}

func TestATrialFailsUnlessWeirStaysHealthyAndTheBoxInReach(t *testing.T) {
	down := func() (string, error) { return "", errors.New("failed") }
	for why, breakIt := range map[string]func(*fake){
		"not healthy: failed":   func(f *fake) { f.answers["health"] = down },
		"SSH server was failed": func(f *fake) { f.answers["is-active"] = down },
		"eth0 had no address":   func(f *fake) { f.online = func() []string { return nil } },
		"no RAUC":               func(f *fake) { f.markGood = func() error { return errors.New("no RAUC") } },
		"on end": func(f *fake) { // each look finds a new process
			runs := 0
			f.answers["show"] = func() (string, error) { runs++; return fmt.Sprint(runs), nil }
		},
	} {
		f := newFake(t)
		f.put(settingsFile, fmt.Sprintf("ssh_keys = [%q]", publicKey))
		f.update()
		breakIt(f)
		Eventually(t, why, func() bool { // a loaded machine may spend a whole trial on one look
			err := f.try(time.Millisecond, 30*time.Millisecond)
			fails(t, err, "")
			return strings.Contains(err.Error(), why)
		})
		fails(t, f.rollBack(errors.New(why)), why)
		f.slots("[{B failed 0} {A good 3}]")
		fails(t, errors.New(f.get(firmware.FailureFile)), "slot B failed its trial: "+why)
	}
}

func TestAGoodSlotWaitsForWeirAndIsNeverRolledBack(t *testing.T) {
	f := newFake(t)
	Check(t, f.change(func(s *firmware.BootState) error { s[0].Tries = 2; return nil }))
	looks := 0
	f.answers["health"] = func() (string, error) {
		f.slots("[{A good 2} {B bad 0}]")
		if looks++; looks < 5 {
			return "", errors.New("starting")
		}
		return "", nil
	}
	f.must("confirm")
	Equal(t, "looks", looks, 5)
	f.slots("[{A good 3} {B bad 0}]")
}

func TestARollbackKeepsEditsUnlessTheOlderWeirRefusesThem(t *testing.T) {
	f := newFake(t)
	f.update()
	f.put(configFile, "newer")
	f.must("setup")
	Equal(t, "on trial", f.get(configFile), "newer")

	f.booted = "A"
	fails(t, f.setup(), "unknown key; that file is now /etc/weir/weir.toml.rejected")
	Equal(t, "restored", f.get(configFile)+" "+f.get(configFile+".rejected"), "first newer")
	f.put(configFile, "edited")
	f.must("setup")
	Equal(t, "an edit that it accepts", f.get(configFile), "edited")
}
