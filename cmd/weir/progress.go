package main

import (
	"fmt"
	"io"
	"strings"
	"time"
)

// bar shows how far long work has got, on a terminal only.
type bar struct {
	out          io.Writer // nil if there is none
	total, done  uint64
	unit         func(uint64) string
	began, drawn time.Time
}

func (r *run) bar(total uint64, unit func(uint64) string) *bar {
	b := &bar{total: total, unit: unit, began: time.Now()}
	if isTerminal(r.ErrOrStderr()) {
		b.out = r.ErrOrStderr()
	}
	return b
}

func (b *bar) add(n uint64) {
	const width, quiet, every = 30, 300 * time.Millisecond, 100 * time.Millisecond
	if b.done += n; b.out == nil || time.Since(b.began) < quiet || time.Since(b.drawn) < every {
		return
	}
	if b.drawn = time.Now(); b.total == 0 {
		fmt.Fprintf(b.out, "\r%s\x1b[K", b.unit(b.done))
		return
	}
	part := min(1, float64(b.done)/float64(b.total))
	filled := int(part * width)
	fmt.Fprintf(b.out, "\r[%s%s] %3.0f%%  %s\x1b[K", strings.Repeat("#", filled), strings.Repeat(".", width-filled), 100*part, b.unit(b.done))
}

// Write counts bytes.
func (b *bar) Write(p []byte) (int, error) {
	b.add(uint64(len(p)))
	return len(p), nil
}

func (b *bar) clear() {
	if !b.drawn.IsZero() {
		fmt.Fprint(b.out, "\r\x1b[K")
	}
}
