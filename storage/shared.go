package storage

import (
	"maps"
	"unsafe"
	"weak"
)

// sharedBlocks finds the large blocks that some reader still has in memory, so
// that many queues which are sent one large message do not each hold a copy.
// Store.readMu guards it.
type sharedBlocks map[blockID]weakBlock

type blockID struct {
	salt   uint32 // its segment's
	chunk  uint64
	offset uint32
}

type weakBlock struct {
	start weak.Pointer[byte]
	size  int
	sum   uint32
}

// read is section.read.
func (s *sharedBlocks) read(id blockID, block section, chunk []byte) ([]byte, error) {
	const large, swept = 2 * blockSize, 1024
	if known, ok := (*s)[id]; ok && known.sum == block.sum {
		if start := known.start.Value(); start != nil {
			return unsafe.Slice(start, known.size), nil
		}
	}
	data, err := block.read(chunk)
	if len(data) < large {
		return data, err
	}
	if *s == nil {
		*s = sharedBlocks{}
	} else if len(*s)%swept == 0 {
		maps.DeleteFunc(*s, func(_ blockID, b weakBlock) bool { return b.start.Value() == nil })
	}
	(*s)[id] = weakBlock{weak.Make(&data[0]), len(data), block.sum}
	return data, nil
}
