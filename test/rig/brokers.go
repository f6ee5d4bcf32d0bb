package rig

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
)

const artemisConfig = `<configuration xmlns="urn:activemq"><core xmlns="urn:activemq:core">
<security-enabled>false</security-enabled>
<journal-type>NIO</journal-type>
<journal-buffer-timeout>100000</journal-buffer-timeout>
<journal-pool-files>10</journal-pool-files>
<max-disk-usage>100</max-disk-usage>
<acceptors><acceptor name="plain">tcp://%s?protocols=STOMP,AMQP,CORE;anycastPrefix=/queue/;multicastPrefix=/topic/;useEpoll=true</acceptor>%s</acceptors>
<address-settings>
<address-setting match="#"><auto-delete-queues>false</auto-delete-queues><redistribution-delay>0</redistribution-delay></address-setting>
<address-setting match="small.#"><max-size-bytes>100000</max-size-bytes><address-full-policy>BLOCK</address-full-policy></address-setting>
</address-settings>
%s</core></configuration>`

// Artemis describes a server that serves STOMP, AMQP and its own protocol at
// Address. Its addresses under "small." block at 100 kB.
type Artemis struct {
	Address string
	// Acceptors and Settings are more XML, for those two places.
	Acceptors, Settings string
}

// NewArtemis prepares a plain Artemis, from the folder that test/peers/install fills.
func NewArtemis(peers, dir string) (*Process, error) {
	return Artemis{Address: FreeAddress()}.New(peers, dir)
}

// New prepares the server.
func (a Artemis) New(peers, dir string) (*Process, error) {
	instance := filepath.Join(dir, "instance")
	create := exec.Command(filepath.Join(peers, "artemis", "bin", "artemis"), "create", "--silent", "--allow-anonymous",
		"--user", "test", "--password", "test", "--no-web", "--no-autotune", "--nio", instance)
	if out, err := create.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("creating an Artemis instance: %w\n%s", err, out)
	}
	p := &Process{Address: a.Address, Dir: dir, Args: []string{filepath.Join(instance, "bin", "artemis"), "run"}}
	return p, os.WriteFile(filepath.Join(instance, "etc", "broker.xml"), fmt.Appendf(nil, artemisConfig, a.Address, a.Acceptors, a.Settings), 0o644)
}

// NewClassic is NewArtemis for ActiveMQ Classic, which serves STOMP and the connectors that it is given.
func NewClassic(peers, dir string, connectors ...string) (*Process, error) {
	address, classes := FreeAddress(), filepath.Join(peers, "classic")
	args := append([]string{"java", "-Xmx2G", "-cp", classes + ":" + classes + "/*", "Classic"}, connectors...)
	return &Process{Address: address, Dir: dir, Args: append(args, "stomp://"+address)}, nil
}

// NewPortMapper prepares the name server that a RabbitMQ would otherwise leave running.
func NewPortMapper(peers, dir string) (*Process, error) {
	_, port, err := net.SplitHostPort(FreeAddress())
	return &Process{Address: "127.0.0.1:" + port, Dir: dir, Args: []string{filepath.Join(peers, "rabbitmq", "bin", "epmd"), "-address", "127.0.0.1", "-port", port}}, err
}

// NewRabbitMQ prepares a RabbitMQ that serves AMQP at Address and STOMP at stomp, to guest:guest.
func NewRabbitMQ(peers, dir, stomp string, mapper *Process) (*Process, error) {
	address, bin, in := FreeAddress(), filepath.Join(peers, "rabbitmq", "bin"), func(name string) string { return filepath.Join(dir, name) }
	_, mapperPort, _ := net.SplitHostPort(mapper.Address)
	_, nodePort, _ := net.SplitHostPort(FreeAddress())
	config := fmt.Sprintf("listeners.tcp.1 = %s\nstomp.listeners.tcp.1 = %s\nloopback_users = none\ndistribution.listener.interface = 127.0.0.1\n", address, stomp)
	return &Process{Address: address, Dir: dir, Args: []string{
		"env", "PATH=" + bin + ":" + os.Getenv("PATH"), "HOME=" + dir, "ERL_EPMD_PORT=" + mapperPort, "RABBITMQ_DIST_PORT=" + nodePort,
		"RUNNING_UNDER_SYSTEMD=true", // so that its script gives way to the server
		"RABBITMQ_NODENAME=rabbit@localhost", "RABBITMQ_CONFIG_FILE=" + in("rabbitmq.conf"), "RABBITMQ_ENABLED_PLUGINS_FILE=" + in("plugins"),
		"RABBITMQ_MNESIA_BASE=" + in("data"), "RABBITMQ_LOG_BASE=" + in("logs"), "RABBITMQ_LOGS=-", filepath.Join(bin, "rabbitmq-server"),
	}}, errors.Join(os.WriteFile(in("rabbitmq.conf"), []byte(config), 0o644), os.WriteFile(in("plugins"), []byte("[rabbitmq_stomp]."), 0o644))
}
