// Package ring provides a first-in, first-out buffer with indexed access.
package ring

const (
	minCapacity = 4
	// keptCapacity is the most that Shrink leaves an empty Ring.
	keptCapacity = 16
)

// Ring is a growable FIFO. The zero value is empty and holds no memory.
type Ring[T any] struct {
	items []T // the length is zero or a power of two
	head  int
	count int
}

// Len returns the number of items.
func (r *Ring[T]) Len() int { return r.count }

// At returns the i-th oldest item. The pointer is valid until the next Push.
func (r *Ring[T]) At(i int) *T { return &r.items[(r.head+i)&(len(r.items)-1)] }

// Push adds an item as the newest.
func (r *Ring[T]) Push(item T) {
	if r.count == len(r.items) {
		r.resize(max(minCapacity, 2*r.count))
	}
	*r.At(r.count) = item
	r.count++
}

// Pop removes and returns the oldest item. The Ring must not be empty.
func (r *Ring[T]) Pop() T {
	var zero T
	item := r.items[r.head]
	r.items[r.head] = zero
	r.head = (r.head + 1) & (len(r.items) - 1)
	r.count--
	return item
}

// Shrink gives back the memory that a burst left behind.
func (r *Ring[T]) Shrink() {
	size := len(r.items)
	for size > keptCapacity && r.count <= size/4 {
		size /= 2
	}
	if size < len(r.items) {
		r.resize(size)
	}
}

func (r *Ring[T]) resize(size int) {
	items := make([]T, size)
	for i := range r.count {
		items[i] = *r.At(i)
	}
	r.items, r.head = items, 0
}
