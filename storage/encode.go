package storage

import (
	"cmp"
	"encoding/binary"
	"runtime"
	"slices"
	"sync"

	"github.com/klauspost/compress/s2"

	"weir/broker"
	"weir/internal/binread"
)

// encoder turns commits into chunks, and reuses its buffers.
type encoder struct {
	chunk, plain, field []byte
	offsets, shares     []int64 // the size of the messages before each: whole, and divided
	head                head
}

// encode returns the chunk, still to be stamped, and its head. Both are valid
// until the next call. A queue's name is written if named says so.
func (e *encoder) encode(c *broker.Commit, named func(*broker.Change) bool) ([]byte, *head) {
	h := &e.head
	*h = head{clock: c.Time, blocks: h.blocks[:0], changes: h.changes[:0]}
	e.chunk = append(append(e.chunk[:0], chunkMagic...), make([]byte, frameSize-len(chunkMagic))...)
	for _, r := range c.Records {
		e.plain = binread.AppendField(e.plain, r.Key)
		if e.plain = binread.AppendUints(e.plain, flag(r.Value != nil, 1)); r.Value != nil {
			e.plain = binread.AppendField(e.plain, r.Value)
		}
	}
	h.records = e.flush(len(c.Records))
	e.offsets = append(e.offsets[:0], 0)
	for _, m := range c.Messages {
		h.messageBytes += m.Size()
		e.offsets = append(e.offsets, h.messageBytes)
	}
	// Compression is most of a large commit's time, and its publishers wait: another core takes half.
	if half, _ := slices.BinarySearch(e.offsets, h.messageBytes/2); h.messageBytes > 4*blockSize && half < len(c.Messages) && runtime.GOMAXPROCS(0) > 1 {
		other := helpers.Get().(*encoder)
		other.chunk, other.head.blocks = other.chunk[:0], other.head.blocks[:0]
		var helping sync.WaitGroup
		helping.Go(func() { other.appendBlocks(c.Messages[half:]) })
		e.appendBlocks(c.Messages[:half])
		helping.Wait()
		if e.chunk, h.blocks = append(e.chunk, other.chunk...), append(h.blocks, other.head.blocks...); cap(other.chunk) <= keptBuffer {
			helpers.Put(other)
		}
	} else {
		e.appendBlocks(c.Messages)
	}
	e.divide(c)
	for i := range c.Queues {
		ch := change{Change: c.Queues[i]}
		if !named(&c.Queues[i]) {
			ch.Name = ""
		}
		for _, run := range ch.Added {
			ch.addedBytes += e.offsets[run.Index+run.Count] - e.offsets[run.Index]
			ch.share += e.shares[run.Index+run.Count] - e.shares[run.Index]
		}
		h.changes = append(h.changes, ch)
	}
	e.appendHead(h)
	located := e.flush(1)
	binary.LittleEndian.PutUint32(e.chunk[12:], uint32(len(e.chunk)))
	binary.LittleEndian.PutUint32(e.chunk[16:], located.size)
	binary.LittleEndian.PutUint32(e.chunk[20:], located.sum)
	chunk := e.chunk
	if cap(e.chunk) > keptBuffer {
		e.chunk, e.plain = nil, nil
	}
	return chunk, h
}

var helpers = sync.Pool{New: func() any { return new(encoder) }}

func (e *encoder) appendBlocks(messages []*broker.Message) {
	first := 0
	for i, m := range messages {
		if e.plain = m.Append(e.plain); len(e.plain) >= blockSize || i == len(messages)-1 {
			e.head.blocks, first = append(e.head.blocks, e.flush(i+1-first)), i+1
		}
	}
}

// divide fills shares, from offsets.
func (e *encoder) divide(c *broker.Commit) {
	e.shares = append(e.shares[:0], make([]int64, len(e.offsets))...)
	for i := range c.Queues { // first, how the number of takers changes at each message
		for _, run := range c.Queues[i].Added {
			e.shares[run.Index]++
			e.shares[run.Index+run.Count]--
		}
	}
	var takers, sum int64
	for i := range c.Messages {
		takers, e.shares[i] = takers+e.shares[i], sum
		if size := (e.offsets[i+1] - e.offsets[i]) * shareScale; takers > 1 {
			sum += size / takers
		} else {
			sum += size
		}
	}
	e.shares[len(c.Messages)] = sum
}

// flush compresses plain onto the chunk, as a section of so many items. Its
// offset is left for a reader to work out.
func (e *encoder) flush(items int) section {
	start := len(e.chunk)
	if items > 0 {
		e.chunk = slices.Grow(e.chunk, s2.MaxEncodedLen(len(e.plain)))
		e.chunk = e.chunk[:start+len(s2.Encode(e.chunk[start:cap(e.chunk)], e.plain))]
	}
	e.plain = e.plain[:0]
	return section{size: uint32(len(e.chunk) - start), sum: checksum(0, e.chunk[start:]), items: uint32(items)}
}

func (e *encoder) appendHead(h *head) {
	// Each of a fleet's sessions reads the head, and must not pay for all the others.
	var groups []byte
	if len(h.changes) > groupSize {
		slices.SortFunc(h.changes, func(a, b change) int { return cmp.Compare(a.ID, b.ID) })
		for group := range slices.Chunk(h.changes, groupSize) {
			e.appendChanges(group)
			s := e.flush(1)
			e.field = binread.AppendUints(e.field[:0], group[0].ID, group[len(group)-1].ID, uint64(s.size), uint64(s.sum))
			groups = binread.AppendField(binread.AppendUints(groups, allQueues), e.field)
		}
	}
	e.plain = binread.AppendUints(e.plain, uint64(h.clock), uint64(h.messageBytes), uint64(len(h.blocks)))
	appendSection := func(s section) {
		e.plain = binread.AppendUints(e.plain, uint64(s.size), uint64(s.sum), uint64(s.items))
	}
	appendSection(h.records)
	for _, block := range h.blocks {
		appendSection(block)
	}
	if e.plain = append(e.plain, groups...); groups == nil {
		e.appendChanges(h.changes)
	}
}

func (e *encoder) appendChanges(changes []change) {
	for i := range changes {
		e.field = changes[i].append(e.field[:0])
		e.plain = binread.AppendField(binread.AppendUints(e.plain, changes[i].ID), e.field)
	}
}
