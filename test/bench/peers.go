package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"weir/test/rig"
)

// peer is a broker to measure.
type peer struct {
	name string
	// prepare sets it up in a folder. If upstream is not empty, it bridges plant/# there.
	prepare func(dir, upstream string) (*rig.Process, error)
	// guarded, unless it is nil, sets it up with the guard's listener.
	guarded func(dir string, g guard) (*rig.Process, error)
	// java is set if it has to stay up, to warm to the work.
	java bool
	// collects is set if it gives memory back only after a while.
	collects bool
	// reorders is set if, at its fastest, it does not keep a publisher's order.
	reorders bool
	// measured is set while it is the subject of a run, and not an upstream. It is killed after a limit that is not 0.
	measured bool
	limit    time.Duration
}

func (p peer) isWeir() bool { return p.name == "Weir" }

// asWeir returns Weir with more configuration, in p's part.
func (b *bench) asWeir(p peer, config string) peer {
	p.prepare = weirPeer(b.binary, config).prepare
	return p
}

func weirOnly(m measure) measure {
	return func(p peer) ([]float64, error) {
		if !p.isWeir() {
			return nil, errNotApplicable
		}
		return m(p)
	}
}

func weirPeer(binary, config string) peer {
	return peer{name: "Weir", collects: true, prepare: func(dir, upstream string) (*rig.Process, error) {
		if upstream != "" {
			return rig.NewWeir(binary, dir, fmt.Sprintf("%s\n[[bridge]]\nname = \"dc\"\nservers = [\"mqtt://%s\"]\n[[bridge.out]]\nfilter = \"plant/#\"\n", config, upstream))
		}
		return rig.NewWeir(binary, dir, config)
	}, guarded: func(dir string, g guard) (*rig.Process, error) { return rig.NewWeir(binary, dir, g.forWeir()) }}
}

// versioned returns a name with the version that a command prints.
func versioned(name string, command ...string) string {
	text, _ := exec.Command(command[0], command[1:]...).CombinedOutput() // some exit non-zero
	return strings.TrimSpace(name + " " + regexp.MustCompile(`\d+\.\d+\.\d+`).FindString(string(text)))
}

func mosquittoPeer(binary string) peer {
	const unlimited = "max_inflight_messages 0\nlog_dest none\n"
	return peer{name: versioned("Mosquitto", binary, "-h"), prepare: func(dir, upstream string) (*rig.Process, error) {
		config := unlimited
		if upstream != "" {
			config += fmt.Sprintf("connection dc\naddress %s\ntopic plant/# out 1\nnotifications false\nrestart_timeout 1\n", upstream)
		}
		return rig.NewMosquitto(binary, dir, config)
	}, guarded: func(dir string, g guard) (*rig.Process, error) {
		return rig.NewMosquitto(binary, dir, unlimited+g.forMosquitto())
	}}
}

// The peers' settings lift their limits and turn Nagle off, where they can be told to.
const (
	flashMQConfig = `allow_anonymous true
log_level error
max_qos_msg_pending_per_client 65535
max_qos_bytes_pending_per_client 1073741824
client_max_write_buffer_size 1073741824
%s
listen {
  inet_protocol ip4
  inet4_bind_address {host}
  port {port}
  tcp_nodelay true
  %s
}
`
	// It sends an offline queue only when its retry timer fires.
	nanoMQConfig = `system { enable_ipc_internal = false }
mqtt { max_packet_size = 256MB, max_mqueue_len = 65535, max_inflight_window = 65535, retry_interval = 1s, batch_resend = true }
listeners.tcp { bind = "{host}:{port}", nodelay = true }
log { to = [console], level = error }
auth { allow_anonymous = true, no_match = allow }
`
	// A filter that ends in # counts twice towards the 65,535 that a session may have unacknowledged.
	natsConfig = `server_name: bench
listen: "{spare}"
max_pending: 1GB
jetstream { store_dir: data, %s }
mqtt { listen: "{host}:{port}", max_ack_pending: 32000 }
`
	rumqttdConfig = `id = 0
[router]
max_connections = 20000
max_outgoing_packet_count = 1000
max_segment_size = 104857600
max_segment_count = 20
[v4.1]
name = "v4"
listen = "{host}:{port}"
next_connection_delay_ms = 0
[v4.1.connections]
connection_timeout_ms = 60000
max_payload_size = 16777216
max_inflight_count = 1000
dynamic_filters = true
`
)

