package storage

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/dgraph-io/badger/v4"

	"weir/broker"
)

// stateDB is the long-lived state, as of the last checkpoint. Badger frees no
// space on a delete, so the database lives in numbered generations: once most
// of one is garbage, what is left is copied to the next.
type stateDB struct {
	root         string
	valueLogSize int64
	needSpace    func(int64) error
	size         atomic.Int64 // on disk
	touched      atomic.Int64 // mapped bytes since they were last released

	// mu is held for writing to change the generation or to write, as either
	// may move Badger's mappings.
	mu         sync.RWMutex
	db         database
	generation int
	tables     int
	// doubtful is set if opening it dropped a table, as after a power cut, but also after damage.
	doubtful bool
}

func (d *stateDB) dir() string { return filepath.Join(d.root, strconv.Itoa(d.generation)) }

func (d *stateDB) openDir(dir string) (database, error) {
	return openBadger(dir, d.valueLogSize, func(o *badger.Options) { o.SyncWrites = true })
}

// open opens the newest generation, or makes the first.
func (d *stateDB) open() error {
	names, err := os.ReadDir(d.root)
	if err != nil {
		return err
	}
	var found []int
	for _, name := range names {
		if generation, err := strconv.Atoi(name.Name()); err == nil {
			found, d.generation = append(found, generation), max(d.generation, generation)
		}
	}
	if len(found) == 0 {
		return d.replace(os.RemoveAll, func(database) error { return nil })
	}
	if d.doubtful, err = prepareReopen(d.dir()); err != nil {
		return classify(err)
	}
	if d.db, err = d.openDir(d.dir()); err != nil {
		if d.db = (database{}); isPassing(err) {
			return err
		}
		return fmt.Errorf("%w: %w", errDamaged, err)
	}
	for _, generation := range found {
		if generation != d.generation {
			err = errors.Join(err, os.RemoveAll(filepath.Join(d.root, strconv.Itoa(generation))))
		}
	}
	d.measure()
	return err
}

func (d *stateDB) measure() {
	d.size.Store(diskUsage(d.dir()))
	d.tables = len(d.db.Tables())
}

// replace fills the next generation, and switches to it once it is durable. The last goes to retire.
func (d *stateDB) replace(retire func(dir string) error, fill func(database) error) error {
	temp, next := filepath.Join(d.root, tempName), filepath.Join(d.root, strconv.Itoa(d.generation+1))
	db, err := d.openDir(temp)
	if err == nil {
		err = errors.Join(fill(db), db.checked(db.Close()))
	}
	if err == nil {
		err = syncDir(temp)
	}
	if err == nil {
		err = os.Rename(temp, next)
	}
	if err == nil {
		db, err = d.openDir(next)
	}
	if err == nil {
		if err = cmp.Or(syncDir(next), syncDir(d.root)); err != nil {
			_ = db.Close()
		}
	}
	if err != nil {
		return errors.Join(err, os.RemoveAll(temp), os.RemoveAll(next), syncDir(d.root))
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.db.DB != nil {
		_ = d.db.Close() // it is not opened again
	}
	if _, missing := os.Stat(d.dir()); missing == nil {
		err = retire(d.dir())
	}
	d.db, d.generation = db, d.generation+1
	d.measure()
	return err
}

// rewrite copies what is live to a new generation, and returns its size. No write
// may run beside it. A damaged value is an error, unless it is to be left out.
func (d *stateDB) rewrite(despiteDamage bool) (live int64, err error) {
	err = d.replace(os.RemoveAll, func(to database) error {
		return d.batches(despiteDamage, func(batch []broker.Record) error {
			live += liveSize(batch)
			return d.load(to, batch)
		})
	})
	return live, err
}

// load writes records to a generation that is being filled.
func (d *stateDB) load(to database, records []broker.Record) error {
	if err := d.needSpace(liveSize(records) + 2*memTableSize); err != nil {
		return err
	}
	defer func() { findMappings(to.Opts().Dir, tableExt, vlogExt).release() }()
	return putAll(to, records)
}

// liveSize returns about what records take in the database, leaving out deletions.
func liveSize(records []broker.Record) (size int64) {
	for _, r := range records {
		if r.Value != nil {
			size += overlaySize(r.Key, r.Value) + 4
		}
	}
	return size
}

func lostValue(key string) error { return fmt.Errorf("%w: the value of %.200q", errDamaged, key[1:]) }

// batches gives all that the database holds, in order, and holds no lock while it is used.
func (d *stateDB) batches(despiteDamage bool, use func([]broker.Record) error) error {
	for from, more := "", true; more; {
		var batch []broker.Record
		var size int64
		more = false
		lost, err := d.scan("", from, func(key string, value []byte) bool {
			if more = size > memTableSize/4; more {
				from = key
			} else {
				batch, size = append(batch, broker.Record{Key: key, Value: bytes.Clone(value)}), size+overlaySize(key, value)
			}
			return !more
		})
		if lost != "" && !despiteDamage {
			return lostValue(lost)
		} else if lost != "" {
			from, more = lost+"\x00", true
		}
		if err = cmp.Or(err, use(batch)); err != nil {
			return err
		}
	}
	return nil
}

// putAll writes records in order, in as many transactions as they need.
func putAll(db database, records []broker.Record) error {
	for len(records) > 0 {
		err := db.Update(func(txn *badger.Txn) (err error) {
			for first := true; len(records) > 0; records, first = records[1:], false {
				if r := records[0]; r.Value == nil {
					err = txn.Delete([]byte(r.Key))
				} else {
					err = txn.Set([]byte(r.Key), appendChecksum(r.Key, r.Value[:len(r.Value):len(r.Value)]))
				}
				if errors.Is(err, badger.ErrTxnTooBig) && !first {
					return nil
				} else if err != nil {
					return err
				}
			}
			return nil
		})
		if err = db.checked(err); err != nil {
			return err
		}
	}
	return nil
}

// write stores records durably, in order.
func (d *stateDB) write(records []broker.Record) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	// Badger does not sync the directory after it starts a new log.
	err := cmp.Or(putAll(d.db, records), syncDir(d.dir()))
	d.measure()
	d.release()
	return err
}

