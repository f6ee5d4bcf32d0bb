package seqset_test

import (
	"testing"

	"pgregory.net/rapid"

	"weir/broker/seqset"
)

func TestSetBehavesAsAMapOfNumbers(t *testing.T) {
	const universe = 60
	rapid.Check(t, func(t *rapid.T) {
		var set seqset.Set
		var model [universe + 10]bool
		for range 50 {
			from := rapid.Uint64Range(0, universe).Draw(t, "from")
			to := from + rapid.Uint64Range(0, 9).Draw(t, "length")
			add := rapid.Bool().Draw(t, "add")
			if add {
				set.Add(from, to)
			} else {
				set.Remove(from, to)
			}
			for n := from; n < to; n++ {
				model[n] = add
			}
			var count uint64
			for n, in := range model {
				if got := set.Count(0, uint64(n)); got != count {
					t.Fatalf("Count(0, %d) = %d, want %d", n, got, count)
				}
				if set.Contains(uint64(n)) != in {
					t.Fatalf("Contains(%d) = %v in %v", n, !in, set.Ranges())
				}
				if in {
					count++
				}
			}
			if set.Len() != count {
				t.Fatalf("Len = %d, want %d", set.Len(), count)
			}
			for i, r := range set.Ranges() {
				if r.From >= r.To || i > 0 && set.Ranges()[i-1].To >= r.From {
					t.Fatalf("ranges are not minimal: %v", set.Ranges())
				}
			}
		}
	})
}

func TestManyGapsOpenAndCloseInAnyOrder(t *testing.T) {
	const n = 30000
	var set seqset.Set
	set.Add(0, n)
	for _, offset := range []uint64{1, 0} {
		for seq := offset; seq < n; seq += 3 {
			set.Remove(seq, seq+1)
		}
	}
	if next, _ := set.Next(9000); set.Len() != n/3 || len(set.Ranges()) != n/3 || next != 9002 || set.Count(3, 3003) != 1000 {
		t.Fatalf("%d numbers in %d ranges", set.Len(), len(set.Ranges()))
	}
	set.Remove(3000, 6000)
	set.Add(10, 20000)
	if copied := set.Clone(); copied.Len() != 3+19990+3334 || copied.Ranges()[3] != (seqset.Range{From: 10, To: 20001}) {
		t.Fatalf("%d numbers, from %v", copied.Len(), copied.Ranges()[:5])
	}
}
