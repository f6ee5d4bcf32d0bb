// Package units reads sizes and times as people type them.
package units

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// Size is a number of bytes, written as 4GiB, 500 MB or 1048576.
type Size int64

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Size) UnmarshalText(text []byte) error {
	written := strings.Join(strings.Fields(string(text)), "")
	if strings.Contains(written, ",") {
		return fmt.Errorf("the comma in %q could mean thousands or a fraction: write 1500MB or 1.5GB", text)
	}
	n, err := humanize.ParseBytes(written)
	if err != nil || n > math.MaxInt64 {
		return fmt.Errorf("%q is not a size: write one such as \"512MiB\" or \"4GB\"", text)
	}
	*s = Size(n)
	return nil
}

func (s Size) String() string { return humanize.IBytes(uint64(s)) }

// Duration is a length of time, written as 30s, 1h30m or 7d.
type Duration time.Duration

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	written := strings.ToLower(strings.Join(strings.Fields(string(text)), ""))
	written = regexp.MustCompile(`^[0-9.]+d`).ReplaceAllStringFunc(written, func(days string) string {
		n, err := strconv.ParseFloat(strings.TrimSuffix(days, "d"), 64)
		if err != nil {
			return days
		}
		return strconv.FormatFloat(24*n, 'f', -1, 64) + "h"
	})
	parsed, err := time.ParseDuration(written)
	if err != nil || parsed < 0 {
		return fmt.Errorf("%q is not a time: write one such as \"30s\", \"5m\", \"1h30m\" or \"7d\"", text)
	}
	*d = Duration(parsed)
	return nil
}

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

func (d Duration) String() string { return time.Duration(d).String() }
