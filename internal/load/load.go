// Package load publishes numbered readings, and checks what arrives for loss,
// repeats and order.
package load

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
)

const (
	header = `{"id":"00000","n":"0000000000"`
	// MinSize is the smallest reading.
	MinSize = len(header) + 1

	// MaxSensors is how many publishers the readings can tell apart.
	MaxSensors = 100_000

	timedHeader = header + `,"t":"0000000000000000"`
	// MinTimedSize is the smallest reading that says when it was sent.
	MinTimedSize = len(timedHeader) + 1

	stampEnd  = len(timedHeader) - 1
	sensorEnd = len(`{"id":"00000`)
	numberEnd = len(header) - 1
)

// Readings makes JSON payloads of one size, with random values.
type Readings struct {
	bodies [][]byte
	timed  bool
}

// NewReadings returns enough different payloads that compression meets no repeat.
func NewReadings(size int) Readings { return Readings{bodies: jsonBodies(header, size)} }

// NewTimedReadings is NewReadings with room for the time at which each is sent.
func NewTimedReadings(size int) Readings {
	return Readings{bodies: jsonBodies(timedHeader, size), timed: true}
}

// NewNoise returns readings that are random bytes after their numbers.
func NewNoise(size int) Readings {
	random, bodies := rand.NewChaCha8([32]byte{}), make([][]byte, max(8, (16<<20)/size))
	for i := range bodies {
		bodies[i] = make([]byte, size)
		_, _ = random.Read(bodies[i]) // it cannot fail
		copy(bodies[i], header)
		bodies[i][size-1] = '}'
	}
	return Readings{bodies: bodies}
}

// Size returns the length of each reading.
func (r Readings) Size() int { return len(r.bodies[0]) }

func jsonBodies(header string, size int) [][]byte {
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
	return bodies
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
	id := digits(payload[sensorEnd-5 : sensorEnd])
	return int(id), digits(payload[numberEnd-10 : numberEnd]), id < MaxSensors
}

func stamp(payload []byte, sent time.Duration) { putDigits(payload[:stampEnd], uint64(sent)) }

func stamped(payload []byte) time.Duration {
	return time.Duration(digits(payload[stampEnd-16 : stampEnd]))
}

// Tally is what a Checker has seen.
type Tally struct {
	// Distinct counts each reading once, and only if it came in its turn.
	Distinct uint64
	Repeats  uint64
	// Skips counts readings that came before an earlier one, and strangers.
	Skips uint64
	// Late counts, in AnyOrder, the distinct readings that came after a later one.
	Late uint64
}

// Checker holds each sensor's readings to the order 0, 1, 2. A repeat is
// allowed, and counted. Lock it to share it.
type Checker struct {
	sync.Mutex
	Tally
	// AnyOrder takes a reading out of its turn too, and so tells loss from disorder.
	AnyOrder bool
	// Latency, unless it is nil, is told how long each timed reading took.
	Latency *Latency
	next    []uint64
	seen    []seen
}

// seen is a set of numbers: all those below base, and a bit for each after it.
type seen struct {
	base uint64
	bits []uint64
}

// farthest is how far a reading may be past the first that is missing, and not be a stranger.
const farthest = 1 << 30

func (s *seen) add(n uint64) (isNew bool) {
	if n < s.base {
		return false
	}
	word, bit := (n-s.base)/64, uint64(1)<<(n%64)
	for uint64(len(s.bits)) <= word {
		s.bits = append(s.bits, 0)
	}
	isNew = s.bits[word]&bit == 0
	s.bits[word] |= bit
	for len(s.bits) > 1 && s.bits[0] == ^uint64(0) {
		s.base, s.bits = s.base+64, s.bits[1:]
	}
	return isNew
}

func (c *Checker) takeInAnyOrder(sensor int, n uint64) {
	for sensor >= len(c.seen) {
		c.seen = append(c.seen, seen{})
	}
	switch s := &c.seen[sensor]; {
	case n > s.base+farthest:
		c.Skips++
	case !s.add(n):
		c.Repeats++
	default:
		if c.Distinct++; n < c.next[sensor] {
			c.Late++
		}
		c.next[sensor] = max(c.next[sensor], n+1)
	}
}

// Take checks a payload.
func (c *Checker) Take(payload []byte) {
	sensor, n, ok := Parse(payload)
	for ok && sensor >= len(c.next) {
		c.next = append(c.next, 0)
	}
	if c.Latency != nil && ok && len(payload) >= MinTimedSize {
		c.Latency.Add(c.Latency.now() - stamped(payload))
	}
	switch {
	case ok && c.AnyOrder:
		c.takeInAnyOrder(sensor, n)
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
