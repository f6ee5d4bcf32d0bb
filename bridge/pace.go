package bridge

import (
	"encoding/json"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"weir/broker"
)

// Pace limits what a bridge sends. A zero field is no limit.
type Pace struct {
	MessagesPerSecond int
	BytesPerSecond    int64
	// MonthlyBytes counts the links' traffic in both directions, in a month that
	// starts on BudgetDay, at midnight UTC.
	MonthlyBytes int64
	BudgetDay    int
}

const (
	// burst is how much of a second's allowance can be saved up.
	burst = 0.05
	// budgetSaves is how many times the spending is stored while a budget is used up.
	budgetSaves = 2000
)

// bucket is a rate limit. It may go into debt, so that a large message passes.
type bucket struct{ rate, tokens float64 }

// wait adds the tokens of some time, and returns how long until there are any.
func (b *bucket) wait(elapsed time.Duration) time.Duration {
	if b.rate == 0 {
		return 0
	}
	b.tokens = min(b.tokens+b.rate*elapsed.Seconds(), b.rate*burst)
	return time.Duration(max(0, -b.tokens) / b.rate * float64(time.Second))
}

// spending is a month's traffic, as it is stored.
type spending struct {
	Month string `json:"month"`
	Bytes int64  `json:"bytes"`
}

// pacer holds the links of a bridge to its Pace.
type pacer struct {
	Pace
	broker  *broker.Broker
	key     string
	traffic *atomic.Int64

	mu              sync.Mutex
	messages, bytes bucket
	at              time.Time
	month           string
	before          int64 // what is added to traffic to give the month's
	saved           spending
}

func newPacer(b *broker.Broker, config *Config) (*pacer, error) {
	p := &pacer{Pace: config.Pace, broker: b, key: "budget/" + config.Name + "/", traffic: config.Traffic, at: time.Now()}
	p.messages.rate, p.bytes.rate = float64(p.MessagesPerSecond), float64(p.BytesPerSecond)
	err := b.Records(p.key, func(_ string, value []byte) { _ = json.Unmarshal(value, &p.saved) }) // or it starts again
	p.month, p.before = p.saved.Month, p.saved.Bytes
	p.spent()
	return p, err
}

// spent returns the month's traffic, which starts again when the month changes.
func (p *pacer) spent() spending {
	now := time.UnixMilli(p.broker.Wall(p.broker.Now()))
	p.mu.Lock()
	defer p.mu.Unlock()
	if month := now.UTC().AddDate(0, 0, 1-p.BudgetDay).Format("2006-01"); month > p.month || month < p.month && p.broker.WallSteady() {
		p.month, p.before = month, -p.traffic.Load()
	}
	return spending{p.month, p.before + p.traffic.Load()}
}

// save stores the spending if it has grown by enough to be worth a write, or at all.
func (p *pacer) save(always bool) {
	now := p.spent()
	if p.MonthlyBytes == 0 || now == p.saved || !always && now.Month == p.saved.Month && now.Bytes-p.saved.Bytes < p.MonthlyBytes/budgetSaves {
		return
	}
	record, _ := json.Marshal(now) // it always encodes
	tx := p.broker.Begin(nil)
	tx.Put(p.key, record)
	tx.End()
	p.saved = now
}

// allow returns how many messages may be sent, and if none, when to ask again.
func (p *pacer) allow(now time.Time, essential bool, inFlight int64) (entries int, at time.Time) {
	if p.Pace == (Pace{BudgetDay: p.BudgetDay}) {
		return math.MaxInt, at
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	entries = math.MaxInt
	if p.MonthlyBytes > 0 && !essential {
		left := p.MonthlyBytes - p.before - p.traffic.Load() - inFlight
		if left <= 0 {
			return 0, now.Add(stallCheck)
		} else if left < batchBytes {
			entries = 1
		}
	}
	if p.messages.rate+p.bytes.rate == 0 {
		return entries, at
	}
	elapsed := max(0, now.Sub(p.at))
	p.at = p.at.Add(elapsed)
	if wait := max(p.messages.wait(elapsed), p.bytes.wait(elapsed)); wait > 0 {
		return 0, now.Add(wait)
	}
	return 1, at
}

func (p *pacer) spend(size int64) {
	if p.MessagesPerSecond > 0 || p.BytesPerSecond > 0 {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.messages.tokens, p.bytes.tokens = p.messages.tokens-1, p.bytes.tokens-float64(size)
	}
}