// listening fills in where a broker is to listen.
func listening(text, address string) string {
	host, port, _ := net.SplitHostPort(address)
	return strings.NewReplacer("{host}", host, "{port}", port, "{spare}", rig.FreeAddress()).Replace(text)
}

// configured prepares a broker whose command ends with the path of its settings, which has to have an extension.
func configured(file, config string, command ...string) func(dir, upstream string) (*rig.Process, error) {
	return func(dir, _ string) (*rig.Process, error) {
		address, path := rig.FreeAddress(), filepath.Join(dir, file)
		return &rig.Process{Address: address, Dir: dir, Args: slices.Concat(command, []string{path})}, os.WriteFile(path, []byte(listening(config, address)), 0o644)
	}
}

// known returns the peers that one program makes, or none if it has another name.
func known(name, binary string) []peer {
	switch name {
	case "flashmq":
		return []peer{{
			name: versioned("FlashMQ", binary, "--version"), prepare: configured("flashmq.conf", fmt.Sprintf(flashMQConfig, "", "protocol mqtt"), binary, "-c"),
			guarded: func(dir string, g guard) (*rig.Process, error) {
				return rig.NewProcess(dir, g.address, g.forFlashMQ(), binary, "-c")
			},
		}}
	case "nanomq":
		return []peer{{name: versioned("NanoMQ", binary), reorders: true, prepare: configured("nanomq.conf", nanoMQConfig, binary, "start", "--conf")}}
	case "rumqttd":
		return []peer{{name: versioned("rumqttd", binary, "--version"), prepare: configured("rumqttd.toml", rumqttdConfig, binary, "-q", "-c")}}
	case "nats":
		name = versioned("NATS", binary, "-v")
		return []peer{
			{name: name, collects: true, prepare: configured("nats.conf", fmt.Sprintf(natsConfig, ""), binary, "-c")},
			{name: name + ", synced", collects: true, prepare: configured("nats.conf", fmt.Sprintf(natsConfig, "sync_interval: always"), binary, "-c")},
		}
	}
	return nil
}

const artemisName = "Artemis 2.40.0"

// installedPeers returns the MQTT brokers that the scripts in test/peers have put in a folder.
func installedPeers(dir string) (peers []peer) {
	for _, program := range [][2]string{{"rumqttd", "bin/rumqttd"}, {"nats", "bin/nats-server"}} {
		if path, err := exec.LookPath(filepath.Join(dir, program[1])); err == nil {
			peers = append(peers, known(program[0], path)...)
		}
	}
	return append(peers, artemisPeer(dir, ""))
}

// artemisPeer serves MQTT, with more settings.
func artemisPeer(dir, settings string) peer {
	return peer{name: artemisName, java: true, reorders: true, prepare: func(instance, _ string) (*rig.Process, error) {
		address := rig.FreeAddress()
		acceptor := `<acceptor name="mqtt">tcp://` + address + `?protocols=MQTT;useEpoll=true;tcpSendBufferSize=1048576;tcpReceiveBufferSize=1048576</acceptor>`
		// With its usual 30 threads it stops for seconds when many clients leave at once.
		const threads = "<thread-pool-max-size>-1</thread-pool-max-size>"
		process, err := rig.Artemis{Address: rig.FreeAddress(), Acceptors: acceptor, Settings: threads + settings}.New(dir, instance)
		if err == nil {
			process.Address = address
		}
		return process, err
	}}
}

func parsePeer(text string) ([]peer, error) {
	name, command, ok := strings.Cut(text, "=")
	if !ok || command == "" {
		return nil, errors.New("it is NAME=COMMAND")
	}
	if !strings.Contains(command, "{port}") {
		if peers := known(name, located(command)); peers != nil {
			_, err := exec.LookPath(command)
			return peers, err
		}
		return nil, errors.New("the command needs {port}, to be told where to listen")
	}
	return []peer{{name: name, prepare: func(dir, _ string) (*rig.Process, error) {
		address := rig.FreeAddress()
		return &rig.Process{Address: address, Dir: dir, Args: strings.Fields(listening(command, address))}, nil
	}}}, nil
}
