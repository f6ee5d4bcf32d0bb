package storage

import (
	"bytes"
	"encoding/binary"
	"slices"
	"testing"

	"weir/broker"
	"weir/broker/seqset"
	"weir/internal/binread"
)

// sampleChunk has records, two blocks and two queues.
func sampleChunk() ([]byte, *broker.Commit) {
	c := &broker.Commit{Time: 7, Records: []broker.Record{{Key: "kept", Value: []byte("v")}, {Key: "gone"}}}
	for _, size := range []int{3, blockSize, 0, 40} {
		c.Messages = append(c.Messages, &broker.Message{Topic: "a/b", QoS: 1, Payload: bytes.Repeat([]byte{byte(size)}, size)})
	}
	for id := range uint64(2) {
		c.Queues = append(c.Queues, broker.Change{
			QueueInfo: broker.QueueInfo{ID: id + 1, Name: "q", Durable: true}, Removed: []seqset.Range{{From: 1, To: 3}},
			Added: []broker.Run{{Seq: 5, Count: 4, Grant: &broker.Grant{QoS: 1, Tags: []uint32{9}}}},
		})
	}
	chunk, _ := new(encoder).encode(c, func(*broker.Change) bool { return true })
	stamp(chunk, 1, 0)
	return chunk, c
}

func entriesOf(chunk []byte) (entries []broker.Entry) {
	h, err := readHead(chunk, 0, allQueues)
	if err != nil {
		return nil
	}
	_, _ = h.readRecords(chunk)
	var live seqset.Set
	live.Add(0, 100)
	c := openChunk{shared: &sharedBlocks{}, data: chunk, sections: h.blocks, blocks: make([][]broker.Message, len(h.blocks))}
	for i := range h.changes {
		entries, _ = c.entries(entries, &h.changes[i], &live, 1<<30)
	}
	return entries
}

// FuzzChunk holds that damage gives a message as it was written or not at all,
// and that nothing which passes the checksums can crash the reader.
func FuzzChunk(f *testing.F) {
	sample, commit := sampleChunk()
	if len(entriesOf(sample)) != 8 {
		f.Fatal("the sample does not read back")
	}
	one := change{Change: commit.Queues[0]}
	f.Add(uint16(40), []byte{1}, commit.Messages[0].Append(nil), uint8(1), binread.AppendField([]byte{1}, one.append(nil)))
	f.Fuzz(func(t *testing.T, at uint16, flips, block []byte, items uint8, changes []byte) {
		chunk := slices.Clone(sample)
		for i, flip := range flips {
			chunk[(int(at)+i)%len(chunk)] ^= flip
		}
		for _, e := range entriesOf(chunk) {
			if !bytes.Equal(e.Msg.Append(nil), commit.Messages[e.Seq-5].Append(nil)) {
				t.Fatalf("entry %d is damaged", e.Seq)
			}
		}

		e := encoder{chunk: slices.Clone(sample[:frameSize]), plain: slices.Clone(block)}
		h := head{records: e.flush(1)}
		e.plain = append(e.plain, block...)
		h.blocks = []section{e.flush(int(items))}
		e.appendHead(&h)
		e.plain = append(e.plain, changes...)
		located := e.flush(1)
		for i, field := range []uint32{uint32(len(e.chunk)), located.size, located.sum} {
			binary.LittleEndian.PutUint32(e.chunk[12+4*i:], field)
		}
		stamp(e.chunk, 1, 0)
		entriesOf(e.chunk)
	})
}
