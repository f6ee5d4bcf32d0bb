package main

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"time"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/crypto/ssh"

	"weir/internal/textfile"
)

// settings is settings.toml: what a box needs that is not Weir's own configuration.
type settings struct {
	Name     string    `toml:"name"`
	SSHKeys  []string  `toml:"ssh_keys"`
	NTP      []string  `toml:"ntp"`
	Networks []network `toml:"network"`
	Trial    struct {
		HealthyFor  duration `toml:"healthy_for"`
		GiveUpAfter duration `toml:"give_up_after"`
	} `toml:"trial"`
}

type network struct {
	Interface string       `toml:"interface"`
	Address   netip.Prefix `toml:"address"`
	Gateway   netip.Addr   `toml:"gateway"`
	DNS       []netip.Addr `toml:"dns"`
}

// duration is a struct so that a bare number is an error, and not nanoseconds.
type duration struct{ time.Duration }

func (d *duration) UnmarshalText(text []byte) (err error) {
	if d.Duration, err = time.ParseDuration(string(text)); err != nil || d.Duration <= 0 {
		return fmt.Errorf(`%q is not a time such as "90s" or "10m"`, text)
	}
	return nil
}

func defaults() *settings {
	s := &settings{}
	s.Trial.HealthyFor.Duration, s.Trial.GiveUpAfter.Duration = time.Minute, 10*time.Minute
	return s
}

func readSettings(path string) (*settings, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	s := defaults()
	err = toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(s)
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		row, _ := unknown.Errors[0].Position()
		return nil, fmt.Errorf("%s:%d: there is no setting %q", path, row, strings.Join(unknown.Errors[0].Key(), "."))
	} else if decode, ok := errors.AsType[*toml.DecodeError](err); ok {
		row, _ := decode.Position()
		return nil, fmt.Errorf("%s:%d: %s", path, row, strings.TrimPrefix(decode.Error(), "toml: "))
	} else if err == nil {
		err = s.check()
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return s, nil
}

// check also keeps each value from being more than one word or line of the files that it goes into.
func (s *settings) check() error {
	if !regexp.MustCompile(`^([a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?)?$`).MatchString(s.Name) {
		return fmt.Errorf("name %q is not a host name: use up to 63 letters, digits and inner hyphens", s.Name)
	}
	for i, key := range s.SSHKeys {
		key = strings.TrimSpace(key)
		if _, _, _, _, err := ssh.ParseAuthorizedKey([]byte(key)); err != nil || strings.ContainsAny(key, "\r\n") {
			return fmt.Errorf("ssh_keys: entry %d is not a public key: paste the one line of a .pub file", i+1) // it may be a private one
		}
		s.SSHKeys[i] = key
	}
	for _, server := range s.NTP {
		if !regexp.MustCompile(`^[\w.:-]+$`).MatchString(server) {
			return fmt.Errorf("ntp: %q is not a host name or an address", server)
		}
	}
	for _, n := range s.Networks {
		if !regexp.MustCompile(`^[\w.*?-]+$`).MatchString(n.Interface) {
			return fmt.Errorf(`network: interface %q is not a name such as "enp1s0", or a pattern such as "en*"`, n.Interface)
		}
		if n.Gateway.IsValid() && !n.Address.IsValid() {
			return fmt.Errorf("network: %s has a gateway and no address; with DHCP, leave out both", n.Interface)
		}
	}
	if s.Trial.GiveUpAfter.Duration < s.Trial.HealthyFor.Duration+30*time.Second {
		return errors.New("trial: give_up_after has to be at least 30s more than healthy_for, or no update could pass")
	}
	return nil
}

// files returns the settings as the programs read them, by path.
func (s *settings) files() map[string]string {
	files := map[string]string{hostnameFile: s.Name + "\n"}
	if len(s.SSHKeys) > 0 {
		files[keysFile] = strings.Join(s.SSHKeys, "\n") + "\n"
	}
	if len(s.NTP) > 0 {
		files["/run/systemd/timesyncd.conf.d/settings.conf"] = "[Time]\nNTP=" + strings.Join(s.NTP, " ") + "\n"
	}
	for i, n := range s.Networks {
		text := "[Match]\nName=" + n.Interface + "\n\n[Network]\n"
		if n.Address.IsValid() {
			text += "Address=" + n.Address.String() + "\n"
		} else {
			text += "DHCP=yes\n"
		}
		if n.Gateway.IsValid() {
			text += "Gateway=" + n.Gateway.WithZone("").String() + "\n"
		}
		for _, server := range n.DNS {
			text += "DNS=" + server.WithZone("").String() + "\n"
		}
		files[fmt.Sprintf("/run/systemd/network/10-settings-%03d.network", i)] = text
	}
	return files
}