// growth returns about how much the live data would grow by records. Looking a
// key up costs by the number of tables, so where both are many it takes a sample.
func (d *stateDB) growth(records []broker.Record) int64 {
	d.mu.RLock()
	defer d.mu.RUnlock()
	txn := d.db.NewTransaction(false)
	defer txn.Discard()
	growth, oneIn := liveSize(records), 1+int64(min(d.tables/16*4, len(records)/128))
	for _, r := range records {
		weight := oneIn
		if len(r.Value) >= valueThreshold {
			weight = 1
		} else if rand.Int64N(oneIn) > 0 {
			continue
		}
		if old, err := txn.Get([]byte(r.Key)); err == nil {
			growth -= weight * (overlaySize(r.Key, nil) + old.ValueSize())
		}
	}
	return growth
}

// scan visits the keys with a prefix, from a key on, until visit returns false.
// It stops at a key whose value is damaged, and returns that.
func (d *stateDB) scan(prefix, from string, visit func(key string, value []byte) bool) (lost string, err error) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	err = d.db.View(func(txn *badger.Txn) error {
		it := txn.NewIterator(badger.IteratorOptions{Prefix: []byte(prefix)})
		defer it.Close()
		more := true
		for it.Seek([]byte(from)); more && it.Valid(); it.Next() {
			key := string(it.Item().Key())
			err := d.readValue(it.Item(), func(value []byte) error {
				if d.touched.Add(overlaySize(key, value)) > releaseAfter {
					d.release()
				}
				value, err := verified(key, value)
				more = err != nil || visit(key, value)
				return err
			})
			if err != nil {
				lost, more = key, false
			}
		}
		return nil
	})
	return lost, err
}

func (d *stateDB) readValue(item *badger.Item, use func([]byte) error) error {
	return d.db.readMapped(func() error { return item.Value(use) })
}

// release keeps the database's files from counting as resident memory. The
// write-ahead log is left out: Badger unmaps it at a time of its own.
func (d *stateDB) release() {
	d.touched.Store(0)
	findMappings(d.dir(), tableExt, vlogExt).release()
}

func (d *stateDB) close() error {
	if d == nil || d.db.DB == nil {
		return nil
	}
	return d.db.Close()
}
