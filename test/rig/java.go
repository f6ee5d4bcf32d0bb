package rig

import (
	"fmt"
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
<acceptors><acceptor name="stomp">tcp://%s?protocols=STOMP;anycastPrefix=/queue/;multicastPrefix=/topic/;useEpoll=true</acceptor></acceptors>
<address-settings><address-setting match="#"><auto-delete-queues>false</auto-delete-queues></address-setting></address-settings>
</core></configuration>`

// NewArtemis prepares an Artemis that serves STOMP, from the folder that test/peers/install fills.
func NewArtemis(peers, dir string) (*Process, error) {
	instance, address := filepath.Join(dir, "instance"), FreeAddress()
	create := exec.Command(filepath.Join(peers, "artemis", "bin", "artemis"), "create", "--silent", "--allow-anonymous",
		"--user", "test", "--password", "test", "--no-web", "--no-autotune", "--nio", instance)
	if out, err := create.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("creating an Artemis instance: %w\n%s", err, out)
	}
	p := &Process{Address: address, Dir: dir, Args: []string{filepath.Join(instance, "bin", "artemis"), "run"}}
	return p, os.WriteFile(filepath.Join(instance, "etc", "broker.xml"), fmt.Appendf(nil, artemisConfig, address), 0o644)
}

// NewClassic is NewArtemis for ActiveMQ Classic.
func NewClassic(peers, dir string) (*Process, error) {
	address, classes := FreeAddress(), filepath.Join(peers, "classic")
	return &Process{Address: address, Dir: dir, Args: []string{"java", "-Xmx2G", "-cp", classes + ":" + classes + "/*", "Classic", "stomp://" + address}}, nil
}
