package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strings"

	"weir/test/rig"
)

// peer is a broker to measure.
type peer struct {
	name string
	// prepare sets it up in a folder. If upstream is not empty, it bridges plant/# there.
	prepare func(dir, upstream string) (*rig.Process, error)
	// guarded, unless it is nil, sets it up with TLS, logins and an ACL.
	guarded func(dir string, g guard) (*rig.Process, error)
}

func weirPeer(binary string) peer {
	return peer{"Weir", func(dir, upstream string) (*rig.Process, error) {
		var config string
		if upstream != "" {
			config = fmt.Sprintf("[[bridge]]\nname = \"dc\"\nservers = [\"mqtt://%s\"]\n[[bridge.out]]\nfilter = \"plant/#\"\n", upstream)
		}
		return rig.NewWeir(binary, dir, config)
	}, func(dir string, g guard) (*rig.Process, error) { return rig.NewWeir(binary, dir, g.forWeir()) }}
}

// versioned returns a name with the version that a command prints.
func versioned(name string, command ...string) string {
	text, _ := exec.Command(command[0], command[1:]...).CombinedOutput() // some exit non-zero
	return strings.TrimSpace(name + " " + regexp.MustCompile(`\d+\.\d+\.\d+`).FindString(string(text)))
}

func mosquittoPeer(binary string) peer {
	const unlimited = "max_inflight_messages 0\nlog_dest none\n"
	return peer{versioned("Mosquitto", binary, "-h"), func(dir, upstream string) (*rig.Process, error) {
		config := unlimited
		if upstream != "" {
			config += fmt.Sprintf("connection dc\naddress %s\ntopic plant/# out 1\nnotifications false\nrestart_timeout 1\n", upstream)
		}
		return rig.NewMosquitto(binary, dir, config)
	}, func(dir string, g guard) (*rig.Process, error) {
		return rig.NewMosquitto(binary, dir, unlimited+g.forMosquitto())
	}}
}

const flashMQConfig = `allow_anonymous true
log_level error
max_qos_msg_pending_per_client 65535
max_qos_bytes_pending_per_client 1073741824
client_max_write_buffer_size 1073741824
listen {
  protocol mqtt
  inet_protocol ip4
  inet4_bind_address %s
  port %s
  tcp_nodelay true
}
`

func parsePeer(text string) (peer, error) {
	name, command, ok := strings.Cut(text, "=")
	if !ok || command == "" {
		return peer{}, errors.New("it is NAME=COMMAND")
	}
	isFlashMQ := name == "flashmq"
	if isFlashMQ {
		name = versioned("FlashMQ", command, "--version")
	} else if !strings.Contains(command, "{port}") {
		return peer{}, errors.New("the command needs {port}, to be told where to listen")
	}
	return peer{name: name, prepare: func(dir, upstream string) (*rig.Process, error) {
		if upstream != "" {
			return nil, errNotApplicable
		}
		address := rig.FreeAddress()
		host, port, _ := net.SplitHostPort(address)
		if isFlashMQ {
			return rig.NewProcess(dir, address, fmt.Sprintf(flashMQConfig, host, port), command, "-c")
		}
		args := strings.Fields(strings.NewReplacer("{host}", host, "{port}", port).Replace(command))
		return &rig.Process{Address: address, Dir: dir, Args: args}, nil
	}}, nil
}

// start runs a fresh instance of a peer.
func (b *bench) start(p peer, upstream string) (*rig.Process, error) {
	dir, err := os.MkdirTemp(b.dir, "")
	if err != nil {
		return nil, err
	}
	process, err := p.prepare(dir, upstream)
	if err != nil {
		return nil, err
	}
	return process, process.Start()
}

// with runs use on a fresh instance of a peer, and then removes it.
func (b *bench) with(p peer, upstream string, use func(*rig.Process) ([]float64, error)) ([]float64, error) {
	process, err := b.start(p, upstream)
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(process.Dir)
	defer process.Kill()
	return use(process)
}
