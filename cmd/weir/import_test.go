package main

import (
	"encoding/json"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"weir"
	. "weir/test/harness"
)

func TestImportShowsNoPasswordAndReplacesNothingUnasked(t *testing.T) {
	dir := t.TempDir()
	conf, output := filepath.Join(dir, "mosquitto.conf"), filepath.Join(dir, "weir.toml")
	Check(t, os.WriteFile(conf, []byte("listener 1883 127.0.0.1\npassword_file absent\nconnection \u202edc\naddress h\nusername u\npassword 5ec2e7\ntopic #\n"), 0o600))
	Check(t, os.WriteFile(output, []byte("[storage]\ndir = \"/var/lib/weir\"\n"), 0o644))
	for target, cause := range map[string]string{output: "add --force", conf: "Mosquitto's own file"} {
		_, err := runWeir(t, "import", "mosquitto", conf, "--output", target)
		Equal(t, cause, err != nil && strings.Contains(err.Error(), cause), true)
	}

	report := Must(runWeir(t, "import", "mosquitto", conf, "--output", output, "--force"))(t)
	for _, want := range []string{"    7  changed      topic #", `connection \u202edc`, "WILL NOT START", "absent: no such file", "weir doctor --config "} {
		Equal(t, want+" is in:\n"+report, strings.Contains(report, want), true)
	}
	config := Must(weir.ReadConfig(output))(t)
	Equal(t, "what was written", config.Storage.Dir+" "+config.Bridges[0].Password, "/var/lib/weir 5ec2e7")
	Equal(t, "other users' rights", Must(os.Stat(output))(t).Mode()&0o007, 0)

	asJSON := Must(runWeir(t, "import", "mosquitto", conf, "--json"))(t)
	var parsed imported
	Check(t, json.Unmarshal([]byte(asJSON), &parsed))
	Equal(t, "lines and problems", []int{len(parsed.Lines), len(parsed.Problems)}, []int{7, 1})
	Equal(t, "a password is shown", strings.Contains(report+asJSON, "5ec2e7"), false)
	Equal(t, "a pipe gets the whole configuration", strings.Contains(Must(runWeir(t, "import", "mosquitto", conf))(t), `password = "5ec2e7"`), true)
}

func TestImportSaysHowTheServiceComesToReadTheFiles(t *testing.T) {
	dir := Must(filepath.EvalSymlinks(t.TempDir()))(t)
	public, secret := filepath.Join(dir, "ca.pem"), filepath.Join(dir, "a key")
	Check(t, os.Chmod(dir, 0o700))
	Check(t, os.WriteFile(secret, nil, 0o600))
	Check(t, os.WriteFile(public, nil, 0o600))
	Check(t, os.Chmod(public, 0o644))
	service := &user.User{Username: "weir", Uid: "54321", Gid: "54321"}
	commands := grants(service, []string{public, secret})
	for _, want := range []string{"sudo chgrp weir '" + secret + "'", "sudo chmod g+r '" + secret + "'", "sudo chmod g+x " + dir} {
		Equal(t, want, slices.Contains(commands, want), true)
	}
	Equal(t, "a public file is left alone", strings.Contains(strings.Join(commands, "\n"), public), false)
	Equal(t, "from a folder that it cannot see", strings.HasPrefix(grants(service, []string{public}, dir)[0], "sudo cp "+public), true)
}

func TestDoctorFailsOnAFileThatCannotBeRead(t *testing.T) {
	config := filepath.Join(t.TempDir(), "weir.toml")
	Check(t, os.WriteFile(config, []byte("nmae = \"x\"\n"), 0o644))
	out, err := runWeir(t, "doctor", "--json", "--config", config)
	var d diagnosis
	Check(t, json.Unmarshal([]byte(out), &d))
	Equal(t, out, err != nil && d.Failed == 1 && strings.Contains(d.Findings[0].Result, `weir.toml:1: unknown key "nmae"`), true)
}
