package broker

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"weir/internal/binread"
	"weir/internal/ring"
)

// DefaultDuplicateIDs is the default for Options.DuplicateIDs.
const DefaultDuplicateIDs = 100_000

// duplicatePrefix starts the keys of the identifiers' records, one for each commit.
const duplicatePrefix = "duplicates/"

// keyHash stands for a key of any length. Two keys never have the same one in practice.
type keyHash [16]byte

func hashKey(scope, key string) keyHash {
	sum := sha256.Sum256(append(binread.AppendField(make([]byte, 0, 128), scope), key...))
	return keyHash(sum[:])
}

// duplicates remembers the latest duplicate identifiers.
type duplicates struct {
	seen    map[keyHash]struct{}
	batches ring.Ring[[]byte] // the hashes of each record, oldest first
	first   uint64            // the oldest record's number
	unsaved []byte
}

// isDuplicate reports whether an identifier has been seen on an address, and
// otherwise adds it to those of this send.
func (tx *Tx) isDuplicate(address, id string, sending *[]keyHash) bool {
	hash := hashKey(address, id)
	if _, seen := tx.b.duplicates.seen[hash]; !seen {
		tx.b.duplicates.add(hash)
		*sending = append(*sending, hash)
		return false
	}
	tx.b.count(nil, Duplicate, 1)
	tx.await(hasteWaiting).pinned = true // the first copy may still be on its way to the disk
	return true
}

// remember keeps the identifiers of a send if it was accepted, and otherwise
// forgets them, so that it can be tried again.
func (tx *Tx) remember(ids []keyHash, accepted bool) {
	d := &tx.b.duplicates
	if !accepted {
		for _, hash := range ids {
			delete(d.seen, hash)
		}
		return
	}
	for _, hash := range ids {
		d.unsaved = append(d.unsaved, hash[:]...)
	}
	// A consumer must not get a message whose identifier a crash would forget.
	r := tx.await(hasteWaiting)
	r.pinned, r.atomic = true, true
}

func (d *duplicates) add(hash keyHash) {
	if d.seen == nil {
		d.seen = map[keyHash]struct{}{}
	}
	d.seen[hash] = struct{}{}
}

func duplicateKey(number uint64) string {
	return string(binary.BigEndian.AppendUint64([]byte(duplicatePrefix), number))
}

// saveDuplicateIDs adds the new identifiers to the commit that is being
// gathered, and forgets the oldest.
func (tx *Tx) saveDuplicateIDs() {
	d := &tx.b.duplicates
	if len(d.unsaved) == 0 {
		return
	}
	tx.Put(duplicateKey(d.first+uint64(d.batches.Len())), d.unsaved)
	d.batches.Push(d.unsaved)
	d.unsaved = nil
	for ; len(d.seen)-len(*d.batches.At(0))/len(keyHash{}) >= tx.b.opts.DuplicateIDs; d.first++ {
		for hash := range slices.Chunk(d.batches.Pop(), len(keyHash{})) {
			delete(d.seen, keyHash(hash))
		}
		tx.Delete(duplicateKey(d.first))
	}
}

func (tx *Tx) restoreDuplicateIDs() error {
	d := &tx.b.duplicates
	return tx.b.Records(duplicatePrefix, func(key string, value []byte) {
		number := binary.BigEndian.Uint64([]byte(key[len(duplicatePrefix):]))
		if d.batches.Len() == 0 {
			d.first = number
		}
		for d.first+uint64(d.batches.Len()) < number { // damage took one
			d.batches.Push(nil)
		}
		d.batches.Push(slices.Clone(value))
		for hash := range slices.Chunk(value, len(keyHash{})) {
			d.add(keyHash(hash))
		}
	})
}
