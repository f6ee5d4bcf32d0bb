package admin

import (
	"cmp"
	"slices"
	"strings"
)

// Paging picks a part of a listing.
type Paging struct {
	Search string `json:"search,omitempty" doc:"Only those whose names hold this text"`
	Offset int    `json:"offset,omitempty" doc:"How many to pass over"`
	Limit  int    `json:"limit,omitempty" doc:"How many to give: 100 by default, and at most 10,000"`
}

const (
	defaultPage = 100
	// MaxPage is the most that a listing gives at once.
	MaxPage = 10_000
)

func pageSize(limit int) int { return min(max(cmp.Or(limit, defaultPage), 1), MaxPage) }

// Listing is a part of a list.
type Listing[T any] struct {
	Items []T `json:"items"`
	Total int `json:"total"`
}

// PageOf returns the part of a sorted list that was asked for.
func PageOf[T any](all []T, p Paging, name func(T) string) Listing[T] {
	search := strings.ToLower(p.Search)
	all = slices.DeleteFunc(all, func(item T) bool { return search != "" && !strings.Contains(strings.ToLower(name(item)), search) })
	from := min(max(p.Offset, 0), len(all))
	return Listing[T]{append([]T{}, all[from:min(len(all), from+pageSize(p.Limit))]...), len(all)}
}
