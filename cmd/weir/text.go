package main

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// printable escapes whatever a terminal would act on rather than show: control
// characters, direction marks and bytes that are not UTF-8.
func printable(text string) string {
	if !strings.ContainsFunc(text, unprintable) {
		return text
	}
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if shown := text[:size]; unprintable(r) {
			quoted := strconv.Quote(shown)
			out.WriteString(quoted[1 : len(quoted)-1])
		} else {
			out.WriteString(shown)
		}
		text = text[size:]
	}
	return out.String()
}

func unprintable(r rune) bool { return r == utf8.RuneError || !unicode.IsGraphic(r) }

// printableJSON is printable for JSON, which leaves all but ASCII's controls as they are.
func printableJSON(text string) string {
	var out strings.Builder
	for _, r := range text {
		if r == '\n' || !unprintable(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}
