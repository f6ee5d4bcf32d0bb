package load

import (
	"math"
	"math/bits"
	"sync/atomic"
	"time"
)

// precision is how many bits of a time are kept after its first.
const precision = 6

// Latency counts times, each to within 1%, in a fixed space. It is safe for concurrent use.
type Latency struct {
	start  time.Time
	counts [64 << precision]atomic.Uint64
}

// NewLatency starts the clock by which readings are stamped.
func NewLatency() *Latency { return &Latency{start: time.Now()} }

func (l *Latency) now() time.Duration { return time.Since(l.start) }

// Add counts a time.
func (l *Latency) Add(took time.Duration) {
	n := uint64(max(took, 0))
	shift := max(bits.Len64(n)-precision-1, 0)
	l.counts[shift<<precision+int(n>>shift)].Add(1)
}

// Quantile returns the time that so large a share of the times are within, or 0 if there are none.
func (l *Latency) Quantile(share float64) time.Duration {
	var total, passed uint64
	for i := range l.counts {
		total += l.counts[i].Load()
	}
	for i := range l.counts {
		if passed += l.counts[i].Load(); passed >= uint64(math.Ceil(share*float64(total))) {
			shift := max(i>>precision-1, 0)
			return time.Duration(i-shift<<precision)<<shift + time.Duration(1)<<shift/2
		}
	}
	return 0
}
