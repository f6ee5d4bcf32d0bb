package main

import (
	"cmp"
	"time"

	"golang.org/x/sys/unix"

	"weir/test/rig"
)

const mib = 1 << 20

// costNames are the figures that metered returns after the rate. The generator
// is the limit only if it keeps busy the cores that the broker would have used.
func costNames() []string {
	return []string{"Broker's CPU µs", "Peak RSS in MiB", "Bytes written", "Generator's CPU µs", "Generator's busy cores"}
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

// cpuTime returns what all of a process's threads have used; 0 is this process.
func cpuTime(pid int) (time.Duration, error) {
	var used unix.Timespec
	err := unix.ClockGettime(int32(^pid<<3|2), &used) // as clock_getcpuclockid(3) makes it
	return time.Duration(used.Nano()), err
}

type usage struct {
	at                time.Time
	broker, generator time.Duration
	written           int64
}

func used(process *rig.Process) (usage, error) {
	broker, brokerErr := cpuTime(process.Pid())
	generator, generatorErr := cpuTime(0)
	written, err := process.Written()
	return usage{time.Now(), broker, generator, written}, cmp.Or(brokerErr, generatorErr, err)
}

// metered runs work, which counts its messages, and returns their rate and their costs.
func metered(broker *rig.Process, work func() (messages uint64, err error)) ([]float64, error) {
	before, beforeErr := used(broker)
	messages, err := work()
	after, afterErr := used(broker)
	peak, peakErr := broker.PeakRSS()
	n, seconds, generator := float64(max(messages, 1)), after.at.Sub(before.at).Seconds(), after.generator-before.generator
	return []float64{
		n / seconds, micros(after.broker-before.broker) / n, float64(peak) / mib, float64(after.written-before.written) / n,
		micros(generator) / n, generator.Seconds() / seconds,
	}, cmp.Or(err, beforeErr, afterErr, peakErr)
}
