package topic_test

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"weir/broker/topic"
)

func TestMatchFollowsTheSpecification(t *testing.T) {
	for _, c := range []struct {
		filter, name string
		want         bool
	}{
		{"a/#", "a", true}, {"a/#", "a/b/c", true}, {"a/#", "ab", false},
		{"a/+/#", "a/b", true}, {"a/+", "a", false}, {"a/+", "a/", true},
		{"+/+", "/a", true}, {"+", "/a", false}, {"a", "A", false}, {"a", "a/b", false},
		{"#", "$SYS/a", false}, {"+/a", "$SYS/a", false}, {"$SYS/#", "$SYS/a", true},
	} {
		if got := topic.Match(c.filter, c.name); got != c.want {
			t.Errorf("Match(%q, %q) = %v", c.filter, c.name, got)
		}
	}
}

func TestBadNamesAndFiltersAreRefused(t *testing.T) {
	long := strings.Repeat("a", topic.MaxLength+1)
	for _, name := range []string{"", "a/+", "#", "a\x00", "\xff", long} {
		if topic.CheckName(name) == nil {
			t.Errorf("CheckName accepted %.20q", name)
		}
	}
	for _, filter := range []string{"", "a+/b", "a/#/b", "a#", "\x00", long, strings.Repeat("/", topic.MaxLevels)} {
		if topic.CheckFilter(filter) == nil {
			t.Errorf("CheckFilter accepted %.20q", filter)
		}
	}
	for _, name := range []string{"/", "a b", "größe/温度", "$SYS"} {
		if err := topic.CheckName(name); err != nil {
			t.Errorf("CheckName(%q): %v", name, err)
		}
	}
}

func TestTreeAgreesWithMatch(t *testing.T) {
	path := func(levels ...string) *rapid.Generator[string] {
		return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(levels), 1, 4), func(l []string) string { return strings.Join(l, "/") })
	}
	filters := path("a", "b", "", "$s", "+", "#").Filter(func(f string) bool { return topic.CheckFilter(f) == nil })
	rapid.Check(t, func(t *rapid.T) {
		all := rapid.SliceOfNDistinct(filters, 1, 20, rapid.ID).Draw(t, "filters")
		var tree topic.Tree[string]
		for _, f := range all {
			*tree.Slot(f) = f
		}
		deleted := rapid.IntRange(0, len(all)).Draw(t, "deleted")
		for _, f := range all[:deleted] {
			tree.Delete(f)
		}
		name := path("a", "b", "", "$s").Draw(t, "name")
		var got, want []string
		tree.Match(name, func(f *string) { got = append(got, *f) })
		for _, f := range all[deleted:] {
			if topic.Match(f, name) {
				want = append(want, f)
				if prefix, _ := topic.Prefix(f); !strings.HasPrefix(name, prefix) {
					t.Fatalf("%q matches %q but lacks its prefix %q", name, f, prefix)
				}
			}
		}
		slices.Sort(got)
		slices.Sort(want)
		if !slices.Equal(got, want) {
			t.Fatalf("tree matched %q, want %q", got, want)
		}
	})
}
