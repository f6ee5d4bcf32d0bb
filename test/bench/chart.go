package main

import (
	"bytes"
	"cmp"
	"fmt"
	"html"
	"math"
	"slices"
	"strings"
)

// The chart has a background of its own, as a page's theme need not be the system's.
const chartStyle = `svg{font:12px system-ui,sans-serif}text{fill:#1f2328}.paper{fill:#fff}.grid{stroke:#d1d9e0}` +
	`.even,.goal{stroke:#1f2328}.goal{stroke-width:3}.met{fill:#2f7fd6}.missed{fill:#c9600a}` +
	`@media(prefers-color-scheme:dark){text{fill:#e6edf3}.paper{fill:#0d1117}.grid{stroke:#3d444d}.even,.goal{stroke:#e6edf3}}`

// bars reduces each group of scores to its median and its worst.
func bars(scores []score) (bars []score) {
	for i, s := range scores {
		alike := func(other score) bool { return other.label == s.label }
		if s.versus != "" {
			s.goal.label += ", against " + s.versus
		}
		if !s.group {
			bars = append(bars, s)
		} else if !slices.ContainsFunc(scores[:i], alike) {
			var times []float64
			for _, other := range scores {
				if alike(other) {
					times = append(times, other.times)
				}
			}
			middle, worst := score{s.goal, median(times)}, score{s.goal, slices.Min(times)}
			middle.label, worst.label = fmt.Sprintf("%s, median of %d rows", s.label, len(times)), s.label+", the worst of them"
			bars = append(bars, middle, worst)
		}
	}
	return bars
}

// chart draws each score as a bar from 1×, on a logarithmic scale, with a tick at its goal.
func chart(scores []score) []byte {
	const width, left, right, top, pitch = 780, 340, 660, 56, 22
	const title = "How many times faster Weir is than the best peer"
	scores = bars(scores)
	low, high := -1.0, 3.0 // as powers of 2
	var told []string
	for _, s := range scores {
		power := math.Log2(cmp.Or(s.times, 1))
		low, high = min(low, math.Floor(power)), max(high, math.Ceil(power))
		told = append(told, fmt.Sprintf("%s: %s times, target %s, %s.", s.label, format(s.times), format(s.goal.times), s.verdict()))
	}
	x := func(times float64) float64 { return left + (right-left)*(max(math.Log2(times), low)-low)/(high-low) }
	bottom := top + pitch*len(scores)

	var svg bytes.Buffer
	line := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	line(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img" aria-labelledby="title" aria-describedby="figures">`, width, bottom+30)
	line(`<title id="title">%s</title><desc id="figures">%s</desc>`, title, html.EscapeString(strings.Join(told, " ")))
	line(`<style>%s</style><rect class="paper" width="100%%" height="100%%" rx="6"/>`, chartStyle)
	line(`<text x="12" y="22" font-size="14" font-weight="600">%s</text>`, title)
	line(`<text x="12" y="40">The scale is logarithmic. A bar to the left of 1× is a loss, and a tick marks the target.</text>`)
	every := math.Ceil((high - low) / 8)
	for power := math.Ceil(low/every) * every; power <= high; power += every {
		at := x(math.Exp2(power))
		line(`<path class="%s" d="M%.1f %dV%d"/>`, map[bool]string{true: "even", false: "grid"}[power == 0], at, top, bottom)
		line(`<text x="%.1f" y="%d" text-anchor="middle">%s×</text>`, at, bottom+16, format(math.Exp2(power)))
	}
	for i, s := range scores {
		y := top + pitch*i
		line(`<text x="%d" y="%d" text-anchor="end">%s</text>`, left-10, y+15, html.EscapeString(s.label))
		line(`<rect class="%s" x="%.1f" y="%d" width="%.1f" height="12"/>`, s.verdict(), min(x(1), x(s.times)), y+5, max(2, math.Abs(x(s.times)-x(1))))
		line(`<path class="goal" d="M%.1f %dv18"/>`, x(s.goal.times), y+2)
		line(`<text x="%d" y="%d">%s×, %s</text>`, right+14, y+15, format(s.times), s.verdict())
	}
	line(`</svg>`)
	return svg.Bytes()
}
