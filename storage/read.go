package storage

import (
	"errors"
	"slices"
	"sort"

	"weir/broker"
	"weir/broker/seqset"
	"weir/internal/binread"
)

// entryCost is what an entry counts towards a read's limit, beyond its bytes.
const entryCost = 128

// Read implements broker.Store. A page comes from one segment.
func (s *Store) Read(queue, from uint64, limit int64) (broker.Page, error) {
	s.readMu.Lock()
	defer s.readMu.Unlock()
	g, live, end := s.find(queue, from)
	page := broker.Page{End: end}
	if g == nil {
		return page, nil
	}
	src, err := s.sourceOf(g)
	if err != nil {
		return broker.Page{}, err
	}
	s.mu.Lock()
	refs := src.refs(queue)
	s.mu.Unlock()
	for live.Len() > 0 && limit > 0 {
		refs = refs[sort.Search(len(refs), func(i int) bool { return refs[i].last >= live.Min() }):]
		if len(refs) == 0 {
			s.noteDamage(g, "its last chunks are lost")
			return page, nil
		}
		read := refs[0].last
		err := s.readChunk(g, refs[0].chunk, queue, func(c *openChunk, ch *change) {
			start := len(page.Entries)
			if page.Entries, limit = c.entries(page.Entries, ch, &live, limit); limit <= 0 {
				read = page.Entries[len(page.Entries)-1].Seq
			}
			page.Size += c.detach(page.Entries[start:])
		})
		if err != nil {
			return broker.Page{}, err
		}
		live.Remove(0, read+1)
	}
	if live.Len() > 0 {
		page.End = live.Min()
	}
	return page, nil
}

// find returns the first segment with a queue's entries from a sequence number
// on, which of those are live, and where they end.
func (s *Store) find(queue, from uint64) (g *segment, live seqset.Set, end uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	q := s.queues[queue]
	if q == nil {
		return nil, live, 0
	}
	i := q.from(from)
	if i == len(q.spans) {
		return nil, live, q.next
	}
	sp := q.spans[i]
	return sp.segment, q.live.Within(max(from, sp.firstSeq), sp.lastSeq+1), sp.lastSeq + 1
}

// readChunk calls use with a chunk's change to one queue, or to each of
// allQueues. Damage is reported, and is not an error. Call it with readMu.
func (s *Store) readChunk(g *segment, number, queue uint64, use func(*openChunk, *change)) error {
	src, err := s.sourceOf(g)
	if err != nil {
		return err
	}
	err = src.chunk(number, func(data []byte) error {
		h, err := readHead(data, g.salt, queue)
		if err != nil {
			return err
		}
		c := openChunk{shared: &s.shared, at: blockID{g.salt, number, 0}, data: data, sections: h.blocks, blocks: make([][]broker.Message, len(h.blocks))}
		for i := range h.changes {
			use(&c, &h.changes[i])
		}
		return c.err
	})
	if errors.Is(err, errUnreadable) && slices.Contains(s.open, g) { // a scan reads around the page
		s.closeSource(g)
		g.closedSum = 0
		return err
	}
	if errors.Is(err, errDamaged) {
		s.noteDamage(g, "chunk %d has lost messages", number)
		return nil
	}
	return err
}

// openChunk decompresses a chunk's blocks as their messages are asked for.
type openChunk struct {
	shared   *sharedBlocks
	at       blockID
	data     []byte
	sections []section
	blocks   [][]broker.Message // nil until it is read, and empty if it is damaged
	size     int64              // of the blocks that have been read
	err      error

	block int    // the block last used
	start uint32 // the index of its first message
}

// message returns the chunk's message at an index, or nil if it is lost.
func (c *openChunk) message(index uint32) *broker.Message {
	if index < c.start {
		c.block, c.start = 0, 0
	}
	for ; c.block < len(c.sections) && index-c.start >= c.sections[c.block].items; c.block++ {
		c.start += c.sections[c.block].items
	}
	if c.block == len(c.sections) {
		c.err = errDamaged
		return nil
	}
	if c.blocks[c.block] == nil {
		c.blocks[c.block] = c.readBlock(c.sections[c.block])
	}
	if messages := c.blocks[c.block]; len(messages) > 0 {
		return &messages[index-c.start]
	}
	return nil
}

func (c *openChunk) readBlock(s section) []broker.Message {
	c.at.offset = s.offset
	data, err := c.shared.read(c.at, s, c.data)
	if err == nil && uint64(s.items) <= uint64(len(data)) {
		if messages, err := readMessages(data, int(s.items)); err == nil {
			c.size += int64(len(data))
			return messages
		}
	}
	c.err = errDamaged
	return []broker.Message{}
}

func readMessages(data []byte, count int) ([]broker.Message, error) {
	messages, r := make([]broker.Message, count), binread.Reader{Rest: data}
	for i := range messages {
		messages[i].Read(&r)
	}
	return messages, r.Err
}

// entries appends a change's live entries to out, until they use up limit, and
// returns what is left of it.
func (c *openChunk) entries(out []broker.Entry, ch *change, live *seqset.Set, limit int64) ([]broker.Entry, int64) {
	for _, run := range ch.Added {
		wanted := live.Within(run.Seq, run.Seq+uint64(run.Count))
		for _, r := range wanted.Ranges() {
			for seq := r.From; seq < r.To; seq++ {
				m := c.message(run.Index + uint32(seq-run.Seq))
				if m == nil {
					continue
				}
				out = append(out, broker.Entry{Msg: m, Grant: run.Grant, Seq: seq})
				if limit -= m.Size() + entryCost; limit <= 0 {
					return out, limit
				}
			}
		}
	}
	return out, limit
}

// detach returns the memory that entries keep alive. If they are a small part
// of the blocks that they came from, it first gives them memory of their own.
func (c *openChunk) detach(entries []broker.Entry) int64 {
	var size int64
	for _, e := range entries {
		size += e.Msg.Size()
	}
	if size >= c.size/2 {
		return c.size
	}
	data := make([]byte, 0, size+32*int64(len(entries)))
	for _, e := range entries {
		data = e.Msg.Append(data)
	}
	messages, _ := readMessages(data, len(entries)) // it was encoded just now
	for i := range entries {
		entries[i].Msg = &messages[i]
	}
	return int64(cap(data))
}
