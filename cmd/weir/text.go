package main

import (
	"strconv"
	"strings"
	"unicode"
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
