// Command demo shows a gateway through an outage, a crash and a failover, and
// then counts what the sensors were told against what the data centre got.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"time"

	"weir/internal/load"
	"weir/test/rig"
)

const (
	sensors  = 50
	interval = 50 * time.Millisecond
)

type demo struct {
	live, backup, gateway *rig.Process
	pace                  time.Duration
	acknowledged          [sensors]uint64
	progress              load.Progress
	centre                load.Checker
}

func main() {
	binary := flag.String("weir", "bin/weir", "the Weir binary")
	pace := flag.Duration("pace", 6*time.Second, "how long each stage lasts")
	flag.Parse()
	if err := run(*binary, *pace); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(binary string, pace time.Duration) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	dir, err := os.MkdirTemp("", "weir-demo")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	d := &demo{pace: pace}
	if binary, err = filepath.Abs(binary); err == nil {
		err = d.prepare(binary, dir)
	}
	if err != nil {
		return err
	}
	defer d.live.Kill()
	defer d.backup.Kill()
	defer d.gateway.Kill()
	if err := cmp.Or(d.startUpstream(d.backup), d.startUpstream(d.live), d.gateway.Start()); err != nil {
		return err
	}

	sensing, stopSensors := context.WithCancel(ctx)
	var running sync.WaitGroup
	readings := load.NewReadings(128)
	for id := range sensors {
		running.Go(func() { d.sense(sensing, id, readings) })
	}
	err = d.play(ctx)
	stopSensors()
	running.Wait()
	if err != nil {
		return err
	}
	return d.reconcile()
}

func (d *demo) prepare(binary, dir string) error {
	pki, err := rig.NewPKI(dir)
	upstream := func(name string) (*rig.Process, string) {
		url := "mqtts://" + rig.FreeAddress()
		p, made := rig.NewWeir(binary, filepath.Join(dir, name), fmt.Sprintf("[[listener]]\nurl = %q\ncert_file = %q\nkey_file = %q", url, pki.ServerCert, pki.ServerKey))
		err = errors.Join(err, made)
		return p, url
	}
	var live, backup string
	d.live, live = upstream("live")
	if d.backup, backup = upstream("backup"); err != nil {
		return err
	}
	d.gateway, err = rig.NewWeir(binary, filepath.Join(dir, "gateway"),
		fmt.Sprintf("[[bridge]]\nname = \"dc\"\nservers = [%q, %q]\nca_file = %q\n[[bridge.out]]\nfilter = \"plant/#\"", live, backup, pki.CA))
	return err
}

// startUpstream starts a server, and the data centre's subscriber on it.
func (d *demo) startUpstream(p *rig.Process) error {
	if err := p.Start(); err != nil {
		return err
	}
	_, err := load.Target{URL: p.URL()}.Subscribe("centre", "plant/#", 1, &d.centre, nil)
	return err
}

// sense publishes as a sensor does: it sends a reading again until it is acknowledged.
func (d *demo) sense(ctx context.Context, id int, readings load.Readings) {
	for ; ctx.Err() == nil; time.Sleep(interval) {
		sensor, err := load.Target{URL: d.gateway.URL()}.Sensor(id, 1, 1, readings, &d.progress)
		if err != nil {
			continue
		}
		for sensor.Next = d.acknowledged[id]; ctx.Err() == nil && cmp.Or(sensor.Send(1), sensor.Drain()) == nil; time.Sleep(interval) {
			d.acknowledged[id] = sensor.Next
		}
		sensor.Close()
	}
}

func (d *demo) play(ctx context.Context) error {
	for _, stage := range []struct {
		story string
		act   func() error
	}{
		{fmt.Sprintf("%d sensors publish to the gateway, which bridges to the live server over TLS.", sensors), func() error { return nil }},
		{"Both servers go down. The sensors are still acknowledged, from the gateway's disk.", func() error {
			d.backup.Kill()
			return d.stopUpstream(d.live)
		}},
		{"The gateway is killed with SIGKILL, and starts again.", func() error {
			d.gateway.Kill()
			return d.gateway.Start()
		}},
		{"The backup server comes up, and the backlog drains to it.", func() error { return d.startUpstream(d.backup) }},
	} {
		fmt.Printf("\n%s\n", stage.story)
		if err := stage.act(); err != nil {
			return err
		}
		for range 4 {
			select {
			case <-time.After(d.pace / 4):
				d.report()
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
	return nil
}

// stopUpstream kills a server, and gives the data centre what that had accepted,
// as its own recovery would.
func (d *demo) stopUpstream(p *rig.Process) error {
	p.Kill()
	rescue, err := rig.NewWeir(p.Args[0], p.Dir, "")
	if err == nil {
		defer rescue.Kill()
		err = d.startUpstream(rescue)
	}
	if err == nil && !rig.Until(func() bool { status, err := rescue.Status(); return err == nil && status.Queues[0].Depth == 0 }) {
		return errors.New("the server's queue did not drain")
	}
	return err
}

func (d *demo) report() {
	status, err := d.gateway.Status()
	if err != nil {
		return
	}
	bridge, uplink := status.Bridges[0], "down"
	if bridge.Server != "" {
		uplink = "up"
	}
	fmt.Printf("  uplink %-4s  acknowledged %6d  waiting on disk %6d  at the data centre %6d\n",
		uplink, d.progress.Acknowledged.Load(), bridge.Waiting, d.centre.Snapshot().Distinct)
}

func (d *demo) reconcile() error {
	var acknowledged uint64
	for _, n := range d.acknowledged {
		acknowledged += n
	}
	rig.Until(func() bool { return d.centre.Snapshot().Distinct >= acknowledged })
	tally := d.centre.Snapshot()
	lost := acknowledged - min(acknowledged, tally.Distinct)
	fmt.Printf("\nAcknowledged to sensors: %d\nAt the data centre:      %d\nLost: %d. Out of order: %d. Sent twice, as QoS 1 allows: %d.\n",
		acknowledged, tally.Distinct, lost, tally.Skips, tally.Repeats)
	if lost > 0 || tally.Skips > 0 {
		return errors.New("the counts do not agree")
	}
	return nil
}
