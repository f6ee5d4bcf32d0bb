package broker_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"weir/broker"
	. "weir/test/harness"
)

func TestOnlyACommitThatHangsIsAStall(t *testing.T) {
	simulate(t, func(t *testing.T, b *bench) {
		after := func(d time.Duration) time.Duration {
			time.Sleep(d)
			synctest.Wait()
			return b.Stalled().Truncate(time.Second)
		}
		write := func() { b.do(func(tx *broker.Tx) { tx.Put("key", []byte("value")) }) }
		Equal(t, "idle", after(time.Minute), 0)

		for range cap(b.store.failure) {
			b.store.failure <- errors.New("no space left")
		}
		write()
		Equal(t, "failing", after(5*time.Second), 0)
		Equal(t, "recovered", after(time.Minute), 0)

		for len(b.store.commits) < cap(b.store.commits) { // so that the next one blocks
			b.store.commits <- struct{}{}
		}
		write()
		Equal(t, "hanging", after(time.Minute), 59*time.Second)
		<-b.store.commits
		Equal(t, "moving again", after(0), 0)
		<-b.store.commits
	})
}
