package storage

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/klauspost/compress/s2"

	"weir/broker"
	"weir/broker/seqset"
	"weir/internal/binread"
)

// A chunk is one commit:
//
//	frame    magic, number, size, the head's size and checksum, its own checksum
//	records  the commit's records
//	blocks   its messages, about blockSize to a block
//	groups   if the queues are many, their changes, groupSize to a group
//	head     the time, where the other sections are, and otherwise those changes
//
// Each section is compressed and checked by itself, so that a reader touches
// only the blocks that it needs, and damage costs only the section that it hits.
const (
	chunkMagic = "\xF7wr1"
	frameSize  = 28
	blockSize  = 64 << 10
	groupSize  = 128
	// keptBuffer is the largest scratch buffer that outlives its use.
	keptBuffer = 4 << 20
)

// frame is the fixed start of a chunk.
type frame struct {
	number   uint64
	size     uint32
	headSize uint32
	headSum  uint32
}

// stamp completes a chunk's frame. The salt is its segment's, which publishers
// cannot know, so that a scan never takes a payload for a chunk.
func stamp(chunk []byte, number uint64, salt uint32) {
	binary.LittleEndian.PutUint64(chunk[4:], number)
	binary.LittleEndian.PutUint32(chunk[24:], checksum(salt, chunk[:24]))
}

func readFrame(data []byte, salt uint32) (frame, bool) {
	le := binary.LittleEndian
	if len(data) < frameSize || checksum(salt, data[:24]) != le.Uint32(data[24:]) || string(data[:4]) != chunkMagic {
		return frame{}, false
	}
	return frame{le.Uint64(data[4:]), le.Uint32(data[12:]), le.Uint32(data[16:]), le.Uint32(data[20:])}, true
}

// section locates a compressed part of a chunk.
type section struct {
	offset, size, sum uint32
	items             uint32 // records or messages
}

func (s section) read(chunk []byte) ([]byte, error) {
	if uint64(s.offset)+uint64(s.size) > uint64(len(chunk)) {
		return nil, errDamaged
	}
	packed := chunk[s.offset:][:s.size]
	if checksum(0, packed) != s.sum {
		return nil, errDamaged
	}
	data, err := s2.Decode(nil, packed)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errDamaged, err)
	}
	return data, nil
}

// head is a chunk without its records and messages.
type head struct {
	clock        int64 // the broker's
	messageBytes int64
	records      section
	blocks       []section
	changes      []change
}

type change struct {
	broker.Change // its Name is empty where the store knows it
	addedBytes    int64
	// share is addedBytes with each message divided among the queues that took
	// it, in units of 1/shareScale.
	share int64
}

const shareScale = 1024

const (
	flagDurable = 1 << iota
	flagDeleted
)

const (
	grantQoS        = 0x03
	grantKeepRetain = 0x04
	grantTagShift   = 3
)

func flag(set bool, value uint64) uint64 {
	if set {
		return value
	}
	return 0
}

func (c *change) append(dst []byte) []byte {
	flags := flag(c.Durable, flagDurable) | flag(c.Deleted, flagDeleted)
	dst = binread.AppendUints(binread.AppendField(dst, c.Name), flags, uint64(c.Bytes), uint64(c.addedBytes), uint64(c.share), uint64(len(c.Added)))
	var seq uint64
	var index int64
	for _, run := range c.Added {
		g := run.Grant
		terms := uint64(g.QoS) | flag(g.KeepRetain, grantKeepRetain) | uint64(len(g.Tags))<<grantTagShift
		dst = binread.AppendUints(dst, run.Seq-seq, uint64(int64(run.Index)-index), uint64(run.Count), terms)
		for _, tag := range g.Tags {
			dst = binread.AppendUints(dst, uint64(tag))
		}
		seq, index = run.Seq+uint64(run.Count), int64(run.Index+run.Count)
	}
	return appendRanges(dst, c.Removed)
}

func appendRanges(dst []byte, ranges []seqset.Range) []byte {
	dst = binread.AppendUints(dst, uint64(len(ranges)))
	var end uint64
	for _, r := range ranges {
		dst, end = binread.AppendUints(dst, r.From-end, r.To-r.From), r.To
	}
	return dst
}

func readRanges(r *binread.Reader) []seqset.Range {
	ranges := make([]seqset.Range, r.Count())
	var end uint64
	for i := range ranges {
		ranges[i].From = end + r.Uint()
		end = ranges[i].From + r.Uint()
		ranges[i].To = end
	}
	return ranges
}

