package auth

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"hash/maphash"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// Different passwords for one user from one host are tried firstPause apart.
	// That doubles with each, up to maxPause, until one is right or a while has passed.
	firstPause  = 250 * time.Millisecond
	maxPause    = 8 * time.Second
	forgetAfter = 10 * time.Minute
	maxFailures = 10_000
	maxGuesses  = 8
	// maxHashWait is how long a login waits for its turn at hashing.
	maxHashWait = 5 * time.Minute
	// largeHashMiB is the size from which a hash's memory is collected at once.
	largeHashMiB = 16
)

// fingerprint stands for a password that has been proved, so that it is hashed
// only once. It is keyed, and never leaves memory.
type fingerprint [sha256.Size]byte

// verifier checks passwords, on at most half the cores and within maxArgonMiB.
type verifier struct {
	key     string
	seed    maphash.Seed
	hashing *semaphore.Weighted // in MiB
	least   int64               // that a hash counts for
	// suspects lets hosts that have failed into the line for hashing one at a
	// time, so that guesses cannot crowd out the others.
	suspects *semaphore.Weighted

	// cost is how long the last hash took, which every refusal takes too.
	cost atomic.Int64

	mu       sync.Mutex
	failures map[uint64]*failures // by host, and by host and user
}

type failures struct {
	pause time.Duration
	next  time.Time // the earliest for another password
	// turns has when each of the last few was let through. The same one again is no new guess.
	turns map[uint64]time.Time
}

func newVerifier() *verifier {
	return &verifier{
		key: rand.Text(), seed: maphash.MakeSeed(), failures: map[uint64]*failures{},
		hashing: semaphore.NewWeighted(maxArgonMiB), suspects: semaphore.NewWeighted(1),
		least: max(1, maxArgonMiB/int64(max(1, runtime.GOMAXPROCS(0)/2))),
	}
}

func (v *verifier) fingerprint(password string) fingerprint {
	return sha256.Sum256(append(append(make([]byte, 0, 128), v.key...), password...))
}

// recall reports whether a password is an account's, if that is known without hashing.
func (v *verifier) recall(a *account, password string) (right, known bool) {
	if a == nil {
		return false, false
	}
	proven, given := a.proven.Load(), v.fingerprint(password)
	return proven != nil && subtle.ConstantTimeCompare(proven[:], given[:]) == 1, proven != nil
}

// verify checks a password, and hashes it if it must.
func (v *verifier) verify(ctx context.Context, a *account, password string) error {
	right, known := v.recall(a, password)
	if a != nil && !known {
		weight := max(v.least, int64(a.kib>>10))
		if v.hashing.Acquire(ctx, weight) != nil {
			return ErrBusy
		}
		if right, known = v.recall(a, password); !known { // or one ahead in the line has proved it
			began := time.Now()
			if right = a.matches(password); right {
				a.proven.Store(new(v.fingerprint(password)))
			}
			if v.cost.Store(int64(time.Since(began))); a.kib>>10 >= largeHashMiB {
				runtime.GC()
			}
		}
		v.hashing.Release(weight)
	}
	if !right {
		return ErrBadLogin
	}
	return nil
}

// login is verify, slowed by the failures from the same host. The account is nil if there is no such user.
func (v *verifier) login(ctx context.Context, remote string, a *account, user, password string) error {
	host, _, _ := net.SplitHostPort(remote) // those with no address count as one
	hostKey, userKey := maphash.String(v.seed, host), maphash.String(v.seed, host+" "+user)
	wait, suspect := v.turn(hostKey, userKey, maphash.String(v.seed, password))
	if wait > 2*maxPause || !sleep(ctx, wait) {
		return ErrBusy
	}
	began := time.Now()
	err := v.attempt(ctx, suspect, a, password)
	v.mu.Lock()
	if err == nil {
		delete(v.failures, userKey)
	} else if errors.Is(err, ErrBadLogin) {
		v.failuresOf(hostKey).next = time.Now()
	}
	v.mu.Unlock()
	if err != nil { // which also hides whether there is such a user
		sleep(ctx, max(firstPause, time.Duration(v.cost.Load()))-time.Since(began))
	}
	return err
}

func (v *verifier) attempt(ctx context.Context, suspect bool, a *account, password string) error {
	if _, known := v.recall(a, password); a == nil || known {
		return v.verify(ctx, a, password)
	}
	ctx, cancel := context.WithTimeout(ctx, maxHashWait)
	defer cancel()
	if suspect {
		if v.suspects.Acquire(ctx, 1) != nil {
			return ErrBusy
		}
		defer v.suspects.Release(1)
	}
	return v.verify(ctx, a, password)
}

// turn books a password's attempt, and returns how long it must wait and whether its host has failed lately.
func (v *verifier) turn(hostKey, userKey, guess uint64) (wait time.Duration, suspect bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	f := v.failuresOf(userKey)
	at, booked := f.turns[guess]
	if at = cmp.Or(at, f.next); !booked && time.Until(at) <= 2*maxPause {
		if f.turns == nil || len(f.turns) >= maxGuesses {
			f.turns = map[uint64]time.Time{}
		}
		f.pause = min(max(2*f.pause, firstPause), maxPause)
		f.turns[guess], f.next = at, time.Now().Add(max(0, time.Until(at))+f.pause)
	}
	host := v.failures[hostKey]
	return time.Until(at), host != nil && time.Since(host.next) < forgetAfter
}

func (v *verifier) failuresOf(key uint64) *failures {
	f := v.failures[key]
	if f == nil || time.Since(f.next) > forgetAfter {
		for other := range v.failures { // any one
			if len(v.failures) < maxFailures {
				break
			}
			delete(v.failures, other)
		}
		f = &failures{next: time.Now()}
		v.failures[key] = f
	}
	return f
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, length time.Duration) bool {
	if length <= 0 {
		return true
	}
	select {
	case <-time.After(length):
		return true
	case <-ctx.Done():
		return false
	}
}
