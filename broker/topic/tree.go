package topic

import "strings"

// Tree maps filters to values, and finds those that match a topic in time that
// follows the topic's levels rather than the number of filters. The zero value
// is empty. It is not safe for concurrent use.
type Tree[V any] struct {
	root  node[V]
	nodes int
}

// node has its first child beside it, as most have only one and a map is large.
type node[V any] struct {
	level  string
	first  *node[V]
	others map[string]*node[V]
	value  *V
}

func (n *node[V]) child(level string) *node[V] {
	if n.first != nil && n.first.level == level {
		return n.first
	}
	return n.others[level]
}

// Nodes returns how many levels the filters have, with those that they share counted once.
func (t *Tree[V]) Nodes() int { return t.nodes }

// Slot returns the value of a valid filter, adding a zero one if need be.
func (t *Tree[V]) Slot(filter string) *V {
	n := &t.root
	for level := range strings.SplitSeq(filter, "/") {
		child := n.child(level)
		if child == nil {
			child = &node[V]{level: level}
			if t.nodes++; n.first == nil {
				n.first = child
			} else if n.others == nil {
				n.others = map[string]*node[V]{level: child}
			} else {
				n.others[level] = child
			}
		}
		n = child
	}
	if n.value == nil {
		n.value = new(V)
	}
	return n.value
}

// Get returns the value of a filter, or nil.
func (t *Tree[V]) Get(filter string) *V {
	n := &t.root
	for level := range strings.SplitSeq(filter, "/") {
		if n = n.child(level); n == nil {
			return nil
		}
	}
	return n.value
}

// Delete removes a filter and its value.
func (t *Tree[V]) Delete(filter string) { t.delete(&t.root, filter) }

func (t *Tree[V]) delete(n *node[V], filter string) {
	level, rest, more := strings.Cut(filter, "/")
	child := n.child(level)
	if child == nil {
		return
	}
	if more {
		t.delete(child, rest)
	} else {
		child.value = nil
	}
	if child.value != nil || child.first != nil || child.others != nil {
		return
	}
	if t.nodes--; n.first == child {
		n.first = nil
	} else if delete(n.others, level); len(n.others) == 0 {
		n.others = nil
	}
}

// Match calls visit with the value of each filter that matches a valid name.
func (t *Tree[V]) Match(name string, visit func(*V)) {
	t.root.match(name, !strings.HasPrefix(name, "$"), visit) // [MQTT-4.7.2-1]
}

func (n *node[V]) match(name string, wildcards bool, visit func(*V)) {
	level, rest, more := strings.Cut(name, "/")
	next := [2]*node[V]{n.child(level)}
	if wildcards {
		n.child("#").visit(visit)
		next[1] = n.child("+")
	}
	for _, child := range next {
		switch {
		case child == nil:
		case more:
			child.match(rest, true, visit)
		default:
			child.visit(visit)
			child.child("#").visit(visit)
		}
	}
}

func (n *node[V]) visit(visit func(*V)) {
	if n != nil && n.value != nil {
		visit(n.value)
	}
}
