// Package load publishes numbered readings, and checks what arrives for loss,
// repeats and order.
package load

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
)

const (
	header = `{"id":"00000","n":"0000000000"`
	// MinSize is the smallest reading.
	MinSize = len(header) + 1

	sensorEnd = len(`{"id":"00000`)
	numberEnd = len(header) - 1
)

// Readings makes JSON payloads of one size, with random values.
type Readings struct{ bodies [][]byte }

// NewReadings returns enough different payloads that compression meets no repeat.
func NewReadings(size int) Readings {
	random := rand.New(rand.NewPCG(1, uint64(size)))
	names := []string{"temperature", "pressure", "vibration", "humidity", "current", "rpm"}
	bodies := make([][]byte, max(8, (1<<20)/size))
	for i := range bodies {
		body := []byte(header)
		for n := 0; ; n++ {
			field := fmt.Appendf(nil, `,"%s":%.3f`, names[n%len(names)], 1000*random.Float64())
			if len(body)+len(field) >= size {
				break
			}
			body = append(body, field...)
		}
		for len(body) < size-1 {
			body = append(body, ' ')
		}
		bodies[i] = append(body, '}')
	}
	return Readings{bodies}
}

// Append adds a sensor's n-th reading to dst.
func (r Readings) Append(dst []byte, sensor int, n uint64) []byte {
	start := len(dst)
	dst = append(dst, r.bodies[(n+uint64(sensor)*61)%uint64(len(r.bodies))]...)
	putDigits(dst[start:start+sensorEnd], uint64(sensor))
	putDigits(dst[start:start+numberEnd], n)
	return dst
}

func putDigits(upTo []byte, n uint64) {
	for i := len(upTo) - 1; n > 0; i, n = i-1, n/10 {
		upTo[i] = '0' + byte(n%10)
	}
}

func digits(text []byte) (n uint64) {
	for _, c := range text {
		n = 10*n + uint64(c-'0')
	}
	return n
}

// Parse returns which reading a payload is.
func Parse(payload []byte) (sensor int, n uint64, ok bool) {
	if len(payload) < MinSize || payload[0] != '{' || payload[len(payload)-1] != '}' {
		return 0, 0, false
	}
	return int(digits(payload[sensorEnd-5 : sensorEnd])), digits(payload[numberEnd-10 : numberEnd]), true
}

// Tally is what a Checker has seen.
type Tally struct {
	// Distinct counts each reading once, and only if it came in its turn.
	Distinct uint64
	Repeats  uint64
	// Skips counts readings that came before an earlier one, and strangers.
	Skips uint64
}

// Checker holds each sensor's readings to the order 0, 1, 2. A repeat is
// allowed, and counted. Lock it to share it.
type Checker struct {
	sync.Mutex
	Tally
	next []uint64
}

// Take checks a payload.
func (c *Checker) Take(payload []byte) {
	sensor, n, ok := Parse(payload)
	for ok && sensor >= len(c.next) {
		c.next = append(c.next, 0)
	}
	switch {
	case !ok || n > c.next[sensor]:
		c.Skips++
	case n < c.next[sensor]:
		c.Repeats++
	default:
		c.next[sensor]++
		c.Distinct++
	}
}

// Snapshot locks the checker, and returns its tally.
func (c *Checker) Snapshot() Tally {
	c.Lock()
	defer c.Unlock()
	return c.Tally
}

// Progress counts the traffic of a run.
type Progress struct{ Published, Acknowledged, Refused, Delivered atomic.Uint64 }
