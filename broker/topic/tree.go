package topic

import "strings"

// Tree maps filters to values, and finds those that match a topic in time that
// follows the topic's levels rather than the number of filters. The zero value
// is empty. It is not safe for concurrent use.
type Tree[V any] struct{ root node[V] }

type node[V any] struct {
	children map[string]*node[V]
	value    *V
}

// Slot returns the value of a valid filter, adding a zero one if need be.
func (t *Tree[V]) Slot(filter string) *V {
	n := &t.root
	for level := range strings.SplitSeq(filter, "/") {
		child := n.children[level]
		if child == nil {
			if n.children == nil {
				n.children = map[string]*node[V]{}
			}
			child = &node[V]{}
			n.children[level] = child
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
		if n = n.children[level]; n == nil {
			return nil
		}
	}
	return n.value
}

// Delete removes a filter and its value.
func (t *Tree[V]) Delete(filter string) { t.root.delete(filter) }

func (n *node[V]) delete(filter string) {
	level, rest, more := strings.Cut(filter, "/")
	child := n.children[level]
	if child == nil {
		return
	}
	if more {
		child.delete(rest)
	} else {
		child.value = nil
	}
	if child.value == nil && len(child.children) == 0 {
		delete(n.children, level)
	}
}

// Match calls visit with the value of each filter that matches a valid name.
func (t *Tree[V]) Match(name string, visit func(*V)) {
	t.root.match(name, !strings.HasPrefix(name, "$"), visit) // [MQTT-4.7.2-1]
}

func (n *node[V]) match(name string, wildcards bool, visit func(*V)) {
	level, rest, more := strings.Cut(name, "/")
	next := [2]*node[V]{n.children[level]}
	if wildcards {
		n.children["#"].visit(visit)
		next[1] = n.children["+"]
	}
	for _, child := range next {
		switch {
		case child == nil:
		case more:
			child.match(rest, true, visit)
		default:
			child.visit(visit)
			child.children["#"].visit(visit)
		}
	}
}

func (n *node[V]) visit(visit func(*V)) {
	if n != nil && n.value != nil {
		visit(n.value)
	}
}