// allQueues makes readHead decode every change. No queue has this id, so
// in a head it stands for a group: its first and last queues, and its section.
const allQueues = 0

// readHead decodes a chunk's head, with the change of one queue or of allQueues.
func readHead(chunk []byte, salt uint32, queue uint64) (*head, error) {
	f, ok := readFrame(chunk, salt)
	if !ok || f.headSize > f.size {
		return nil, errDamaged
	}
	data, err := section{offset: f.size - f.headSize, size: f.headSize, sum: f.headSum}.read(chunk)
	if err != nil {
		return nil, err
	}
	r := binread.Reader{Rest: data}
	h := &head{clock: r.Int(), messageBytes: r.Int()}
	sections, offset := make([]section, 1+r.Count()), uint32(frameSize)
	for i := range sections {
		sections[i] = section{offset, uint32(r.Uint()), uint32(r.Uint()), uint32(r.Uint())}
		offset += sections[i].size
	}
	h.records, h.blocks = sections[0], sections[1:]
	err = h.readChanges(&r, queue, func(field []byte) error {
		r := binread.Reader{Rest: field}
		first, last, group := r.Uint(), r.Uint(), section{offset, uint32(r.Uint()), uint32(r.Uint()), 1}
		if offset += group.size; r.Err == nil && (queue == allQueues || first <= queue && queue <= last) {
			r.Rest, r.Err = group.read(chunk)
			return h.readChanges(&r, queue, func([]byte) error { return errDamaged })
		}
		return r.Err
	})
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errDamaged, err)
	}
	return h, nil
}

func (h *head) readChanges(r *binread.Reader, queue uint64, group func(field []byte) error) error {
	for len(r.Rest) > 0 && r.Err == nil {
		switch id, field := r.Uint(), r.Bytes(); {
		case r.Err != nil:
		case id == allQueues:
			r.Err = group(field)
		case queue == allQueues || queue == id:
			var c change
			r.Err = c.read(id, field)
			h.changes = append(h.changes, c)
		}
	}
	return r.Err
}

func (c *change) read(id uint64, field []byte) error {
	r := binread.Reader{Rest: field}
	c.ID, c.Name = id, string(r.Bytes())
	flags := r.Uint()
	c.Durable, c.Deleted = flags&flagDurable != 0, flags&flagDeleted != 0
	c.Bytes, c.addedBytes, c.share = r.Int(), r.Int(), r.Int()
	c.Added = make([]broker.Run, r.Count())
	var last broker.Run
	for i := range c.Added {
		run := broker.Run{Seq: last.Seq + uint64(last.Count) + r.Uint(), Index: last.Index + last.Count + uint32(r.Uint()), Count: uint32(r.Uint())}
		terms := r.Uint()
		g := broker.Grant{QoS: byte(terms & grantQoS), KeepRetain: terms&grantKeepRetain != 0}
		for n := terms >> grantTagShift; n > 0 && r.Err == nil; n-- {
			g.Tags = append(g.Tags, uint32(r.Uint()))
		}
		run.Grant = last.Grant
		if old := last.Grant; old == nil || old.QoS != g.QoS || old.KeepRetain != g.KeepRetain || !slices.Equal(old.Tags, g.Tags) {
			run.Grant = &broker.Grant{QoS: g.QoS, KeepRetain: g.KeepRetain, Tags: g.Tags}
		}
		c.Added[i], last = run, run
	}
	c.Removed = readRanges(&r)
	return r.Err
}

func (h *head) readRecords(chunk []byte) ([]broker.Record, error) {
	if h.records.items == 0 {
		return nil, nil
	}
	data, err := h.records.read(chunk)
	if err != nil {
		return nil, err
	}
	var records []broker.Record
	r := binread.Reader{Rest: data}
	for len(r.Rest) > 0 {
		record := broker.Record{Key: string(r.Bytes())}
		if r.Uint() != 0 {
			record.Value = append([]byte{}, r.Bytes()...)
		}
		records = append(records, record)
	}
	if r.Err != nil {
		return nil, fmt.Errorf("%w: %w", errDamaged, r.Err)
	}
	return records, nil
}

// whole reports whether every section of a chunk is intact.
func (h *head) whole(chunk []byte) bool {
	return !slices.ContainsFunc(append([]section{h.records}, h.blocks...), func(s section) bool {
		return uint64(s.offset)+uint64(s.size) > uint64(len(chunk)) || checksum(0, chunk[s.offset:][:s.size]) != s.sum
	})
}
